"""One random graph, fused and called at several shapes, against its oracle."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import dnnlfuse
from dnnlfuse.graph import Node
from dnnlfuse.kernels.reference import evaluate
from dnnlfuse.native.library import NATIVE_VARIABLE
from dnnlfuse.onednn import leak
from dnnlfuse.onednn.platform import loaded_platform
from dnnlfuse.runtime import plans
from testkit.checks import Feeds, plan_of
from testkit.graphs.elastic_graphs import ElasticGraph
from testkit.graphs.exported_graphs import ExportedGraph
from testkit.graphs.large_layers import LargeLayer
from testkit.graphs.random_graphs import RandomGraph
from testkit.graphs.subgraphs import SubgraphGraph
from testkit.graphs.varied_graphs import VariedGraph
from testkit.kernels.guard_pages import guarded_buffers, guarded_copy
from testkit.kernels.native import eager_native_kernels
from testkit.onnx.oracle import REFUSALS, unoptimized_session

Outputs = Sequence[np.ndarray]
Oracle = Callable[[Feeds], Outputs | None]
"""Returns None for a call on which it has no opinion."""


class _Format(NamedTuple):
    name: str
    tolerance: float
    rounding: float


_FLOAT32 = _Format("rounding", tolerance=1e-4, rounding=1e-6)
_BF16 = _Format("bf16's rounding", tolerance=0.02, rounding=2**-9)
_WORD_ROUNDING = 2**-13  # Of attention before an int8 layer.
_NOISY_RUNS = 12
# Kernels divide their work by these. With 13 entries, the pick is independent of a seed's other choices.
_THREADS = (1, 3, 7, 32, *[2] * 9)


def check(seed: int) -> Counter[str]:
    """Raise AssertionError for a wrong answer, and otherwise count the kinds of call.

    The seed also chooses the precision, the graph's kind and size, the calls, the threads, whether our C
    kernels are off or take small layers too, and whether the process counts as one that has used up its
    limit of oneDNN's leaking kernels. A float graph is checked in bf16 too, where the CPU has it.
    """
    graph = _graph(seed)
    calls, threads = graph.signature.calls(graph.net.feeds, seed), _THREADS[seed % len(_THREADS)]
    oracle = _onnxruntime(graph) if isinstance(graph, ExportedGraph) else None
    if oracle and oracle(graph.net.feeds) is None:  # A window is wider than what earlier layers left.
        return Counter(["invalid graphs"])
    with (
        warnings.catch_warnings(),
        mock.patch.object(leak, "compilations", leak.MOST_COMPILATIONS if seed % 7 == 0 else 0),
        eager_native_kernels(bands=seed % 4 < 3) if seed % 3 == 0 else nullcontext(),
        mock.patch.dict(os.environ, {NATIVE_VARIABLE: "0"} if seed % 3 == 1 else {}),
        # The other graphs test the arena, which guard pages replace.
        guarded_buffers() if isinstance(graph, LargeLayer) or seed % 5 == 1 else nullcontext(),
    ):
        warnings.filterwarnings("ignore", "no layer was quantized|once quantized|the model runs on")
        if seed % 2:
            return _check_calls(graph.quantized(threads), calls, _FLOAT32)
        counts = _check_calls(graph.load(threads=threads), calls, _FLOAT32, oracle)
        if loaded_platform().has_bf16:
            counts += _check_calls(graph.load(threads=threads, precision="bf16"), calls, _BF16)
        return counts


def _graph(seed: int) -> RandomGraph | LargeLayer | ExportedGraph:
    kind = seed % 11
    if kind < 2:
        return LargeLayer(seed)
    if kind < 4:
        return ExportedGraph(seed)
    if kind in (4, 7):
        return SubgraphGraph(seed)
    return {5: RandomGraph, 6: VariedGraph}.get(kind, ElasticGraph)(seed, large=seed % 5 == 0)


def _onnxruntime(graph: ExportedGraph) -> Oracle:
    session = unoptimized_session(graph.proto)
    has_instance_norm = any(node.op_type == "InstanceNormalization" for node in graph.proto.graph.node)

    def run(feeds: Feeds) -> Outputs | None:
        if has_instance_norm and not all(feed.size for feed in feeds.values()):  # It would crash.
            return None
        try:
            return session.run(None, dict(feeds))
        except REFUSALS:  # It refuses many empty tensors that ONNX allows.
            return None

    return run


def _check_calls(
    model: dnnlfuse.Model, calls: Sequence[Feeds], format: _Format, oracle: Oracle | None = None
) -> Counter[str]:
    reference, counts, served = model.optimize_for("REFERENCE"), Counter[str](), []
    for index, feeds in enumerate(calls):
        try:
            kinds = _check_call(model, reference, feeds, format, oracle)
        except Exception as error:
            history = ", then ".join(str(_shapes(call)) for call in calls[: index + 1])
            raise AssertionError(f"{type(error).__name__}: {error}; in the last of {history}") from error
        counts.update(["calls", *kinds])
        if "refused" not in kinds:
            served.append(feeds)
            counts["at another shape than the first"] += _shapes(feeds) != _shapes(served[0])
    assert served, "every call was refused, even the one that the graph was built on"
    # Last, so that no call finds a plan which `explain` made. oneDNN's fast RNN is named `ref`.
    for feeds in served:
        steps = [step for step in plan_of(model, feeds)["steps"] if step["op"] != "rnn"]
        assert not [step for step in steps if "ref" in step["impl"]], f"a ref kernel at {_shapes(feeds)}"
    return counts


def _check_call(
    model: dnnlfuse.Model, reference: dnnlfuse.Model, feeds: Feeds, format: _Format, oracle: Oracle | None
) -> list[str]:
    """Return the kinds that the call counts as."""
    guarded = {name: guarded_copy(feed) for name, feed in feeds.items()}
    from_oracle = oracle and oracle(feeds)
    try:
        from_reference = reference.run(feeds)
    except dnnlfuse.Error as refusal:
        # A window over an empty axis is refused. An empty cache leaves the first output full, and must run.
        assert not (from_oracle and from_oracle[0].size), f"only ONNX Runtime answers: {refusal}"
        try:
            model.run(guarded)
        except dnnlfuse.Error:
            return ["refused", "refused, though ONNX Runtime answers"] if from_oracle else ["refused"]
        raise AssertionError(f"the model answers a call that REFERENCE refuses: {refusal}") from None

    first, second = model.run(guarded), model.run(guarded)
    assert all(np.array_equal(guarded[name], feeds[name]) for name in feeds), "a feed was overwritten"
    assert not _errors(second, first).any(), "the second call differs from the first"

    kinds = ["against ONNX Runtime"] if from_oracle else []
    errors = _errors(first, from_oracle or from_reference)
    if (errors <= format.tolerance).all():
        return kinds
    allowed = np.zeros_like(errors)
    if any(step["precision"] == "int16" for step in plan_of(model, feeds)["steps"]):
        format = format._replace(rounding=_WORD_ROUNDING)
    for seed in range(_NOISY_RUNS):
        moved = _errors(_noisy_run(reference, feeds, format.rounding, seed), from_reference)
        allowed = np.maximum(allowed, format.tolerance + 2 * moved)
        if (errors <= allowed).all():
            return [*kinds, "within rounding"]
    raise AssertionError(f"the outputs are off by {errors}, and {format.name} explains {allowed}")


def _shapes(feeds: Feeds) -> list[tuple[int, ...]]:
    return [feed.shape for feed in feeds.values()]


def _errors(found: Outputs, expected: Outputs) -> np.ndarray:
    """For each output, as a share of its largest value. A NaN in place of a number is infinitely wrong."""
    found_types, expected_types = ([(y.shape, y.dtype) for y in each] for each in (found, expected))
    assert found_types == expected_types, f"the outputs are {found_types}, not {expected_types}"
    errors = []
    for output, wanted in zip(found, expected, strict=True):
        defined = np.isfinite(wanted)  # A mean over an empty axis is not.
        errors.append(np.abs(output[defined] - wanted[defined]).max(initial=0) / max(_largest(wanted), 1e-30))
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _noisy_run(reference: dnnlfuse.Model, feeds: Feeds, rounding: float, seed: int) -> Outputs:
    """The reference's own answers under errors of rounding's size, as at a tie between codes."""
    rng = np.random.default_rng(seed)

    def shaken(array: np.ndarray) -> np.ndarray:
        return array + (rng.uniform(-1, 1, array.shape) * rounding * _largest(array)).astype(array.dtype)

    def noisy(node: Node, inputs: Sequence[Any], attrs: Any) -> Any:
        pairs = zip(node.inputs, inputs, strict=True)
        return evaluate(
            node, [shaken(x) if v and not v.constant and x.dtype.kind == "f" else x for v, x in pairs], attrs
        )

    with mock.patch.object(plans, "evaluate", noisy), np.errstate(over="ignore"):
        return reference.run(feeds)
