"""Checking one MXNet operator, or a few, against unfused MXNet."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close
from testkit.mxnet.oracle import run_unfused


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    """Seeded by the shape too, so that operands of unlike shapes differ."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def assert_gives(
    symbol: sym.Symbol,
    params: Mapping[str, np.ndarray],
    feeds: Mapping[str, np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: float = 1e-4,
) -> dnnlfuse.Model:
    """In shape, type and value: fused, in NumPy alone, and once saved and loaded again."""
    model = dnnlfuse.load(symbol, params)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.dnnlfuse"))
        reloaded = dnnlfuse.load(path, backend="REFERENCE")
    for found in (model.run(feeds), reloaded.run(feeds)):
        assert [output.dtype for output in found] == [output.dtype for output in expected]
        assert_close(found, expected, tolerance)
    return model


def check_operator(
    op: str,
    /,
    *arrays: np.ndarray,
    outputs: int = 1,
    stored: int = 0,
    tolerance: float = 1e-4,
    **attrs: object,
) -> dnnlfuse.Model:
    """Compare one node's first `outputs` results with MXNet's. The last `stored` arrays are parameters."""
    named = [(f"input{index}", array) for index, array in enumerate(arrays)]
    node = getattr(sym, op)(*(sym.Variable(name, array.dtype) for name, array in named), name="node", **attrs)
    symbol = sym.Group(node[index] for index in range(outputs))
    feeds, params = dict(named[: len(named) - stored]), dict(named[len(named) - stored :])
    return assert_gives(symbol, params, feeds, run_unfused(symbol.tojson(), params, feeds), tolerance)
