"""A large batch runs in slices, but only where its samples are independent."""

import os
import threading
import time

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.runtime import workers
from dnnlfuse.runtime.workers import run_in_threads
from testkit.checks import assert_close, assert_matches_reference, plan_of
from testkit.graphs.random_graphs import RandomGraph
from testkit.kernels.slicing import slice_from
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized


@pytest.fixture(autouse=True)
def _tiny_cache(monkeypatch):
    slice_from(monkeypatch, 1024)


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


def threads_that_work(count):
    """Each waits for the others, so that none takes two turns."""
    barrier, seen = threading.Barrier(count, timeout=30), set()

    def work(_):
        seen.add(threading.current_thread())
        barrier.wait()

    run_in_threads(work, range(count), stop=lambda: None)
    return seen - {threading.current_thread()}


def test_the_next_call_has_the_same_threads():
    assert len(first := threads_that_work(64)) == 63
    assert threads_that_work(64) == first


def test_idle_threads_end_and_others_start(monkeypatch):
    monkeypatch.setattr(workers, "IDLE_SECONDS", 0.01)
    for thread in threads_that_work(3):
        thread.join(30)
        assert not thread.is_alive()
    for _ in range(20):  # Some calls come just as a thread gives up.
        assert len(threads_that_work(3)) == 2
        time.sleep(0.01)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads():
    threads_that_work(3)
    if not (child := os.fork()):
        try:
            os._exit(len(threads_that_work(3)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def encoder(net, batch=0):
    """It adds positions that the samples share, and masks each sample's own keys."""
    ids, mask = net.fed(net.rng.integers(0, 50, (6, 20))), net.fed(np.arange(20) < np.c_[3:21:3])
    positions = net("Range", 0, net("Gather", net("Shape", ids), 1), 1)
    x = net("Add", net("Gather", net.random(50, 16), ids), net("Gather", net.random(40, 16), positions))
    x = net("LayerNormalization", x, net.random(16))

    def heads(*order):
        split = net("Reshape", net("MatMul", x, net.random(16, 16, scale=0.2)), [batch, 0, 2, 8])
        return net("Transpose", split, perm=order)

    scores = net("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
    weights = net("Softmax", net("Where", net("Unsqueeze", mask, [1, 2]), scores, -np.inf))
    y = net("Transpose", net("MatMul", weights, heads(0, 2, 1, 3)), perm=(0, 2, 1, 3))
    return net.proto(net("Add", net("Reshape", y, [batch, 0, 16]), x))


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_a_transformer_is_sliced_at_any_length(threads):
    proto = encoder(net := OnnxNet())
    model = dnnlfuse.load(proto, threads=threads)
    for rows, length in (6, 20), (5, 17), (6, 11):
        feeds = {name: feed[:rows, :length] for name, feed in net.feeds.items()}
        assert_close(model.run(feeds), run_unoptimized(proto, feeds))
        assert is_sliced(model, feeds)


def test_calibration_does_not_cut_a_batch_that_a_reshape_fixes(monkeypatch):
    monkeypatch.setattr("dnnlfuse.quantization.pieces._PIECE_BYTES", 1)
    proto = encoder(net := OnnxNet(), batch=6)
    model = dnnlfuse.quantize_net(dnnlfuse.load(proto), calib_data=net.feeds)
    assert_close(model.run(net.feeds), run_unoptimized(proto, net.feeds), 0.05)
