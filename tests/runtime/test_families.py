"""One plan for many shapes: that it is one, that it is right, and what it says of itself."""

import gc
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.model import program_of
from dnnlfuse.native.library import NATIVE_VARIABLE, native
from dnnlfuse.onednn.primitive import Primitive
from dnnlfuse.plan.steps import Buffer
from dnnlfuse.runtime import dispatch, planner
from testkit.checks import assert_close, assert_matches_reference, plan_of, refusals
from testkit.graphs.serving import classifier, counting_plans, images, live
from testkit.kernels.slicing import slice_from
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import unoptimized_session

built = pytest.mark.skipif(not native(), reason="the C kernels are not built")


def assert_one_family(net, outputs, make_feeds, first, later):
    """After the `first` sizes, no other needs a plan."""
    model, session = dnnlfuse.load(net.proto(*outputs)), unoptimized_session(net.proto(*outputs))
    for sizes in first:
        model.run(make_feeds(*sizes))
    with counting_plans() as plans:
        for sizes in later:
            feeds = make_feeds(*sizes)
            assert_close(model.run(feeds), session.run(None, feeds))
    assert not plans.called
    return model


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize("int8", [False, True])
def test_one_plan_serves_every_batch_and_picture(monkeypatch, int8, switch):
    monkeypatch.setenv(NATIVE_VARIABLE, switch)
    model = classifier(int8=int8)
    for shape in ((2, 9, 11), (3, 8, 8)):
        model(images(*shape))
    with counting_plans() as plans:
        for shape in ((2, 32, 3), (5, 13, 13), (3, 2, 70), (2, 3, 3)):
            assert_matches_reference(model, {"data": images(*shape)}, tolerance=0.02 if int8 else 1e-4)
    assert not plans.called


@built
@pytest.mark.parametrize("int8", [False, True])
def test_a_new_shape_compiles_and_packs_nothing(int8):
    model = classifier(int8=int8)
    for shape in ((2, 9, 11), (3, 8, 12)):
        model(images(*shape))
    gc.collect()
    before = len(live((Primitive, Buffer)))
    model(images(7, 30, 19))
    assert len(live((Primitive, Buffer))) == before


@built
def test_ranges_that_each_call_measures_need_no_kernel_for_each_size(net):
    y = net.fc(sym.relu(net.fc(net.input(4, 40), 40, 70)), 70, 9)
    model = dnnlfuse.quantize_net(
        net.load(y), calib_mode="none", quantized_dtype="uint8", data_shapes=net.shapes
    )
    for rows in (4, 5, 31):
        assert_matches_reference(model, feeds := {"data": normal(rows, 40) * rows}, tolerance=5e-3)
    assert [step["impl"].split(":")[0] for step in plan_of(model, feeds)["steps"] if step["op"] == "fc"] == [
        "direct_int8"
    ] * 2


def test_a_decoder_with_a_growing_cache():
    net = OnnxNet()
    x, past, mask = net.input(1, 3, 24), net.input(1, 3, 5, 8), net.input(1, 8)
    length, before = net("Gather", net("Shape", x), 1), net("Gather", net("Shape", past), 2)
    total = net("Add", before, length)
    x = net("Add", x, net("Gather", net.random(200, 24), net("Range", before, total, 1)))
    heads = net("Concat", [1], net("Unsqueeze", length, [0]), [-1, 8], axis=0)
    new = net(
        "Transpose", net("Reshape", net("MatMul", x, net.random(24, 24, scale=0.2)), heads), perm=[0, 2, 1, 3]
    )
    present = net("Concat", past, new, axis=2)
    causal = net(
        "LessOrEqual", net("Range", 0, total, 1), net("Unsqueeze", net("Range", before, total, 1), [1])
    )
    scores = net("Add", net("MatMul", new, net("Transpose", present, perm=[0, 1, 3, 2])), mask)
    y = net("MatMul", net("Softmax", net("Where", causal, scores, -np.inf)), present)

    def feeds(before, length):
        return {"x0": normal(1, length, 24), "x1": normal(1, 3, before, 8), "x2": normal(1, before + length)}

    later = [(0, 8), (0, 24), (3, 1), (8, 1), (23, 1), (24, 1), (150, 1)]
    assert_one_family(net, [y, present], feeds, [(0, 4), (0, 5), (5, 1)], later)


