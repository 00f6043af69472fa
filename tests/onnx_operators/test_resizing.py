"""Resize and Upsample, against ONNX Runtime."""

import numpy as np
import pytest

from testkit.onnx_nets import OnnxNet

ALIGNMENTS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
FILTERS = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("filter", FILTERS, ids=str)
def test_filters_and_alignments(filter, alignment):
    net, attrs = OnnxNet(19), {"coordinate_transformation_mode": alignment, **filter}
    x = net.input(1, 2, 6, 10)
    targets = [([1, 1, 2.0, 2],), ([1, 1, 1.7, 0.7],), (None, [1, 2, 4, 13])]
    net.check(*(net("Resize", x, None, *target, **attrs) for target in targets))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode):
    net = OnnxNet(18)
    x = net.input(1, 2, 12, 10)
    net.check(
        *(
            net("Resize", x, None, None, [1, 2, 5, 4], mode=mode, antialias=1, exclude_outside=e)
            for e in (0, 1)
        )
    )


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(policy):
    net = OnnxNet(18)
    x, sizes = net.input(1, 2, 6, 10), [7, 9]
    net.check(
        net("Resize", x, None, None, sizes, axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy)
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop_beyond_the_image(mode):
    net, region = OnnxNet(13), [0, 0, -0.2, 0.3, 1, 1, 0.8, 1.3]
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    net.check(net("Resize", net.input(1, 2, 6, 10), region, None, [1, 2, 7, 4], mode=mode, **attrs))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_forms(mode):
    for opset, op, scales in [(7, "Upsample", 1.5), (9, "Upsample", 1.5), (10, "Resize", 0.6)]:
        net, scales = OnnxNet(opset), [1.0, 1.0, 2.0, scales]
        x = net.input(1, 2, 4, 7)
        net.check(net(op, x, scales=scales, mode=mode) if opset == 7 else net(op, x, scales, mode=mode))


def test_opset_11_passes_empty_tensors():
    net, empty = OnnxNet(11), np.zeros(0, np.float32)
    net.check(
        net(
            "Resize",
            net.input(1, 2, 4, 5),
            empty,
            empty,
            [1, 2, 7, 8],
            coordinate_transformation_mode="tf_half_pixel_for_nn",
        )
    )
