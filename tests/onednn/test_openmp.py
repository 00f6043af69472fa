"""Short teams, and other libraries' use of OpenMP. Most scenarios need a process of their own."""

import ctypes
import os
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

GNU = "libgomp.so.1"


def in_own_process(scenario, *arguments, **environment):
    from testkit.graphs.serving import run_python

    return run_python(__file__, scenario.__name__, *map(str, arguments), **environment)


def threads_of(model):
    from dnnlfuse.model import program_of

    return program_of(model).threads


def run_every_kernel(threads=4):
    """Returns the warnings. dnnlfuse is imported only now, since some scenarios must come before that."""
    from testkit.graphs.every_kernel import check_every_kernel, every_kernel

    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for os.environ["DNNLFUSE_NATIVE"] in "01":
            check_every_kernel(*every_kernel(threads))
    return [str(warning.message) for warning in told if warning.category is UserWarning]


def print_warnings(threads=4):
    print(*run_every_kernel(int(threads)), sep="\n")


@pytest.mark.parametrize(
    ("variable", "value", "team"),
    [
        ("OMP_THREAD_LIMIT", "1", 1),
        ("OMP_THREAD_LIMIT", "3", 3),
        ("OMP_MAX_ACTIVE_LEVELS", "0", 1),
        ("OMP_DYNAMIC", "true", 4),
    ],
)
def test_every_kernel_is_right_under_a_limit(variable, value, team):
    told = in_own_process(print_warnings, **{variable: value}).splitlines()
    assert len(told) == (2 if team < 4 else 0), "one for each of the two models"
    assert all(f"on {team} of its 4 threads" in line and variable in line for line in told)


def test_every_kernel_is_right_on_far_more_threads_than_cpus():
    assert not in_own_process(print_warnings, 64).strip()


@pytest.mark.filterwarnings("ignore:the model runs on")
def test_settings_may_change_after_a_plan_is_made():
    from testkit.graphs.every_kernel import check_every_kernel, every_kernel

    model, feeds = every_kernel(threads=4)
    check_every_kernel(model, feeds)
    gnu = ctypes.CDLL(GNU)

    def with_setting(name, value):
        get, change = getattr(gnu, f"omp_get_{name}"), getattr(gnu, f"omp_set_{name}")
        before = get()
        change(value)
        try:
            check_every_kernel(model, feeds)
            assert get() == value
        finally:
            change(before)

    with_setting("dynamic", 1)
    with_setting("max_active_levels", 0)
    assert threads_of(model) == 4


def test_a_call_from_inside_a_parallel_region():
    from testkit.graphs.every_kernel import check_every_kernel, every_kernel

    model, feeds = every_kernel(threads=4)
    model.run(feeds)
    gnu, passed = ctypes.CDLL(GNU), []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def region(_):
        if gnu.omp_get_thread_num() == 0:
            passed.append(check_every_kernel(model, feeds))

    with pytest.warns(UserWarning, match="inside an OpenMP parallel region"):
        gnu.GOMP_parallel(region, None, 2, 0)
    assert passed


def second_runtime(folder, can_pause=True):
    """As wheels ship one: the system's libgomp under another name. Before GCC 9 it could not pause."""
    ctypes.CDLL(GNU)
    [path] = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libgomp.so" in line
    }
    content = Path(path).read_bytes().replace(GNU.encode(), b"libgomp-x.so")
    (copy := folder / "libgomp-x.so").write_bytes(
        content if can_pause else content.replace(b"omp_pause_resource", b"omp_lacks_resource")
    )
    return copy


def start_a_team(path):
    """As torch does."""
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL).GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)


def in_child(work):
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(30)
            work()
            sys.stdout.flush()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def count_threads(path):
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    from testkit.graphs.serving import classifier, images

    before = len(list(Path("/proc/self/task").iterdir()))
    for threads in 1, 5:
        classifier(threads=threads)(images(2, 40, 40))
        print(len(list(Path("/proc/self/task").iterdir())) - before + 1)


@pytest.mark.parametrize("native", ["0", "1"])
def test_threads_hold_with_a_second_runtime_in_the_global_scope(tmp_path, native):
    settings = {"OMP_NUM_THREADS": "7", "OMP_WAIT_POLICY": "passive", "DNNLFUSE_NATIVE": native}
    assert in_own_process(count_threads, second_runtime(tmp_path), **settings).split() == ["1", "5"]


def call_in_child(path, parent_does):
    """Prints the child's threads, those of its child, and those of a new thread in that."""

    def load():
        from testkit.graphs.serving import classifier

        return classifier(threads=2)

    def call():
        from testkit.checks import assert_matches_reference
        from testkit.graphs.serving import images

        own = model or load()
        assert_matches_reference(own, {"data": images(2, 20, 20)})
        print(threads_of(own), flush=True)

    def child():
        call()
        in_child(lambda: (call(), ThreadPoolExecutor(1).submit(call).result()))

    if parent_does == "call":
        start_a_team(path)
    model = None if parent_does == "nothing" else load()
    if parent_does == "call":
        from testkit.graphs.serving import images

        model(images(2, 20, 20))
    start_a_team(path)
    in_child(child)


@pytest.mark.parametrize(
    ("runtime", "parent_does", "threads"),
    [
        ("system", "load", "2 2 2"),
        ("second", "load", "2 2 2"),
        ("second", "call", "2 2 2"),
        ("old", "call", "1 1 2"),
        ("system", "nothing", "1 1 2"),
    ],
)
def test_a_fork_after_another_library_has_used_openmp(tmp_path, runtime, parent_does, threads):
    path = GNU if runtime == "system" else second_runtime(tmp_path, can_pause=runtime != "old")
    assert in_own_process(call_in_child, path, parent_does).split() == threads.split()


def load_both_in_child():
    def child():
        start_a_team(GNU)
        from testkit.graphs.serving import classifier

        print(threads_of(classifier(threads=2)))

    in_child(child)


def test_a_worker_that_starts_openmp_itself_keeps_its_threads():
    assert in_own_process(load_both_in_child) == "2"


def print_refusal(path):
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    import dnnlfuse
    from testkit.graphs.serving import classifier, images

    with pytest.raises(dnnlfuse.UnsupportedError) as refusal:
        classifier(threads=2)(images(1, 8, 8))
    print(refusal.value)


def test_a_global_runtime_that_would_take_only_some_calls_is_refused(tmp_path):
    from testkit.graphs.serving import compiled

    names = ["get_thread_num", "in_parallel", "get_num_procs", "get_max_active_levels", "get_max_threads"]
    names += ["set_num_threads", "get_dynamic", "set_dynamic"]
    stubs = compiled("".join(f"int omp_{name}() {{ return 0; }}" for name in names), tmp_path / "stubs.so")
    assert f"would mix two OpenMP runtimes, {stubs}" in in_own_process(print_refusal, stubs)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
