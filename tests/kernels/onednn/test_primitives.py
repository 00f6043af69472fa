"""The heavy operators on oneDNN, with seeded shapes and attributes, against their NumPy references."""

import os
import random

import numpy as np
import pytest

from dnnlfuse.graph.operators.recurrent import DIRECTIONS, GATES
from dnnlfuse.graph.operators.resampling import linear_taps, nearest_taps, resampled
from dnnlfuse.native.library import NATIVE_VARIABLE, native
from testkit.checks import assert_matches_reference, compute_steps, plan_of, refusals
from testkit.graphs.canonical import Sketch

SEEDS = range(int(os.environ.get("KERNEL_SEEDS", 40)))
CHANNELS = (1, 3, 4, 8, 16, 17, 32)


@pytest.fixture
def sketch():
    return Sketch()


@pytest.fixture(params=["0", "1"])
def c_kernels(request, monkeypatch):
    """Whether they are in use. The test also runs without them, so that oneDNN's path stays covered."""
    monkeypatch.setenv(NATIVE_VARIABLE, request.param)
    return request.param == "1" and bool(native())


def checked(sketch, *outputs, **settings):
    """The compute steps, as (op, engine, post-ops)."""
    model = sketch.model(*outputs, **settings)
    assert_matches_reference(model, sketch.feeds)
    return [(step["op"], step["engine"], step["post_ops"]) for step in compute_steps(model, sketch.feeds)]


def image(sketch, *shape):
    """In the layout that a convolution leaves it in."""
    return sketch(
        "conv", sketch.input(*shape), sketch.random(shape[1], shape[1], *[1] * len(shape[2:]), scale=0.3)
    )


def test_deconvolution_carries_its_post_ops(sketch):
    y = sketch(
        "deconv",
        sketch.input(1, 32, 7, 7),
        sketch.random(16, 32, 4, 4),
        pads=((1, 1), (1, 1)),
    )
    y = sketch("relu", sketch("add", sketch("mul", y, sketch.random(16, 1, 1)), sketch.input(1, 16, 8, 8)))
    assert checked(sketch, y, native=False) == [("deconv", "onednn", ["add", "relu"])]


@pytest.mark.parametrize(("filters", "size"), [(256, (3, 9)), (21, (3, 5)), (64, (4, 7))])
def test_wide_strided_deconvolution_is_one_right_primitive(sketch, filters, size, c_kernels):
    engine = "native" if c_kernels else "onednn"
    x, weight = sketch.input(1, 512, *size), sketch.random(filters, 512, 4, 4)
    y = sketch("deconv", x, weight, sketch.random(filters), strides=(2, 2), pads=((1, 1), (1, 1)))
    assert checked(sketch, sketch("relu", y)) == [("conv", engine, ["relu"])]


