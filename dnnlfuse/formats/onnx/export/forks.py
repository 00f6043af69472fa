"""Nodes whose results' ranks depend on a call, such as a `squeeze` without axes.

Writers need ranks, so the nodes that follow are written once for each, as the branches of an If.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx

from dnnlfuse.formats.onnx.export.emitter import Emitter
from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.tensor_types import Misfit, element_type, plain_sizes, shared_sizes
from dnnlfuse.graph import TensorType, Value


class Form(NamedTuple):
    applies: Value
    """A single flag. In each call, it is true for just one of a node's forms."""
    write: Callable[[], Sequence[Value]]


class RanksDiffer(SizesNeeded):
    """The usual form comes first. If the model's outputs differ in rank, the file declares that one's."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.forms = forms
        self.has_left_its_operator = False


class _Branch(NamedTuple):
    applies: Value
    nodes: list[onnx.NodeProto]
    results: list[str]
    types: list[TensorType]


def forked(
    out: Emitter, forms: Sequence[Form], follow: Callable[[Sequence[Value]], Sequence[Value]], is_last: bool
) -> list[Value]:
    """The outputs that `follow` gives from the node's results. In the last graph, no node reads them."""
    branches, misfits = [], []
    for form in forms:
        with out.nested() as nodes:
            try:
                results = follow([out.provided(form.applies, x) for x in form.write()])
            except Misfit as misfit:  # The source fails too in such a call, and so it needs no branch.
                misfits.append(misfit)
                continue
            names = [out.emit("Identity", x) for x in results]
            branches.append(_Branch(form.applies, nodes, names, [x.type for x in results]))
    if not branches:
        raise misfits[0]
    by_output = list(zip(*(branch.types for branch in branches), strict=True))
    if any(len({(x.dtype, is_last or x.rank) for x in types}) > 1 for types in by_output):
        raise SizesNeeded
    chosen = branches.pop()
    for branch in reversed(branches):
        with out.nested() as nodes:
            bodies = {"then_branch": _body(branch), "else_branch": _body(chosen)}
            names = out.emit_many("If", len(by_output), branch.applies, **bodies)
        chosen = branch._replace(nodes=nodes, results=names)
    out.written += chosen.nodes
    for name, types in zip(chosen.results, by_output, strict=True):
        shape = plain_sizes(types[0].shape)
        for other in types:
            shape = shared_sizes(shape, other.shape) if other.rank == len(shape) else [None] * len(shape)
        out.types.state(name, types[0].dtype, shape)
    return list(map(out.value, chosen.results))


def _body(branch: _Branch) -> onnx.GraphProto:
    named = zip(branch.results, branch.types, strict=True)
    outputs = [onnx.helper.make_tensor_value_info(name, element_type(x.dtype), None) for name, x in named]
    return onnx.helper.make_graph(branch.nodes, "form", [], outputs)
