"""Activations that a model spells out in arithmetic."""

import math

import pytest

from dnnlfuse import sym
from testkit.checks import assert_matches_reference, compute_steps


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + sym.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def relu6(x):
    return sym._minimum_scalar(sym._maximum_scalar(x, scalar=0), scalar=6)


SPELLINGS = [
    ("swish", lambda x: x * sym.sigmoid(x)),
    ("swish", lambda x: sym.sigmoid(1.702 * x) * x),
    ("swish", lambda x: x / (1 + sym.exp(-x))),
    ("hard_swish", lambda x: x * sym.clip(x + 3, a_min=0, a_max=6) / 6),
    ("hard_swish", lambda x: x * (relu6(x + 3) / 6)),
    ("hard_swish", lambda x: sym.hard_sigmoid(x) * x),
    ("gelu_erf", lambda x: x * 0.5 * (1 + sym.erf(x / math.sqrt(2)))),
    ("gelu_erf", lambda x: x * (sym.erf(x * 0.70711) + 1) * 0.5),
    ("gelu_tanh", tanh_gelu),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + sym.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
    ("mish", lambda x: x * sym.tanh(sym.Activation(x, act_type="softrelu"))),
    ("clip", relu6),
    ("clip", lambda x: sym._minimum_scalar(sym.relu(x), scalar=1)),
]

LOOK_ALIKES = [
    lambda x: tanh_gelu(x, cubic=0.045),
    lambda x: x * 0.5 * (1 + sym.erf(x / 1.4)),
    lambda x: x * sym.sigmoid(x + 0.01),
    lambda x: sym._minimum_scalar(x, scalar=5000) * sym.sigmoid(x),
    lambda x: x * sym.clip(x + 3, a_min=0, a_max=7) / 6,
    lambda x: sym._minimum_scalar(sym._maximum_scalar(x, scalar=1), scalar=0.5),
]


@pytest.mark.parametrize(("name", "spelling"), SPELLINGS)
def test_it_becomes_one_post_op(net, name, spelling):
    model = net.load(spelling(net.conv(net.input(2, 8, 5, 5), 8, 16) * 3))
    assert [step["post_ops"] for step in compute_steps(model, net.feeds)] == [[name]]
    assert_matches_reference(model, net.feeds)


@pytest.mark.parametrize("spelling", LOOK_ALIKES)
def test_a_look_alike_keeps_its_own_arithmetic(net, spelling):
    model = net.load(spelling(net.conv(net.input(2, 8, 5, 5), 8, 16) * 3))
    assert not {name for name, _ in SPELLINGS} & set(compute_steps(model, net.feeds)[0]["post_ops"])
    assert_matches_reference(model, net.feeds, tolerance=1e-5)


def test_an_inner_value_that_is_an_output_survives(net):
    x = net.fc(net.input(4, 8), 8, 8)
    gate = sym.sigmoid(x)
    assert_matches_reference(net.load(x * gate, gate), net.feeds)
