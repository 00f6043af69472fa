"""The C kernels that only plans for any size use, against NumPy and behind guard pages."""

import math
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.native.library import NATIVE_VARIABLE, native
from dnnlfuse.runtime import program
from testkit.checks import plan_of
from testkit.kernels.guard_pages import guarded_buffers
from testkit.onnx.nets import OnnxNet

pytestmark = [pytest.mark.skipif(not native(), reason="the C kernels are not built"), pytest.mark.int8]

SIDES = [(7, 9), (16, 33), (70, 5), (8, 131)]
POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "ceil_mode": 1}


def depthwise(side, **attrs):
    return lambda net, x: net("Sigmoid", net("Conv", x, net.random(19, 1, *side), group=19, **attrs))


def in_codes(net, x):
    return net("DequantizeLinear", net("QuantizeLinear", x, 0.25, np.uint8(100)), 0.25, np.uint8(100))


CASES = {
    "softmax": [lambda net, x: net("Softmax", x), lambda net, x: net("Softmax", x, axis=1)],
    "group_norm": [lambda net, x: net("InstanceNormalization", x, net.random(19), net.random(19))],
    "norm": [
        lambda net, x: net("LayerNormalization", net("Transpose", x, perm=[0, 2, 3, 1]), net.random(19))
    ],
    "column_sums": [lambda net, x: net("GlobalAveragePool", x)],
    "mean": [lambda net, x: net("ReduceMean", x, axes=[2, 3])],
    "sum": [lambda net, x: net("ReduceSum", x, [-1], keepdims=0)],
    "pooling": [
        lambda net, x: net("MaxPool", x, **POOL),
        lambda net, x: net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]),
        lambda net, x: net("MaxPool", in_codes(net, x), **POOL),
        lambda net, x: net("AveragePool", x, count_include_pad=1, **POOL),
        lambda net, x: net("AveragePool", in_codes(net, x), **POOL),
        lambda net, x: net("GlobalMaxPool", x),
        lambda net, x: net("ReduceSum", x, [2]),
    ],
    "elementwise": [
        lambda net, x: net("Tanh", net("Mul", x, net("Slice", x, [0], [1], [2]))),
        lambda net, x: net("Max", net("Transpose", x, perm=[0, 1, 3, 2]), net.random(19, 1, 1)),
        lambda net, x: net("Where", net("IsNaN", net("Sqrt", x)), 7.0, net("PRelu", x, net.random(19, 1, 1))),
        lambda net, x: net("Concat", net("Slice", x, [-1], [-999], [3], [-2]), x, axis=3),
        lambda net, x: net("Transpose", net("Slice", x, [0], [3], [1]), perm=[0, 2, 3, 1]),
        lambda net, x: net("Transpose", net("Cast", x, to=7)),
        lambda net, x: net("Sub", 1.0, net("Add", in_codes(net, net("Round", x)), x)),
    ],
    "depthwise": [
        depthwise((3, 3), pads=[1] * 4),
        depthwise((3, 3), pads=[1] * 4, strides=[2, 2]),
        depthwise((5, 5), pads=[2] * 4),
        depthwise((5, 5), pads=[3, 0, 0, 4], strides=[1, 2]),
        depthwise((2, 4), pads=[2] * 4, dilations=[3, 2], strides=[1, 3]),
    ],
    "matmul": [lambda net, x: net("Mul", net("MatMul", x, net("Transpose", x, perm=[0, 1, 3, 2])), 0.5)],
}


def check(net, y, kernel, shapes, extremes=()):
    with mock.patch.object(program, "_starts_with_a_family", return_value=True), guarded_buffers():
        model, kernels = dnnlfuse.load(net.proto(y)), set()
        for shape in shapes:
            x = 3 * net.rng.standard_normal(shape, np.float32)
            x.flat[: 37 * len(extremes) : 37] = extremes
            np.testing.assert_allclose(model(x), model.optimize_for("REFERENCE")(x), rtol=2e-5, atol=5e-5)
            kernels |= {step["impl"].split(":")[0] for step in plan_of(model, {"x0": x})["steps"]}
    assert kernel in kernels


@pytest.mark.parametrize(("kernel", "index"), [(k, index) for k in CASES for index in range(len(CASES[k]))])
def test_a_kernel_is_right_at_each_size(kernel, index):
    net = OnnxNet()
    y = CASES[kernel][index](net, net.input(2, 19, 4, 4))
    check(net, y, kernel, [(2, 19, *sides) for sides in SIDES])


@pytest.mark.parametrize(
    ("kernel", "index"), [("softmax", 0), ("pooling", 0), ("pooling", 1), ("elementwise", 1)]
)
def test_infinities_and_nans_go_where_numpy_takes_them(kernel, index):
    net = OnnxNet()
    y = CASES[kernel][index](net, net.input(2, 19, 4, 4))
    check(net, y, kernel, [(2, 19, 7, 9)], extremes=(np.nan, np.inf, -np.inf))


def test_a_lone_gelu_keeps_its_negative_tail():
    net = OnnxNet(opset=20)
    model = dnnlfuse.load(net.proto(net("Gelu", net.input(2))))
    model.run(net.feeds)
    x = np.linspace(-9, 9, 601, dtype=np.float32)
    exact = [each * math.erfc(-each / math.sqrt(2)) / 2 for each in x.tolist()]
    np.testing.assert_allclose(model(x), exact, rtol=5e-5)


@pytest.mark.parametrize("switch", ["0", "1"])
def test_codes_that_are_returned_round_their_ties_to_even(monkeypatch, switch):
    monkeypatch.setenv(NATIVE_VARIABLE, switch)
    net = OnnxNet()
    model = dnnlfuse.load(net.proto(net("QuantizeLinear", net.input(2), 2.0, np.uint8(101))))
    model.run(net.feeds)
    assert model(np.float32([1, 3, -1, 5, 1e30, -1e30])).tolist() == [101, 103, 101, 103, 255, 0]


@pytest.mark.parametrize(("filters", "stride"), [(13, 1), (16, 2), (45, 2)])
def test_a_first_layer_reads_the_image_as_it_is_fed(filters, stride):
    net = OnnxNet()
    attrs = {"pads": [2, 1, 0, 3], "strides": [3 - stride, stride], "dilations": [1, stride]}
    y = net(
        "Conv", net.input(1, 3, 4, 4), net.random(filters, 3, 3, 4, scale=0.2), net.random(filters), **attrs
    )
    check(net, net("HardSigmoid", y), "planar", [(2, 3, 5, width) for width in (70, 9, 193, 400)])


@pytest.mark.parametrize(("groups", "kernel"), [(1, "direct"), (20, "depthwise")])
def test_a_signal_is_an_image_of_one_line(groups, kernel):
    net = OnnxNet()
    weight = net.random(20, 20 // groups, 5, scale=0.1)
    y = net("Conv", net.input(1, 20, 9), weight, dilations=[3], pads=[6, 6], group=groups)
    check(net, y, kernel, [(2, 20, length) for length in (9, 2, 300)])
