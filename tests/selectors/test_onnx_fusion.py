"""What fuses in ONNX models, and that quantized files run on int8 primitives."""

import math

import numpy as np
import pytest
from onnx import helper

import dnnlfuse
from testkit.checks import assert_close, compute_steps, groups, refusals
from testkit.onnx.nets import OnnxNet


def conv(net, x, name):
    return net("Conv", x, net.random(8, 8, 3, 3, scale=0.2), net.random(8), pads=[1] * 4, name=name)


@pytest.mark.parametrize("order", [1, -1])
def test_conv_takes_an_addend_from_another_branch(order):
    net = OnnxNet()
    x = net.input(1, 8, 6, 6)
    terms = conv(net, x, "conv"), net("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, name="pool")
    model = net.check(net("Relu", net("Add", *terms[::order], name="add"), name="relu"))
    assert groups(model, net.feeds) == ["pool", "conv+add+relu"]


@pytest.mark.parametrize(("needed", "fused"), [("", {"a", "b"}), ("a", {"b"}), ("b", {"a"}), ("ab", set())])
def test_one_of_several_convs_takes_the_add_and_needed_results_survive(needed, fused):
    net = OnnxNet()
    results = {name: conv(net, net.input(1, 8, 6, 6), name) for name in "ab"}
    total = net("Relu", net("Add", *results.values(), name="add"), name="relu")
    found = groups(net.check(total, *map(results.get, needed)), net.feeds)
    takers = [group[0] for group in found if group.endswith("+add+relu")]
    assert len(takers) == bool(fused)
    assert set(takers) <= fused


@pytest.mark.parametrize("condition", [True, False])
def test_a_value_read_in_a_branch_survives(condition):
    def branch(op):
        output = helper.make_empty_tensor_value_info(op)
        return helper.make_graph([helper.make_node(op, [inner], [op])], op, [], [output])

    net = OnnxNet()
    inner = conv(net, net.input(1, 8, 6, 6), "conv")
    chosen = net("If", net.fed(np.array(condition)), then_branch=branch("Neg"), else_branch=branch("Abs"))
    net.check(net("Relu", net("Add", inner, net.input(1, 8, 6, 6))), chosen)


def test_folding_a_shape_leaves_the_initializer_intact():
    net = OnnxNet()
    weight = net.random(4, 6)
    folded = net("Reshape", net.input(24), net("Shape", weight))
    net.check(folded, net("MatMul", net.input(2, 4), weight), net("Add", folded, weight))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-12)])
def test_gemm_and_relu_in_types_without_a_kernel(dtype, tolerance):
    net = OnnxNet()
    weight, bias = (net.rng.standard_normal(shape).astype(dtype) for shape in ((4, 5), 5))
    result = net("Relu", net("Gemm", net.input(3, 4, dtype=dtype), weight, bias, name="gemm"))
    model = dnnlfuse.load(net.proto(result))
    [found] = model.run(net.feeds)
    assert found.dtype == dtype
    assert_close([found], [np.maximum(net.feeds["x0"].astype(np.float64) @ weight + bias, 0)], tolerance)
    assert np.dtype(dtype).name in refusals(model, net.feeds)["gemm"]


def spelled_gelu(net, x, cubic=0.044715, half=0.5):
    inner = net("Mul", net("Add", x, net("Mul", net("Pow", x, 3.0), cubic)), math.sqrt(2 / math.pi))
    return net("Mul", net("Mul", x, half), net("Add", net("Tanh", inner), 1.0))


GELUS = {
    "spelled": lambda net, x, w, b: spelled_gelu(net, net("Add", net("MatMul", x, w), b)),
    "Gelu": lambda net, x, w, b: net("Gelu", net("Add", b, net("MatMul", x, w)), approximate="tanh"),
    "FastGelu": lambda net, x, w, b: net("com.microsoft:FastGelu", net("MatMul", x, w), b),
    "BiasGelu": lambda net, x, w, b: net("com.microsoft:BiasGelu", net("MatMul", x, w), b),
    "GemmFastGelu": lambda net, x, w, b: net("com.microsoft:GemmFastGelu", x, w, b),
}


def gelu_net(form, batch):
    net = OnnxNet(20)
    return net, form(net, net.input(*batch, 16), net.random(16, 24, scale=0.3), net.random(24))


@pytest.mark.parametrize("batch", [(5,), (2, 5), (2, 3, 5)])
@pytest.mark.parametrize("form", GELUS)
def test_product_bias_and_gelu_are_one_primitive(form, batch):
    net, result = gelu_net(GELUS[form], batch)
    model = dnnlfuse.load(net.proto(result))
    twin, twin_result = gelu_net(GELUS[form.removeprefix("Gemm")], batch)  # The oracle lacks GemmFastGelu.
    assert_close(model.run(net.feeds), twin.check(twin_result).run(twin.feeds), 1e-6)
    [step] = compute_steps(model, net.feeds)
    assert (step["engine"], step["post_ops"]) == (
        "onednn",
        ["gelu_erf" if form == "BiasGelu" else "gelu_tanh"],
    )


@pytest.mark.parametrize("constants", [{"cubic": 0.045}, {"half": 0.501}], ids=str)
def test_a_look_alike_is_not_taken_for_gelu(constants):
    net, result = gelu_net(lambda net, x, w, b: spelled_gelu(net, net("MatMul", x, w), **constants), (5,))
    assert "gelu" not in str(compute_steps(net.check(result, tolerance=1e-5), net.feeds))