@pytest.mark.parametrize(
    ("scale", "attrs"),
    [
        (2.0, {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        (3.0, {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}),
        (1.5, {"mode": "linear"}),
        (2.0, {"mode": "cubic", "coordinate_transformation_mode": "align_corners"}),
    ],
)
def test_resizing_follows_the_picture(scale, attrs):
    net = OnnxNet()
    y = net("Resize", net.input(1, 3, 4, 6), None, [1.0, 1.0, scale, scale], **attrs)
    assert_one_family(
        net, [y], lambda *size: {"x0": normal(1, 3, *size)}, [(4, 6), (6, 8)], [(8, 8), (12, 4)]
    )


@pytest.mark.parametrize("shape", [(0, 3, 4, 6), (1, 3, 4, 0)])
def test_an_empty_tensor_is_resized_and_normalized(shape):
    net = OnnxNet()
    y = net("Softmax", net("Resize", net.input(1, 3, 4, 6), None, [1.0, 1.0, 2.0, 2.0]))
    model = dnnlfuse.load(net.proto(y))
    model.run(net.feeds)
    assert model(normal(*shape)).shape == (*shape[:2], 2 * shape[2], 2 * shape[3])


def test_channels_that_the_file_leaves_free_tie_nothing():
    net = OnnxNet()
    y = net("Conv", net.input(1, 32, 8, 8), net.random(32, 32, 3, 3, scale=0.1))
    model = assert_one_family(
        net, [y], lambda *size: {"x0": normal(1, 32, *size)}, [(20, 20), (21, 23)], [(9, 30)]
    )
    assert not refusals(model, net.feeds)


def test_a_recurrent_layer_that_we_have_no_kernel_for_is_a_late_step():
    net = OnnxNet()
    weights = net.random(1, 8, 6, scale=0.3), net.random(1, 8, 8, scale=0.3), net.random(1, 16)
    y = net("RNN", net.input(4, 2, 6), *weights, hidden_size=8)
    model = assert_one_family(
        net, [y], lambda *size: {"x0": normal(*size, 6)}, [(4, 2), (5, 3)], [(9, 2), (2, 7)]
    )
    [step] = (step for step in plan_of(model, {"x0": normal(9, 2, 6)})["steps"] if step["op"] == "rnn")
    assert (step["engine"], "compiled for each" in step["detail"]) == ("onednn", True)


def test_padding_that_depends_on_parity_splits_no_family():
    net = OnnxNet()
    y = net("Conv", net.input(1, 3, 8, 8), net.random(5, 3, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2])
    y = net("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    later = [(height, 37 - height) for height in range(12, 20)]
    assert_one_family(net, [y], lambda *size: {"x0": normal(1, 3, *size)}, [(20, 20), (21, 23)], later)


def test_a_broadcast_that_comes_and_goes_and_a_misfit():
    net = OnnxNet()
    y = net("Add", net.input(3, 4), net.input(3, 4), name="sum")
    model = dnnlfuse.load(net.proto(y))
    for first, second in [
        ((3, 4), (3, 4)),
        ((5, 6), (5, 6)),
        ((5, 6), (1, 6)),
        ((7, 1), (7, 7)),
        ((0, 2), (1, 2)),
    ]:
        assert np.array_equal(model(normal(*first), normal(*second)), normal(*first) + normal(*second))
    with pytest.raises(dnnlfuse.InputError, match=r"'sum'.*\(5, 6\) and \(4, 6\)"):
        model(normal(5, 6), normal(4, 6))


def test_shape_arithmetic_that_ends_as_data_overflows_as_it_would():
    net = OnnxNet()
    y = net("Cast", net("Mul", net("Shape", net.input(2)), [3]), to=2)  # To uint8.
    model = dnnlfuse.load(net.proto(y))
    assert [model(normal(size)).item() for size in (2, 3, 85, 86, 100)] == [6, 9, 255, 2, 44]


def test_explain_names_the_node_that_ties_a_plan(net):
    x = net.input(2, 6)
    model = net.load(sym.broadcast_mul(sym._contrib_div_sqrt_dim(x, name="scaled"), x))
    for width in (6, 7, 9):
        assert_matches_reference(model, feeds := {"data": normal(2, width)})
    assert "ties the plan to data[1] = 9" in refusals(model, feeds)["scaled"]


def test_a_step_that_only_onednn_has_says_so_and_a_frequent_shape_gets_its_own_plan(net):
    model = net.load(sym.LRN(net.conv(net.input(1, 8, 8, 8), 8, 8), nsize=3, name="norm"))
    model.run(net.feeds)
    assert_matches_reference(model, feeds := {"data": normal(1, 8, 9, 10)})

    def detail():
        return next(step["detail"] for step in plan_of(model, feeds)["steps"] if step["op"] == "lrn")

    assert "compiled for each data[2] and data[3]" in detail()
    for _ in range(dispatch.FREQUENT):
        model.run(feeds)
    assert "compiled" not in detail()


def test_a_graph_that_fails_with_symbols_runs_on_exact_plans_and_says_so(net):
    model, optimize = net.load(sym.relu(net.input(2, 6), name="act")), planner.optimize

    def fails_on_symbols(graph, context):
        assert all(type(size) is int for size in graph.inputs[0].value.shape), "no symbols"
        return optimize(graph, context)

    with mock.patch.object(planner, "optimize", fails_on_symbols):
        for width in range(6, 12):
            assert_matches_reference(model, feeds := {"data": normal(2, width)})
    assert "these very shapes" in refusals(model, feeds)["act"]


def test_a_custom_operator_is_given_plain_sizes():
    seen = set()

    def doubled(shape):
        seen.update(map(type, shape))
        return shape[0], 2 * shape[1]

    dnnlfuse.register_operator("test_families:Twice", lambda x: np.hstack([x, x]), shapes=doubled)
    net = OnnxNet()
    model = dnnlfuse.load(net.proto(net("Relu", net("test_families:Twice", net.input(2, 3)))))
    model(normal(2, 3)), model(normal(3, 4))
    with counting_plans() as plans:
        assert np.array_equal(model(x := normal(5, 9)), np.maximum(np.hstack([x, x]), 0))
    assert (plans.called, seen) == (False, {int})


def test_large_batches_of_any_size_run_in_slices(monkeypatch):
    slice_from(monkeypatch, 40_000)
    model = classifier(threads=2)
    for shape in ((1, 9, 9), (9, 12, 11), (14, 10, 13), (7, 20, 9)):
        assert_matches_reference(model, feeds := {"data": images(*shape)})
    assert all("in slices" in step["detail"] for step in plan_of(model, feeds)["steps"])


@built
@pytest.mark.parametrize("shapes", [[(1, 256), (16, 256), (3, 256)], [(1, 64, 7, 7), (8, 64, 28, 28)]])
def test_a_large_weight_is_packed_once(net, shapes):
    x = net.input(*shapes[0])
    model = net.load(net.fc(x, 256, 256) if len(shapes[0]) == 2 else net.conv(x, 64, 64))
    large = set()
    for shape in shapes:
        plan = program_of(model).plan_for(shape)
        buffers = (buffer for step in plan.steps if step.call for buffer in step.call.buffers())
        large |= {buffer for buffer in buffers if buffer.constant is not None and buffer.size > 100_000}
    assert len(large) == 1


def test_calls_go_on_while_another_thread_plans():
    model, optimize, intervals = classifier(), planner.optimize, []
    usual, expected = sys.getswitchinterval(), model(known := images(1, 8, 8))

    def with_a_call_meanwhile(graph, context):
        caller = threading.Thread(target=lambda: intervals.append((sys.getswitchinterval(), model(known))))
        caller.start()
        caller.join(60)
        return optimize(graph, context)

    with mock.patch.object(planner, "optimize", with_a_call_meanwhile):
        model(images(2, 9, 9))
    [(meanwhile, answer)] = intervals
    assert np.array_equal(answer, expected)
    assert meanwhile < usual == sys.getswitchinterval()


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
@pytest.mark.parametrize("shape", [(1, 4, 5, 0), (2, 4, 0, 3)])
def test_a_transposed_convolution_of_nothing_is_its_bias(backend, shape):
    net, bias = OnnxNet(), normal(3)
    geometry = {"strides": [4, 4], "output_padding": [3, 3]}
    y = net("ConvTranspose", net.input(1, 4, 5, 6), net.random(4, 3, 2, 2), bias, **geometry)
    found = dnnlfuse.load(net.proto(y), backend=backend)(normal(*shape))
    expected = np.broadcast_to(bias[:, None, None], (shape[0], 3, 4 * shape[2] + 1, 4 * shape[3] + 1))
    np.testing.assert_array_equal(found, expected, strict=True)
