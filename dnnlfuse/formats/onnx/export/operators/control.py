"""Branches and loops that the data steer. Any other is spelled out."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Writer, writes_body
from dnnlfuse.graph import Graph, TensorType, Value


@writes_body("if")
def if_(out: Writer, condition: Value, *captured: Value, then: Graph, otherwise: Graph) -> list[Value]:
    (first, types), (second, others) = (out.body(branch, [], captured) for branch in (then, otherwise))
    if [type.rank for type in types] != [type.rank for type in others]:
        raise NotImplementedError("its branches give results of different ranks")
    names = out.emit_many("If", len(types), condition, then_branch=first, else_branch=second)
    return [
        out.varying(name, type, type == other) for name, type, other in zip(names, types, others, strict=True)
    ]


@writes_body("loop")
def loop(
    out: Writer, limit: Value | None, condition: Value | None, *operands: Value, body: Graph, states: int
) -> list[Value]:
    flag = out.sample_type(condition) if condition else TensorType((), np.dtype(bool))
    first = list(map(out.sample_type, operands[:states]))
    written, (_, *types) = out.body(
        body, [TensorType((), np.dtype(np.int64)), flag, *first], operands[states:]
    )
    if [type.rank for type in first] != [type.rank for type in types[:states]]:
        raise NotImplementedError("a state changes its rank from round to round")
    names = out.emit_many(
        "Loop", len(types), limit, condition or out.constant(True), *operands[:states], body=written
    )
    finals = [
        out.varying(name, type, first == types[:states]) for name, type in zip(names, first, strict=False)
    ]
    stacked = zip(names[states:], types[states:], strict=True)
    return finals + [out.varying(name, type.with_shape((1, *type.shape)), False) for name, type in stacked]
