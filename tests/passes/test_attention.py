"""Attention as one step: its spellings, its masks, its look-alikes and its memory."""

import subprocess
import sys

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close, assert_matches_reference, compute_steps, plan_of, refusals
from testkit.kernels.native import built
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

pytestmark = [built, pytest.mark.int8]  # The int8 runs also reach the other vector width.


def ops(model, feeds):
    return [step["op"] for step in plan_of(model, feeds)["steps"] if step["engine"] != "view"]


def scores_of(net, queries=37, keys=21, depth=8, batch=(2, 3)):
    key = net(
        "Transpose", net.input(*batch, keys, depth), perm=(*range(len(batch)), len(batch) + 1, len(batch))
    )
    return net("MatMul", net.input(*batch, queries, depth), key, name="scores")


def attended(net, weights, keys=21, width=5, batch=(2, 3)):
    return net("MatMul", weights, net.input(*batch, keys, width), name="attended")


@pytest.mark.parametrize("batch", [(), (3,), (2, 1, 2)])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"),
    [(1, 1, 1, 1), (1, 200, 64, 64), (8, 96, 3, 13), (17, 97, 16, 40), (33, 193, 7, 25), (150, 5, 70, 12)],
)
def test_any_sizes(batch, queries, keys, depth, width):
    net = OnnxNet()
    weights = net("Softmax", net("Mul", scores_of(net, queries, keys, depth, batch), 0.7))
    model = net.check(attended(net, weights, keys, width, batch), tolerance=1e-5)
    assert ops(model, net.feeds) == ["attention"]


def flags(net, *shape):
    seen = net.rng.random(shape) < 0.7
    seen[..., -1] = True
    return net.fed(seen)


MASKS = {
    "added": lambda net, s: net("Add", s, net.input(2, 1, 37, 21)),
    "added first": lambda net, s: net("Add", net.input(3, 1, 21), s),
    "constant": lambda net, s: net("Add", s, net.random(37, 21)),
    "two, then a scale": lambda net, s: net(
        "Div", net("Add", net("Add", s, net.random(3, 37, 21)), net.input(21)), 3.0
    ),
    "boolean": lambda net, s: net("Where", flags(net, 2, 1, 37, 21), s, -np.inf),
    "hiding": lambda net, s: net("Where", flags(net, 2, 1, 1, 21), -1e9, s),
    "of rows and columns": lambda net, s: net(
        "Add", s, net("Where", net("Or", flags(net, 37, 1), flags(net, 2, 1, 1, 21)), 0.0, -np.inf)
    ),
    "causal": lambda net, s: net(
        "Where", net("LessOrEqual", net.fed(np.arange(21)), net.fed(np.arange(37)[:, None])), s, -np.inf
    ),
    "capped": lambda net, s: net("Mul", net("Tanh", net("Div", s, 5.0)), 5.0),
    "in another shape": lambda net, s: net(
        "Reshape", net("Add", net("Reshape", s, [3, 2, 37, 21]), net.input(3, 1, 37, 21)), [2, 3, 37, 21]
    ),
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_part_of_the_step(mask):
    net = OnnxNet()
    model = net.check(attended(net, net("Softmax", MASKS[mask](net, scores_of(net)))), tolerance=1e-5)
    assert ops(model, net.feeds) == ["attention"]


@pytest.mark.parametrize("is_guarded", [True, False])
@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan, float(np.finfo(np.float32).min)])
def test_extreme_rows_give_what_the_nodes_would(is_guarded, value):
    net, mask = OnnxNet(), np.zeros((37, 200), np.float32)
    mask[3], mask[4, :150], mask[5, 150:] = value, value, value
    weights = net("Softmax", net("Add", scores_of(net, keys=200), net.fed(mask)))
    weights = net("Where", net("IsNaN", weights), 0.0, weights) if is_guarded else weights
    model = dnnlfuse.load(net.proto(attended(net, weights, keys=200)))
    assert ops(model, net.feeds) == ["attention"]
    assert_matches_reference(model, net.feeds, tolerance=1e-5)


def test_scores_far_apart_neither_overflow_nor_vanish():
    net = OnnxNet()
    rising = np.float32(np.arange(300) * 9 - 1000)
    net.check(
        attended(net, net("Softmax", net("Add", scores_of(net, keys=300), rising)), keys=300), tolerance=1e-3
    )


@pytest.mark.parametrize("past", [0, 7])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("shared", [1, 2, 4])
def test_the_standard_operator_with_shared_heads_and_a_cache(shared, causal, past):
    net = OnnxNet(23)
    operands = [net.input(2, 4, 9, 8), net.input(2, shared, 9, 8), net.input(2, shared, 9, 6)]
    mask = net.rng.random((9, 9 + past)) < 0.8
    mask[:, 0] = True
    operands += [net.fed(mask), *[net.input(2, shared, past, width) for width in (8, 6) if past]]
    outputs = net("Attention", *operands, is_causal=causal, outputs=3 if past else 1)
    found = ops(net.check(*(outputs if past else [outputs])), net.feeds)
    assert found.count("attention") == 1
    assert {"matmul", "softmax", "reorder"}.isdisjoint(found)


