"""One random graph, fused, against the same graph on REFERENCE."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from unittest import mock

import numpy as np

import dnnlfuse
from dnnlfuse.graph import Node
from dnnlfuse.kernels.reference import evaluate
from dnnlfuse.onednn import leak
from dnnlfuse.runtime import plans
from testkit.checks import Feeds, plan_of
from testkit.native import eager_native_kernels
from testkit.random_graphs import RandomGraph

TOLERANCE = 1e-4
_ROUNDING = 1e-6
_NOISY_RUNS = 12


def check(seed: int) -> bool:
    """Raise AssertionError for a wrong answer. Return whether the graph needed the allowance for rounding.

    The seed also chooses the precision, the graph's size, whether small layers go to our C kernels, and
    whether the process counts as one that has used up its allowance of oneDNN's leaking kernels.
    """
    graph = RandomGraph(seed, large=seed % 5 == 0)
    feeds, originals = graph.net.feeds, {name: feed.copy() for name, feed in graph.net.feeds.items()}
    used = mock.patch.object(leak, "compilations", leak.MOST_COMPILATIONS if seed % 7 == 0 else 0)
    with used, eager_native_kernels() if seed % 3 == 0 else nullcontext():
        model = graph.quantized() if seed % 2 else graph.net.load(*graph.outputs)
        first, second = model.run(feeds), model.run(feeds)
    assert not [step for step in plan_of(model, feeds)["steps"] if "ref" in step["impl"]], "a ref kernel"
    assert all(np.array_equal(feeds[name], originals[name]) for name in feeds), "a feed was overwritten"
    assert not _errors(second, first).any(), "the second call differs from the first"

    reference = model.optimize_for("REFERENCE")
    expected = reference.run(feeds)
    errors = _errors(first, expected)
    if (errors <= TOLERANCE).all():
        return False
    allowed = TOLERANCE + 2 * _sensitivity(reference, feeds, expected)
    assert (errors <= allowed).all(), f"the outputs are off by {errors}, and rounding explains {allowed}"
    return True


def _errors(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
    """For each output, as a share of its largest value. A NaN counts as infinitely wrong."""
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
    errors = [np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in zip(found, expected, strict=True)]
    return np.nan_to_num(errors, nan=np.inf)


def _sensitivity(reference: dnnlfuse.Model, feeds: Feeds, expected: Sequence[np.ndarray]) -> np.ndarray:
    """How far the reference's own answers move with errors of rounding's size, as at a tie between codes."""
    rng = np.random.default_rng(0)

    def shaken(array: np.ndarray) -> np.ndarray:
        return array + (rng.uniform(-1, 1, array.shape) * _ROUNDING * np.abs(array).max()).astype(array.dtype)

    def noisy(node: Node, inputs: Sequence[Any]) -> Any:
        pairs = zip(node.inputs, inputs, strict=True)
        return evaluate(
            node, [shaken(x) if v and not v.constant and x.dtype.kind == "f" else x for v, x in pairs]
        )

    with mock.patch.object(plans, "evaluate", noisy):
        return np.max([_errors(reference.run(feeds), expected) for _ in range(_NOISY_RUNS)], axis=0)
