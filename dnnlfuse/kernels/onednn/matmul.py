"""Products of two computed tensors. Transposes on either side become strides."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from dnnlfuse.graph import Shape
from dnnlfuse.kernels.epilogue import Epilogue
from dnnlfuse.kernels.matrices import as_it_lies, layout_for_reader
from dnnlfuse.kernels.onednn.post_ops import with_post_ops
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.faults import fault_in
from dnnlfuse.onednn.problem import Problem
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.selectors import Chain


def matmul(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    if any(link.op == "prelu" for link in chain.links):
        return
    operands, plain = chain.head.operands, Layout.plain(chain.output.type)
    seen = functools.partial(_without_unit_axes, chain.output.shape)
    strided = [Read(value, as_it_lies(plan, value)) for value in operands]
    problem = Problem("matmul", seen(strided[0].layout).spec, seen(plain).spec, seen(strided[1].layout).spec)
    if fault_in(problem, plan.target.platform):
        strided[0] = Read.plain(operands[0])
    epilogue = Epilogue.of(chain).with_quantization_folded()
    for (left, right), result in [
        (strided, layout_for_reader(plan, chain) or plain),
        (strided, plain),
        (list(map(Read.plain, operands)), plain),
    ]:
        rows, columns, products = (seen(layout).descriptor for layout in (left.layout, right.layout, result))
        find = functools.partial(operations.matmul, rows, columns, products)
        yield with_post_ops(find, {Arg.SRC: left, Arg.WEIGHTS: right}, result, epilogue, seen)


def _without_unit_axes(result: Shape, layout: Layout) -> Layout:
    """The same matrices, without the batch axes of size 1 that the table of faults rules out."""
    layout = layout.with_rank(len(result))
    shape, strides = list(layout.shape[-2:]), list(layout.strides[-2:])
    for axis in reversed(range(len(result) - 2)):
        if result[axis] > 1:
            extent = max(map(operator.mul, shape, strides))
            shape.insert(0, layout.shape[axis])
            strides.insert(0, layout.strides[axis] if layout.shape[axis] > 1 else extent)
    return Layout(tuple(shape), layout.dtype, tuple(strides))
