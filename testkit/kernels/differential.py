"""One random graph, fused, against the same graph on REFERENCE."""

import functools
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import dnnlfuse
from dnnlfuse.graph import Node
from dnnlfuse.kernels.reference import evaluate
from dnnlfuse.onednn import leak
from dnnlfuse.onednn.platform import loaded_platform
from dnnlfuse.runtime import plans
from testkit.checks import Feeds, plan_of
from testkit.graphs.large_layers import LargeLayer
from testkit.graphs.random_graphs import RandomGraph
from testkit.graphs.varied_graphs import VariedGraph
from testkit.kernels.guard_pages import guarded_buffers
from testkit.kernels.native import eager_native_kernels


class _Format(NamedTuple):
    name: str
    tolerance: float
    rounding: float


_FLOAT32 = _Format("rounding", tolerance=1e-4, rounding=1e-6)
_BF16 = _Format("bf16's rounding", tolerance=0.02, rounding=2**-9)
_NOISY_RUNS = 12
# Kernels divide their work by these. With 13 entries, the pick is independent of a seed's other choices.
_THREADS = (1, 3, 7, 32, *[2] * 9)


def check(seed: int) -> bool:
    """Raise AssertionError for a wrong answer. Return whether the graph needed the slack for rounding.

    The seed also chooses the precision, the graph's kind and size, the threads, whether small layers go to
    our C kernels, and whether the process counts as one that has used up its limit of oneDNN's leaking
    kernels. A float graph is checked in bf16 too, where the CPU has it.
    """
    graph = _graph(seed)
    feeds, threads = graph.net.feeds, _THREADS[seed % len(_THREADS)]
    with (
        warnings.catch_warnings(),
        mock.patch.object(leak, "compilations", leak.MOST_COMPILATIONS if seed % 7 == 0 else 0),
        eager_native_kernels() if seed % 3 == 0 else nullcontext(),
        # The other graphs test the arena, which guard pages replace.
        guarded_buffers() if isinstance(graph, LargeLayer) else nullcontext(),
    ):
        warnings.filterwarnings("ignore", "no layer was quantized|the model runs on")
        if seed % 2:
            return _compare(graph.quantized(threads), feeds, _FLOAT32)
        load = functools.partial(graph.net.load, *graph.outputs, threads=threads)
        in_float32 = _compare(load(), feeds, _FLOAT32)
        in_bf16 = loaded_platform().has_bf16 and _compare(load(precision="bf16"), feeds, _BF16)
        return in_float32 or in_bf16


def _graph(seed: int) -> RandomGraph | LargeLayer:
    if seed % 11 < 2:
        return LargeLayer(seed)
    return (VariedGraph if seed % 11 < 5 else RandomGraph)(seed, large=seed % 5 == 0)


def _compare(model: dnnlfuse.Model, feeds: Feeds, format: _Format) -> bool:
    originals = {name: feed.copy() for name, feed in feeds.items()}
    first, second = model.run(feeds), model.run(feeds)
    steps = [step for step in plan_of(model, feeds)["steps"] if step["op"] != "rnn"]  # Its fast one is `ref`.
    assert not [step for step in steps if "ref" in step["impl"]], "a ref kernel"
    assert all(np.array_equal(feeds[name], originals[name]) for name in feeds), "a feed was overwritten"
    assert not _errors(second, first).any(), "the second call differs from the first"

    reference = model.optimize_for("REFERENCE")
    expected = reference.run(feeds)
    errors = _errors(first, expected)
    if (errors <= format.tolerance).all():
        return False
    allowed = format.tolerance + 2 * _sensitivity(reference, feeds, expected, format.rounding)
    assert (errors <= allowed).all(), f"the outputs are off by {errors}, and {format.name} explains {allowed}"
    return True


def _errors(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
    """For each output, as a share of its largest value. A NaN counts as infinitely wrong."""
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
    errors = [np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in zip(found, expected, strict=True)]
    return np.nan_to_num(errors, nan=np.inf)


def _sensitivity(
    reference: dnnlfuse.Model, feeds: Feeds, expected: Sequence[np.ndarray], rounding: float
) -> np.ndarray:
    """How far the reference's own answers move with errors of rounding's size, as at a tie between codes."""
    rng = np.random.default_rng(0)

    def shaken(array: np.ndarray) -> np.ndarray:
        return array + (rng.uniform(-1, 1, array.shape) * rounding * np.abs(array).max()).astype(array.dtype)

    def noisy(node: Node, inputs: Sequence[Any]) -> Any:
        pairs = zip(node.inputs, inputs, strict=True)
        return evaluate(
            node, [shaken(x) if v and not v.constant and x.dtype.kind == "f" else x for v, x in pairs]
        )

    with mock.patch.object(plans, "evaluate", noisy):
        return np.max([_errors(reference.run(feeds), expected) for _ in range(_NOISY_RUNS)], axis=0)
