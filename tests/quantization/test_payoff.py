"""Which layers return to float unasked."""

import warnings

import numpy as np
import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet
from testkit.onnx.quantized import precisions, worst_error


def ending_in_a_difference(net, width):
    """The last layer takes the small differences of pairs of large channels, which int8 loses."""
    weight = np.repeat(net.rng.standard_normal((16, width, 1, 1)), 2, axis=0)
    weight = (weight + 0.02 * net.rng.standard_normal(weight.shape)).astype("f")
    pairs = net("Conv", net.input(8, width, 8, 8), weight, name="wide")
    difference = np.kron(np.eye(16), [1, -1]).astype("f")[..., None, None]
    return net("Conv", net("Clip", pairs, -1e3, 1e3), difference, name="difference")


def quantized(net, *outputs):
    model = dnnlfuse.load(net.proto(*outputs))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        small = dnnlfuse.quantize_net(model, calib_data=net.feeds)
    return model, small, [str(each.message) for each in caught]


def beside_a_large_layer(net, filters):
    harmed = ending_in_a_difference(net, 16)
    return harmed, net("Conv", net.input(8, 64, 8, 8), net.random(filters, 64, 3, 3), name="large")


def test_tiny_harmful_layers_stay_in_float_and_the_report_says_why():
    net = OnnxNet()
    model, small, said = quantized(net, *beside_a_large_layer(net, 128))
    assert precisions(small) == ["f32", "f32", "int8"]
    assert "would gain little speed" in small.quantization_report.summary()
    assert worst_error(small, model, net.feeds) < 0.02
    assert not said


@pytest.mark.parametrize("returns_indices", [False, True])
def test_otherwise_they_are_named_in_a_warning(returns_indices):
    """They are much of the work, or an output is of indices."""
    net = OnnxNet()
    harmed, large = beside_a_large_layer(net, 128 if returns_indices else 4)
    _, small, (warning,) = quantized(net, harmed, net("ArgMax", large, axis=1) if returns_indices else large)
    assert precisions(small) == ["int8"] * 3
    assert "'difference'" in warning
    assert "max_error=" in warning
