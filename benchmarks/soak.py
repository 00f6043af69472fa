"""Whether resident memory levels off under many shapes, and under many loads: `python -m benchmarks.soak`."""

import argparse
import gc
import itertools
import os
import random
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.native.library import NATIVE_VARIABLE
from dnnlfuse.onednn import leak
from dnnlfuse.onednn.library import version
from testkit.graphs.nets import Net
from testkit.graphs.serving import classifier, images, resident_bytes

_READINGS = 10
_CALLS_A_VISIT = 25
_CALLERS = 4
_CHANNELS = 32


def many_shapes(calls: int, count: int) -> Iterator[int]:
    """Each shape comes round again long after its plans and its primitives have left their caches."""
    net = Net()
    y = sym.relu(net.conv(net.input(1, _CHANNELS, 8, 8), _CHANNELS, _CHANNELS))
    with mock.patch.dict(os.environ, {NATIVE_VARIABLE: "0"}):  # So that oneDNN's leaky kernel gets the work.
        model = net.load(sym.relu(net.conv(y, _CHANNELS, _CHANNELS, kernel=(1, 1))), threads=1)
    models = [model, model, model, dnnlfuse.quantize_net(model, calib_data=net.feeds["data"])]
    every = list(itertools.product((1, 2, 3, 4), [_CHANNELS], range(1, 11), range(3, 53)))
    visits = itertools.cycle(zip(itertools.cycle(models), random.Random(0).sample(every, count)))
    with ThreadPoolExecutor(_CALLERS) as pool:
        for done in range(_CALLS_A_VISIT, calls + 1, _CALLS_A_VISIT):
            model, shape = next(visits)
            list(pool.map(model, [np.ones(shape, np.float32)] * _CALLS_A_VISIT))
            yield done


def many_loads(loads: int) -> Iterator[int]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{kind}.dnnlfuse") for kind in ("float", "int8")]
        for path in paths:
            classifier(256, int8=path.stem == "int8").save(path)
        gc.disable()  # Dropping a model must be enough.
        for done in range(1, loads + 1):
            dnnlfuse.load(paths[done % 2])(images(1, 16, 16))
            yield done
        gc.enable()


def watch(what: str, total: int, progress: Iterator[int]) -> None:
    print(f"{what:>8}  resident MiB  brgconv compilations")
    due = interval = total / _READINGS
    for done in progress:
        if done >= due:
            due += interval
            print(f"{done:8,}  {resident_bytes() / 2**20:12.1f}  {leak.compilations:20,}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=2_000, help="at most 2,000")
    parser.add_argument("--loads", type=int, default=500)
    parser.add_argument("--allow-leak", action="store_true", help="let oneDNN 3.2 compile brgconv for ever")
    arguments = parser.parse_args()
    if arguments.allow_leak:
        leak.MOST_COMPILATIONS = 2**62
    print("oneDNN", ".".join(map(str, version())))
    watch("calls", arguments.calls, many_shapes(arguments.calls, arguments.shapes))
    watch("loads", arguments.loads, many_loads(arguments.loads))


if __name__ == "__main__":
    main()
