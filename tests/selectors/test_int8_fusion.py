"""int8 plans: their structure and their numbers."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.graph.weight_scales import PAIR_LIMIT, pair_sums
from dnnlfuse.model import program_of
from dnnlfuse.native.library import NATIVE_VARIABLE
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.platform import loaded_platform
from testkit.checks import assert_matches_reference, compute_steps, plan_of, refusals, relative_error
from testkit.graphs import eltwise
from testkit.graphs.random_graphs import RandomGraph
from testkit.kernels import differential

pytestmark = pytest.mark.int8


def quantized(net, *outputs, **options):
    """Checked against the float model, and against NumPy's run of the same int8 graph."""
    model = net.load(*outputs)
    small = dnnlfuse.quantize_net(model, calib_data=net.feeds, **options)
    assert max(map(relative_error, small.run(net.feeds), model.run(net.feeds))) < 0.05
    assert_matches_reference(small, net.feeds, tolerance=0.01)  # A rounding tie may go either way.
    assert not [step for step in plan_of(small, net.feeds)["steps"] if "ref" in step["impl"]]
    return small


def outline(model, feeds):
    return [(step["op"], step["precision"]) for step in compute_steps(model, feeds)]


@pytest.mark.parametrize("row", eltwise.FUSIBLE, ids=lambda row: row.name)
@pytest.mark.parametrize("layer", ["fc", "conv"])
def test_each_function_fuses_between_two_layers(net, row, layer):
    positive, make = eltwise.needs_positive_input(row), getattr(net, layer)
    x = net.input(*((16, 32) if layer == "fc" else (2, 32, 6, 6)), positive=positive)
    y = make(
        eltwise.apply(row, make(x, 32, 24, name="first", positive=positive), "act"), 24, 10, name="second"
    )
    model = quantized(net, y)
    assert outline(model, net.feeds) == [("quantize", "int8"), (layer, "int8"), (layer, "int8")]
    first = compute_steps(model, net.feeds)[1]
    assert (first["nodes"], first["post_ops"][-1]) == (["first", "act"], "quantize")
    is_folded = [stage.algorithm for stage in row.stages(eltwise.sample_parameters(row))] == ["linear"]
    assert is_folded or row.name in first["post_ops"]


@pytest.mark.parametrize("dtype", ["auto", "int8", "uint8"])
def test_a_cnn_is_quantized_once(net, dtype):
    x = sym.relu(net.batch_norm(net.conv(net.input(4, 3, 16, 16), 3, 16), 16))
    x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2))
    x = sym.relu(net.conv(sym.relu(net.conv(x, 16, 16)), 16, 16) + x)
    x = sym.Concat(sym.relu(net.conv(x, 16, 16, kernel=(1, 1))), net.conv(x, 16, 16, num_group=16))
    x = net.conv(sym.relu(net.batch_norm(x, 32)), 32, 32) + x
    x = sym.Pooling(x, kernel=(4, 4), stride=(4, 4), pool_type="avg")
    model = quantized(net, net.fc(sym.Reshape(x, shape=(0, -1)), 128, 10), quantized_dtype=dtype)
    steps = outline(model, net.feeds)
    assert {precision for _, precision in steps} == {"int8"}
    assert [op for op, _ in steps if "quantize" in op] == ["quantize"]


def test_an_add_that_no_layer_can_carry_stays_in_int8(net):
    x = net.input(2, 16, 8, 8)
    a, b = net.conv(x, 16, 16), sym.relu(net.conv(x, 16, 16))
    model = quantized(net, net.conv(sym.relu(a + b), 16, 8), net.conv(a, 16, 8), net.conv(b, 16, 8))
    assert ("add", "int8") in outline(model, net.feeds)


