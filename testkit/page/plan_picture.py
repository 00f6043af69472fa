"""Remake docs/plan.png: `python -m testkit.page.plan_picture`."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import dnnlfuse
from dnnlfuse.cli.resnet import IMAGE_SHAPE, SeededResNet
from dnnlfuse.page import write_page
from testkit.doc_tables import DOCS
from testkit.page.browser import chromium, opened


def main() -> None:
    network = SeededResNet()
    images = np.random.default_rng(1).standard_normal((9, *IMAGE_SHAPE), np.float32)
    # A feature map that is an output too cannot be fused away, which gives the picture a refusal.
    model = dnnlfuse.load(network.symbol, network.params, outputs=["fc", "s1a_add"])
    int8 = dnnlfuse.quantize_net(model, calib_data=images[1:], exclude_layers=["stem", "s2a_skip", "fc"])
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder) / "resnet18-int8.html"
        write_page(path, int8, {"data": images[:1].shape}, feeds={"data": images[:1]})
        with opened(browser, path, 1280, 760, device_scale_factor=1.5) as page:
            page.locator(".box:has(.badge)").first.click()
            picture = Image.open(io.BytesIO(page.screenshot()))
    picture.convert("RGB").quantize(256).save(DOCS / "plan.png", optimize=True)


if __name__ == "__main__":
    main()
