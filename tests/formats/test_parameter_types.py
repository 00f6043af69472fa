"""Parameters take the types that the graph expects, whatever NumPy made of the caller's numbers."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close, compute_steps
from testkit.onnx.nets import OnnxNet

FORMS = {
    "float64": lambda array: array.astype(np.float64),
    "list": lambda array: array.tolist(),
    "int64": lambda array: array.astype(np.int64),
    "list of integers": lambda array: array.astype(np.int64).tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_for_a_symbol(net, form):
    y = sym.broadcast_add(net.conv(net.input(1, 8, 5, 5), 8, 8), net.input(1, 8, 5, 5, name="other"))
    y = sym.broadcast_mul(sym.relu(y), net.random(8, 1, 1))
    whole = {name: np.rint(array * 20) for name, array in net.params.items()}
    exact, model = (dnnlfuse.load(y, {n: f(a) for n, a in whole.items()}) for f in (np.copy, FORMS[form]))
    assert compute_steps(model, net.feeds) == compute_steps(exact, net.feeds)
    np.testing.assert_array_equal(model(**net.feeds), exact(**net.feeds), strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_for_an_initializer_and_an_input(form):
    net = OnnxNet()
    x, weight, bias = net.input(4, 8), net.random(8, 8), net.input(8)
    values = {weight: np.eye(8, dtype=np.float32) * 2, bias: np.ones(8, np.float32)}
    given = {name: FORMS[form](array) for name, array in values.items()}
    model, feeds = dnnlfuse.load(net.proto(net("Gemm", x, weight, bias)), given), {x: net.feeds[x]}
    assert "numpy" not in [step["engine"] for step in compute_steps(model, feeds)]
    assert_close(model.run(feeds), [2 * feeds[x] + 1])


def test_a_float64_graph_keeps_its_digits():
    model = dnnlfuse.load(sym.Variable("x", "float64") * sym.Variable("w"), {"w": [1 + 1e-12]})
    assert model([1.0]).tolist() == [1 + 1e-12]


def test_integers_that_meet_integers_stay_exact():
    model = dnnlfuse.load(sym.Variable("x", "int64") + sym.Variable("w"), {"w": [2**40 + 1]})
    assert model([1]).tolist() == [2**40 + 2]


def test_values_that_the_type_cannot_hold_are_refused():
    for value in (1e300, 2**24 + 1):
        with pytest.raises(dnnlfuse.InputError, match="'w' is float32"):
            dnnlfuse.load(sym.Variable("x") * sym.Variable("w", "float32"), {"w": [value]})
    net = OnnxNet()
    proto = net.proto(net("Gather", net.input(3), index := net.constant([1])))
    with pytest.raises(dnnlfuse.InputError, match="is int64"):
        dnnlfuse.load(proto, {index: [0.5]})
