"""A layer as a matrix product for our C kernels, divided into jobs: see rows.h and panel.h."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import window_of
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.native.images import window_fields
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.layout import Layout
from dnnlfuse.sizes import derived

MOST_JOB_ROWS = 132

# More jobs balance better, but each reads its own weights and gathers its own rows.
_JOBS_A_THREAD = 8
_FEWEST_ROWS = 24
_FEWEST_PANELS = 16
_POINT = Window.over((1, 1), (1, 1))


class Jobs(NamedTuple):
    row_blocks: int
    panel_ranges: int
    scratch_rows: int

    @classmethod
    def of(
        cls, layer: Node, panel: int, threads: int, most_rows: int = MOST_JOB_ROWS, groups: int = 1
    ) -> Jobs:
        filters = layer.operands[1].shape[0]
        rows = layer.output.type.size // filters
        return cls(*derived(_divide, rows, filters, panel, threads, most_rows, groups))


@functools.lru_cache(1024)
def _divide(
    rows: int, filters: int, panel: int, threads: int, most_rows: int, groups: int
) -> tuple[int, ...]:
    """Threads share the larger of the two operands between them, and each reads all of the smaller."""
    panels = math.ceil(filters / groups / panel)
    wanted = _JOBS_A_THREAD * threads if threads > 1 else 1
    threads //= math.gcd(threads, groups)  # Each group has jobs of its own.
    blocks, ranges = math.ceil(rows / most_rows), 1
    if rows >= filters or (panels % threads and panels < 8 * threads and rows >= 6 * threads):
        blocks = max(blocks, min(wanted // groups, rows // _FEWEST_ROWS))
        blocks = min(blocks + -blocks % threads, rows)
    else:
        ranges = max(min(wanted // (blocks * groups), panels // _FEWEST_PANELS), 1)
        ranges = min(ranges + -ranges % threads, panels)
    return blocks, ranges, math.ceil(rows / blocks)


def has_rows(layer: Node) -> bool:
    """Whether our kernels can see it as a matrix product: they gather windows in two dimensions at most."""
    return layer.op == "fc" or layer.output.rank <= 4


def dense_layout(layer: Node, layout: Layout) -> Layout:
    """With the layer's channels last, and no gaps."""
    return (Layout.plain if layer.op == "fc" else Layout.channels_last)(layout.type)


def layer_window(layer: Node, source: Layout, result: Layout, groups: int = 1) -> Fields:
    if layer.op == "fc":
        return window_fields(as_image(source), as_image(result), _POINT)
    return window_fields(source, result, window_of(layer), groups)


def as_image(matrix: Layout) -> Layout:
    """The rows as one line of pixels."""
    rows, features = math.prod(matrix.shape[:-1]), matrix.shape[-1]
    return Layout.channels_last(matrix.type.with_shape((1, features, 1, rows)))
