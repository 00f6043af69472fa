"""Each scenario runs in a process of its own, with a timeout, since a failure here is a hang."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dnnlfuse.onednn.threads import _workers
from testkit.checks import assert_matches_reference
from testkit.graphs.serving import classifier, images, run_python

X = images(2, 20, 20)


def fork_and_check(model, depth=1):
    """The child uses an inherited plan, makes a new one, and loads a model on another thread."""
    expected = model(X)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(20)
            np.testing.assert_array_equal(model(X), expected)
            assert_matches_reference(model, {"data": images(1, 19, 21)})
            ThreadPoolExecutor(1).submit(lambda: classifier(8, threads=2)(X)).result()
            if depth > 1:
                fork_and_check(model, depth - 1)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(model(X), expected)


def after_a_run():
    model = classifier(threads=2)
    fork_and_check(model, depth=2)
    other = threading.Thread(target=lambda: passed.append(fork_and_check(model)))
    passed = []
    other.start()
    other.join()
    assert passed
    _workers()._crowded_until = time.monotonic() + 1000
    _workers()._restrain()
    fork_and_check(model, depth=2)


def while_others_work():
    model, done, sizes = classifier(threads=2), threading.Event(), itertools.count()
    chores = [
        lambda: model(X),
        lambda: model(images(1, 4 + next(sizes) % 50, 9)),
        lambda: classifier(8, threads=2)(X),
    ]
    failures = []
    threading.excepthook = failures.append

    def repeat(chore):
        while not done.is_set():
            chore()

    threads = [threading.Thread(target=repeat, args=(chore,), daemon=True) for chore in chores]
    for thread in threads:
        thread.start()
    for _ in range(10):
        fork_and_check(model)
    done.set()
    for thread in threads:
        thread.join()
    assert not failures


def in_pools():
    for method, int8 in [("fork", False), ("fork", True), ("spawn", True)]:
        model = classifier(int8=int8, threads=2)
        expected = model(X)
        with multiprocessing.get_context(method).Pool(1) as pool:
            np.testing.assert_array_equal(pool.map(model, [X, X]), [expected, expected])


def test_a_child_of_any_thread_runs_the_model():
    run_python(__file__, "after_a_run")


def test_a_fork_while_others_call_plan_and_load():
    run_python(__file__, "while_others_work")


def test_multiprocessing_with_fork_and_spawn():
    run_python(__file__, "in_pools")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
