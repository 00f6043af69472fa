"""`bench`, `profile` and `info`. A scripted clock stands in for the real one wherever a time matters."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import capacity, sym
from dnnlfuse.diagnostics import bench, benchmark, info, profile, profiling
from dnnlfuse.diagnostics.workload import Workload
from dnnlfuse.native import peak
from dnnlfuse.native.library import native
from dnnlfuse.runtime import timing
from testkit.kernels.slicing import slice_from
from testkit.mxnet.checkpoints import write_files
from testkit.onnx.nets import OnnxNet

MEASURES = {"milliseconds", "share_of_time", "share_of_peak", "operations"}
CONV_OPERATIONS = 2 * (8 * 8) * 16 * (4 * 3 * 3)


def small_net(net, batch=1, **options):
    y = sym.relu(net.conv(net.input(batch, 4, 8, 8), 4, 16, name="conv"), name="relu")
    return net.load(net.fc(sym.flatten(y, name="flat"), 16 * 8 * 8, 5, name="fc"), **options)


def step_of(report, node):
    return next(step for step in report["steps"] if node in step["nodes"])


@pytest.fixture
def a_millisecond_a_step(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", itertools.count(step=1e-3).__next__)
    monkeypatch.setattr(profiling, "peak_operations", lambda threads: {"f32": 1e9})


@pytest.mark.parametrize(
    "options", [{}, {"backend": "NONE"}, {"backend": "REFERENCE"}, {"check_finite": True}], ids=str
)
def test_profile_has_the_steps_of_explain(net, options):
    model = small_net(net, **options)
    steps = profile(model, net.feeds, calls=2).to_dict()["steps"]
    bare = [{key: value for key, value in step.items() if key not in MEASURES} for step in steps]
    assert bare == model.explain(net.shapes).to_dict()["steps"]
    assert sum(step["share_of_time"] for step in steps) == pytest.approx(1)
    assert all((step["milliseconds"] > 0) == (step["engine"] != "view") for step in steps)
    assert step_of({"steps": steps}, "conv")["operations"] == CONV_OPERATIONS


def test_share_of_peak_is_operations_over_time_and_peak(net, a_millisecond_a_step, monkeypatch):
    monkeypatch.delenv("DNNLFUSE_NATIVE", raising=False)
    conv = step_of(profile(small_net(net), net.feeds, calls=3).to_dict(), "conv")
    assert conv["milliseconds"] == pytest.approx(1)
    assert conv["share_of_peak"] == pytest.approx(CONV_OPERATIONS / 1e-3 / 1e9)


@pytest.fixture
def fresh_peak(monkeypatch):
    """Measures as a new process would."""
    if not native():
        pytest.skip("the C kernels were not built")

    def measure(threads):
        monkeypatch.setattr(peak, "_best_of_a_core", 0.0)
        return peak.peak_operations(threads)["f32"]

    return measure


def test_one_good_burst_gives_the_peak_and_a_bad_moment_does_not_lower_it(fresh_peak, monkeypatch):
    def bursts_take(seconds):
        monkeypatch.setattr(peak, "perf_counter", (t for each in seconds for t in (0, each)).__next__)

    bursts_take(itertools.repeat(1))
    calm = fresh_peak(1)
    bursts_take(itertools.chain([9] * 100, [1], itertools.repeat(2)))
    assert fresh_peak(1) == calm
    bursts_take(itertools.repeat(2))
    assert peak.peak_operations(1)["f32"] == calm


def test_the_peak_holds_beside_busy_processes(fresh_peak):
    """A team of threads, timed as one, shows a half or less there."""
    cpus = os.sched_getaffinity(0)
    alone = fresh_peak(len(cpus))
    spin = "import os, sys\nos.sched_setaffinity(0, {int(sys.argv[1])})\nprint(flush=True)\nwhile True: pass"
    busy = [subprocess.Popen([sys.executable, "-c", spin, str(cpu)], stdout=subprocess.PIPE) for cpu in cpus]
    try:
        assert all(process.stdout.readline() for process in busy)
        beside = fresh_peak(len(cpus))
    finally:
        for process in busy:
            process.kill()
            process.communicate()
    assert beside > 0.65 * alone
    assert os.sched_getaffinity(0) == cpus


def test_threads_that_share_a_core_add_nothing_to_the_peak(fresh_peak, monkeypatch, tmp_path):
    siblings = {f"cpu{cpu}/topology/thread_siblings_list": b"%d\n" % (cpu % 3) for cpu in range(6)}
    write_files(tmp_path, siblings)
    monkeypatch.setattr(capacity, "_CPUS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setattr(peak, "perf_counter", itertools.count().__next__)
    assert [fresh_peak(threads) / fresh_peak(1) for threads in (2, 3, 6, 64)] == [2, 3, 3, 3]


def test_without_the_c_kernels_there_are_times_but_no_peak(net, monkeypatch):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    report = profile(small_net(net), net.feeds, calls=1)
    assert step_of(report.to_dict(), "conv")["milliseconds"] > 0
    assert step_of(report.to_dict(), "conv")["share_of_peak"] is None
    assert "C kernels" in str(report)


@pytest.mark.parametrize("threads", [1, 2])
def test_every_slice_counts(net, monkeypatch, tmp_path, threads):
    slice_from(monkeypatch, 4 * 4096)
    report = profile(small_net(net, batch=15, threads=threads), net.feeds, calls=2)
    conv = step_of(report.to_dict(), "conv")
    assert "in slices of 4" in conv["detail"]
    assert conv["operations"] == 15 * CONV_OPERATIONS
    report.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("conv") == 4


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
def test_steps_after_a_computed_shape_are_timed_as_any_other(backend, a_millisecond_a_step):
    net = OnnxNet()
    early = net("MatMul", net.input(2, 12), net.random(12, 12), name="early")
    late = net("MatMul", net("Reshape", early, net.fed(np.array([4, 6]))), net.random(6, 3), name="late")
    report = profile(dnnlfuse.load(net.proto(late), backend=backend), net.feeds, calls=2)
    assert step_of(report.to_dict(), "late")["operations"] == 2 * 4 * 6 * 3
    assert step_of(report.to_dict(), "late")["milliseconds"] == pytest.approx(1)
    assert "late" in str(report)


def test_profiling_leaves_the_plan_as_it_was(net, monkeypatch):
    model = small_net(net)
    before = model(**net.feeds)
    profile(model, calls=1, shapes=net.shapes)
    monkeypatch.setattr(timing, "perf_counter", lambda: pytest.fail("an ordinary call was timed"))
    np.testing.assert_array_equal(model(**net.feeds), before)


def test_bench_gives_percentiles_and_throughput(net, monkeypatch):
    durations = [0.5, 0.5, *np.arange(1, 102) / 1000]  # The first call, the warm-up, and 1 to 101 ms.
    monkeypatch.setattr(benchmark, "perf_counter", (t for each in durations for t in (0, each)).__next__)
    report = bench(small_net(net, batch=3), net.feeds["data"], calls=101).to_dict()
    expected = {"min": 1, "p50": 51, "p90": 91, "p99": 100, "max": 101, "mean": 51}
    assert report["milliseconds"] == pytest.approx(expected)
    assert report["first_call_milliseconds"] == 500
    assert report["samples_per_second"] == pytest.approx(3000 / 51)


def test_made_up_ids_lie_within_their_tables():
    net = OnnxNet()
    ids, kinds, counts = (net.fed(np.zeros((1, 1), np.int64)) for _ in range(3))
    words = net("Add", net("Gather", net.random(50, 4), ids), net("Gather", net.random(2, 4), kinds))
    model = dnnlfuse.load(net.proto(words, net("Div", counts, counts)))
    feeds = Workload.of(model, None, dict.fromkeys(net.feeds, (4, 200))).feeds
    assert [set(feeds[name].flat) for name in net.feeds] == [set(range(50)), {0, 1}, {1}]


def test_made_up_ids_are_whole_where_mxnet_takes_them_as_floats(net):
    model = net.load(sym.Embedding(net.input(1, 1), net.random(9, 4), input_dim=9, output_dim=4))
    assert set(Workload.of(model, None, {"data": (2, 99)}).feeds["data"].flat) == set(range(9))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": {"dta": (1, 4, 8, 8)}}, "Did you mean 'data'"),
        ({"shapes": (1, 4, 8, 8)}, "must map input names"),
        ({"shapes": {"data": (10**9, 4, 8, 8)}}, "too large"),
        ({"shapes": {"data": (1, 4, 8, 8)}, "feeds": np.ones((1, 4, 8, 8))}, "both"),
        ({"calls": 0}, "calls must"),
        ({"seconds": float("nan")}, "seconds must"),
    ],
)
def test_wrong_arguments_are_named(net, arguments, message):
    with pytest.raises(dnnlfuse.InputError, match=message):
        bench(small_net(net), **arguments)


def test_info_reports_a_bad_setting_instead_of_raising(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "TENSORRT")
    facts = info().to_dict()
    assert facts["variables"]["MXNET_SUBGRAPH_BACKEND"] == "TENSORRT"
    assert "is not a backend" in facts["problems"][0]
    assert facts["onednn"].startswith("3.")
