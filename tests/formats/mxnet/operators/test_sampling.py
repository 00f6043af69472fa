"""sweep_operators.py compares each distribution with MXNet's."""

import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.graph.operators.custom import REGISTERED
from testkit.mxnet.operators import normal


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
def test_each_call_draws_anew_and_numpys_seed_repeats_them(backend, tmp_path):
    noise = sym.exp(sym._random_normal(shape=(4, 3)))
    dnnlfuse.load(sym.broadcast_add(sym.Variable("x"), noise), {}).save(tmp_path / "noisy.dnnlfuse")
    model, calls = dnnlfuse.load(tmp_path / "noisy.dnnlfuse", backend=backend), []
    for _ in range(2):
        np.random.seed(0)
        calls.append([model(np.zeros(3, np.float32)) for _ in range(2)])
    np.testing.assert_array_equal(*calls)
    assert len(np.unique(calls[0])) == 24


def test_a_draw_is_made_once_though_two_stages_read_it():
    noise, x = sym._random_uniform(shape=(1,)), sym.Variable("x")
    step = sym.Variable("item")
    loop = {"in_data_locs": [0], "in_state_locs": [], "remain_locs": [], "num_out_data": 1}
    document = json.loads(sym.Group([noise, sym.broadcast_add(sym.relu(x, name="loop"), noise)]).tojson())
    node = next(node for node in document["nodes"] if node["name"] == "loop")
    node.update(op="_foreach", attrs=loop, subgraphs=[json.loads(sym.negative(step).tojson())])
    first, second = dnnlfuse.load(SimpleNamespace(tojson=lambda: json.dumps(document)), {})(np.zeros((1, 1)))
    assert first == second


def test_dropout_that_is_always_on():
    model = dnnlfuse.load(sym.Dropout(sym.Variable("x"), p=0.25, mode="always", axes=(1,)), {})
    np.random.seed(0)
    kept = model(x := normal(4000, 3)) / x
    np.testing.assert_allclose(kept, np.where(kept[:, :1], 4 / 3, 0) * np.ones(3), rtol=1e-6)
    assert abs((kept == 0).mean() - 0.25) < 0.03


def test_drawn_classes_come_with_their_chances():
    chances = np.float32([[0.2, 0.8, 0], [0.3, 0.3, 0.399]])
    node = sym._sample_multinomial(sym.Variable("x"), shape=5000, get_prob=True)
    classes, logarithms = dnnlfuse.load(sym.Group([node[0], node[1]]), {})(chances)
    np.testing.assert_allclose(np.exp(logarithms), np.take_along_axis(chances, classes, 1), rtol=1e-6)
    assert classes[0].max() == 1 and classes[1].max() == 2


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda x: sym._sample_gamma(x, x, name="node"), "out of range"),
        (
            lambda x: sym._npx_constraint_check(sym._npi_greater_scalar(x, scalar=0), msg="bad", name="node"),
            "bad",
        ),
    ],
)
def test_a_parameter_out_of_range(make, complaint):
    with pytest.raises(dnnlfuse.InputError, match=f"'node'.*{complaint}"):
        dnnlfuse.load(make(sym.Variable("x")), {})(-np.ones(2, np.float32))


def test_a_registered_function_replaces_a_sampler():
    with mock.patch.dict(REGISTERED):
        dnnlfuse.register_operator("_sample_poisson", lambda mean: mean + 1)
        assert dnnlfuse.load(sym._sample_poisson(sym.Variable("x")), {})(np.float32([0.5])) == 1.5
