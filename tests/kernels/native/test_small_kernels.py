"""What lies between the layers: each runs in C, and gives what its reference gives."""

import itertools

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.graph.operators.logic import PREDICATES
from dnnlfuse.kernels.native import costs
from testkit.checks import assert_matches_reference, plan_of
from testkit.graphs.canonical import Sketch
from testkit.kernels.native import built, eager_native_kernels

pytestmark = [built, pytest.mark.int8]  # The int8 runs also reach the other vector width.

SPECIAL = np.float32(
    [0, -0.0, 1, -1, 0.5, -2.5, 1.5, 1e-40, 3e38, 88.6, -100, np.inf, -np.inf, np.nan, 2**31, 7, 7]
)
WHOLE = np.int64([0, 1, -1, 2**53, 2**53 + 1, 2**31, -(2**63), 2**63 - 1, 7, 7])


@pytest.fixture
def sketch():
    with eager_native_kernels():
        yield Sketch()


def fed(sketch, array):
    value = sketch.input(*array.shape, dtype=array.dtype)
    sketch.feeds[list(sketch.feeds)[-1]] = array
    return value


def assert_in_c(sketch, *outputs, rtol=0.0, atol=0.0):
    model = sketch.model(*outputs)
    assert {step["engine"] for step in plan_of(model, sketch.feeds)["steps"]} - {"view"} == {"native"}
    expected = model.optimize_for("REFERENCE").run(sketch.feeds)
    for found, wanted in zip(model.run(sketch.feeds), expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if rtol:
            np.testing.assert_allclose(found, wanted, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(found, wanted)
    return model


@pytest.mark.parametrize("op", [name for name in PREDICATES if name not in ("isposinf", "isneginf")])
def test_predicates_of_floats(sketch, op):
    operands = [fed(sketch, SPECIAL), fed(sketch, SPECIAL[:, None].copy())]
    assert_in_c(sketch, sketch(op, *operands[: 1 if op.startswith(("is", "logical_not")) else 2]))


@pytest.mark.parametrize("dtype", ["int64", "int32"])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "maximum", "minimum", "equal", "less", "greater_equal"])
def test_whole_numbers_are_exact_and_wrap(sketch, op, dtype):
    assert_in_c(
        sketch, sketch(op, fed(sketch, WHOLE.astype(dtype)), fed(sketch, WHOLE[:, None].astype(dtype)))
    )


@pytest.mark.parametrize("dtype", ["int64", "int32"])
@pytest.mark.parametrize("op", ["abs", "negative"])
def test_the_signs_of_whole_numbers(sketch, op, dtype):
    assert_in_c(sketch, sketch(op, fed(sketch, WHOLE.astype(dtype))))


@pytest.mark.parametrize("axes", itertools.permutations(range(4)), ids=str)
def test_a_pass_whose_dense_axes_are_both_thin(sketch, axes):
    x = sketch("transpose", sketch.input(37, 2, 19, 3), axes=axes)
    assert_in_c(
        sketch,
        x,
        sketch("cast", sketch("greater", x, sketch("abs", x)), dtype="int64"),
        sketch("negative", x),
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *(("int64", target) for target in ("float32", "bool", "int32")),
        *(("int32", target) for target in ("float32", "int64")),
        *(("bool", target) for target in ("float32", "int64", "int32", "uint8")),
        *((source, "float32") for source in ("uint8", "int8")),
        *(("float32", target) for target in ("bool", "int64")),
    ],
)
def test_casts(sketch, source, target):
    values = SPECIAL[np.abs(SPECIAL) < 1e10] if source == "float32" else WHOLE.astype(source)
    assert_in_c(
        sketch, sketch("cast", sketch("transpose", fed(sketch, np.tile(values, (40, 3)))), dtype=target)
    )


