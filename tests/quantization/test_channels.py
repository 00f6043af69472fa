"""A range for each channel, wherever the layers that read it can undo that."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import quantize_net
from dnnlfuse.model import program_of
from testkit.checks import compute_steps
from testkit.onnx.nets import OnnxNet
from testkit.onnx.quantized import assert_same_everywhere, precisions, worst_error

pytestmark = pytest.mark.int8

SIZES = np.geomspace(0.003, 1, 16).astype(np.float32)


@pytest.fixture
def net():
    return OnnxNet()


def pointwise(net, x, out=1.0, undone=1.0, bias=0.0):
    """Its channels have the sizes `out`, and it reads channels of the sizes `undone`."""
    weight = net.rng.standard_normal((16, max(np.size(undone), 16))) / 4 * np.reshape(out, (-1, 1)) / undone
    return net("Conv", x, weight[..., None, None].astype("f"), np.broadcast_to(bias, 16).astype("f"))


def depthwise(net, x, pads):
    weight = net.rng.standard_normal((16, 1, 3, 3)) / SIZES[:, None, None, None]
    return net("Conv", x, weight.astype("f"), group=16, pads=[pads] * 4)


def shuffled(net, x):
    split = net("Reshape", x, [0, 2, 8, -1])
    return net("Reshape", net("Transpose", split, perm=[0, 2, 1, 3]), net("Shape", x))


def silu(net, x):
    return net("Mul", x, net("Sigmoid", x))


BETWEEN = {
    "nothing, depthwise": lambda net, y: depthwise(net, y, 1),
    "hard swish, depthwise": lambda net, y: depthwise(net, net("HardSwish", y), 1),
    "hard swish, unpadded": lambda net, y: depthwise(net, net("HardSwish", y), 0),
    "silu": lambda net, y: pointwise(net, silu(net, y), undone=SIZES),
    "clip": lambda net, y: pointwise(net, net("Clip", y, 0.0, 1.5), undone=SIZES),
    "max pool": lambda net, y: depthwise(net, net("MaxPool", net("Relu", y), kernel_shape=[2, 2]), 1),
    "concat": lambda net, y: pointwise(
        net, net("Concat", y, pointwise(net, "x0", 50), axis=1), undone=np.r_[SIZES, [50] * 16]
    ),
    "shuffle": lambda net, y: pointwise(
        net, shuffled(net, silu(net, y)), undone=SIZES.reshape(2, 8).T.ravel()
    ),
    "split": lambda net, y: pointwise(
        net,
        net("Concat", *net("Split", y, [4, 12], axis=1, outputs=2)[::-1], axis=1),
        undone=np.roll(SIZES, -4),
    ),
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("name", BETWEEN)
def test_small_channels_keep_their_detail_at_any_size(net, name, dtype):
    model = dnnlfuse.load(net.proto(BETWEEN[name](net, pointwise(net, net.input(8, 16, 12, 12), SIZES))))
    small = quantize_net(model, calib_data=net.feeds, quantized_dtype=dtype)
    unseen = {"x0": net.rng.standard_normal((3, 16, 7, 10), np.float32)}
    assert worst_error(small, model, unseen) < 0.04
    steps = compute_steps(small, unseen)
    assert [step["op"] for step in steps].count("quantize") == 1
    assert {step["precision"] for step in steps if step["op"] == "conv"} == {"int8"}
    assert_same_everywhere(small, unseen, 0.01)


def test_columns_in_their_own_units_get_a_scale_and_a_shift(net):
    sizes, centres = np.float32([1e-3, 1, 1e4, 5]), np.float32([1, -300, 1e6, 0])
    rows = (net.rng.standard_normal((2, 200, 4)) * sizes + centres).astype("f")
    weight = net.rng.standard_normal((4, 8)) / sizes[:, None]
    model = dnnlfuse.load(
        net.proto(net("Gemm", net.fed(rows[0]), weight.astype("f"), (-centres @ weight).astype("f")))
    )
    assert worst_error(quantize_net(model, calib_data=rows[0]), model, {"x0": rows[1]}) < 0.03


def test_a_reshape_that_mixes_channels_at_other_sizes_gets_one_scale(net):
    y = net(
        "Reshape",
        pointwise(net, net.input(4, 16, 4, 4), np.linspace(0.5, 2, 16), bias=np.arange(16) / 8),
        [-1, 16, 4, 4],
    )
    model = dnnlfuse.load(net.proto(pointwise(net, y)))
    larger = {"x0": net.rng.standard_normal((2, 16, 8, 4), np.float32)}
    assert worst_error(quantize_net(model, calib_data=net.feeds), model, larger) < 0.04


@pytest.mark.parametrize("samples", [1, 2, 4, 8])
def test_ranges_from_a_handful_of_samples_hold_on_others(net, samples):
    y = net("Relu", net("MatMul", net.input(samples, 64), net.random(64, 64, scale=1 / 8)))
    model = dnnlfuse.load(net.proto(net("MatMul", y, net.random(64, 16))))
    unseen = {"x0": net.rng.standard_normal((500, 64), np.float32)}
    ours, extremes = (
        worst_error(quantize_net(model, calib_data=net.feeds, calib_mode=mode), model, unseen)
        for mode in ("mse", "naive")
    )
    assert ours < max(extremes, 0.03)


def test_a_channel_that_was_quiet_has_room_to_wake(net):
    x = net.input(256, 16)
    net.feeds["x0"][:, 3] = 0
    model = dnnlfuse.load(net.proto(net("MatMul", x, net.random(16, 16))))
    assert (
        worst_error(
            quantize_net(model, calib_data=net.feeds), model, {"x0": net.rng.standard_normal((64, 16), "f")}
        )
        < 0.05
    )


@pytest.mark.parametrize(("sizes", "is_stored"), [(np.ones(16), True), (SIZES, False)])
def test_a_residual_stream_stays_in_float_where_its_channels_are_uneven(net, sizes, is_stored):
    stream = net("HardSwish", pointwise(net, net.input(8, 16, 8, 8), sizes))
    branch = pointwise(net, net("Relu", pointwise(net, stream, undone=sizes)), sizes)
    model = dnnlfuse.load(net.proto(pointwise(net, net("Add", branch, stream), undone=sizes)))
    small = quantize_net(model, calib_data=net.feeds)
    graph = program_of(small).graph
    [total] = (node for node in graph.nodes if node.op == "add" and node.origins)
    assert bool(graph.made_by(total.operands[1], "dequantize")) == is_stored
    assert set(precisions(small)) == {"int8"}
    assert worst_error(small, model, net.feeds) < 0.04


@pytest.mark.parametrize("mode", ["mse", "naive", "entropy"])
@pytest.mark.parametrize("filler", [-1e4, -np.inf])
def test_a_mask_sets_no_scale(net, mode, filler):
    y = net("Relu", net("Conv", net.input(32, 8, 20), net.random(16, 8, 1)))
    mask = net.fed(np.where(np.arange(20) < 12, 0, filler).astype("f")[None, None].repeat(32, 0))
    model = dnnlfuse.load(
        net.proto(net("MatMul", net("Flatten", net("GlobalMaxPool", net("Add", y, mask))), net.random(16, 8)))
    )
    small = quantize_net(model, calib_data=net.feeds, calib_mode=mode)
    assert precisions(small) == ["int8"] * 2
    assert worst_error(small, model, net.feeds) < 0.03