@pytest.mark.parametrize(
    "attrs", [{"kernel": (3, 3, 3)}, {"kernel": (1, 1), "pad": (2, 2)}], ids=["3d", "overpadded"]
)
def test_configurations_that_onednn_gets_wrong_stay_in_float(net, attrs):
    model = quantized(net, net.conv(net.input(1, 8, *[4] * len(attrs["kernel"])), 8, 8, **attrs))
    assert outline(model, net.feeds) == [("conv", "f32")]


@pytest.mark.parametrize("channels", [10, 13, 16])
def test_depthwise_with_an_operand_is_right_in_its_last_channels(net, channels):
    y = net.conv(net.input(2, channels, 6, 6), channels, channels, num_group=channels)
    model = quantized(net, sym.LeakyReLU(y, net.random(channels), act_type="prelu", name="prelu"))
    assert ("conv", "int8") in outline(model, net.feeds)
    assert channels % 8 or "prelu" not in refusals(model, net.feeds)


@pytest.mark.parametrize("rows", [1, 5, 9])
@pytest.mark.parametrize("features", [3, 64, 255])
def test_the_largest_codes_do_not_saturate(net, rows, features):
    x = net.input(rows, features)
    net.feeds["data"] = net.rng.uniform(0.95, 1, (rows, features)).astype(np.float32)
    y = sym.FullyConnected(x, net.random(40, features, low=0.95), num_hidden=40, no_bias=True)
    model = quantized(net, y)
    assert outline(model, net.feeds)[-1] == ("fc", "int8")
    [codes] = [
        node.operands[0].array() for node in program_of(model).graph.nodes if node.attrs.get("axis") == 0
    ]
    assert pair_sums(codes.astype(int)).max() <= PAIR_LIMIT


def test_another_batch_and_image_size_works(net):
    y = sym.Pooling(sym.relu(net.conv(net.input(4, 8, 8, 8), 8, 16)), global_pool=True, pool_type="avg")
    y = net.fc(y, 16, 4)
    model = quantized(net, y)
    feeds = {"data": net.rng.standard_normal((1, 8, 11, 7), np.float32)}
    assert relative_error(model(**feeds), net.load(y)(**feeds)) < 0.05


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_match_their_reference(seed):
    graph = RandomGraph(seed)
    assert_matches_reference(graph.quantized(), graph.net.feeds, tolerance=0.02)


@pytest.mark.parametrize("kernel", [(2, 4), (8,), (4, 4), (2, 2), (4, 8)])
def test_a_padded_depthwise_layer_with_a_zero_point_is_right_whatever_its_taps(net, kernel):
    x = net.input(1, 48, *(12 for _ in kernel))
    quantized(net, net.conv(x, 48, 48, kernel=kernel, num_group=48), quantize_mode="full")


def test_a_dilated_window_that_steps_over_the_image_runs_in_float(net):
    y = net.conv(net.input(3, 8, 6, 6), 8, 8, kernel=(3, 2), dilate=(1, 2), pad=(1, 1), name="conv")
    model = quantized(net, y, quantize_mode="full")
    assert ("conv", "int8") in outline(model, net.feeds)
    narrow = {"data": net.feeds["data"][..., :1].copy()}
    assert_matches_reference(model, narrow)
    fresh = model.optimize_for(model.backend)  # Its first plan is for oneDNN.
    assert ("conv", "int8") not in outline(fresh, narrow)
    assert "steps over the whole image" in refusals(fresh, narrow)["conv"]
    assert_matches_reference(fresh, narrow)


@pytest.mark.parametrize("shape", [(1, 64, 15, 9), (3, 64, 7, 9), (1, 32, 128, 33)])
def test_a_zero_point_survives_a_change_of_layout(net, shape):
    """From channels last to C order, both as it is quantized and as it is dequantized."""
    channels = shape[1]
    y = net.conv(net.input(*shape), channels, channels, kernel=(1, 1))
    rows = net.fc(y, shape[3], 12, flatten=False)
    quantized(net, y, rows)
    inner = net.conv(y, channels, channels, kernel=(1, 1))
    quantized(net, sym.Pooling(inner, kernel=(1, 1)), net.conv(inner, channels, 8))


