"""The diagram as the page's script draws it: labels that fit, sizes and places."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from dnnlfuse.page.boxes import Box, Diagram
from dnnlfuse.page.layout import Point, lay_out
from dnnlfuse.reports.table import printable

# In pixels. Labels are in a monospaced font, so their widths are known without a browser.
_LETTER, _ROW, _HEADING, _MARGINS = 7.3, 20, 28, 62
_FEWEST_LETTERS, _OP_LETTERS, _NAME_LETTERS = 26, 20, 26
_FEWEST_LETTERS_BARE = 8
_SHARED_NAMES = "Some nodes share a name and are drawn as one, so the graph seems to have loops."


def drawing(diagram: Diagram) -> dict[str, Any]:
    boxes = [_box(box, diagram) for box in diagram.boxes]
    edges = diagram.edges()
    layout = lay_out([(box["width"], box["height"]) for box in boxes], edges)
    for box, (x, y) in zip(boxes, layout.centres, strict=True):
        box.update(x=round(x - box["width"] / 2, 1), y=round(y - box["height"] / 2, 1))
    return {
        "boxes": boxes,
        "edges": [
            {"tail": tail, "head": head, "points": _rounded(curve)}
            for (tail, head), curve in zip(edges, layout.curves, strict=True)
        ],
        "row_height": _ROW,
        "layout_note": f"{layout.note} {_SHARED_NAMES if diagram.has_loop() else ''}".strip(),
    }


def _box(box: Box, diagram: Diagram) -> dict[str, Any]:
    chained = [False, *(pair in diagram.links for pair in pairwise(box.nodes))]
    labels = [(_fitted(node.op, _OP_LETTERS), _fitted(node.name, _NAME_LETTERS)) for node in box.nodes]
    has_heading = box.kind == "step"
    letters = max(_columns(op + name) for op, name in labels)
    return {
        "kind": box.kind,
        "steps": box.steps,
        "width": round(
            _MARGINS + _LETTER * max(letters, _FEWEST_LETTERS if has_heading else _FEWEST_LETTERS_BARE)
        ),
        "height": _ROW * len(labels) + (_HEADING if has_heading else 4) + 4,
        "nodes": [
            {"name": node.name, "op": node.op, "labels": label, "reads_previous": reads_previous}
            for node, label, reads_previous in zip(box.nodes, labels, chained, strict=True)
        ],
    }


def _fitted(text: str, columns: int) -> str:
    """A long name keeps its end, which is where names differ."""
    text = printable(text)
    if _columns(text) <= columns:
        return text
    text = text[-columns:]
    while _columns(text) >= columns:
        text = text[1:]
    return "…" + text


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _rounded(points: Sequence[Point]) -> list[Point]:
    return [(round(x, 1), round(y, 1)) for x, y in points]
