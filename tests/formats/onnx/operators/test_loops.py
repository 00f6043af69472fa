"""ONNX's Scan and Loop, which are unrolled, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import parser

import dnnlfuse
from testkit.onnx.nets import OnnxNet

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


@pytest.mark.parametrize(
    ("limit", "verdict", "message"),
    [(3, "go = Cast<to=9>(one)", "decided in its body"), (0, "go = Identity(on)", "no round")],
)
def test_a_loop_that_cannot_be_unrolled_is_refused(limit, verdict, message):
    net = OnnxNet()
    outputs = net("Loop", limit, True, net.input(4), body=counting(verdict), outputs=2, name="culprit")
    with pytest.raises(dnnlfuse.UnsupportedError, match=f"culprit.*{message}"):
        dnnlfuse.load(net.proto(*outputs)).run(net.feeds)


def test_an_endless_loop_is_refused():
    net, body = OnnxNet(), "body (int64 round, bool on, float[2] x) => (bool on, float[2] x) {}"
    y = net("Loop", None, True, net.input(2), body=parser.parse_graph(body))
    with pytest.raises(dnnlfuse.UnsupportedError, match="more than 20,000 nodes"):
        dnnlfuse.load(net.proto(y)).run(net.feeds)
