"""A small network that takes any batch and image size, and ways to watch a process that serves it."""

import gc
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.runtime import planner
from testkit.graphs.nets import Net

ROOT = Path(__file__).resolve().parents[2]


def classifier(width: int = 32, int8: bool = False, seed: int = 0, **options: object) -> dnnlfuse.Model:
    """Dense, depthwise and pointwise layers, a residual sum, a step in NumPy and a softmax."""
    net = Net(seed)
    stem = sym.relu(net.batch_norm(net.conv(net.input(4, 3, 16, 16), 3, width), width))
    y = sym.relu(net.conv(stem, width, width))
    y = sym.relu(net.conv(y, width, width, num_group=width))
    y = sym.relu(net.conv(y, width, width, kernel=(1, 1)) + stem)
    y = sym.Pooling(y, kernel=(1, 1), global_pool=True, pool_type="avg")
    model = net.load(sym.softmax(net.fc(sym.arctan(y), width, 10)), **options)
    return dnnlfuse.quantize_net(model, calib_data=net.feeds["data"]) if int8 else model


def images(batch: int, height: int, width: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((batch, 3, height, width), np.float32)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def live(kind: type) -> list:
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]


@contextmanager
def no_collector() -> Iterator[None]:
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def run_python(*arguments: str, seconds: float = 60, **environment: str) -> str:
    """What it prints. If it hangs, it is ended together with its children."""
    ambient = {name: text for name, text in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=ambient | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed, _ = process.communicate(timeout=seconds)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0
    return printed.strip()


def compiled(source: str, path: Path) -> Path:
    """A shared library from C, to stand in for one that is not installed."""
    if not shutil.which("gcc"):
        pytest.skip("there is no gcc")
    subprocess.run(["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", path], input=source.encode(), check=True)
    return path


def counting_plans() -> AbstractContextManager[mock.Mock]:
    """Gives a mock that is called for each graph that is planned, and not for a late step."""
    return mock.patch.object(planner, "optimize", wraps=planner.optimize)
