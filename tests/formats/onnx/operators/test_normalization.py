"""ONNX's normalisations, against ONNX Runtime."""

import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet


@pytest.mark.parametrize(
    ("opset", "shape", "attrs"), [(7, (3, 4), {"spatial": 0}), (7, (3,), {}), (15, (3,), {"epsilon": 0.1})]
)
def test_batch_norm(opset, shape, attrs):
    net = OnnxNet(opset)
    statistics = [net.random(*shape) for _ in range(3)]
    net.check(
        net("BatchNormalization", net.input(2, 3, 4), *statistics, net("Abs", net.random(*shape)), **attrs)
    )


@pytest.mark.parametrize("axis", [-1, 1, 0])
def test_layer_and_rms_norm(axis):
    net, shape = OnnxNet(23), (2, 3, 4)
    x, scale, bias = net.input(*shape), net.random(*shape[axis:]), net.random(*shape[axis:])
    net.check(
        *net("LayerNormalization", x, scale, bias, axis=axis, outputs=3),
        net("LayerNormalization", x, net.input(*shape[axis:]), axis=axis, epsilon=0.1),
        net("RMSNormalization", x, scale, axis=axis),
    )


def test_the_others():
    net = OnnxNet(21)
    x, scale, bias = net.input(2, 6, 3, 4), net.random(6), net.random(6)
    net.check(
        net("InstanceNormalization", x, scale, bias),
        net("GroupNormalization", x, scale, bias, num_groups=2),
        *(net("LpNormalization", net("Relu", x), p=p, axis=2) for p in (1, 2)),
        net("LRN", x, size=3, alpha=0.5),
        net("MeanVarianceNormalization", x),
        net("MeanVarianceNormalization", x, axes=[1, 3]),
    )


@pytest.mark.filterwarnings("error")
def test_an_instance_norm_of_no_pixels_is_empty():
    net = OnnxNet()
    y = net("InstanceNormalization", net.input(2, 4, 0), net.random(4), net.random(4))
    assert dnnlfuse.load(net.proto(y)).run(net.feeds)[0].shape == (2, 4, 0)


@pytest.mark.filterwarnings("error")
def test_an_rms_norm_of_no_features_is_empty():
    net = OnnxNet(23)
    y = net("RMSNormalization", net.input(2, 4, 0), net.random(1))
    assert dnnlfuse.load(net.proto(y)).run(net.feeds)[0].shape == (2, 4, 0)
