import contextlib
import inspect
import itertools
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.formats import saved
from dnnlfuse.runtime import slicing
from testkit.graphs.serving import classifier, images, run_python
from testkit.kernels.slicing import slice_from


def fails_at(moment, failure, work):
    """Raise as the `moment`-th function of ours starts, which is where Python delivers signals.

    Returns how many started.
    """
    started = itertools.count()

    def trace(frame, *_):
        # Python discards what is raised in a finalizer, or in a generator that is being closed.
        code = frame.f_code
        is_ours = frame.f_globals.get("__name__", "").startswith("dnnlfuse")
        if (
            is_ours
            and code.co_name != "__del__"
            and not code.co_flags & inspect.CO_GENERATOR
            and next(started) == moment
        ):
            raise failure

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt, dnnlfuse.Error, MemoryError):
            work()
    finally:
        sys.settrace(previous)
    return next(started)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("is_planned", [False, True])
@pytest.mark.parametrize("slice_bytes", [slicing.SLICE_BYTES, 1], ids=["whole", "sliced"])
def test_a_failure_at_any_point_leaves_the_model_usable(monkeypatch, failure, is_planned, slice_bytes):
    slice_from(monkeypatch, slice_bytes)
    original, x = classifier(8, threads=2), images(4, 9, 9)
    expected = original(x)

    def fresh():
        return original if is_planned else original.optimize_for("ONEDNN")

    count = fails_at(-1, failure, lambda: fresh()(x))
    for moment in range(0, count, 1 if is_planned else count // 10):
        model = fresh()
        fails_at(moment, failure, lambda model=model: model(x))
        np.testing.assert_array_equal(model(x), expected)
    other = threading.Thread(target=model, args=(images(1, 5, 5),), daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive(), "a lock was left held"


@pytest.mark.parametrize("bad", [np.zeros((1, 4, 8, 8)), np.zeros(3), "text", None, [[1], [1, 2]]])
def test_a_bad_feed_leaves_the_model_usable(bad):
    model, x = classifier(8), images(1, 8, 8)
    expected = model(x)
    with pytest.raises(dnnlfuse.InputError):
        model(bad)
    np.testing.assert_array_equal(model(x), expected)


def test_too_large_a_request_is_refused_before_allocation(small_container):
    model, x = classifier(), images(1, 512, 512)
    model(images(1, 8, 8))
    tracemalloc.start()
    try:
        with pytest.raises(dnnlfuse.InputError, match="too large"):
            model(x)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert model(images(1, 9, 9)).shape == (1, 10)


OUT_OF_MEMORY = """
import resource, numpy as np, dnnlfuse
from testkit.graphs.serving import classifier, images

model, small, large = classifier(threads=1), images(1, 8, 8), images(1, 1500, 1500)
expected = model(small)
model.explain({"data": large.shape})
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (64 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
try:
    model(large)
except dnnlfuse.InputError as error:
    print(error)
np.testing.assert_array_equal(model(small), expected)
"""


def test_really_running_out_of_memory():
    assert "ran out of memory" in run_python("-c", OUT_OF_MEMORY)


WHILE_PACKING = """
import resource, sys, numpy as np, dnnlfuse
from testkit.graphs.nets import Net
from testkit.graphs.serving import classifier, images

classifier(8, threads=1)(images(1, 8, 8))
net = Net()
y = net.input(1, 1024)
for _ in range(12):
    y = net.fc(y, 1024, 1024)
model = net.load(y, threads=1)
work = {
    "call": lambda: model.run(net.feeds),
    "explain": lambda: model.explain(net.shapes),
    "load": lambda: [net.load(y) for _ in range(4)],
    "quantize": lambda: dnnlfuse.quantize_net(model, data_shapes=net.shapes),
}
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (8 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
try:
    work[sys.argv[1]]()
except dnnlfuse.InputError as error:
    print(error)
"""


@pytest.mark.parametrize("work", ["call", "explain", "load", "quantize"])
def test_running_out_of_memory_for_the_weights(work):
    assert "ran out of memory" in run_python("-c", WHILE_PACKING, work)


AMID_SIGNALS = """
import signal, sys, numpy as np
from dnnlfuse import sym
from testkit.graphs.nets import Net

net, received = Net(), []
product = sym.batch_dot(net.input(2, 5, 3000), net.input(2, 3000, 40, name="other"))
narrow = net.conv(net.input(2, 60, 100, 1, name="image"), 60, 21, kernel=(7, 7), stride=(2, 2), num_group=3)
model = net.load(product, narrow, threads=int(sys.argv[1]))
expected = model.run(net.feeds)
signal.signal(signal.SIGALRM, lambda *_: received.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
while len(received) < 200:
    assert all(map(np.array_equal, model.run(net.feeds), expected))
signal.setitimer(signal.ITIMER_REAL, 0)
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_signals_arrive_and_harm_no_kernel(threads):
    """These layers reach oneDNN's GEMM, the one on AVX2 and the other on AVX-512."""
    assert run_python("-c", AMID_SIGNALS, threads) == "set()"


def test_a_save_that_stops_half_way_leaves_the_old_file(tmp_path, monkeypatch):
    def half(graph, serialize=saved.serialize):
        yield from itertools.islice(serialize(graph), 3)
        raise KeyboardInterrupt

    classifier(8).save(path := tmp_path / "m.dnnlfuse")
    old = path.read_bytes()
    monkeypatch.setattr(saved, "serialize", half)
    with pytest.raises(KeyboardInterrupt):
        classifier(16).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]