@pytest.mark.parametrize(
    "op", ["floor", "ceil", "trunc", "round_half_even", "sign", "exp", "log", "sin", "cos"]
)
def test_functions_over_their_whole_range(sketch, op):
    values = np.concatenate(
        [SPECIAL, np.linspace(-104, 89, 3001, dtype="f4"), np.geomspace(1e-44, 1e38, 3001, dtype="f4")]
    )
    assert_in_c(
        sketch, sketch(op, fed(sketch, values)), rtol=1e-6 * (op in ("exp", "log", "sin", "cos")), atol=1e-44
    )


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize(
    "pads", [((0, 0), (1, 2), (2, 3)), ((2, 0), (9, 11), (0, 0)), ((0, 0), (0, 0), (13, 20))]
)
def test_padding(sketch, pads, mode, dtype):
    x = fed(sketch, (np.arange(3 * 5) ** 2 % 7).reshape(1, 3, 5).astype(dtype))
    moved = sketch("transpose", x, axes=(0, 2, 1))
    assert_in_c(sketch, *(sketch("pad", each, pads=pads, mode=mode, value=3) for each in (x, moved)))


@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize(
    ("axis", "bounds", "copies"),
    [(2, (3, 9, 1), 0), (1, (1, 6, 2), 0), (2, (0, 9, 2), 1), (1, (5, 0, -1), 1)],
)
def test_padding_a_slice(sketch, mode, axis, bounds, copies):
    part = sketch("slice", sketch.input(2, 6, 11), axes=(axis,), bounds=(bounds,))
    padded = sketch("pad", part, pads=((0, 0), (1, 2), (2, 1)), mode=mode)
    assert_in_c(sketch, padded)
    assert [step["op"] for step in plan_of(sketch.model(padded), sketch.feeds)["steps"]].count(
        "reorder"
    ) == copies


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("mode", "dtype"), [("raise", "int64"), ("clip", "float32"), ("wrap", "int32")])
def test_gathering(sketch, axis, mode, dtype):
    x, reach = sketch("transpose", sketch.input(7, 8, 9), axes=(2, 0, 1)), 7 if mode == "raise" else 30
    indices = [
        fed(sketch, sketch.rng.integers(-reach, reach, shape).astype(dtype))
        for shape in [(11,), (2, 3), (4, 5, 6)]
    ]
    outputs = [sketch("gather", x, each, axis=axis, mode=mode) for each in indices]
    assert_in_c(sketch, *outputs, sketch("gather_elements", x, indices[2], axis=axis, mode=mode))


@pytest.mark.parametrize(("shared", "count"), [(0, 1), (0, 3), (1, 2), (2, 1)])
def test_gathering_by_coordinates(sketch, shared, count):
    indices = fed(sketch, sketch.rng.integers(-4, 4, (4, 5, 3, count)))
    assert_in_c(sketch, sketch("gather_nd", sketch.input(4, 5, 6, 7), indices, batch_axes=shared))


@pytest.mark.parametrize("combine", [None, "add", "mul", "max", "min"])
def test_scattering_keeps_the_order_of_updates_and_its_input(sketch, combine):
    x, indices = sketch("relu", sketch.input(4, 5, 19)), fed(sketch, sketch.rng.integers(-4, 4, (3, 5, 2)))
    by_slices = sketch("scatter_nd", x, indices, sketch.input(3, 5, 19), combine=combine)
    by_elements = sketch("scatter_elements", x, indices, sketch.input(3, 5, 2), axis=1, combine=combine)
    assert_in_c(sketch, by_slices, by_elements)


@pytest.mark.parametrize("bounds", [((1, 3, 1),), ((0, 4, 2), (1, 5, 1)), ((0, 4, 1), (2, 3, 1), (2, 6, 1))])
def test_assigning_to_a_slice(sketch, bounds):
    assert_in_c(sketch, sketch("assign_slice", sketch.input(4, 5, 6), sketch.input(1), bounds=bounds))


