"""Chains that no layer leads, and copies, in one pass over operands that stay where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.codes import layout_of_codes
from dnnlfuse.kernels.epilogue import Binary, Epilogue, PostOp, Prelu, post_ops_of
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.strided import READABLE, Operation, walk_fields
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal
from dnnlfuse.plan.steps import Quantization, Tensor
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import example
from dnnlfuse.target import Target

_POWERS = {2: "square", 3: "cube", 0.5: "sqrt"}


class _Term(NamedTuple):
    """An operation whose operand has yet to be found in memory."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operand: Value | None = None


def elementwise(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    if not (costs.serves_any_size(plan.target) and (head := _head(plan, chain.head))):
        return None
    (source, terms), epilogue = head, Epilogue.of(chain)
    terms += [term for post_op in epilogue.post_ops for term in _terms(post_op)]
    if (epilogue.gain, epilogue.offset) != (1, 0):
        terms.append(_Term("linear", epilogue.gain, epilogue.offset))
    values = [source, *(term.operand for term in terms if term.operand)]
    fits = all(value.dtype in READABLE and value.rank <= chain.output.rank for value in values)
    if not (fits and _has_all(plan.target, kernel, terms)):
        return None
    operations = [Operation(*term[:3], term.operand and _readable(plan, term.operand)) for term in terms]
    result = _result_layout(plan, chain, values)
    if not (fields := pass_fields(plan.target, result, _readable(plan, source), operations)):
        return None
    precision = "int8" if plan.fixed_quantization(source) or chain.head.op == "quantize" else "f32"
    return NativeProposal(kernel, fields, result, epilogue.names, precision=precision)


def copy_fields(target: Target, source: Tensor, result: Layout) -> Fields | None:
    """Codes are dequantized if the result is of floats."""
    codes, bare = source.quantization, replace(source, quantization=None)
    if source.layout.dtype == result.dtype:
        return pass_fields(target, result, bare, [])
    return pass_fields(target, result, source, []) if not codes or codes.fixed else None


def pass_fields(
    target: Target, result: Layout, source: Tensor, operations: Sequence[Operation]
) -> Fields | None:
    def function(kind: str, name: str) -> int | None:
        found = target.microkernels.get(f"{kind}_{name}")
        return found.address if found else None

    described = [
        {
            "combination": function("combination", name),
            "activation": function("activation", name),
            "alpha": alpha,
            "beta": beta,
        }
        for name, alpha, beta, _ in operations
    ]
    operands = [operation.operand for operation in operations]
    return walk_fields(target.microkernels["elementwise"], result, source, described, operands)


def _head(plan: PlanBuilder, node: Node) -> tuple[Value, list[_Term]] | None:
    """The operand that a pass starts from, and what the node does to it."""
    x, *others = node.operands
    if node.op == "where":
        is_float = all(value.dtype == FLOAT32 for value in others) and x.dtype == bool
        return (
            (others[0], [_Term("condition", operand=x), _Term("otherwise", operand=others[1])])
            if is_float
            else None
        )
    if x.dtype != FLOAT32:
        return None
    if node.op == "isnan":
        return x, [_Term("isnan")]
    if node.op == "quantize":
        # The quicker way moves ties. Codes that are returned must be exact.
        if (codes := Quantization.of(node).fixed) and not plan.graph.is_output(node.output):
            return x, [_Term("linear", 1 / codes.scale, codes.zero_point)]
        scale, zero_point = others
        return x, [_Term("div", operand=scale), _Term("round"), _Term("add", operand=zero_point)]
    if any(value.dtype != FLOAT32 for value in others):
        return None
    if node.op == "batch_norm" and not has_constant_parameters(node):
        return None
    if node.op in ELTWISE and not ELTWISE[node.op].stages(node.attrs):
        return None
    return x, [term for post_op in post_ops_of(node, x) for term in _terms(post_op)]


def _terms(post_op: PostOp) -> list[_Term]:
    match post_op:
        case Stage("pow", factor, -1):
            return [_Term("reciprocal", factor)]
        case Stage("pow", 1, power) if power in _POWERS:
            return [_Term(_POWERS[power])]
        case Binary(op, operand):
            return [_Term(op, operand=operand)]
        case Prelu(slopes):
            return [_Term("prelu", operand=slopes)]
    assert isinstance(post_op, Stage), "no add is taken as a sum"
    return [_Term(*post_op)]


def _has_all(target: Target, kernel: Microkernel, terms: Sequence[_Term]) -> bool:
    return len(terms) <= kernel.tile.taps and all(
        target.microkernels.keys() & {f"combination_{term.name}", f"activation_{term.name}"} for term in terms
    )


def _readable(plan: PlanBuilder, value: Value) -> Tensor:
    """As it lies, unless it is codes whose scale the call measures."""
    tensor = plan.tensor(value)
    return plan.read_strided(value) if tensor.quantization and not tensor.quantization.fixed else tensor


def _result_layout(plan: PlanBuilder, chain: Chain, operands: Sequence[Value]) -> Layout:
    """As its first reader or else its first whole operand has it."""
    output = chain.output
    if plan.graph.is_output(output):
        return Layout.plain(output.type)
    if plan.concats.holds(output):
        return plan.concats.layout_for(output)
    if output.dtype == np.uint8 and (wanted := layout_of_codes(plan.graph, output)):
        return wanted
    for layout in map(plan.layout_of, operands):
        shape, strides = example((layout.shape, layout.strides))
        if shape == example(output.shape) and all(
            step or size == 1 for size, step in zip(shape, strides, strict=True)
        ):
            return layout.like(output.type)
    return Layout.plain(output.type)
