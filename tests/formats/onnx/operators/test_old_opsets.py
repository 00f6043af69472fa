"""Opsets below 7, which ONNX Runtime does not load. The answers follow the text of those opsets."""

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close
from testkit.onnx.nets import OnnxNet


def assert_gives(net, output, expected, tolerance=1e-5):
    for backend in ("ONEDNN", "REFERENCE"):
        [found] = dnnlfuse.load(net.proto(output), backend=backend).run(net.feeds)
        assert found.dtype == expected.dtype
        assert_close([found], [expected], tolerance)


@pytest.mark.parametrize("shape", [(3,), (1,), (3, 1, 1), (1, 3, 1, 1)])
def test_prelu_has_a_slope_for_each_channel(shape):
    net = OnnxNet(6)
    x, slope = net.input(2, 3, 3, 3), net.rng.uniform(size=shape).astype(np.float32)
    data = net.feeds[x]
    assert_gives(net, net("PRelu", x, slope), np.where(data > 0, data, data * slope.reshape(-1, 1, 1)))


@pytest.mark.parametrize(
    ("op", "function"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Less", np.less)]
)
@pytest.mark.parametrize(
    ("shape", "axis", "spread"),
    [((3,), 1, (3, 1, 1)), ((3, 3), 0, (3, 3, 1, 1)), ((3, 3), None, (3, 3)), ((), 1, ())],
)
def test_broadcasting_from_an_axis(op, function, shape, axis, spread):
    net = OnnxNet(6)
    a, b = net.input(3, 3, 3, 3), net.rng.standard_normal(shape, np.float32)
    assert_gives(net, net(op, a, b, broadcast=1, axis=axis), function(net.feeds[a], b.reshape(spread)))


def test_the_first_opset():
    net = OnnxNet(1)
    x = net.input(1, 2, 3, 3)
    bent = net("Selu", net("Concat", x, x), consumed_inputs=[0])
    result = net("Cast", net("Upsample", bent, height_scale=2.0, width_scale=3.0), to="DOUBLE")
    data = np.concatenate([net.feeds[x]] * 2, axis=1).astype(np.float64).repeat(2, 2).repeat(3, 3)
    assert_gives(net, result, 1.0507 * np.where(data > 0, data, 1.6732 * np.expm1(data)), 1e-6)


@pytest.mark.parametrize(
    ("opset", "node", "cause"),
    [
        (6, lambda net, x: net("Dropout", x), "is_test=1"),
        (6, lambda net, x: net("BatchNormalization", x, *[[1.0, 2.0]] * 4), "is_test=1"),
        (1, lambda net, x: net("Pad", x, paddings=[0, 0, 1, 1]), "later opset"),
        (5, lambda net, x: net("Tile", x, 2.0, 0.0), "later opset"),
    ],
)
def test_refusals(opset, node, cause):
    net = OnnxNet(opset)
    with pytest.raises(dnnlfuse.UnsupportedError, match=cause):
        dnnlfuse.load(net.proto(node(net, net.input(2, 2))))


def test_statistics_that_are_not_spatial_start_at_the_channels():
    net = OnnxNet(7)
    x, statistics = net.input(2, 3, 3, 3), net.rng.uniform(1, 2, (4, 3)).astype(np.float32)
    scale, bias, mean, variance = statistics.reshape(4, 3, 1, 1)
    expected = (net.feeds[x] - mean) / np.sqrt(variance + np.float32(1e-5)) * scale + bias
    assert_gives(net, net("BatchNormalization", x, *statistics, spatial=0), expected)
