"""Sequences and optionals inside a graph, against ONNX Runtime."""

import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto, helper

import dnnlfuse
from dnnlfuse.graph.registry import OPERATORS
from testkit.checks import assert_close, compute_steps, relative_error
from testkit.graphs.serving import counting_plans
from testkit.onnx.oracle import run_unoptimized
from testkit.onnx.round_trip import assert_round_trip
from testkit.onnx.sequences import GRAPHS, feeds_of, model_of


@pytest.mark.parametrize("name", GRAPHS)
def test_each_form_is_right_at_changing_sizes_and_pickled_and_exported(name):
    proto = model_of(*GRAPHS[name])
    model = dnnlfuse.load(proto)
    reference = pickle.loads(pickle.dumps(model.optimize_for("REFERENCE")))
    calls = feeds_of(5, 3), feeds_of(2, 2), feeds_of(7, 4), feeds_of(1, 1)
    for feeds in calls:
        expected = run_unoptimized(proto, feeds)
        for found in (model.run(feeds), reference.run(feeds)):
            assert [x.dtype for x in found] == [x.dtype for x in expected]
            assert_close(found, expected)
    assert_round_trip(model, *calls)


def test_known_positions_leave_no_step_in_numpy():
    nodes = (
        "parts = SplitToSequence<axis=1>(x, two)  a = SequenceAt(parts, zero)  b = SequenceAt(parts, last)"
    )
    model = dnnlfuse.load(model_of("c", f"{nodes}  c = Add(a, b)"))
    assert [step["op"] for step in compute_steps(model, feeds_of(5, 0)) if step["engine"] == "numpy"] == []


@pytest.mark.parametrize("name", ["append and stack", "a loop over chunks"])
def test_a_growing_list_needs_no_plan_for_each_length(name):
    model = dnnlfuse.load(proto := model_of(*GRAPHS[name]))
    for size in (9, 12, 15):
        model.run(feeds_of(size, size))
    with counting_plans() as plans:
        for feeds in (feeds_of(size, size) for size in (18, 41, 80)):
            assert_close(model.run(feeds), run_unoptimized(proto, feeds), 1e-3)
    assert not plans.called


@pytest.mark.parametrize(
    ("name", "longest"),
    [
        ("append and stack", 0),
        ("append under a condition, in nested loops", 0),
        ("a list that its own loop reads, until the data stop it", 6),
    ],
)
def test_a_loop_copies_no_list_that_it_only_appends_to(name, longest):
    insert = OPERATORS["list_insert"]
    spied = replace(insert, reference=mock.Mock(wraps=insert.reference))
    with mock.patch.dict(OPERATORS, list_insert=spied):
        dnnlfuse.load(model_of(*GRAPHS[name]), backend="REFERENCE").run(feeds_of(2, 6))
    assert max(len(call.args[1]) for call in spied.reference.call_args_list) == longest


@pytest.mark.int8
def test_layers_in_and_after_a_loop_that_appends_are_quantized():
    proto, feeds = model_of(*GRAPHS["append and stack"]), feeds_of(64, 3)
    model = dnnlfuse.quantize_net(dnnlfuse.load(proto), calib_data=feeds)
    assert [layer.precision for layer in model.quantization_report.layers] == ["int8"] * 2
    assert max(map(relative_error, model.run(feeds), run_unoptimized(proto, feeds))) < 0.05


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("s = SequenceConstruct(x)  y = SequenceAt(s, two)", "has no position 2"),
        ("s = SplitToSequence(x, two)  y = SequenceAt(s, n)", "has no position 3"),
        ("s = SplitToSequence(x, two)  y = ConcatFromSequence<axis=1>(s)", "differ in shape"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis=0>(s)", "is empty"),
        ("s = Optional<type=float[2]>()  y = OptionalGetElement(s)", "optional is empty"),
        ("s = SplitToSequence(x)  y = SequenceInsert(s, x)", "not supported as a model's inputs or outputs"),
    ],
)
def test_a_misuse_is_refused_by_its_node(nodes, cause):
    with pytest.raises(dnnlfuse.Error, match=f"'y'.*{cause}"):
        dnnlfuse.load(model_of("y", nodes)).run(feeds_of(5, 3))


def test_an_optional_input_is_refused_and_not_taken_as_present():
    proto = model_of("y", "y = OptionalHasElement(maybe)")
    type = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    proto.graph.input.append(helper.make_value_info("maybe", type))
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"'maybe'.*only tensors"):
        dnnlfuse.load(proto)
    assert np.array_equal(dnnlfuse.load(proto, outputs=["x"])(x=np.ones((1, 4))), np.ones((1, 4)))
