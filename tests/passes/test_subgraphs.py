"""Norms, rotary embeddings and linear rewrites: what becomes one step, and what only looks alike."""

import numpy as np
import pytest

from dnnlfuse import diagnostics
from testkit.checks import compute_steps, plan_of, refusals
from testkit.kernels.native import built, eager_native_kernels
from testkit.onnx.nets import OnnxNet

pytestmark = [built, pytest.mark.int8]  # The int8 runs also reach the other vector width.


def ops(model, feeds):
    return [step["op"] for step in compute_steps(model, feeds)]


def rms_norm(net, x, axes=(-1,), power=2.0):
    root = net("Sqrt", net("Add", net("ReduceMean", net("Pow", x, power), axes=axes), 0.1))
    return net("Mul", net.random(19), net("Mul", x, net("Div", 1.0, root)), name="norm")


def test_an_rms_norm_is_one_step():
    net = OnnxNet()
    assert ops(net.check(rms_norm(net, net.input(2, 5, 19))), net.feeds) == ["rms_norm"]
    net = OnnxNet(23)
    assert ops(net.check(net("RMSNormalization", net.input(7, 19), net.random(19))), net.feeds) == [
        "rms_norm"
    ]


def test_look_alikes_of_an_rms_norm():
    net = OnnxNet()
    x = net.input(2, 5, 19)
    assert "rms_norm" not in ops(net.check(rms_norm(net, x, power=4.0)), net.feeds)
    net = OnnxNet()
    model = net.check(rms_norm(net, net.input(2, 5, 19), axes=(1,)))
    assert "it is no RMS norm" in refusals(model, net.feeds)["norm"]


@pytest.mark.parametrize("sides", [(50,), (40, 33), (3, 4, 5)])
@pytest.mark.parametrize(("channels", "groups"), [(6, 1), (40, 4), (18, 18)])
def test_a_group_norm_as_torch_spells_it_is_one_step_with_its_activation(channels, groups, sides):
    net = OnnxNet()
    x = net.fed(net.rng.normal(30, 2, (2, channels, *sides)).astype("f4"))
    normal = net(
        "InstanceNormalization", net("Reshape", x, [0, groups, -1]), net.random(groups), net.random(groups)
    )
    gamma, beta = (net.random(channels, *[1] * len(sides)) for _ in range(2))
    y = net("Add", net("Mul", net("Reshape", normal, net("Shape", x)), gamma), beta)
    [step] = compute_steps(net.check(net("Mul", y, net("Sigmoid", y))), net.feeds)
    assert (step["op"], step["post_ops"]) == ("grouped_norm", ["swish"])


@pytest.mark.parametrize("op", ["InstanceNormalization", "GroupNormalization"])
def test_the_standard_norms_of_groups(op):
    net, attrs = OnnxNet(21), {"num_groups": 3} if op == "GroupNormalization" else {}
    model = net.check(net(op, net.input(2, 12, 5, 7), net.random(12), net.random(12), **attrs))
    assert ops(model, net.feeds) == ["grouped_norm"]


def test_a_norm_of_groups_with_a_computed_scale_says_why_it_is_not_one_step():
    net = OnnxNet()
    model = net.check(
        net("InstanceNormalization", net.input(2, 6, 5, 7), net.input(6), net.random(6), name="norm")
    )
    assert "grouped_norm" not in ops(model, net.feeds)
    assert "no constant scale" in refusals(model, net.feeds)["norm"]


def rotated(net, cut=4, swapped=False, width=8):
    x = net.input(2, 3, 5, 8)
    first, second = (net("Slice", x, [start], [stop], [-1]) for start, stop in ((0, cut), (cut, 8)))
    first, second = (second, first) if swapped else (first, second)
    partners = net("Concat", net("Neg", second), first, axis=-1)
    return net(
        "Add", net("Mul", x, net.input(5, width)), net("Mul", partners, net.input(5, width)), name="rotary"
    )


def working_steps(model, feeds):
    return [step["op"] for step in plan_of(model, feeds)["steps"] if step["engine"] != "view"]


def test_a_rotary_embedding_is_one_step():
    net = OnnxNet()
    assert len(working_steps(net.check(rotated(net)), net.feeds)) == 1


@pytest.mark.parametrize("interleaved", [0, 1])
def test_the_standard_rotary_embedding_is_one_step(interleaved):
    net = OnnxNet(23)
    y = net(
        "RotaryEmbedding",
        net.input(2, 5, 24),
        net.input(2, 5, 4),
        net.input(2, 5, 4),
        num_heads=3,
        interleaved=interleaved,
    )
    assert len(working_steps(net.check(y), net.feeds)) == 1


