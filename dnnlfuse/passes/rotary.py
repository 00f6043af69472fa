"""Recognising rotary embeddings, which turn each pair of features by an angle.

Files cut the features in two, and join the results. `turned` needs no such copy.
"""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Editor, Node, Value
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.operators.transformers import turned
from dnnlfuse.graph.strides import View
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.patterns import ANYTHING, Match, Pattern, op
from dnnlfuse.passes.rules import Rule
from dnnlfuse.sizes import alike


def _part(name: str) -> Pattern:
    """Some of the features of `x`."""

    def matches(match: Match, value: Value) -> Iterator[Match]:
        if node := match.graph.made_by(value, "slice", "split"):
            yield from ANYTHING.named("x").matches(match.including(node), node.operands[0])

    return Pattern(matches).named(name)


def _times(first: Pattern, name: str) -> Pattern:
    return op("mul", first, ANYTHING.named(name), commutes=True)


def _joins_last_axis(node: Node) -> bool:
    return len(node.operands) == 2 and node.attrs["axis"] % node.output.rank == node.output.rank - 1


def _as_column(inner: Pattern) -> Pattern:
    return op("reshape", inner, test=lambda node: alike(node.output.shape, (*node.operands[0].shape, 1)))


_FIRST, _SECOND = _part("first"), _part("second")
_HALF_TURN = op("concat", op("negative", _SECOND), _FIRST, test=_joins_last_axis)
_OF_WHOLES = op("add", _times(_HALF_TURN, "sin"), _times(ANYTHING.named("x"), "cos"), commutes=True)
_REAL = op("sub", _times(_FIRST, "cos"), _times(_SECOND, "sin"))
_IMAGINARY = op("add", _times(_FIRST, "sin"), _times(_SECOND, "cos"), commutes=True)
_OF_HALVES = op("concat", _REAL, _IMAGINARY, test=_joins_last_axis)
_OF_NEIGHBOURS = op("concat", _as_column(_REAL), _as_column(_IMAGINARY), test=_joins_last_axis).named("pairs")


def _place(match: Match, name: str) -> View:
    """Of that part in `x`, counted along the last axis."""
    node, x = match.node(name), match.values["x"]
    whole = View(x.shape, (0,) * (x.rank - 1) + (1,))
    if node.op == "slice":
        return whole.slice(**node.attrs)
    return whole.split(**node.attrs)[node.outputs.index(match.values[name])]


def _objection(match: Match) -> str | None:
    x, is_interleaved = match.values["x"], "pairs" in match.values
    half = x.shape[-1] // 2
    for index, name in enumerate(("first", "second")):
        part, node = _place(match, name), match.node(name)
        start, step = (index, 2) if is_interleaved else (index * half, 1)
        is_reversed = node.op == "slice" and any(
            (bound[2] or 1) < 0 for bound in node.attrs["bounds"] if len(bound) > 2
        )
        is_half = alike((*part.shape[:-1], 2 * part.shape[-1]), x.shape) and alike(part.offset, start)
        if is_reversed or not (is_half and (alike(half, 1) or alike(part.strides[-1], step))):
            return f"it is no rotary embedding: {node.name!r} does not take one feature of each pair"
    width = x.shape[-1] if match.nodes[-1].op == "add" else half
    for angles in (match.values["cos"], match.values["sin"]):
        if not alike(angles.shape[-1:], (width,)) or angles.dtype != x.dtype:
            return "it is no rotary embedding: it has no angle for each pair"
    return None


def _rewrite(editor: Editor, match: Match) -> Value:
    x, cos, sin = (match.values[name] for name in ("x", "cos", "sin"))
    return reshaped(
        editor, turned(editor, x, cos, sin, "pairs" in match.values), match.nodes[-1].output.shape
    )


recognise_rotary_embeddings = Rule(
    (_OF_WHOLES | _OF_HALVES | _OF_NEIGHBOURS).where(
        lambda _, result: result.dtype == FLOAT32 and result.type.size
    ),
    _rewrite,
    _objection,
)