@pytest.mark.parametrize("seed", [100625, 101825, 103945, 105895, 107245, 108217, 108905])
def test_graphs_that_onednn_alone_gets_wrong(seed):
    differential.check(seed)


@pytest.mark.parametrize("channels", [24, 32])
def test_threads_cannot_overwrite_each_others_copy_of_a_strided_input(net, channels):
    """On AVX2, oneDNN copies 16 channels at a time, even past the end of a thread's own memory."""
    model = quantized(net, net.conv(net.input(2, channels, 8, 8), channels, 24, kernel=(1, 1), stride=(2, 2)))
    is_safe = channels % 16 == 0 or loaded_platform().has_avx512
    assert outline(model, net.feeds)[-1] == ("conv", "int8" if is_safe else "f32")


@pytest.mark.parametrize("rows", [27, 33, 36, 48, 64])
def test_the_amx_kernel_that_writes_past_three_tiles_is_passed_over(net, rows):
    """A zero point that is measured at each call leads oneDNN 3.2 to it."""
    model = quantized(net, net.fc(net.input(rows, 64), 64, 12), calib_mode="none")
    layer = compute_steps(model, net.feeds)[-1]
    assert layer["precision"] == "int8"
    assert layer["impl"] != "jit_1x1:avx512_core_amx" or rows == 64


@pytest.mark.parametrize(("side", "size"), [(9, (13, 14)), (9, (33, 8)), (11, (8, 8)), (5, (13, 1))])
def test_a_tall_kernel_corrects_each_padded_row_for_the_zero_point(net, side, size):
    """oneDNN's older kernel for AMX does not."""
    y = net.conv(net.input(1, 64, *size), 64, 8, kernel=(side, 3))
    assert outline(quantized(net, y, quantize_mode="full"), net.feeds)[-1] == ("conv", "int8")


@pytest.mark.parametrize("channels", [2, 6, 48])
def test_each_padded_group_is_corrected_for_the_zero_point(net, channels):
    """oneDNN 3.13's first choice for AVX-512 or AMX does not."""
    y = net.conv(net.input(1, channels, 7, 6), channels, 96, num_group=2)
    quantized(net, y, quantize_mode="full")


@pytest.mark.parametrize(
    ("channels", "side", "stride"), [(96, 2, 2), (48, 4, 4), (96, 4, 2), (16, 8, 8), (64, 2, 2)]
)
def test_patches_are_right_whatever_their_channels(net, channels, side, stride):
    """ConvNeXt's downsampling, which oneDNN 3.2's first choice for AMX gets wrong."""
    geometry = {"kernel": (side, side), "stride": (stride, stride), "pad": (0, 0)}
    y = net.conv(net.input(1, channels, 16, 24), channels, 16, **geometry)
    assert outline(quantized(net, y, quantize_mode="full"), net.feeds)[-1] == ("conv", "int8")


def test_an_int8_layer_without_a_fast_kernel_says_that_it_computes_in_float(net, monkeypatch):
    model = dnnlfuse.quantize_net(
        net.load(net.conv(net.input(1, 8, 4, 4), 8, 8, name="conv")), calib_data=net.feeds
    )
    find = operations.convolution
    monkeypatch.setenv(NATIVE_VARIABLE, "0")
    monkeypatch.setattr(
        operations,
        "convolution",
        lambda x, *rest, **how: find(x, *rest, **how) if x.spec.data_type == "f32" else None,
    )
    model = dnnlfuse.load(model)
    assert outline(model, net.feeds)[-1] == ("conv", "f32")
    assert refusals(model, net.feeds) == {
        "conv": "oneDNN has no fast int8 kernel for it, so it computes in float"
    }
    assert_matches_reference(model, net.feeds, tolerance=0.01)
