"""Activations that a model spells out in arithmetic."""

import math

import numpy as np
import pytest

import dnnlfuse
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
    ("swish", lambda x: x * (0.5 + 0.5 * sym.tanh(x / 2))),
    ("swish", lambda x: x * (1 / (sym.exp(-2 * x) + 1))),
    ("hard_swish", lambda x: x * (sym.clip(x, a_min=-3, a_max=3) / 6 + 0.5)),
    ("hard_swish", lambda x: x * sym._minimum_scalar(sym.relu(x + 3) / 6, scalar=1)),
    ("gelu_tanh", lambda x: x * sym.sigmoid(1.5957691216 * x + 0.0713548163 * x * sym.square(x))),
    ("mish", lambda x: x * sym.tanh(sym.log(1 + sym.exp(x)))),
    ("mish", lambda x: x * sym.tanh(sym.log1p(sym.exp(x)))),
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
    lambda x: x * sym.clip(sym.floor(x * 32) / 32 + 3, a_min=0, a_max=6) / 6,
    lambda x: x * sym.sigmoid(sym.round(x * 64) / 64),
    lambda x: x * sym.sigmoid(x + sym.relu(0.01 - sym.abs(x - 1.015)) * 50),
    lambda x: x * (sym.sigmoid(x) + 1e-7),
    lambda x: x * (sym.sigmoid(x) * 1.001),
    lambda x: x * sym.sigmoid(x * x * x),
    lambda x: x * sym.tanh(sym.Activation(2 * x, act_type="softrelu")),
    lambda x: x * sym.clip(x + 3, a_min=1, a_max=6) / 6,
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


def test_rounding_by_a_large_offset_is_kept():
    x = sym.Variable("x")
    model = dnnlfuse.load(x * sym.sigmoid((x + 2.0**23) - 2.0**23), {})
    values = np.linspace(0, 4, 100, dtype=np.float32)
    np.testing.assert_allclose(model(values), values / (1 + np.exp(-np.rint(values))), rtol=1e-5)


def test_float64_keeps_its_own_constants():
    x = sym.Variable("x", dtype="float64")
    model = dnnlfuse.load(x * (sym.erf(x * 0.70711) + 1) * 0.5, {})
    values = np.linspace(-1, 3, 100)
    expected = [value * (math.erf(value * 0.70711) + 1) * 0.5 for value in values]
    np.testing.assert_allclose(model(values), expected, rtol=1e-9)
