"""A large batch runs in slices, but only where its samples are independent."""

import pytest

from dnnlfuse import sym
from dnnlfuse.runtime import slicing
from dnnlfuse.runtime.workers import run_in_threads
from testkit.checks import assert_matches_reference, plan_of
from testkit.graphs.random_graphs import RandomGraph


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


@pytest.mark.parametrize(
    ("batch", "threads", "apart"), [(12, 2, True), (15, 4, True), (3, 2, False), (12, 1, False)]
)
def test_threads_take_whole_slices_where_they_come_out_even(net, batch, threads, apart):
    model = net.load(sym.sin(net.conv(net.input(batch, 4, 9, 9), 4, 4)), threads=threads)
    assert is_sliced(model, net.feeds)
    assert ("a thread each" in plan_of(model, net.feeds)["steps"][0]["detail"]) == apart
    assert_matches_reference(model, net.feeds)


def test_large_weights_are_not_read_again_for_each_small_slice(net):
    model = net.load(net.fc(net.input(8, 300), 300, 300))
    assert not is_sliced(model, net.feeds)


def test_a_failure_in_any_thread_reaches_the_caller():
    def work(index):
        if index == 2:
            raise KeyError(index)

    with pytest.raises(KeyError):
        run_in_threads(work, range(3), stop=lambda: None)
