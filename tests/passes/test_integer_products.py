"""ONNX's exact integer products, and when they may become int8 layers."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.onednn.platform import loaded_platform
from testkit.checks import compute_steps, plan_of, refusals
from testkit.onnx.nets import OnnxNet

pytestmark = pytest.mark.int8
SIDE = 16  # Of every axis, so that a factor along the wrong one would still fit.


def codes(net, *shape):
    """Small enough that the oracle's products cannot saturate."""
    return net.rng.integers(-50, 51, shape).astype(np.int8)


def dynamic_product(net, op, zero_points=None):
    """The int32 sums, and the data's scale."""
    rank = 4 if op == "ConvInteger" else 3
    x, scale, zero_point = net("DynamicQuantizeLinear", net.input(*[SIDE] * rank), outputs=3)
    weight = codes(net, SIDE, SIDE, 1, 1) if op == "ConvInteger" else codes(net, SIDE, SIDE)
    if op == "ConvInteger":
        weight, zero_points = (weight.astype(np.int16) + 128).astype(np.uint8), np.uint8(128)
    return net(op, x, weight, zero_point, zero_points, name="product"), scale


def scaled(net, sums, scale, shape):
    real = net("Cast", sums, to=1)
    return net("Mul", real, net("Mul", scale, net.random(*shape)), name="scaling"), real


def product_step(model, net):
    return next(step for step in compute_steps(model, net.feeds) if "product" in step["nodes"])


@pytest.mark.parametrize(
    ("op", "shape", "are_scales"),
    [
        ("MatMulInteger", (), True),
        ("MatMulInteger", (1, 1, SIDE), True),
        ("MatMulInteger", (SIDE, 1), False),
        ("MatMulInteger", (SIDE, SIDE), False),
        ("MatMulInteger", (1, 1, 1, SIDE), False),
        ("ConvInteger", (SIDE, 1, 1), True),
        ("ConvInteger", (SIDE,), False),
        ("ConvInteger", (SIDE, 1, 1, 1), False),
    ],
)
def test_only_factors_along_the_output_channels_become_scales(op, shape, are_scales):
    net = OnnxNet()
    step = product_step(net.check(scaled(net, *dynamic_product(net, op), shape)[0]), net)
    assert step["precision"] == "int8"
    assert ("scaling" in step["nodes"] and not step["post_ops"]) == are_scales


@pytest.mark.parametrize(("op", "shape"), [("MatMulInteger", (SIDE,)), ("ConvInteger", (1, SIDE, 1, 1))])
def test_a_bias_that_is_added_as_int32_keeps_the_layer_in_int8(op, shape):
    net = OnnxNet()
    sums, scale = dynamic_product(net, op)
    bias = net("Cast", net("Floor", net("Div", net.random(*shape, scale=100), scale)), to=6)
    assert (
        product_step(net.check(scaled(net, net("Add", sums, bias), scale, ())[0]), net)["precision"] == "int8"
    )


@pytest.mark.parametrize("shape", [(), (SIDE,)])
def test_a_weight_may_have_a_zero_point_for_each_column(shape):
    net = OnnxNet()
    sums, scale = dynamic_product(net, "MatMulInteger", codes(net, SIDE) // 5)
    assert product_step(net.check(scaled(net, sums, scale, shape)[0]), net)["precision"] == "int8"


def test_the_sums_survive_for_other_readers():
    net = OnnxNet()
    sums, scale = dynamic_product(net, "MatMulInteger")
    net.check(*scaled(net, sums, scale, (SIDE,)), sums, tolerance=1e-6)


@pytest.mark.parametrize("to", [None, 11])
def test_sums_beyond_float32_are_exact(to):
    net = OnnxNet()
    x, weight = (net.rng.integers(200, 256, shape).astype(np.uint8) for shape in [(3, 2001), (2001, 5)])
    sums = net("MatMulInteger", net.fed(x), weight)
    net.check(net("Cast", sums, to=to) if to else sums, tolerance=0)


def test_a_float_product_that_is_truncated_is_not_taken_for_one():
    net = OnnxNet()
    x, weight = net.fed(codes(net, 3, SIDE)), codes(net, SIDE, 5)
    product = net("MatMul", net("DequantizeLinear", x, 0.125), net("DequantizeLinear", weight, 1.0))
    net.check(net("Cast", net("Cast", product, to=6), to=1), tolerance=0)


def test_a_zero_point_for_each_row_stays_with_its_row():
    net = OnnxNet()
    x, zero_points, weight = codes(net, SIDE, SIDE), codes(net, SIDE), codes(net, SIDE, SIDE)
    sums = net("MatMulInteger", net.fed(x), weight, zero_points)
    [found] = dnnlfuse.load(net.proto(net("Cast", sums, to=1))).run(net.feeds)  # The oracle lacks this form.
    np.testing.assert_array_equal(found, (x.astype(int) - zero_points[:, None]) @ weight)


def test_a_product_that_stays_exact_says_why():
    net = OnnxNet()
    model = net.check(net("Cast", dynamic_product(net, "MatMulInteger")[0], to=11, name="cast"))
    assert "cast to float32, not float64" in refusals(model, net.feeds)["cast"]


@pytest.mark.parametrize("columns", [[0], [2, 30, 62], range(0, 64, 2)], ids=["one", "three", "all"])
def test_pairs_of_weights_that_would_saturate_are_exact(columns):
    net = OnnxNet()
    x, weight = net.rng.integers(200, 256, (7, 64), np.uint8), codes(net, 64, 40)
    for at, column in enumerate(columns):
        weight[column : column + 2, at] = 127 if at % 2 else -128
    rounded = net("DequantizeLinear", net.fed(x), 1.0, np.uint8(3))
    model = dnnlfuse.load(
        net.proto(net("MatMul", rounded, net("DequantizeLinear", weight, 1.0), name="product"))
    )
    np.testing.assert_array_equal(model.run(net.feeds)[0], (x.astype(int) - 3) @ weight)
    assert product_step(model, net)["precision"] == "int8"
    has_gather = "gather" in {step["op"] for step in plan_of(model, net.feeds)["steps"]}
    assert has_gather == (len(columns) < 32 and not loaded_platform().has_vnni)
