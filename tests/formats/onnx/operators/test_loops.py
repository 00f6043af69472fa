"""ONNX's Scan and Loop, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import parser

import dnnlfuse
from dnnlfuse.diagnostics import profile
from testkit.checks import assert_close, plan_of
from testkit.graphs.serving import counting_plans
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

SUMS = """body (float[2] sum, float[2] a, float[2] b) => (float[2] next, float[2] product) {
    product = Mul(a, b)  scaled = Mul(sum, x0)  next = Add(scaled, product)
}"""


def counting(verdict):
    return parser.parse_graph(f"""body (int64 round, bool on, float[N] all)
    => (bool go, float[M] more, float one) {{
        one = Gather(x0, round)  more = Concat<axis=0>(all, x0)  {verdict}
    }}""")


@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_reads_and_writes_along_any_axis_in_either_direction(backwards):
    net = OnnxNet()
    inputs = net.input(2), net.input(5, 2), net.input(2, 5)
    ways = {"scan_input_directions": [backwards, 0], "scan_output_directions": [backwards]}
    axes = {"scan_input_axes": [0, -1], "scan_output_axes": [backwards]}
    net.check(
        *net("Scan", *inputs, body=parser.parse_graph(SUMS), num_scan_inputs=2, outputs=2, **ways, **axes)
    )


@pytest.mark.parametrize(
    ("condition", "verdict"),
    [
        (None, "go = Identity(on)"),
        (True, "go = Identity(on)"),
        (True, "last = Constant<value_int=1>()  go = Less(round, last)"),
    ],
)
def test_a_loop_ends_at_its_limit_or_by_its_round(condition, verdict):
    net = OnnxNet()
    x, limit = net.input(4), net.fed(np.array(3))
    net.check(*net("Loop", limit, condition, x, body=counting(verdict), outputs=2))


HALVING = """body (int64 round, bool on, float[N] x) => (bool go, float[N] half, float largest) {
    two = Constant<value_float=2.0>()  half = Div(x, two)
    largest = ReduceMax<keepdims=0>(half)  go = Greater(largest, two)
}"""


@pytest.mark.parametrize("limit", [None, 5, 2**63 - 1])
def test_a_loop_may_stop_on_data_and_is_planned_for_no_count(limit):
    net = OnnxNet()
    x = net.fed(np.float32([100, 3, 7]))
    outputs = net("Loop", limit, True, x, body=parser.parse_graph(HALVING), outputs=2, name="halving")
    model = net.check(*outputs)
    calls = [
        {x: np.full(size, largest, np.float32)} for size, largest in ((4, 20), (5, 1e6), (9, 300), (2, 9))
    ]
    model.run(calls[0]), model.run(calls[1])
    with counting_plans() as plans:
        for feeds in calls:
            assert_close(model.run(feeds), run_unoptimized(net.proto(*outputs), feeds))
    assert not plans.called
    for report in (plan_of(model, net.feeds), profile(model, net.feeds, calls=2).to_dict()):
        assert [step["op"] for step in report["steps"] if "loop 'halving'" in step["detail"]].count(
            "reduce"
        ) == 1


def test_a_long_loop_is_not_unrolled():
    net = OnnxNet()
    inputs = net.input(2), net.input(6000, 2), net.input(6000, 2)
    net.feeds["x0"] = np.float32([0.5, -0.5])
    outputs = net("Scan", *inputs, body=parser.parse_graph(SUMS), num_scan_inputs=2, outputs=2)
    model = dnnlfuse.load(net.proto(*outputs))
    assert_close(model.run(net.feeds), run_unoptimized(net.proto(*outputs), net.feeds))


def test_a_loop_without_rounds_gives_its_states_and_empty_stacks():
    net = OnnxNet()
    outputs = net("Loop", 0, True, net.input(4), body=counting("go = Identity(on)"), outputs=2)
    state, stacked = dnnlfuse.load(net.proto(*outputs)).run(net.feeds)
    assert np.array_equal(state, net.feeds["x0"])
    assert stacked.shape == (0,)


def test_a_loop_on_which_runtimes_disagree_is_refused():
    net = OnnxNet()
    outputs = net(
        "Loop", 3, None, net.input(4), body=counting("go = Less(one, one)"), outputs=2, name="culprit"
    )
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"culprit.*runtimes disagree"):
        dnnlfuse.load(net.proto(*outputs)).run(net.feeds)


def test_an_endless_loop_is_refused():
    net, body = OnnxNet(), "body (int64 round, bool on, float[2] x) => (bool on, float[2] x) {}"
    y = net("Loop", None, True, net.input(2), body=parser.parse_graph(body))
    with pytest.raises(dnnlfuse.UnsupportedError, match="nothing in its body ends it"):
        dnnlfuse.load(net.proto(y)).run(net.feeds)


def test_a_body_may_declare_its_round_as_a_vector():
    net = OnnxNet()
    body = parser.parse_graph("""body (int64[1] round, bool on) => (bool go, int64[2] pair) {
        go = Identity(on)  pair = Concat<axis=0>(round, x0)
    }""")
    net.check(net("Loop", net.fed(np.array([3])), True, body=body))


def test_states_that_a_body_hands_on_are_not_taken_for_a_list():
    net = OnnxNet()
    body = parser.parse_graph("""body (int64 round, bool on, float a, float[2] b)
    => (bool go, float a, float[2] b) { go = Identity(on) }""")
    model = dnnlfuse.load(net.proto(*net("Loop", 2, True, net.input(), net.input(2), body=body, outputs=2)))
    assert_close(model.run(net.feeds), list(net.feeds.values()), 0)