@pytest.mark.parametrize("seed", SEEDS)
def test_deconvolution(sketch, seed):
    pick = random.Random(seed).choice
    rank, groups = pick([1, 2, 2, 2, 3]), pick([1, 1, 1, 2, 8])
    kernel, strides, dilations = (
        [pick(options) for _ in range(rank)] for options in ([1, 2, 3, 4], [1, 2, 2, 3], [1, 1, 1, 2])
    )
    pads = [(pick([0, k // 2]), pick([0, (k - 1) // 2, 1 - s])) for k, s in zip(kernel, strides, strict=True)]
    filters, channels = groups * pick(CHANNELS), pick(CHANNELS)
    x = sketch.input(pick([1, 2]), groups * channels, *(pick([1, 2, 5, 8]) for _ in range(rank)))
    geometry = {"groups": groups, "strides": strides, "dilations": dilations, "pads": pads}
    y = sketch(
        "deconv",
        x,
        sketch.random(filters, channels, *kernel),
        pick([None, sketch.random(filters)]),
        **geometry,
    )
    y = pick(
        [
            y,
            y,
            sketch("add", y, sketch("abs", sketch.input(*y.shape))),
            sketch("mul", y, sketch.input(*y.shape)),
        ]
    )
    checked(sketch, pick([y, sketch("leaky_relu", y, slope=0.3)]))


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul_of_views(sketch, seed, c_kernels):
    rng = random.Random(seed)
    batch = [rng.choice([1, 2, 3]) for _ in range(rng.choice([0, 1, 2, 2]))]
    m, k, n = (rng.choice([1, 2, 7, 16, 33, 64]) for _ in range(3))

    def operand(*matrix):
        shape = [*(rng.choice([size, size, size, 1]) for size in batch), *matrix][
            rng.choice([0, 0, bool(batch)]) :
        ]
        order = rng.choice([range(len(shape)), rng.sample(range(len(shape)), len(shape))])
        stored = [shape[axis] for axis in order]
        x = sketch.input(*stored[:-1], stored[-1] * rng.choice([1, 3]))
        x = sketch("slice", x, axes=(-1,), bounds=((-stored[-1], None, 1),))
        return sketch("transpose", x, axes=tuple(np.argsort(order).tolist()))

    y = sketch("matmul", operand(m, k), operand(k, n))
    y = rng.choice([y, sketch("mul_scalar", y, scalar=0.3)])
    y = rng.choice(
        [y, sketch(rng.choice(["add", "mul"]), y, sketch.input(*(rng.choice([1, size]) for size in y.shape)))]
    )
    y = rng.choice([y, sketch("transpose", y, axes=(*rng.sample(range(y.rank - 1), y.rank - 1), y.rank - 1))])
    op, engine, _ = checked(sketch, y)[0]
    assert op == "matmul"
    assert engine == "onednn" or (engine == "native" and c_kernels)


@pytest.mark.parametrize(("depth", "copies"), [(2047, 0), (2048, 1)])
def test_many_threads_keep_a_batch_of_deep_transposed_products_apart(sketch, depth, copies, monkeypatch):
    monkeypatch.setenv(NATIVE_VARIABLE, "0")
    left = sketch("transpose", sketch.input(2, depth, 16), axes=(0, 2, 1))
    model = sketch.model(sketch("matmul", left, sketch.input(2, depth, 8)), threads=8)
    assert_matches_reference(model, sketch.feeds)
    assert [step["op"] for step in plan_of(model, sketch.feeds)["steps"]].count("reorder") == copies


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("batch", "features", "units", "states"), [(1, 16, 16, 0), (3, 7, 21, 1), (2, 40, 8, 2)]
)
def test_recurrent(sketch, cell, direction, batch, features, units, states):
    sides, gated = len(DIRECTIONS[direction]), GATES[cell] * units
    weights = [sketch.random(sides, gated, *rest, scale=0.2) for rest in ([features], [units], [], [])]
    initial = [sketch.input(sides, batch, units) for _ in range(min(states, 1 + (cell == "lstm")))]
    outputs = sketch.add(
        "rnn",
        [sketch.input(5, batch, features), *weights, *initial],
        {"cell": cell, "direction": direction},
        states + 1,
    )
    assert checked(sketch, *outputs) == [("rnn", "onednn", [])]


@pytest.mark.parametrize("seed", SEEDS)
def test_reductions(sketch, seed, c_kernels):
    rng = random.Random(seed)
    shape = [rng.choice([2, 3, 16, 19]), *(rng.choice([1, 2, 5, 16]) for _ in range(rng.randint(0, 3)))]
    x = image(sketch, *shape) if len(shape) > 2 and seed % 2 else sketch.input(*shape)
    axes = tuple(rng.sample(range(x.rank), rng.randint(1, x.rank)))
    y = sketch("reduce", x, function=rng.choice(["sum", "mean"]), axes=axes, keep=rng.random() < 0.5)
    steps = checked(sketch, y)
    assert y.type.size == x.type.size or steps[-1][1] == "onednn" or (steps[-1][1] == "native" and c_kernels)


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize(("inputs", "outputs"), [(5, 10), (4, 12), (7, 11), (9, 5), (1, 4)])
@pytest.mark.parametrize("mode", ["nearest", "linear", "corners"])
def test_resizing(sketch, mode, inputs, outputs, channels):
    centres = (np.arange(outputs) + 0.5) * inputs / outputs
    taps = {
        "nearest": nearest_taps(centres, inputs),
        "linear": linear_taps(centres - 0.5, inputs),
        "corners": linear_taps(np.linspace(0, inputs - 1, outputs), inputs),
    }[mode]
    steps = checked(sketch, resampled(sketch, image(sketch, 2, channels, inputs, inputs), {2: taps, 3: taps}))
    engines = {engine for op, engine, _ in steps if op == "resample"}
    is_centred = mode != "corners" or inputs == 1
    has_tie = mode == "nearest" and (centres % 1 == 0).any()  # oneDNN may decide it either way.
    assert engines == {"onednn" if is_centred and not has_tie else "native" if native() else "numpy"}


@pytest.mark.parametrize("affine", [0, 1, 2])
@pytest.mark.parametrize("width", [2, 16, 37])
def test_layer_norm_reads_rows_in_any_order(sketch, affine, width):
    x = sketch("transpose", sketch.input(3, 5, width), axes=(1, 0, 2))
    y = sketch("layer_norm", x, *(sketch.random(width) for _ in range(affine)), epsilon=1e-3)
    assert checked(sketch, y) == [("layer_norm", "onednn", [])]


@pytest.mark.parametrize("channels", [3, 16, 20, 96])
@pytest.mark.parametrize("size", [1, 3, 4, 5, 9])
@pytest.mark.parametrize("beta", [0.75, 1.0, 0.6])
def test_lrn(sketch, channels, size, beta):
    y = sketch("lrn", image(sketch, 2, channels, 3, 5), size=size, alpha=0.5, beta=beta, bias=2.0)
    assert checked(sketch, y)[-1][1] == "onednn" or (channels % 16, size, beta) != (0, 5, 0.75)


def test_float16_computes_in_float32_and_says_so(sketch):
    y = sketch(
        "relu", sketch("fc", sketch.input(4, 32, dtype="float16"), sketch.random(8, 32, dtype="float16"))
    )
    model = sketch.model(y)
    assert_matches_reference(model, sketch.feeds, tolerance=2e-3)
    assert model(**sketch.feeds).dtype == np.float16
    assert [step["precision"] for step in plan_of(model, sketch.feeds)["steps"] if step["post_ops"]] == [
        "f32"
    ]
    assert "float16" in refusals(model, sketch.feeds)["fc"]


def test_enormous_padding_is_kept_from_onednn(net, monkeypatch):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    y = net.conv(net.input(2, 6, 4), 6, 1, kernel=(1,), stride=(2,), pad=(2**14,), name="conv")
    model = net.load(y)
    assert "pixels of padding" in refusals(model, net.feeds)["conv"]
    assert_matches_reference(model, net.feeds)
