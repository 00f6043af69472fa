"""Graphs in which a shape or a branch depends on computed values."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import dnnlfuse
from testkit.checks import assert_close, plan_of, refusals, relative_error
from testkit.graphs.serving import counting_plans
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized


def branch(net, build):
    """The nodes that `build` adds to the net, taken out of it as a graph."""
    first = len(net.graph.node)
    outputs = [helper.make_empty_tensor_value_info(name) for name in build()]
    graph = helper.make_graph([node for node in net.graph.node[first:] if node.name], "branch", [], outputs)
    for index in range(first, len(net.graph.node)):  # Stand-ins keep later nodes from getting the same names.
        net.graph.node[index].CopyFrom(helper.make_node("Constant", [], [f"unused{index}"], value_int=0))
    return graph


def choose(net, condition, then, otherwise, outputs=1):
    branches = {"then_branch": branch(net, then), "else_branch": branch(net, otherwise)}
    return net("If", condition, outputs=outputs, **branches)


def check_each(net, outputs, variations):
    """One model must follow every change of the feeds, and find its way back to an earlier one."""
    model = net.check(*outputs)
    for changed in (*variations, {}):
        feeds = net.feeds | changed
        assert_close(model.run(feeds), run_unoptimized(net.proto(*outputs), feeds))
    return model


@pytest.fixture
def net():
    return OnnxNet()


def test_a_fed_shape_is_followed_and_explained(net):
    x, shape = net.input(2, 12), net.fed(np.array([4, 6]))
    early = net("MatMul", x, net.random(12, 12))
    late = net("Transpose", net("Reshape", early, shape, name="fold"))
    variations = [{shape: np.array(sizes)} for sizes in ([3, -1], [0, 2, 6], [24])]
    model = check_each(net, [late, early, shape, net("Shape", late)], variations)
    assert "fold" not in refusals(model, net.feeds)
    with pytest.raises(dnnlfuse.InputError, match="'fold'"):
        model.run(net.feeds | {shape: [5, 5]})
    assert model.run(net.feeds)[0].shape == (6, 4)


def test_a_computed_shape_that_is_also_data_and_an_output(net):
    x, sizes = net.input(24), net.fed(np.array([2, 4, 6]))
    shape, rest = net("Split", sizes, [2, 1], outputs=2)
    y = net("Expand", net("Gather", x, rest), shape)
    outputs = [y, net("Gather", net("Reshape", y, [-1]), shape), shape]
    check_each(net, outputs, [{sizes: np.array([3, 5, 1])}])


def test_both_results_of_one_node_may_be_awaited_or_passed_on(net):
    sizes = net.fed(np.array([1, 3, 2]))
    largest, places = net("TopK", sizes, [2], outputs=2)
    y = net("Tile", net("Unsqueeze", largest, [0]), places)
    check_each(net, [y], [{sizes: np.array([9, 3, 2])}])


def test_nested_branches_with_dynamic_bodies(net):
    x, outer, inner = net.input(3, 4), net.fed(np.array(True)), net.fed(np.array([True]))
    doubled = net("Concat", x, x, axis=0)

    def nested():
        found = choose(
            net,
            inner,
            lambda: [net("GatherND", x, net("Transpose", net("NonZero", x)))],
            lambda: [net("Identity", doubled)],
        )
        return [found, net("Size", found)]

    outputs = choose(net, outer, nested, lambda: [net("MatMul", x, net.random(4, 2)), net("Identity", 7)], 2)
    variations = [{outer: np.array(False)}, {inner: np.array([False])}, {x: np.eye(3, dtype="f")}]
    check_each(net, [net("Unsqueeze", outputs[0], [0]), outputs[1]], variations)


def test_a_branch_that_is_not_taken_need_not_fit(net):
    x, flag = net.input(2, 3), net.fed(np.array(False))
    y = choose(net, flag, lambda: [net("Reshape", x, [5], name="misfit")], lambda: [net("Transpose", x)])
    model = net.check(y)
    with pytest.raises(dnnlfuse.InputError, match="misfit"):
        model.run(net.feeds | {flag: True})


def test_a_branch_that_is_not_taken_need_not_fit_the_constants(net):
    table, flag = net.random(2, 3), net.fed(np.array(False))
    net.check(choose(net, flag, lambda: [net("Gather", table, [9])], lambda: [net("Transpose", table)]))


def test_a_branch_on_a_shape_is_settled_before_the_call(net):
    x = net.input(1, 3)
    single = net("Gather", [False, True, False], net("Gather", net("Shape", x), 0))
    y = choose(net, single, lambda: [net("Squeeze", x, [0])], lambda: [net("Identity", x)])
    model = check_each(net, [y], [{x: np.ones((2, 3), "f")}])
    assert "deferred" not in [step["op"] for step in plan_of(model, net.feeds)["steps"]]


def rows_then_layer(net):
    x, keep = net.input(40, 8), net.fed(np.arange(40) % 3 == 0)
    rows = net("Gather", x, net("Squeeze", net("NonZero", keep), [0]))
    return keep, net("Gemm", rows, net.random(5, 8), net.random(5), transB=1)


def test_one_plan_of_the_rest_serves_every_count_above_one(net):
    keep, y = rows_then_layer(net)
    model = dnnlfuse.load(net.proto(y))
    with counting_plans() as plans:
        for count in (3, 0, 7, 40, 1, 8, 5, 0, 2, 39):
            feeds = net.feeds | {keep: net.rng.permutation(40) < count}
            assert_close(model.run(feeds), run_unoptimized(net.proto(y), feeds))
    assert plans.call_count == 4  # The head, and the rest for 0, for 1 and for more.


def test_explain_shows_what_follows_a_count(net):
    _, y = rows_then_layer(net)
    ops = [step["op"] for step in plan_of(dnnlfuse.load(net.proto(y)), net.feeds)["steps"]]
    assert ops.index("true_positions") < ops.index("fc")
    assert "deferred" not in ops


def test_explain_says_where_made_up_feeds_cannot_go(net):
    y = net("Relu", net("Reshape", net.input(24), net.fed(np.array([4, 6])), name="fold"))
    model = dnnlfuse.load(net.proto(y))
    assert "does not get past it" in refusals(model, net.feeds)["fold"]
    assert plan_of(model, net.feeds)["steps"][-1]["op"] == "deferred"


def test_explain_shows_both_branches(net):
    x, flag = net.input(2, 3), net.fed(np.array(False))
    y = choose(net, flag, lambda: [net("Sigmoid", x, name="yes")], lambda: [net("Softmax", x, name="no")])
    steps = plan_of(dnnlfuse.load(net.proto(y)), net.feeds)["steps"]
    assert [(step["nodes"], "another branch" in step["detail"]) for step in steps] == [
        (["yes"], False),
        (["no"], True),
    ]


def test_threads_share_a_model_while_counts_change(net):
    keep, y = rows_then_layer(net)
    model = dnnlfuse.load(net.proto(y), threads=1)
    [everything] = run_unoptimized(net.proto(y), net.feeds | {keep: np.ones(40, bool)})
    masks = [net.rng.permutation(40) < call % 21 for call in range(100)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda mask: model(**net.feeds | {keep: mask}), masks))
    assert_close(found, [everything[mask] for mask in masks])


def detector(net):
    features = net("Conv", net.input(1, 16, 8, 8), net.random(32, 16, 3, 3, scale=0.1), name="body")
    head = net("Reshape", net("Conv", features, net.random(6, 32, 1, 1, scale=0.2), name="head"), [1, 6, -1])
    boxes, scores = net("Split", head, [4, 2], axis=1, outputs=2)
    kept = net("NonMaxSuppression", net("Transpose", boxes, perm=[0, 2, 1]), scores, [30], [0.5], [0.5])
    return [scores, kept, net("GatherND", scores, kept)]


def test_suppression_with_changing_counts(net):
    outputs = detector(net)
    check_each(net, outputs, [{"x0": net.feeds["x0"] * np.float32(factor)} for factor in (0, 0.3, -2)])


@pytest.mark.int8
@pytest.mark.parametrize("calib_mode", ["mse", "naive", "none"])
@pytest.mark.parametrize("returns_scores", [True, False])
def test_quantizing_a_model_that_ends_in_suppression(net, tmp_path, calib_mode, returns_scores):
    scores, kept, confidences = detector(net)
    model = dnnlfuse.load(net.proto(*[scores] * returns_scores, kept, confidences))
    images = [net.feeds["x0"], *net.rng.standard_normal((3, 1, 16, 8, 8), "f")]
    quantized = dnnlfuse.quantize_net(model, calib_mode=calib_mode, calib_data=images)
    steps = plan_of(quantized, net.feeds)["steps"]
    assert [step["precision"] for step in steps if step["op"] == "conv"] == ["int8"] * 2
    found, expected = quantized.run(net.feeds), model.run(net.feeds)
    assert relative_error(np.sort(found[-1])[-5:], np.sort(expected[-1])[-5:]) < 0.05
    quantized.save(tmp_path / "model.dnnlfuse")
    assert_close(dnnlfuse.load(tmp_path / "model.dnnlfuse").run(net.feeds), found, 0)


@pytest.mark.int8
def test_quantizing_a_model_with_a_layer_after_a_dynamic_size(net):
    keep, y = rows_then_layer(net)
    model = dnnlfuse.load(net.proto(y))
    batches = [net.feeds, net.feeds | {keep: np.ones(40, bool)}]
    quantized = dnnlfuse.quantize_net(model, calib_data=batches)
    assert relative_error(quantized(**net.feeds), model(**net.feeds)) < 0.05


def test_quantizing_needs_data_where_sizes_depend_on_it(net):
    model = dnnlfuse.load(net.proto(*detector(net)))
    with pytest.raises(dnnlfuse.InputError, match="needs calib_data"):
        dnnlfuse.quantize_net(model, calib_mode="none", data_shapes=[(1, 16, 8, 8)])
