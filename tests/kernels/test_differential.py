"""A slice of `python -m fuzz.differential`."""

import random

import pytest

from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.kernels import epilogue
from fuzz.differential import OPENMP_LIMITS, in_processes
from testkit.checks import assert_matches_reference
from testkit.graphs.spelled_activations import spelled_activation
from testkit.kernels import differential


@pytest.mark.int8
@pytest.mark.parametrize("seed", range(5000, 5120))
def test_random_graph(seed):
    differential.check(seed)


@pytest.mark.int8
@pytest.mark.parametrize("first", [5000, 5001], ids=["f32", "int8"])
def test_a_small_planted_fault_is_found(monkeypatch, first):
    right = epilogue._post_ops_of

    def slightly_wrong(link, value):
        return [*right(link, value), *[Stage("linear", 1.01)] * (link.op in ELTWISE)]

    monkeypatch.setattr(epilogue, "_post_ops_of", slightly_wrong)
    with pytest.raises(AssertionError, match="off by"):
        for seed in range(first, first + 40, 2):
            differential.check(seed)


@pytest.mark.parametrize("limit", [limit for limit in OPENMP_LIMITS if limit], ids=str)
def test_random_graphs_under_a_limit_of_openmp(limit):
    outcomes = in_processes(range(5200, 5216), limit)
    assert outcomes["equal"] + outcomes["within rounding"] == 16


@pytest.mark.parametrize("seed", range(60))
def test_a_drawn_activation_or_its_look_alike(net, seed):
    y = spelled_activation(net.input(4, 1000), random.Random(seed))
    assert_matches_reference(net.load(y), net.feeds, tolerance=1e-5)