@pytest.mark.parametrize("op", ["gather", "gather_elements", "gather_nd"])
@pytest.mark.parametrize("index", [6, -7, 2**62])
def test_an_index_outside_its_table_is_reported_and_the_model_goes_on(sketch, op, index):
    attrs = {} if op == "gather_nd" else {"axis": 0}
    model = assert_in_c(sketch, sketch(op, sketch.input(6, 4), fed(sketch, np.zeros((3, 1), int)), **attrs))
    with pytest.raises(dnnlfuse.InputError, match=f"the index {index} is outside its table of 6"):
        model.run(sketch.feeds | {list(sketch.feeds)[-1]: np.int64([[0], [index], [1]])})
    assert_matches_reference(model, sketch.feeds)


def with_ties_and_nans(sketch, *shape):
    values = sketch.rng.integers(-9, 9, shape).astype("f4")
    values.flat[::53], values.flat[1::97], values[0] = np.nan, np.inf, -np.inf
    return fed(sketch, values)


@pytest.mark.parametrize("function", ["max", "min"])
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_extremes_and_their_places(sketch, function, axis):
    x, axes = with_ties_and_nans(sketch, 4, 19, 37), None if axis is None else (axis,)
    places = sketch("arg_reduce", x, function=function, axis=axis)
    assert_in_c(sketch, places, sketch("reduce", x, function=function, axes=axes))


@pytest.mark.parametrize("function", ["sum", "mean"])
@pytest.mark.parametrize("shape", [(2, 17, 5), (1, 9001, 37), (3, 2, 40)])
def test_sums_down_columns(sketch, function, shape):
    x = fed(sketch, sketch.rng.random(shape, "f4"))
    assert_in_c(sketch, sketch("reduce", x, function=function, axes=(1,)), rtol=1e-5)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("axis", "k"), [(2, 1), (2, 9), (2, None), (1, 4), (0, 2)])
def test_top_k(sketch, axis, k, largest):
    x = with_ties_and_nans(sketch, 4, 19, 70)
    assert_in_c(sketch, *sketch.add("top_k", [x], {"axis": axis, "k": k, "largest": largest}, 2))


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(("threshold", "limit"), [(0.0, 5), (0.25, 1000), (0.5, 40)])
def test_suppression(sketch, centred, threshold, limit):
    boxes, scores = (
        fed(sketch, sketch.rng.integers(0, 12, shape).astype("f4")) for shape in [(2, 300, 4), (2, 3, 300)]
    )
    operands = [boxes, scores, sketch.constant(threshold, "float32"), sketch.constant(2, "float32")]
    assert_in_c(sketch, *sketch.add("select_boxes", operands, {"limit": limit, "centred": centred}, 2))


@pytest.mark.parametrize(
    "values", [[0], [1e-44], [3, 9], [-5, -1], [-1, 6], [1, np.nan], [np.inf, -2], [-3e38, 3e38]], ids=str
)
def test_measuring_a_range(sketch, values):
    x = fed(sketch, np.pad(np.float32(values), (30_000, 50), "edge"))
    assert_in_c(sketch, *sketch.add("measure_range", [x], {"dtype": "uint8"}, 2))


@pytest.mark.parametrize("length", [1, 2, 4, 7])
def test_a_softmax_of_few_classes(sketch, length):
    assert_in_c(sketch, sketch("softmax", with_ties_and_nans(sketch, 1001, length), axis=1), rtol=1e-5)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("cell", "gates"), [("lstm", 4), ("gru", 3)])
@pytest.mark.parametrize(("steps", "batch", "units"), [(1, 1, 4), (101, 1, 37), (30, 5, 16), (3, 110, 9)])
def test_recurrent_cells(sketch, cell, gates, direction, steps, batch, units):
    sides, count = 1 + (direction == "bidirectional"), 2 + (cell == "lstm")
    shapes = [(sides, gates * units, *last) for last in [(11,), (units,), (), ()]]
    parameters = [sketch.constant(sketch.rng.normal(0, 0.2, shape), "float32") for shape in shapes]
    states = [sketch.input(sides, batch, units) for _ in range(count - 1) if steps != 30]
    operands = [sketch.input(steps, batch, 11), *parameters, *states]
    assert_in_c(
        sketch,
        *sketch.add("rnn", operands, {"cell": cell, "direction": direction}, count),
        rtol=1e-5,
        atol=3e-6,
    )


