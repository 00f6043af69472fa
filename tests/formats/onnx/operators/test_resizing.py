"""Resize and Upsample, against ONNX Runtime."""

import math
from fractions import Fraction

import numpy as np
import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet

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


HALF = Fraction(1, 2)
EXACT_POSITIONS = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "tf_half_pixel_for_nn": lambda i, old, new: (i + HALF) * old / new,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), new - 1),
    "tf_crop_and_resize": lambda i, old, new: (Fraction(1, 10) + Fraction(6 * i, 10 * (new - 1))) * (old - 1),
}
EXACT_ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


@pytest.mark.parametrize("alignment", EXACT_POSITIONS)
@pytest.mark.parametrize("rounding", EXACT_ROUNDINGS)
def test_ties_are_decided_exactly(alignment, rounding):
    net, attrs = OnnxNet(19), {"coordinate_transformation_mode": alignment, "nearest_mode": rounding}
    pairs = [(20, 26), (14, 18), (6, 37), (21, 9), (26, 22), (11, 31), (2, 41), (14, 46), (28, 34), (26, 44)]
    inputs = [net.fed(np.arange(old, dtype=np.float32).reshape(1, 1, old)) for old, _ in pairs]
    region = [0, 0, 0.1, 1, 1, 0.7]
    outputs = [
        net("Resize", x, region, None, [1, 1, new], **attrs)
        for x, (_, new) in zip(inputs, pairs, strict=True)
    ]
    for found, (old, new) in zip(dnnlfuse.load(net.proto(*outputs)).run(net.feeds), pairs, strict=True):
        wanted = [EXACT_ROUNDINGS[rounding](EXACT_POSITIONS[alignment](i, old, new)) for i in range(new)]
        np.testing.assert_array_equal(found.ravel(), np.clip(wanted, 0, old - 1))


def test_a_scale_decides_ties_as_the_size_that_it_gives():
    net = OnnxNet(19)
    x = net.fed(np.arange(20, dtype=np.float32).reshape(1, 1, 20))
    net.check(net("Resize", x, None, [1, 1, 1.3]), net("Resize", x, None, None, [1, 1, 26]))


@pytest.mark.parametrize("odd", [np.inf, np.nan])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("alignment", ["align_corners", "asymmetric", "half_pixel"])
def test_an_infinity_spreads_no_further_than_the_filter(alignment, mode, odd):
    net = OnnxNet(19)
    x = net.input(1, 3, 16, 16)
    net.feeds[x][0, 1, 7, 9] = odd
    y = net("Resize", x, None, None, [1, 3, 32, 32], mode=mode, coordinate_transformation_mode=alignment)
    model = dnnlfuse.load(net.proto(y))
    [found], [expected] = model.run(net.feeds), model.optimize_for("REFERENCE").run(net.feeds)
    assert 0 < np.count_nonzero(~np.isfinite(found)) <= 81
    np.testing.assert_allclose(found, expected, atol=1e-5)
