"""A slice of `python -m fuzz.differential`."""

import random

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.kernels import epilogue
from fuzz.differential import OPENMP_LIMITS, in_processes
from testkit.checks import assert_matches_reference
from testkit.graphs.signatures import Signature, channels_first, sometimes_broadcast
from testkit.graphs.spelled_activations import spelled_activation
from testkit.kernels import differential


@pytest.mark.int8
@pytest.mark.parametrize("seed", range(5000, 5044))
def test_random_graph(seed):
    differential.check(seed)


@pytest.mark.int8
@pytest.mark.parametrize("first", [5000, 5001], ids=["f32", "int8"])
def test_a_small_planted_fault_is_found(monkeypatch, first):
    right = epilogue.post_ops_of

    def slightly_wrong(link, value):
        return [*right(link, value), *[Stage("linear", 1.01)] * (link.op in ELTWISE)]

    monkeypatch.setattr(epilogue, "post_ops_of", slightly_wrong)
    with pytest.raises(AssertionError, match="off by"):
        for seed in range(first, first + 40, 2):
            differential.check(seed)


@pytest.mark.parametrize("limit", [limit for limit in OPENMP_LIMITS if limit], ids=str)
def test_random_graphs_under_a_limit_of_openmp(limit):
    outcomes = in_processes(range(5200, 5206), limit)
    assert (outcomes["graphs"], outcomes["wrong"], outcomes["crashed"]) == (6, 0, 0)
    assert outcomes["at another shape than the first"] > outcomes["calls"] / 3


def test_the_calls_have_awkward_sizes_and_repeat_a_shape():
    rule = channels_first(19)
    signature = Signature((2, 10), 1000, (19,), {"x": rule, "y": sometimes_broadcast(rule)})
    feeds, lengths, channels = dict.fromkeys("xy", np.ones((2, 19, 10))), set(), set()
    for seed in range(200):
        shapes = [(call["x"].shape, call["y"].shape) for call in signature.calls(feeds, seed)]
        assert len(set(shapes)) < len(shapes)
        lengths |= {x[2] for x, _ in shapes}
        channels |= {y[1] for _, y in shapes}
    assert lengths >= {0, 1, 15, 16, 17, 19, 257}
    assert channels == {1, 19}


def test_a_planted_fault_at_later_shapes_is_found(monkeypatch):
    run, first_shapes = dnnlfuse.Model.run, {}

    def right_at_the_first_shape(model, feeds):
        shapes = [feed.shape for feed in feeds.values()]
        is_right = model.backend == "REFERENCE" or first_shapes.setdefault(model, shapes) == shapes
        return [output if is_right else 1.01 * output for output in run(model, feeds)]

    monkeypatch.setattr(dnnlfuse.Model, "run", right_at_the_first_shape)
    with pytest.raises(AssertionError, match="off by"):
        differential.check(5008)


@pytest.mark.parametrize("seed", range(60))
def test_a_drawn_activation_or_its_look_alike(net, seed):
    y = spelled_activation(net.input(4, 1000), random.Random(seed))
    assert_matches_reference(net.load(y), net.feeds, tolerance=1e-5)
