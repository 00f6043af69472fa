import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from dnnlfuse import capacity
from dnnlfuse.model import program_of
from dnnlfuse.native.library import is_switched_on, native
from dnnlfuse.onednn.forks import once
from dnnlfuse.onednn.library import library
from dnnlfuse.plan import weights
from dnnlfuse.runtime import dispatch
from testkit.checks import assert_close, assert_matches_reference, plan_of
from testkit.graphs.serving import classifier, images, run_python


def together(count, work):
    barrier = threading.Barrier(count, timeout=60)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


@pytest.mark.parametrize("int8", [False, True])
def test_eight_threads_give_the_answers_of_one(int8, monkeypatch):
    monkeypatch.setattr(dispatch, "FREQUENT", 10**9)  # A new plan would round differently.
    model = classifier(int8=int8, threads=2)
    shapes = [(1, 5, 7), (2, 4, 4), (3, 6, 3), (1, 9, 8), (1, 24, 24), (2, 13, 17)]
    feeds = [images(*shape, seed) for seed in range(4) for shape in shapes]
    engines = {step["engine"] for x in feeds for step in plan_of(model, {"data": x})["steps"]}
    expected = [model(x) for x in feeds]
    assert "numpy" in engines
    assert "onednn" in engines or int8  # With VNNI, every int8 step is ours.
    if is_switched_on() and native():
        assert "native" in engines

    def count_right(seed):
        choices = np.random.default_rng(seed).integers(len(feeds), size=1250)
        return sum(np.array_equal(model(feeds[index]), expected[index]) for index in choices)

    assert sum(together(8, count_right)) == 10_000


def test_plans_may_be_evicted_while_they_run(monkeypatch):
    feeds = [images(*shape) for shape in ((1, 8, 20), (2, 9, 20), (1, 10, 20), (3, 1, 20))]
    expected = list(map(classifier(), feeds))
    monkeypatch.setattr(dispatch, "MAX_PLANS", 1)
    model = classifier()
    together(4, lambda i: [assert_close([model(feeds[i])], [expected[i]]) for _ in range(20)])


def test_threads_that_race_for_the_first_plan_pack_the_weights_once():
    x = images(1, 8, 8)
    with mock.patch.object(weights, "reordered", wraps=weights.reordered) as pack:
        classifier()(x)
        alone, model = pack.call_count, classifier()
        plans = together(8, lambda _: program_of(model).plan_for(x.shape))
    assert pack.call_count == 2 * alone > 0
    assert all(plan is plans[0] for plan in plans)


def test_threads_that_race_for_the_engine_get_one():
    get = once(lambda: (threading.Event().wait(0.02), object())[1])
    assert len(set(together(4, lambda _: get()))) == 1


def test_models_with_different_thread_counts_live_together():
    models, feeds = [classifier(threads=count) for count in (1, 2, 3)], {"data": images(2, 20, 20)}

    def use_all(_):
        library().omp_set_num_threads(5)
        for model in models:
            assert_matches_reference(model, feeds)
        return library().omp_get_max_threads()

    assert together(3, use_all) == [5, 5, 5]


@pytest.mark.parametrize("switch", ["0", "1"])
def test_python_runs_while_kernels_do(net, monkeypatch, switch):
    monkeypatch.setenv("DNNLFUSE_NATIVE", switch)
    model = net.load(net.conv(net.input(1, 64, 64, 64), 64, 64), threads=1)
    plan = program_of(model).plan_for(net.shapes["data"])
    context, output = plan.contexts.take(), model.run(net.feeds)
    context.point_at([net.feeds["data"]], output)
    go, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(go.wait(60)))
    sys.setswitchinterval(1000)  # Now only a call that gives up the GIL lets the other thread run.
    try:
        other.start()
        go.set()
        for function, arguments in context.calls * 500:
            if not ran:
                assert isinstance(function, ctypes._CFuncPtr)
                function(*arguments)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


OPENMP_PROBE = """
import os
from dnnlfuse.model import program_of
from dnnlfuse.onednn.threads import _workers
from testkit.graphs.serving import classifier, images

before = dict(os.environ)
classifier(threads=4)(images(2, 20, 20))
assert os.environ == before
print(program_of(classifier()).settings.threads, _workers()._parallel is not None)
"""


@pytest.mark.parametrize(
    ("environment", "threads", "adapts"),
    [
        ({"OMP_NUM_THREADS": "3,1", "OMP_WAIT_POLICY": "passive", "OMP_DYNAMIC": "true"}, 3, False),
        ({"OMP_PROC_BIND": "true", "OMP_THREAD_LIMIT": "3"}, None, True),
    ],
)
def test_the_users_openmp_settings_hold(environment, threads, adapts):
    assert run_python("-c", OPENMP_PROBE, **environment) == f"{threads or capacity.usable_cpus()} {adapts}"


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"membership": "0::/", "cpu.max": "max 100000"}, 6),
        ({"membership": "0::/a/b", "a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"membership": "0::/", "cpu.max": "10000 100000"}, 1),
        ({"membership": "0::/", "cpu.max": "6400000 100000"}, 6),
        ({"membership": "3:cpu:/", "cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ({"membership": "3:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 6),
        *(
            (
                {
                    "membership": f"4:cpuset:/\n3:{listed}:/job",
                    f"{folder}/job/cpu.cfs_quota_us": 200000,
                    f"{folder}/job/cpu.cfs_period_us": 100000,
                },
                2,
            )
            for listed, folder in [
                ("cpuacct,cpu", "cpu,cpuacct"),
                ("cpu,cpuacct", "cpuacct,cpu"),
                ("cpu,cpuacct", "cpu"),
            ]
        ),
    ],
)
def test_the_default_follows_affinity_and_quota(cgroups, monkeypatch, files, threads):
    for variable in [name for name in os.environ if "OMP_" in name]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    cgroups(files)
    assert program_of(classifier()).settings.threads == threads