@pytest.mark.parametrize("form", [{"cut": 3}, {"swapped": True}, {"width": 1}], ids=str)
def test_a_look_alike_of_a_rotary_embedding(form):
    net = OnnxNet()
    assert "it is no rotary embedding" in refusals(net.check(rotated(net, **form)), net.feeds)["rotary"]


def enlarged(net, x, factor, mode="linear"):
    return net("Resize", x, None, [1.0, 1.0, factor, factor], mode=mode)


def multiplications(model, feeds):
    return (
        sum(step["operations"] for step in diagnostics.profile(model, feeds, calls=1).to_dict()["steps"]) // 2
    )


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("with_full_size", [False, True])
def test_a_pointwise_layer_runs_before_its_parts_are_enlarged(with_full_size, is_kept):
    net = OnnxNet()
    parts = [enlarged(net, net.input(1, 64, 32 // factor, 32 // factor), float(factor)) for factor in (8, 4)]
    joined = net("Concat", *parts, *[net.input(1, 8, 32, 32)] * with_full_size, axis=1)
    y = net("Relu", net("Conv", joined, net.random(64, 128 + 8 * with_full_size, 1, 1), net.random(64)))
    model = net.check(y, *[joined] * is_kept, tolerance=1e-5)
    assert (multiplications(model, net.feeds) < 2_000_000) != is_kept


@pytest.mark.parametrize(("inner", "between", "layers"), [(96, None, 1), (96, "Relu", 2), (4, None, 2)])
@pytest.mark.parametrize("first", ["conv", "fc"])
def test_two_layers_with_nothing_between_are_one_where_that_is_cheaper(first, inner, between, layers):
    net = OnnxNet()
    if first == "conv":
        y = net("Conv", net.input(1, 8, 34, 34), net.random(inner, 8, 3, 3), net.random(inner))
    else:
        tokens = net("Add", net("MatMul", net.input(1, 1024, 8), net.random(8, inner)), net.random(inner))
        y = net("Reshape", net("Transpose", tokens, perm=(0, 2, 1)), [1, inner, 32, 32])
    y = net("Conv", net(between, y) if between else y, net.random(64, inner, 1, 1), net.random(64))
    assert sum(op in ("conv", "fc") for op in ops(net.check(y, tolerance=1e-5), net.feeds)) == layers


def test_an_activation_after_views_is_a_post_op():
    net = OnnxNet()
    image = net("Conv", net.input(1, 8, 6, 6), net.random(8, 1, 3, 3), group=8)
    tokens = net("Transpose", net("Reshape", image, [1, 8, -1]), perm=(0, 2, 1))
    assert [step["post_ops"] for step in compute_steps(net.check(net("Tanh", tokens)), net.feeds)] == [
        ["tanh"]
    ]


@pytest.mark.parametrize("reader", ["Add", "Concat"])
def test_repeated_pixels_are_read_where_they_lie(reader):
    net = OnnxNet()
    small, large = (net("Conv", net.input(2, 3, side, side), net.random(16, 3, 1, 1)) for side in (4, 12))
    parts = [enlarged(net, small, 3.0, "nearest"), net("Mul", large, large)]
    y = net(
        "Conv",
        net(reader, *parts, **({"axis": 1} if reader == "Concat" else {})),
        net.random(24, 16 * (1 + (reader == "Concat")), 3, 3),
    )
    with eager_native_kernels():
        found = working_steps(net.check(y), net.feeds)
    assert [op for op in found if op not in ("conv", "reorder")] == (
        ["mul"] if reader == "Add" else ["reshape", "mul"]
    )


@pytest.mark.parametrize(("groups", "dilation"), [(1, 1), (2, 2), (6, 1)])
def test_a_transposed_convolution_without_a_stride_is_a_convolution(groups, dilation):
    net = OnnxNet()
    window = {"pads": (1, 0, 2, 1), "dilations": (dilation, 1), "group": groups}
    y = net(
        "ConvTranspose", net.input(2, 6, 7, 9), net.random(6, 12 // groups, 3, 2), net.random(12), **window
    )
    assert ops(net.check(y), net.feeds) == ["conv"]


def test_a_large_causal_mask_is_right_outside_attention():
    net = OnnxNet()
    seen = net("Less", np.arange(300), np.arange(400)[:, None])
    net.check(net("Where", seen, net.input(400, 300), 0.0), seen)
