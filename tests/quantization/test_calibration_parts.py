"""Merged statistics against NumPy, and the search for layers to float against a known loss."""

import copy
import logging
import pickle

import numpy as np
import pytest

from dnnlfuse.graph import Node, TensorType, Value
from dnnlfuse.quantization.feedback import layers_to_float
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


def test_no_layer_stays_in_float_that_could_go_back():
    a, b, c = layers = [fc(32), fc(16), fc(8)]

    def loss(int8):
        """The errors of a and b cancel, but that of a alone is too much."""
        return float(c in int8 or (a in int8 and b not in int8))

    def quick_loss(int8):
        return sum({a: 9, b: 3, c: 1}[layer] for layer in int8)

    observer = Observer(None, None, logging.getLogger("dnnlfuse"))
    assert layers_to_float(observer, layers, loss, quick_loss, target=0.5) == [c]
