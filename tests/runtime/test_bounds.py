import threading
import weakref
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import capacity, sym
from dnnlfuse.model import program_of
from dnnlfuse.onednn import leak
from dnnlfuse.onednn.handles import Handle
from dnnlfuse.onednn.primitive import Primitive
from dnnlfuse.plan.steps import Buffer
from dnnlfuse.runtime import plan_cache, planner, slicing
from dnnlfuse.runtime.context import Context
from dnnlfuse.runtime.family_context import FamilyContext
from dnnlfuse.runtime.variation import Variation
from testkit.checks import assert_matches_reference, compute_steps
from testkit.graphs.random_graphs import RandomGraph
from testkit.graphs.serving import classifier, images, live, no_collector
from testkit.kernels.slicing import slice_from


def in_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


@pytest.fixture
def _one_shape_a_plan(monkeypatch):
    monkeypatch.setattr(Variation, "with_symbols", lambda _, numbers, scope: numbers)


@pytest.mark.usefixtures("_one_shape_a_plan")
def test_the_plans_used_last_are_kept():
    plan_for = program_of(classifier(8)).plan_for
    favourite, others = plan_for((1, 3, 3, 3)), []
    for size in range(4, 44):
        others.append(weakref.ref(plan_for((1, 3, size, 4))))
        assert plan_for((1, 3, 3, 3)) is favourite
    assert [plan() is not None for plan in others] == [False] * 9 + [True] * 31


@pytest.mark.usefixtures("_one_shape_a_plan")
def test_plans_with_large_constants_of_their_own_share_a_budget(net, monkeypatch):
    monkeypatch.setattr(plan_cache, "BUDGET_BYTES", 10 << 20)
    x = net.input(1, 1)
    plan_for = program_of(net.load(x + sym.exp(sym.ones_like(x)))).plan_for
    plans = [weakref.ref(plan_for((size, 512))) for size in range(1024, 1036)]  # Each holds 2 MiB.
    kept = [plan() is not None for plan in plans]
    assert kept == sorted(kept)
    assert 2 <= sum(kept) <= 5


def test_compiled_kernels_count_and_are_forgotten_with_their_model(net, monkeypatch):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    monkeypatch.setattr(plan_cache, "BUDGET_BYTES", 100 << 20)
    monkeypatch.setattr(plan_cache, "heap_bytes", lambda since=None: 0 if since is None else 40 << 20)
    model, before = net.load(net.conv(net.input(1, 8, 8, 8), 8, 8)), len(live(Primitive))
    counts = []
    for width in range(8, 24):
        model(np.ones((1, 8, 8, width), np.float32))
        counts.append(len(live(Primitive)) - before)
    assert 0 < max(counts) <= 8 * counts[0] < 16 * counts[0]
    with mock.patch.object(plan_cache, "forget_compiled_kernels") as forget:
        del model
    assert forget.called


def test_the_heap_is_measured():
    start = capacity.heap_bytes()
    held = np.ones(5 << 20, np.uint8)
    assert capacity.heap_bytes(since=start) == pytest.approx(held.size, rel=0.2)


@pytest.mark.usefixtures("_one_shape_a_plan")
@pytest.mark.parametrize("call", [lambda model, x: model(x), in_a_thread], ids=["alive", "finished"])
@pytest.mark.parametrize("slice_bytes", [slicing.SLICE_BYTES, 1], ids=["whole", "sliced"])
def test_idle_contexts_are_bounded_in_bytes(monkeypatch, call, slice_bytes):
    monkeypatch.setattr(planner, "IDLE_BYTES", 1 << 20)
    slice_from(monkeypatch, slice_bytes)
    before, model = set(live(Context)), classifier(threads=1)
    for size in range(20, 32):
        call(model, images(2, size, 20))
    arenas = [context._arena.size for context in set(live(Context)) - before]
    assert 1 < len(arenas) < 12
    assert sum(arenas) - max(arenas) <= 1 << 20


def test_finished_threads_leave_one_context():
    before, model, barrier = set(live(Context)), classifier(), threading.Barrier(7, timeout=60)

    def call_and_wait():
        model(images(1, 8, 8))
        barrier.wait()
        barrier.wait()

    threads = [threading.Thread(target=call_and_wait) for _ in range(6)]
    for thread in threads:
        thread.start()
    barrier.wait()
    during = len(set(live(Context)) - before)
    barrier.wait()
    for thread in threads:
        thread.join()
    assert (during, len(set(live(Context)) - before)) == (6, 1)


@pytest.mark.parametrize("options", [{}, {"int8": True}, {"check_finite": True}], ids=str)
def test_dropping_a_model_frees_it_without_the_collector(monkeypatch, options):
    slice_from(monkeypatch, 40_000)
    classifier()(images(1, 8, 8))
    with no_collector():
        before = len(live((Handle, Buffer, Context, FamilyContext)))
        model = classifier(threads=2, **options)
        for x in (images(1, 8, 8), images(4, 20, 20)):
            model(x)
            in_a_thread(model, x)
        with pytest.raises(dnnlfuse.InputError):
            model(np.zeros(3))
        assert len(live((Handle, Buffer, Context, FamilyContext))) > before
        del model
        assert len(live((Handle, Buffer, Context, FamilyContext))) == before


def test_the_leaky_kernel_is_compiled_only_so_often(net, monkeypatch):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    monkeypatch.setattr(leak, "compilations", 0)
    monkeypatch.setattr(leak, "MOST_COMPILATIONS", 2)
    monkeypatch.setattr(plan_cache, "_BYTES_WORTH_RELEASING", 1 << 60)  # That would empty oneDNN's cache.
    y = sym.relu(net.conv(net.input(1, 32, 3, 3), 32, 48))

    def is_leaky(width):
        model, feeds = net.load(y), {"data": net.rng.standard_normal((1, 32, 3, width), np.float32)}
        [step] = compute_steps(model, feeds)
        assert step["post_ops"] == ["relu"]
        assert_matches_reference(model, feeds)
        return "brgconv" in step["impl"]

    if not is_leaky(61):
        pytest.skip("this oneDNN does not use the kernel that leaks")
    assert list(map(is_leaky, [61, 61, 62, 63, 61, 64])) == [True, True, True, False, True, False]


@pytest.mark.parametrize("seed", range(3000, 3020))
def test_what_stands_in_for_the_leaky_kernel_is_right(monkeypatch, seed):
    monkeypatch.setattr(leak, "MOST_COMPILATIONS", 0)
    graph = RandomGraph(seed)
    assert_matches_reference(graph.net.load(*graph.outputs), graph.net.feeds)


def test_memory_is_released_only_after_weights_are_packed():
    model = classifier(256)
    with mock.patch.object(planner, "release_free_memory") as release:
        for size in (2, 2, 1):
            model(images(size, 2, 2))
    assert release.call_count == 1


def test_a_slow_release_is_seldom_repeated(monkeypatch):
    clock, trims = mock.Mock(), []

    def trim(_):
        trims.append(clock.monotonic.return_value)
        clock.monotonic.return_value += 1

    monkeypatch.setattr(capacity, "time", clock)
    monkeypatch.setattr(capacity, "_next_release", 0)
    monkeypatch.setattr(capacity, "_malloc_trim", lambda: trim)
    for clock.monotonic.return_value in range(0, 250, 10):
        capacity.release_free_memory()
    assert trims == [0, 100, 200]
