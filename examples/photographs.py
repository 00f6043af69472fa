"""Crops of the photographs that ship inside scikit-image, ready for an ImageNet classifier."""

import itertools
from importlib import resources

import numpy as np
from PIL import Image

PHOTOGRAPHS = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)
SIDE = 224
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def crops(count: int, seed: int) -> np.ndarray:
    """Cut random crops from each photograph in turn, as float32 of shape (count, 3, 224, 224).

    An even seed and an odd seed never share a crop, so calibrate on one and test on the other.
    """
    rng = np.random.default_rng(seed)
    photographs = itertools.cycle(map(photograph, PHOTOGRAPHS))
    images = np.empty((count, 3, SIDE, SIDE), np.float32)
    for image, pixels in zip(images, photographs, strict=False):
        height, width, _ = pixels.shape
        top = rng.integers(height - SIDE + 1)
        left = rng.choice(range(seed % 2, width - SIDE + 1, 2))  # Has the seed's parity.
        image[:] = normalized(pixels[top : top + SIDE, left : left + SIDE])
    return images


def photograph(name: str) -> np.ndarray:
    """Read a photograph as RGB bytes of shape (height, width, 3), even if it is grey."""
    with (resources.files("skimage") / "data" / name).open("rb") as file:
        return np.asarray(Image.open(file).convert("RGB"))


def normalized(pixels: np.ndarray) -> np.ndarray:
    """Turn RGB bytes into what the classifier was trained on, channels first."""
    return ((pixels.astype(np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)
