"""Where the boxes and the edges go. Only sizes and numbers reach Graphviz, never a user's text."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

Point = tuple[float, float]
Edge = tuple[int, int]

_GAP = 26
_POINTS_AN_INCH = 72
_PATIENCE_SECONDS = 30
# Graphviz adds a hidden node wherever an edge passes a row, and slows sharply with their number.
_MOST_ROWS_PASSED = 3000
# In a process of its own, Graphviz can be stopped, and can neither crash ours nor write to its terminal.
_DOT = """
import sys, pygraphviz
sys.stdout.buffer.write(pygraphviz.AGraph(string=sys.stdin.read()).draw(format="json0", prog="dot"))
"""


@dataclass(frozen=True)
class Layout:
    centres: list[Point]
    curves: list[list[Point]]
    """For each edge, the points of a cubic Bézier spline. Y grows downwards."""
    note: str = ""
    """Why the boxes are in a plain column, if they are."""


def lay_out(sizes: Sequence[Point], edges: Sequence[Edge]) -> Layout:
    if importlib.util.find_spec("pygraphviz") is None:
        why = "To draw branches side by side, run `pip install pygraphviz` (dnnlfuse's extra `html`)."
    else:
        try:
            return _layered(sizes, edges)
        except subprocess.TimeoutExpired:
            why = f"Graphviz did not finish in {_PATIENCE_SECONDS} seconds."
        except (subprocess.CalledProcessError, OSError):
            why = "Graphviz failed; check that pygraphviz 2 or later is installed and can be imported."
    return _column(sizes, edges, f"The steps are in one column, in the order in which they run. {why}")


def _layered(sizes: Sequence[Point], edges: Sequence[Edge]) -> Layout:
    # -c would put the working folder on the path, where any file could pose as a module.
    path = [folder for folder in sys.path if folder]
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:] = {path!a}{_DOT}"],
        input=_dot_source(sizes, edges).encode(),
        capture_output=True,
        check=True,
        timeout=_PATIENCE_SECONDS,
    )
    drawn = json.loads(done.stdout)
    centres = {int(node["name"]): _point(node["pos"]) for node in drawn["objects"]}
    splines = {int(edge["id"]): edge.get("pos", "") for edge in drawn.get("edges", ())}
    curves = [
        [_point(text) for text in splines.get(index, "").split()]
        or _arc(sizes, centres[tail], centres[head], tail, head)
        for index, (tail, head) in enumerate(edges)
    ]
    return Layout([centres[index] for index in range(len(sizes))], curves)


def _dot_source(sizes: Sequence[Point], edges: Sequence[Edge]) -> str:
    gap = _GAP / _POINTS_AN_INCH
    lines = [
        f"graph [ranksep={gap:.3f}, nodesep={gap:.3f}, nslimit=8]",
        'node [shape=box, fixedsize=true, label=""]',
        "edge [dir=none]",
    ]
    lines += [
        f"{index} [width={width / _POINTS_AN_INCH:.3f}, height={height / _POINTS_AN_INCH:.3f}]"
        for index, (width, height) in enumerate(sizes)
    ]
    lines += [f"{edges[index][0]} -> {edges[index][1]} [id={index}]" for index in _routed(len(sizes), edges)]
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _routed(boxes: int, edges: Sequence[Edge]) -> list[int]:
    """The edges that Graphviz steers round the boxes: all, or else the shortest. The others become arcs."""
    rows = [0] * boxes
    for tail, head in sorted(edges):
        if tail < head:
            rows[head] = max(rows[head], rows[tail] + 1)
    passed = [max(abs(rows[head] - rows[tail]) - 1, 0) for tail, head in edges]
    shortest = sorted(range(len(edges)), key=passed.__getitem__)
    totals = accumulate(passed[index] for index in shortest)
    return sorted(index for index, total in zip(shortest, totals, strict=True) if total <= _MOST_ROWS_PASSED)


def _point(text: str) -> Point:
    x, y = map(float, text.split(","))
    return x, -y


def _column(sizes: Sequence[Point], edges: Sequence[Edge], note: str) -> Layout:
    bottoms = accumulate(height + _GAP for _, height in sizes)
    centres = [(0.0, bottom - height / 2) for bottom, (_, height) in zip(bottoms, sizes, strict=True)]

    def curve(tail: int, head: int) -> list[Point]:
        if head != tail + 1:
            return _arc(sizes, centres[tail], centres[head], tail, head)
        start, end = centres[tail][1] + sizes[tail][1] / 2, centres[head][1] - sizes[head][1] / 2
        return [(0, start + (end - start) * third / 3) for third in range(4)]

    return Layout(centres, [curve(*edge) for edge in edges], note)


def _arc(sizes: Sequence[Point], start: Point, end: Point, tail: int, head: int) -> list[Point]:
    """From the right side of one box to that of another, wider the farther it goes."""
    start, end = (start[0] + sizes[tail][0] / 2, start[1]), (end[0] + sizes[head][0] / 2, end[1])
    bulge = max(start[0], end[0]) + _GAP + 4 * abs(end[1] - start[1]) ** 0.5
    return [start, (bulge, start[1]), (bulge, end[1]), end]