def weight_codes(net, *shape, dtype=np.int8):
    """Small enough that the oracle's products cannot saturate."""
    return (net.rng.integers(-60, 61, shape) + (128 if dtype == np.uint8 else 0)).astype(dtype)


def weight_parameters(net, channels, dtype):
    scales = net.rng.uniform(0.002, 0.004, channels).astype(np.float32)
    return scales, np.full(channels, 128 if dtype == np.uint8 else 0, dtype)


def rounded(net, x, scale, zero_point):
    return net("DequantizeLinear", net("QuantizeLinear", x, scale, zero_point), scale, zero_point)


def assert_runs_in_int8(net, result, layers, tolerance):
    steps = compute_steps(net.check(result, tolerance=tolerance), net.feeds)
    products = [step for step in steps if step["op"] in ("conv", "fc", "matmul")]
    assert [step["precision"] for step in products] == ["int8"] * layers
    assert {step["engine"] for step in products} <= {"onednn", "native"}


@pytest.mark.int8
@pytest.mark.parametrize("zero_point", [np.uint8(120), np.int8(-3)], ids=repr)
def test_qdq_file(zero_point):
    def weight(*shape, axis):
        return net(
            "DequantizeLinear",
            weight_codes(net, *shape),
            *weight_parameters(net, shape[axis], np.int8),
            axis=axis,
        )

    def bias(size):
        return net("DequantizeLinear", net.rng.integers(-999, 999, size, np.int32), 1e-4)

    net = OnnxNet()
    x = rounded(net, net.input(2, 8, 4, 4), 0.03, zero_point)
    x = rounded(
        net, net("Relu", net("Conv", x, weight(8, 8, 3, 3, axis=0), bias(8), pads=[1] * 4)), 0.03, zero_point
    )
    x = rounded(net, net("Flatten", x), 0.03, zero_point)
    x = rounded(net, net("Gemm", x, weight(16, 128, axis=0), bias(16), transB=1), 0.03, zero_point)
    assert_runs_in_int8(net, net("MatMul", x, weight(16, 5, axis=1)), 3, tolerance=0.01)


@pytest.mark.int8
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_qlinear_file(dtype):
    def weight(*shape, channels):
        return weight_codes(net, *shape, dtype=dtype), *weight_parameters(net, channels, dtype)

    net, grid = OnnxNet(), (0.03, np.uint8(120))
    x = net("QuantizeLinear", net.input(2, 8, 4, 4), *grid)
    bias = net.rng.integers(-999, 999, 8, np.int32)
    y = net("QLinearConv", x, *grid, *weight(8, 8, 3, 3, channels=8), *grid, bias, pads=[1] * 4)
    y = net("com.microsoft:QLinearAdd", x, *grid, y, *grid, *grid)
    y = net("com.microsoft:QLinearConcat", *grid, x, *grid, y, *grid, axis=1)
    y = net("com.microsoft:QLinearLeakyRelu", y, *grid, *grid, alpha=0.3)
    y = net(
        "Flatten", net("com.microsoft:QLinearGlobalAveragePool", y, *grid, 0.01, grid[1], channels_last=0)
    )
    y = net(
        "com.microsoft:QGemm", y, 0.01, grid[1], *weight(8, 16, channels=8), bias, 0.005, grid[1], transB=1
    )
    y = net("QLinearMatMul", y, 0.005, grid[1], *weight(8, 5, channels=5), 0.002, grid[1])
    assert_runs_in_int8(net, net("DequantizeLinear", y, 0.002, grid[1]), 3, tolerance=0.02)


@pytest.mark.int8
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("channels", [(), 24])
def test_dynamically_quantized_product(channels, dtype):
    net = OnnxNet()
    scales, zero_points = map(np.asarray, weight_parameters(net, channels, dtype))
    codes, scale, zero_point = net("DynamicQuantizeLinear", net.input(2, 5, 16), outputs=3)
    sums = net("MatMulInteger", codes, weight_codes(net, 16, 24, dtype=dtype), zero_point, zero_points)
    result = net("Add", net("Mul", net("Cast", sums, to=1), net("Mul", scale, scales)), net.random(24))
    assert_runs_in_int8(net, result, 1, tolerance=1e-4)


@pytest.mark.int8
def test_dynamically_quantized_convolution():
    net = OnnxNet()
    codes, scale, zero_point = net("DynamicQuantizeLinear", net.input(1, 8, 5, 5), outputs=3)
    sums = net(
        "ConvInteger",
        codes,
        weight_codes(net, 8, 8, 3, 3, dtype=np.uint8),
        zero_point,
        np.uint8(128),
        pads=[1] * 4,
    )
    assert_runs_in_int8(net, net("Mul", net("Cast", sums, to=1), net("Mul", scale, 0.01)), 1, tolerance=1e-4)


@pytest.mark.int8
def test_dynamic_quantize_matmul():
    net = OnnxNet()
    operands = (
        net.input(2, 5, 16),
        weight_codes(net, 16, 24),
        *weight_parameters(net, 24, np.int8),
        net.random(24),
    )
    assert_runs_in_int8(net, net("com.microsoft:DynamicQuantizeMatMul", *operands), 1, tolerance=1e-4)
