"""A large batch runs in slices, but only where its samples are independent."""

import pytest

from dnnlfuse import sym
from dnnlfuse.runtime import slicing
from testkit.checks import assert_matches_reference, plan_of
from testkit.random_graphs import RandomGraph


@pytest.fixture(autouse=True)
def _tiny_cache(monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_BYTES", 1024)


def is_sliced(model, feeds):
    return "in slices" in plan_of(model, feeds)["steps"][0]["detail"]


def test_a_batch_that_does_not_divide_evenly(net):
    y = sym.relu(net.conv(net.input(7, 4, 5, 5), 4, 4))
    model = net.load(sym.softmax(net.fc(y, 100, 3)), y)
    assert is_sliced(model, net.feeds)
    assert_matches_reference(model, net.feeds)


@pytest.mark.parametrize(
    "mix",
    [
        lambda net, x: sym.softmax(x, axis=0),
        lambda net, x: sym.transpose(x),
        lambda net, x: net.batch_norm(x, 32, axis=0),
        lambda net, x: sym.broadcast_add(x, net.random(32, 1)),
        lambda net, x: sym.broadcast_add(x, net.input(32, name="row")),
        lambda net, x: sym.FullyConnected(x, x, num_hidden=32, no_bias=True),
    ],
)
def test_samples_that_mix_are_not_sliced(net, mix):
    model = net.load(mix(net, sym.relu(net.input(32, 32))))
    assert not is_sliced(model, net.feeds)
    assert_matches_reference(model, net.feeds)


@pytest.mark.parametrize("seed", range(2000, 2100))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    assert_matches_reference(graph.net.load(*graph.outputs), graph.net.feeds)
