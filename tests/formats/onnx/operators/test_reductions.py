"""ONNX's reductions and softmax, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet

REDUCTIONS = [
    f"Reduce{name}"
    for name in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
]


@pytest.mark.parametrize("op", REDUCTIONS)
def test_axes_as_an_attribute(op):
    net = OnnxNet(11)
    x = net("Abs", net.input(2, 3, 4))
    net.check(net(op, x), net(op, x, axes=[-1]), net(op, x, axes=[0, 2], keepdims=0))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_axes_as_an_input(op):
    net = OnnxNet(18)
    x = net("Abs", net.input(2, 3, 4))
    net.check(net(op, x, keepdims=0), net(op, x, [1]), net(op, x, net.fed(np.array([-1, 0])), keepdims=0))


def test_empty_axes():
    net = OnnxNet(18)
    x, axes = net.input(2, 3), np.zeros(0, np.int64)
    net.check(
        *(
            net("ReduceSum", x, given, noop_with_empty_axes=noop)
            for given in (axes, net.fed(axes))
            for noop in (0, 1)
        )
    )


@pytest.mark.parametrize(("op", "infinity"), [("ReduceMax", -np.inf), ("ReduceMin", np.inf)])
def test_extreme_of_infinities_is_infinite(op, infinity):
    net = OnnxNet(13)
    x = net.fed(np.full((3, 5), infinity, np.float32))
    for result in dnnlfuse.load(net.proto(net(op, x, axes=[0]), net(op, x, axes=[1]))).run(net.feeds):
        assert (result == infinity).all()


def test_ties_of_arg_max_and_min():
    net = OnnxNet(13)
    x = net.fed(net.rng.integers(0, 3, (4, 6)).astype(np.float32))
    forms = itertools.product(("ArgMax", "ArgMin"), (0, -1), (0, 1))
    net.check(*(net(op, x, axis=axis, keepdims=last, select_last_index=last) for op, axis, last in forms))


def test_cumsum():
    net = OnnxNet(14)
    x, forms = net.input(3, 4), itertools.product((0, -1), (0, 1), (0, 1))
    net.check(*(net("CumSum", x, axis, exclusive=e, reverse=r) for axis, e, r in forms))


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_flattens_before_opset_13(op, opset):
    net = OnnxNet(opset)
    x = net.input(2, 3, 4)
    net.check(net(op, x), *(net(op, x, axis=axis) for axis in (0, 1, 2)))
