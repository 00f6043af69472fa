"""The diagram as the page's script draws it: labels that fit, sizes and places."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from dnnlfuse.page.boxes import Box, Diagram
from dnnlfuse.page.labels import columns_of, labels_of
from dnnlfuse.page.layout import Point, lay_out

# In pixels. Labels are in a monospaced font, so their widths are known without a browser.
_LETTER, _ROW, _HEADING, _MARGINS = 7.3, 20, 28, 62
_FEWEST_LETTERS, _OP_LETTERS, _NAME_LETTERS = 26, 20, 28
_FEWEST_LETTERS_BARE = 8
_MOST_STEP_ROWS = 3
_SHARED_NAMES = "Some nodes share a name and are drawn as one, so the graph seems to have loops."


def drawing(diagram: Diagram) -> dict[str, Any]:
    nodes = [node for box in diagram.boxes for node in box.nodes]
    ops = labels_of((node.op for node in nodes), _OP_LETTERS)
    names = labels_of((node.name for node in nodes), _NAME_LETTERS)
    boxes = [_box(box, diagram, ops, names) for box in diagram.boxes]
    edges = diagram.edges()
    layout = lay_out([(box["width"], box["height"]) for box in boxes], list(edges))
    for box, (x, y) in zip(boxes, layout.centres, strict=True):
        box.update(x=round(x - box["width"] / 2, 1), y=round(y - box["height"] / 2, 1))
    return {
        "boxes": boxes,
        "edges": [
            {"tail": tail, "head": head, "rows": edges[tail, head], "points": _rounded(curve)}
            for (tail, head), curve in zip(edges, layout.curves, strict=True)
        ],
        "row_height": _ROW,
        "layout_note": f"{layout.note} {_SHARED_NAMES if diagram.has_loop() else ''}".strip(),
    }


def _box(box: Box, diagram: Diagram, ops: Mapping[str, str], names: Mapping[str, str]) -> dict[str, Any]:
    chained = [False, *(pair in diagram.links for pair in pairwise(box.nodes))]
    labels = [(ops[node.op], names[node.name]) for node in box.nodes]
    has_heading = box.kind == "step"
    # The heading is for the first step. The others have rows below those of the nodes.
    step_rows = min(len(box.steps) - has_heading, _MOST_STEP_ROWS)
    letters = max(columns_of(op + name) for op, name in labels)
    return {
        "kind": box.kind,
        "steps": box.steps,
        "step_rows": step_rows,
        "width": round(
            _MARGINS + _LETTER * max(letters, _FEWEST_LETTERS if box.steps else _FEWEST_LETTERS_BARE)
        ),
        "height": _ROW * (len(labels) + step_rows) + (_HEADING if has_heading else 4) + 4,
        "nodes": [
            {"name": node.name, "op": node.op, "labels": label, "reads_previous": reads_previous}
            for node, label, reads_previous in zip(box.nodes, labels, chained, strict=True)
        ],
    }


def _rounded(points: Sequence[Point]) -> list[Point]:
    return [(round(x, 1), round(y, 1)) for x, y in points]