def test_one_plan_serves_other_lengths():
    net = OnnxNet()
    proto = net.proto(attended(net, net("Softmax", net("Add", scores_of(net), net.input(2, 1, 37, 21)))))
    model = dnnlfuse.load(proto)
    for queries, keys in [(37, 21), (40, 130), (3, 2), (1, 50), (70, 1), (0, 4)]:
        shapes = [(2, 3, keys, 8), (2, 3, queries, 8), (2, 1, queries, keys), (2, 3, keys, 5)]
        feeds = {
            name: net.rng.standard_normal(shape, "f4") for name, shape in zip(net.feeds, shapes, strict=True)
        }
        assert_close(model.run(feeds), run_unoptimized(proto, feeds), 1e-5)
        assert ops(model, feeds) == ["attention"] or not queries


@pytest.mark.parametrize("form", ["masked_softmax", "use_length", "multiplied"])
def test_mxnet_masks_its_softmax(net, form):
    query, key, value = (net.input(4, 9, 8, name=name) for name in "qkv")
    scores, mask = (
        sym.batch_dot(sym._contrib_div_sqrt_dim(query), key, transpose_b=True),
        sym.Variable("mask"),
    )
    lengths = net.rng.integers(0, 10, (4, 9))
    net.feeds["mask"] = np.float32(lengths if form == "use_length" else np.arange(9) < lengths[..., None])
    if form == "multiplied":
        weights = sym.softmax(sym.where(mask, scores, sym.ones_like(scores) * -1e18)) * mask
    elif form == "use_length":
        weights = sym.softmax(scores, sym.Cast(mask, dtype="int32"), use_length=True)
    else:
        weights = sym.masked_softmax(scores, sym.Cast(mask, dtype="bool"))
    model = net.load(sym.batch_dot(weights, value))
    assert_matches_reference(model, net.feeds, tolerance=1e-5)
    found = [step["op"] for step in compute_steps(model, net.feeds)]
    assert found[-1] == "attention"
    assert "softmax" not in found


LOOK_ALIKES = {
    "does not run along the keys": lambda net, s: [attended(net, net("Softmax", s, axis=-2))],
    "is a graph output": lambda net, s: [attended(net, p := net("Softmax", s)), p],
    "is also read by": lambda net, s: [attended(net, net("Softmax", s)), net("Relu", s)],
    "cannot compute": lambda net, s: [attended(net, net("Softmax", net("Atan", s)))],
    "does more to the weights": lambda net, s: [attended(net, net("Add", net("Softmax", s), 0.1))],
    "also read by 'isnan": lambda net, s: [
        attended(net, net("Where", net("IsNaN", p := net("Softmax", s)), 1.0, p))
    ],
    "several sets of values": lambda net, s: [attended(net, net("Softmax", s), batch=(4, 2, 3))],
}


@pytest.mark.parametrize("cause", LOOK_ALIKES)
def test_a_look_alike_runs_apart_and_says_why(cause):
    net = OnnxNet()
    model = net.check(*LOOK_ALIKES[cause](net, scores_of(net)))
    assert "attention" not in ops(model, net.feeds)
    assert cause in refusals(model, net.feeds)["attended"]


def test_the_switches_keep_it_apart(monkeypatch):
    net = OnnxNet()
    proto = net.proto(attended(net, net("Softmax", scores_of(net))))
    for model in (dnnlfuse.load(proto, backend="NONE"), dnnlfuse.load(proto, backend="REFERENCE")):
        assert "softmax" in ops(model, net.feeds)
    monkeypatch.setenv("MXNET_DISABLE_ONEDNN_TRANSFORMER_OPT", "1")
    assert "TRANSFORMER_OPT is set" in refusals(dnnlfuse.load(proto), net.feeds)["attended"]


LONG_CAUSAL_ATTENTION = """
import tracemalloc, numpy as np, dnnlfuse
from dnnlfuse.model import program_of
from testkit.onnx.nets import OnnxNet
net = OnnxNet(23)
model = dnnlfuse.load(net.proto(net("Attention", *(net.input(1, 2, 4096, 4) for _ in "qkv"), is_causal=1)))
tracemalloc.start()
[y] = model.run(net.feeds)
assert np.allclose(y[:, :, 0], net.feeds["x2"][:, :, 0])
plan = program_of(model).plan_for(*(feed.shape for feed in net.feeds.values()))
print(tracemalloc.get_traced_memory()[1] + plan.new_context().nbytes)
"""


def test_neither_the_scores_nor_a_causal_mask_is_stored():
    assert int(subprocess.check_output([sys.executable, "-c", LONG_CAUSAL_ATTENTION])) < 4096 * 4096 // 2
