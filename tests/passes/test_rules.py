"""The pattern matcher, and the reasons that near misses give in `explain`."""

import pytest

from dnnlfuse import sym
from dnnlfuse.passes.patterns import ANYTHING, CONSTANT, op
from testkit.checks import assert_matches_reference, plan_of
from testkit.graphs.canonical import Sketch

X = ANYTHING.named("x")


@pytest.fixture
def sketch():
    return Sketch()


def test_a_name_stands_for_one_value(sketch):
    x, other = sketch.input(4), sketch.input(4)
    same, unlike = (sketch("mul", x, sketch("tanh", gated)) for gated in (x, other))
    graph, pattern = sketch.graph(same, unlike), op("mul", X, op("tanh", X))
    match = pattern.first_match(graph, same)
    assert (match.values, [node.op for node in match.nodes]) == ({"x": x}, ["tanh", "mul"])
    assert not pattern.first_match(graph, unlike)


def test_a_later_condition_may_call_for_the_other_order(sketch):
    short, long = sketch.input(1), sketch.input(4)
    y = sketch("add", short, long)
    graph = sketch.graph(y)
    for commutes in (False, True):
        pattern = op("add", X, commutes=commutes).where(lambda match, _: match.values["x"] is long)
        assert bool(pattern.first_match(graph, y)) == commutes


def test_a_private_value_has_no_other_reader(sketch):
    inner = sketch("tanh", sketch.input(4))
    y = sketch("add", inner, sketch.random(4))
    pattern = op("add sub", op("tanh").private(), CONSTANT)
    assert pattern.first_match(sketch.graph(y), y)
    assert not pattern.first_match(sketch.graph(y, inner), y)


def reasons(net, y):
    model = net.load(y)
    assert_matches_reference(model, net.feeds)
    return [(refusal["node"], refusal["reason"]) for refusal in plan_of(model, net.feeds)["refusals"]]


def test_a_near_miss_is_reported_once_at_its_last_node(net):
    x = net.input(8, 8)
    centred = sym.broadcast_sub(x, sym.mean(x, axis=0, keepdims=True, name="mean"))
    y = sym.broadcast_div(centred, sym.sqrt(sym.mean(sym.square(centred), axis=0, keepdims=True) + 0.1))
    found = reasons(net, sym.broadcast_add(sym.broadcast_mul(y, net.random(8)), net.random(8), name="last"))
    expected = "it is no layer norm: 'mean' averages over the axes (0,), not the last alone"
    assert [each for each in found if "layer norm" in each[1]] == [("last", expected)]


@pytest.mark.parametrize(("divisor", "factor", "misses"), [(2**0.5, 0.5, 0), (1.5, 0.5, 1), (2**0.5, 0.6, 1)])
def test_part_of_an_activation_is_no_near_miss(net, divisor, factor, misses):
    x = net.input(4, 50)
    found = reasons(net, x * (sym.erf(x / divisor) + 1) * factor * 3)
    assert sum("those of no activation" in reason for _, reason in found) == misses


def test_a_pad_that_stays_says_why(net):
    padded = sym.pad(net.input(1, 4, 6, 6), mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 1, 1), name="pad")
    found = reasons(net, net.conv(padded, 4, 4, name="conv"))
    assert found == [("conv", "'pad' is not folded into it: it pads with something other than zeros")]


def test_a_long_chain_of_powers_is_not_followed_to_its_end(net):
    x = divisor = net.input(4, 8, positive=True)
    for _ in range(600):
        divisor = sym.reciprocal(divisor)
    model = net.load(sym.broadcast_div(sym.broadcast_sub(x, sym.mean(x, axis=1, keepdims=True)), divisor))
    assert_matches_reference(model, net.feeds)
