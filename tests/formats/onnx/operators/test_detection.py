"""ONNX's operators on boxes, regions and grids, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression(centred):
    net = OnnxNet()
    boxes = net.fed(net.rng.random((2, 300, 4), "f"))
    scores = net.fed(net.rng.integers(0, 50, (2, 3, 300)).astype("f") / 50)
    settings = [(), ([5],), ([2**63 - 1], [0.4]), (20, 0.6, 0.9), ([9], None, [0.5]), ([9], [0.5], [2.0])]
    found = (net("NonMaxSuppression", boxes, scores, *given, center_point_box=centred) for given in settings)
    net.check(*found, tolerance=0)


@pytest.mark.parametrize(
    ("opset", "attrs"), [(10, {}), (16, {}), (16, {"coordinate_transformation_mode": "output_half_pixel"})]
)
def test_roi_align(opset, attrs):
    net = OnnxNet(opset)
    corners = np.sort(net.rng.uniform(-4, 28, (12, 2, 2)), axis=1).reshape(12, 4).astype("f")
    inputs = net.input(2, 3, 9, 11), net.fed(corners), net.fed(np.arange(12) % 2)
    attrs = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, **attrs}
    model = net.check(*(net("RoiAlign", *inputs, sampling_ratio=samples, **attrs) for samples in (0, 2)))
    for image in (-1, 2):
        with pytest.raises(dnnlfuse.InputError, match=f"batch index {image} is not from 0 to 1"):
            model.run(net.feeds | {inputs[2]: np.full(12, image)})


@pytest.mark.parametrize(
    ("opset", "sizes", "modes"),
    [(16, (5, 4), ("bilinear", "nearest", "bicubic")), (20, (3, 2, 4), ("linear", "nearest"))],
)
def test_grid_sample(opset, sizes, modes):
    net = OnnxNet(opset)
    x, grid = net.input(2, 3, *sizes), net.input(2, *sizes[::-1], len(sizes))
    cases = itertools.product(modes, ("zeros", "border", "reflection"), (0, 1))
    net.check(*(net("GridSample", x, grid, mode=m, padding_mode=p, align_corners=a) for m, p, a in cases))


@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 3, 2, 4)])
def test_affine_grid(size):
    net = OnnxNet(20)
    theta = net.input(2, len(size) - 2, len(size) - 1)
    net.check(*(net("AffineGrid", theta, size, align_corners=aligned) for aligned in (0, 1)))


def test_max_roi_pool():
    net = OnnxNet()
    corners = np.sort(net.rng.uniform(-4, 28, (12, 2, 2)), axis=1).reshape(12, 4)
    rois = net.fed(np.c_[np.arange(12) % 2, corners].astype("f"))
    net.check(net("MaxRoiPool", net.input(2, 3, 9, 11), rois, pooled_shape=[3, 2], spatial_scale=0.5))