@pytest.mark.parametrize("filters", [1, 2, 7])
@pytest.mark.parametrize(
    ("channels", "kernel", "window"),
    [
        (70, (1, 1), {}),
        (9, (3, 13), {"pads": ((1, 4), (6, 20)), "dilations": (2, 1)}),
        (1, (1, 100), {"strides": (2, 2), "pads": ((0, 0), (0, 0))}),
    ],
)
def test_layers_with_few_filters(sketch, monkeypatch, filters, channels, kernel, window):
    monkeypatch.setattr(costs, "dots_are_faster", lambda *_: True)
    x = sketch("transpose", sketch.input(2, 5, 231, channels + 3), axes=(0, 3, 1, 2))
    part = sketch("slice", x, axes=(1,), bounds=((2, 2 + channels, 1),))
    model = sketch.model(
        sketch(
            "tanh",
            sketch("conv", part, sketch.random(filters, channels, *kernel), sketch.random(filters), **window),
        )
    )
    assert plan_of(model, sketch.feeds)["steps"][2]["impl"].startswith("dots")
    assert_matches_reference(model, sketch.feeds)


@pytest.mark.parametrize(("groups", "channels", "filters"), [(7, 1, 3), (40, 1, 4), (3, 20, 66), (5, 3, 7)])
@pytest.mark.parametrize("side", [1, 3, 4])
def test_groups_that_fill_no_whole_panel(sketch, groups, channels, filters, side):
    weight, bias = (
        sketch.random(groups * filters, channels, side, side, scale=0.1),
        sketch.random(groups * filters),
    )
    y = sketch(
        "conv", sketch.input(2, groups * channels, 9, 21), weight, bias, groups=groups, pads=((1, 1), (2, 0))
    )
    assert_in_c(sketch, sketch("relu", y), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("axis", range(4))
def test_parts_are_written_in_their_concatenation(sketch, axis):
    parts = [sketch(op, sketch.input(2, 3, 4, 40)) for op in ("relu", "abs")]
    model = assert_in_c(sketch, sketch("concat", *parts, axis=axis))
    assert plan_of(model, sketch.feeds)["steps"][-1]["detail"] == "written in place"


def test_a_pointwise_layer_reads_shuffled_channels_where_they_lie(sketch):
    x = sketch("transpose", sketch.input(2, 5, 7, 600), axes=(0, 3, 1, 2))
    y = sketch("conv", sketch("slice", x, axes=(1,), bounds=((1, None, 2),)), sketch.random(24, 300, 1, 1))
    model = assert_in_c(sketch, sketch("transpose", y, axes=(0, 2, 3, 1)), rtol=1e-5, atol=1e-4)
    assert "reorder" not in [step["op"] for step in plan_of(model, sketch.feeds)["steps"]]


@pytest.mark.parametrize("share", [0, 0.003, 0.5, 1])
@pytest.mark.parametrize(("depth", "units"), [(1000, 48), (515, 70), (9001, 27)])
def test_one_row_after_a_relu_skips_its_zeros(sketch, depth, units, share):
    x = np.where(sketch.rng.random((1, depth)) < share, 1, -1) * sketch.rng.uniform(0.1, 1, (1, depth))
    y = sketch(
        "fc", sketch("relu", fed(sketch, np.float32(x))), sketch.random(units, depth), sketch.random(units)
    )
    assert_matches_reference(
        sketch.model(sketch("add", y, sketch.input(1, units))), sketch.feeds, tolerance=1e-5
    )


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_zero_still_meets_a_weight_that_is_not_finite(sketch, value):
    weight = np.ones((40, 1000), np.float32)
    weight[7, 3] = value
    y = sketch("fc", sketch("relu", fed(sketch, -np.ones((1, 1000), np.float32))), sketch.constant(weight))
    assert np.flatnonzero(np.isnan(sketch.model(y).run(sketch.feeds)[0])).tolist() == [7]
