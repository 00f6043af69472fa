"""ONNX's element-by-element operators, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from dnnlfuse.graph.eltwise import ELTWISE
from testkit.onnx.nets import OnnxNet

NEWER_THAN_THE_ORACLE = ("Swish", "Log1p", "Expm1")


@pytest.mark.parametrize(
    "row",
    [row for row in ELTWISE.values() if row.onnx and row.onnx not in NEWER_THAN_THE_ORACLE],
    ids=lambda row: row.onnx,
)
def test_eltwise_rows_with_default_and_given_attributes(row):
    net = OnnxNet(18)
    x = net.fed(np.linspace(-3.5, 3.5, 29, dtype=np.float32))
    net.check(net(row.onnx, x), net(row.onnx, x, **dict.fromkeys(row.onnx_attributes, 0.3)))


def test_other_activations():
    net = OnnxNet(20)
    x = net.input(2, 3, 4)
    net.check(
        net("Selu", x),
        net("Selu", x, alpha=2.0, gamma=3.0),
        net("Gelu", x),
        net("Gelu", x, approximate="tanh"),
        net("Celu", x, alpha=0.5),
        net("ThresholdedRelu", x, alpha=0.5),
        net("Shrink", x, bias=0.2),
        net("PRelu", x, net.random(3, 1)),
        net("PRelu", x, net.input(4)),
    )


def test_clip_with_attributes():
    net = OnnxNet(7)
    x = net.input(3, 9)
    net.check(net("Clip", x, min=-0.5, max=0.25), net("Clip", x, min=0.0), net("Clip", x))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_clip_with_inputs(dtype):
    net = OnnxNet(13)
    x, low, high = net.fed(np.arange(-5, 6, dtype=dtype)), dtype(-2), dtype(3)
    bounds = [(low, high), (high, low), (None, high), (low,), (), (net.fed(np.asarray(low)), high)]
    net.check(*(net("Clip", x, *each) for each in bounds))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_functions_of_two_tensors(dtype):
    net = OnnxNet(18)
    a, b = net.fed(np.array([[-7], [0], [3], [8]], dtype)), net.fed(np.array([-3, 2, 3], dtype))
    names = (
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Max",
        "Min",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
    )
    results = [net(op, a, b) for op in names]
    net.check(*results, net("Mod", a, b, fmod=1), net("Where", results[-1], a, b))


def test_functions_of_many_tensors():
    net = OnnxNet(8)
    parts = net.input(2, 1), net.input(3), net.input(2, 3)
    net.check(*(net(op, *parts[:count]) for op in ("Sum", "Mean", "Max", "Min") for count in (1, 3)))


@pytest.mark.parametrize("base", [np.float32, np.int32, np.int64])
def test_pow_keeps_the_type_of_its_base(base):
    net = OnnxNet(15)
    x = net.fed(np.array([1, 2, 5], base))
    exponents = (2.0, 0.5, np.int64(3), np.array([-1, 0, 3]), net.fed(np.array([0.5, 2, 1.5])))
    net.check(*(net("Pow", x, exponent) for exponent in exponents))


def test_bits_and_logic():
    net = OnnxNet(18)
    a, b = net.fed(np.array([0, 5, 200], np.uint8)), net.fed(np.array([1, 0, 3], np.uint8))
    p, q = net("Cast", a, to=9), net("Cast", b, to=9)
    net.check(
        *(net(f"Bitwise{op}", a, b) for op in ("And", "Or", "Xor")),
        *(net(op, p, q) for op in ("And", "Or", "Xor")),
        *(net("BitShift", a, b, direction=way) for way in ("LEFT", "RIGHT")),
        net("BitwiseNot", a),
        net("Not", p),
        net("Mod", net.fed(np.array([-7, 7])), np.array([3, -3])),
    )


def test_special_values():
    net = OnnxNet(13)
    x = net.fed(np.array([np.nan, np.inf, -np.inf, 1], np.float32))
    signs = itertools.product((0, 1), repeat=2)
    net.check(net("IsNaN", x), *(net("IsInf", x, detect_negative=n, detect_positive=p) for n, p in signs))
