"""Merged statistics against NumPy, and the search for layers to float against a known loss."""

import copy
import logging
import pickle

import numpy as np
import pytest

from dnnlfuse.graph import Node, TensorType, Value
from dnnlfuse.quantization.feedback import layers_to_float
from dnnlfuse.quantization.impact import apportioned
from dnnlfuse.quantization.moments import InputMoments
from dnnlfuse.quantization.observer import Observer


def fc(features):
    x, weight, y = (Value(TensorType(shape)) for shape in ((1, features), (4, features), (1, 4)))
    return Node("fc", (x, weight), (y,))


def merged(blank, pieces, shares):
    whole = copy.deepcopy(blank)
    for share in np.array_split(np.arange(len(pieces)), shares):
        part = copy.deepcopy(blank)
        for position in share:
            part.add([pieces[position]], position)
        whole.merge(pickle.loads(pickle.dumps(part)))
    return whole


@pytest.mark.parametrize("shares", [1, 3, 8])
def test_merged_moments_are_those_of_all_the_rows(net, shares):
    rows = net.rng.standard_normal((600, 6)) @ net.rng.standard_normal((6, 6))
    rows = (rows + np.linspace(1000, 1010, 600)[:, None]).astype(np.float32)
    moments = merged(InputMoments(fc(6), 6), np.split(rows, 6), shares)
    np.testing.assert_allclose(moments.mean()[0], rows.mean(axis=0, dtype=float), rtol=1e-7)
    np.testing.assert_allclose(moments.covariance(0)[0], np.cov(rows.T, bias=True), rtol=1e-4)


def test_the_rows_that_are_sampled_do_not_depend_on_the_shares(net):
    pieces = net.rng.standard_normal((4, 5000, 3), np.float32)
    one, several = (merged(InputMoments(fc(3), 4), pieces, shares) for shares in (1, 3))
    assert one.rows == several.rows < 4 * 5000
    np.testing.assert_allclose(several.covariance(0), one.covariance(0), atol=1e-5)


def test_a_layer_that_was_not_needed_in_float_goes_back():
    a, b, c = fc(32), fc(16), fc(8)
    observer = Observer(None, None, logging.getLogger("dnnlfuse"))
    harms = {a: 0.4, b: 0.3, c: 0.1}
    assert layers_to_float(observer, harms, lambda int8: float(c in int8), target=0.5) == [c]


def test_a_few_trials_find_the_layers_that_matter():
    layers, counted = [fc(4) for _ in range(60)], []
    true = dict.fromkeys(layers, 0.001) | {layers[7]: 0.2, layers[41]: 0.1}

    def trials(sets):
        counted.extend(sets)
        return [np.linalg.norm([true[layer] for layer in chosen]) for chosen in sets]

    found = apportioned(layers, trials, most=24, own={})
    assert len(counted) <= 24
    assert found == pytest.approx(true)
