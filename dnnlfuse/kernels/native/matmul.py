"""Batches of small matrix products, as attention has them, on our own kernel."""

from __future__ import annotations

from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.eltwise import Stage
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.epilogue import Binary, Epilogue
from dnnlfuse.kernels.matrices import as_it_lies, layout_for_reader
from dnnlfuse.kernels.native import costs, jobs
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import divided_up, larger, smaller

_AXES = ("outer", "inner", "row", "column")


def matmul(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, threads = chain.head, plan.target.threads
    if node.output.rank > len(_AXES) or not costs.matmul_is_faster(plan.target, node):
        return None
    if not (carried := _scale_and_addend(epilogue := Epilogue.of(chain), node.output.shape)):
        return None
    scale, addend = carried
    outer, inner, rows, columns = Layout.plain(node.output.type).with_rank(len(_AXES)).shape
    left, right = (Read(value, as_it_lies(plan, value)) for value in node.operands)
    added = Read.plain(addend) if addend else None
    result = layout_for_reader(plan, chain) or Layout.plain(chain.output.type)
    blocks = larger(divided_up(rows, jobs.MOST_JOB_ROWS), smaller(threads // (outer * inner), rows))
    block_rows = divided_up(rows, blocks)
    fields = {
        "outer": outer,
        "inner": inner,
        "rows": rows,
        "depth": left.value.shape[-1],
        "columns": columns,
        "row_blocks": blocks,
        "scratch_rows": block_rows,
        "in_result": _strides(result),
        "in_left": _strides(left.layout),
        "in_right": _strides(right.layout),
        "in_addend": _strides(added.layout if added else result),
        "scratch": Scratch(threads * block_rows * kernel.tile.row_bytes),
        "left": left,
        "right": right,
        "addend": added,
        "scale": scale,
    }
    return NativeProposal(kernel, fields, result, epilogue.names)


def _scale_and_addend(epilogue: Epilogue, result: Shape) -> tuple[float, Value | None] | None:
    """None if the epilogue does anything else."""
    scale, addend = 1.0, None
    for post_op in epilogue.post_ops:
        match post_op:
            case Stage("linear", gain, 0) if not addend:
                scale *= gain
            case Binary("add", operand) if not addend and operand.shape[-1:] == result[-1:]:
                addend = operand
            case _:
                return None
    return (scale, addend) if epilogue.dtype == FLOAT32 else None


def _strides(layout: Layout) -> Fields:
    """0 along an axis that is broadcast."""
    whole = layout.with_rank(len(_AXES))
    axes = zip(_AXES, whole.shape, whole.strides, strict=True)
    return {name: stride if size > 1 else 0 for name, size, stride in axes}
