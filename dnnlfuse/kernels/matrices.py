"""The layouts in which either engine reads and writes a product of two computed tensors."""

from __future__ import annotations

from dnnlfuse.graph import Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.selectors import Chain


def as_it_lies(plan: PlanBuilder, value: Value) -> Layout:
    """Its own layout if that holds matrices whose rows or columns are dense, and otherwise C order."""
    layout = plan.layout_of(value)
    is_matrix = 1 in layout.strides[-2:] and 1 not in layout.shape[-2:]
    suits = plan.target.any_size or (is_matrix and layout.suits_onednn)  # Our kernel takes any strides.
    usable = suits and layout.dtype == value.dtype and not layout.block
    return layout if usable else Layout.plain(value.type)


def layout_for_reader(plan: PlanBuilder, chain: Chain) -> Layout | None:
    """Attention's heads are transposed and merged next. Written in that order, they need no copy."""
    reader, output = plan.graph.sole_reader(chain.output), chain.output
    if not reader or reader.op != "transpose" or not all(link.op in ELTWISE for link in chain.links):
        return None
    order = [axis % output.rank for axis in reader.attrs.get("axes") or [0]]
    return (
        Layout.plain(output.type, order)
        if order[-1] == output.rank - 1 and 1 not in output.shape[-2:]
        else None
    )
