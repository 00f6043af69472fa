"""Layers whose small results matter as much as their large ones, since a logarithm or the like follows.

int8 gives every result about the same absolute error, which drowns a quiet band of a spectrum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dnnlfuse.graph import Array, Graph, Node, Origin, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.queries import is_layer, traits_of
from dnnlfuse.quantization.observer import Observer

_LOGARITHMS = ("log", "log2", "log10", "log1p")
_RECIPROCALS = ("reciprocal", "rsqrt", "rcbrt", "rdiv_scalar")
# After these, a small value is as exact as a large one, or tells nothing of the layer's.
_RESETTING = ("softmax", "log_softmax", "over_trailing_axes", "layer_norm", "lrn")
_POWERS = ("square", "sqrt", "abs", "negative")
_CLAMPS = ("relu", "clip")
# A tensor needs more than 8 bits if this share of its values lies so far below its root mean square.
_QUIET_SHARE, _QUIET_LEVEL = 0.01, 1 / 32


def fragile_layers(graph: Graph, observer: Observer) -> dict[Origin, str]:
    """With the reasons. Without calibration data, every such layer is taken for fragile."""
    suspects = {
        node: (x, layers)
        for node in graph.nodes
        if (x := _magnified_operand(node)) and (layers := list(_feeding(graph, x, node.op in _LOGARITHMS)))
    }
    quiet = {node: _QuietShare() for node in suspects}
    observer.watch(graph, {share: suspects[node][:1] for node, share in quiet.items()})
    return {
        origin: f"it feeds {node.name!r} ({node.op}), which magnifies the small values that int8 would lose"
        for node, (_, layers) in suspects.items()
        if not observer.batches.pieces or quiet[node].share >= _QUIET_SHARE
        for layer in layers
        for origin in layer.origins[:1]
    }


def _magnified_operand(node: Node) -> Value | None:
    is_root = node.op == "cbrt" or (node.op == "pow_scalar" and node.attrs["scalar"] < 0.5)
    if node.op in (*_LOGARITHMS, *_RECIPROCALS) or is_root:
        return node.operands[0]
    return node.operands[1] if node.op in ("div", "true_divide", "arctan2") else None


def _feeding(graph: Graph, x: Value, through_sums: bool) -> Iterator[Node]:
    """Back to the nearest activation. A divisor that sums its tensor only normalizes it."""
    pending, seen = [(x, False)], set[Node]()
    while pending:
        value, is_behind_layer = pending.pop()
        node = graph.producer(value)
        if not node or node in seen or node.op in _RESETTING:
            continue
        seen.add(node)
        if is_layer(node):
            yield node
        elif node.op in ELTWISE:
            is_clamp = node.op in _CLAMPS and not is_behind_layer
            if not (is_clamp or node.op in _POWERS or node.op.endswith("_scalar")):
                continue
        elif not _is_transparent(node, through_sums):
            continue
        pending += [(operand, is_behind_layer or is_layer(node)) for operand in node.operands]


def _is_transparent(node: Node, through_sums: bool) -> bool:
    traits = traits_of(node)
    if node.op.startswith(("reduce", "norm", "variance")) or traits.window:
        return through_sums
    moves = traits.codes or node.op in ("with_contents", "pad", "pad_axes", "stack", "cast")
    return bool(moves or traits.broadcasts)


class _QuietShare:
    def __init__(self) -> None:
        self._quiet = self._count = 0

    def add(self, arrays: Sequence[Array], position: int) -> None:
        sizes = np.abs(arrays[0][np.isfinite(arrays[0])], dtype=float)
        if sizes.size:
            self._quiet += int(np.count_nonzero(sizes < _QUIET_LEVEL * np.sqrt(np.mean(sizes**2))))
            self._count += sizes.size

    def merge(self, other: _QuietShare) -> None:
        self._quiet, self._count = self._quiet + other._quiet, self._count + other._count

    @property
    def share(self) -> float:
        return self._quiet / max(self._count, 1)
