"""Quantize a trained ResNet-18 on real photographs, save it, and see how well it follows the float model.

python -m examples.quantize_resnet resnet18-int8.dnnlfuse
"""

import argparse
from pathlib import Path

import numpy as np

import dnnlfuse
from examples.photographs import crops
from examples.timm_resnet import resnet


def main(path: Path) -> None:
    symbol, weights = resnet("resnet18")
    model = dnnlfuse.load(symbol, weights)

    # Calibration needs no labels, only a few batches like those that the model will meet.
    batches = np.split(crops(64, seed=0), 8)
    quantized = dnnlfuse.quantize_net(model, calib_data=batches)
    print(quantized.quantization_report)

    # Judge it on images that calibration has not seen.
    images = crops(240, seed=1)
    logits = quantized(images)
    agreement = np.mean(logits.argmax(axis=1) == model(images).argmax(axis=1))
    print(f"int8 picks the float model's top class for {agreement:.1%} of {len(images)} other crops.")

    quantized.save(path)
    reloaded = dnnlfuse.load(path)
    difference = np.abs(reloaded(images) - logits).max()
    print(
        f"Saved {path} ({path.stat().st_size / 1e6:.1f} MB). Reloaded, its logits differ by {difference:g}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m examples.quantize_resnet")
    parser.add_argument("path", type=Path, help="the .dnnlfuse file to write")
    main(parser.parse_args().path)
