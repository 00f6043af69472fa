"""From an image file, as people save them, to what a model takes."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dnnlfuse.errors import FormatError, InputError, UnsupportedError
from dnnlfuse.graph import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pbm"),
)
CHANNELS = (1, 3)

_WHITE_IN_16_BITS = 65535


@dataclass(frozen=True)
class Preprocessing:
    channels: int
    channels_last: bool
    size: tuple[int, int]
    """Height and width."""
    resize: int | None
    """Of the shorter side. By default, the image just covers `size`."""
    pixel_max: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool

    def __post_init__(self) -> None:
        for flag, numbers in (("--mean", self.mean), ("--std", self.std)):
            if len(numbers) not in (1, self.channels):
                raise InputError(f"{flag} has {len(numbers)} numbers, for {self.channels} channel(s)")
        if min(self.std) <= 0:
            raise InputError("--std must be positive")
        if self.resize and self.resize < min(self.size):
            raise InputError(f"--resize {self.resize} is less than the size {min(self.size)} that is cut out")

    def read(self, path: Path) -> Array:
        image = _decoded(path, "L" if self.channels == 1 else "RGB")
        (height, width), (across, down) = self.size, image.size
        scale = max(width / across, height / down, (self.resize or 0) / min(across, down))
        left, top = max(0, (across - width / scale) / 2), max(0, (down - height / scale) / 2)
        from PIL.Image import Resampling

        image = image.resize((width, height), Resampling.BILINEAR, (left, top, across - left, down - top))
        pixels = np.asarray(image, float).reshape(height, width, -1)[..., :: -1 if self.bgr else 1]
        values: Array = ((pixels * (self.pixel_max / 255) - self.mean) / self.std).astype(np.float32)
        return values if self.channels_last else values.transpose(2, 0, 1)


def _decoded(path: Path, mode: str) -> Image:
    """Upright, in 8 bits, and with whatever is transparent shown on white."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise UnsupportedError("reading images needs Pillow; run `pip install 'dnnlfuse[images]'`") from error
    # Pillow goes by a file's content, and would hand some other formats to outside programs.
    formats = list({kind for suffix, kind in Image.registered_extensions().items() if suffix in SUFFIXES})
    try:
        with warnings.catch_warnings(), Image.open(path, formats=formats) as opened:
            warnings.simplefilter("ignore")  # Of flaws in the metadata.
            image = ImageOps.exif_transpose(opened)
            if image.mode == "F" or image.mode.startswith("I"):
                image = Image.fromarray(_in_8_bits(np.asarray(image)))
            if ({"A", "a"} & set(image.getbands()) and image.mode != "LAB") or "transparency" in image.info:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image.convert(mode)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is not a picture" if isinstance(error, UnidentifiedImageError) else error
        raise FormatError(f"cannot read the image {path}: {cause}. Mend or remove it.") from error


def _in_8_bits(pixels: Array) -> Array:
    """Pillow's own conversion clips, which turns most of a 16-bit image white."""
    if pixels.dtype.kind == "f" or pixels.min() < 0 or pixels.max() > _WHITE_IN_16_BITS:
        raise ValueError("its pixels have more than 16 bits, so the value of white is unknown")
    return np.asarray(np.rint(pixels * (255 / _WHITE_IN_16_BITS)), np.uint8)
