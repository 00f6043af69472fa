"""Element-wise nodes as a program, and the operands that it reads: see program.h and storage.h."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import Node, Shape, Value
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.layout import BFLOAT16
from dnnlfuse.plan.steps import FixedQuantization, Quantization, Tensor
from dnnlfuse.selectors.operations import COPY, Operation, operations_of
from dnnlfuse.target import Target


def storage_fields(dtype: np.dtype[Any], codes: FixedQuantization | None = None) -> Fields:
    is_integer = dtype.kind != "f" and dtype != BFLOAT16
    scale, zero_point = codes or (is_integer, 0)
    return {
        "size": dtype.itemsize,
        "is_integer": is_integer,
        "is_signed": dtype.kind == "i",
        "zero_point": zero_point,
        "scale": scale,
    }


def operand_fields(
    target: Target, tensor: Tensor | None, dtype: np.dtype[Any], batch: Shape, strides: Shape
) -> Fields:
    """`strides` are along the batch's axes, the rows and the columns. Without a tensor, it has no data."""
    spare = target.microkernels["elementwise"].tile.rows - len(batch)
    codes = tensor.quantization.fixed if tensor and tensor.quantization else None
    return {
        "data": tensor,
        "sizes": (1,) * spare + batch,
        "strides": (0,) * spare + strides[:-2],
        "row": strides[-2],
        "column": strides[-1],
        "storage": storage_fields(dtype, codes),
    }


class Program(NamedTuple):
    operands: Sequence[Value]
    instructions: Sequence[Fields]
    """Without any, the result is the first operand."""

    @classmethod
    def of(cls, nodes: Sequence[Node], target: Target, rounds_exactly: bool = True) -> Program | None:
        """That of the last node's result. None if a node has no operations, or if they are too many.

        Unless it `rounds_exactly`, a quantization takes a quicker way, which moves ties.
        """
        steps: list[tuple[Operation, list[Value | int]]] = []
        results: dict[Value, Value | int] = {}  # An operand, or the step that computes it.
        for node in nodes:
            if not (operations := operations_of(node, target.microkernels)):
                return None
            if node.op == "quantize" and not rounds_exactly and (codes := Quantization.of(node).fixed):
                operations = [Operation("linear", node.operands[:1], 1 / codes.scale, codes.zero_point)]
            latest: Value | int = node.operands[0]
            for operation in operations:
                read = [results.get(value, value) if value else latest for value in operation.operands]
                latest = read[0] if operation.name == COPY else len(steps)
                steps += [] if operation.name == COPY else [(operation, read)]
            results[node.output] = latest
        if isinstance(latest, Value):
            return cls([latest], [])
        return _with_slots(steps, target)

    def fields(self, operands: Iterable[Fields]) -> Fields:
        return {
            "operand_count": len(self.operands),
            "count": len(self.instructions),
            "operands": list(operands),
            "instructions": self.instructions,
        }


def _with_slots(steps: Sequence[tuple[Operation, list[Value | int]]], target: Target) -> Program | None:
    limits = target.microkernels["elementwise"].tile
    operands = list(dict.fromkeys(each for _, read in steps for each in read if isinstance(each, Value)))
    if len(operands) > limits.channels or len(steps) > limits.taps:
        return None
    slots: dict[Value | int, int] = {value: slot for slot, value in enumerate(operands)}
    last_reads = {each: at for at, (_, read) in enumerate(steps) for each in read}
    free, instructions = list(range(limits.channels, limits.channels + limits.panel)), []
    for at, (operation, read) in enumerate(steps):
        spent = [slots[each] for each in dict.fromkeys(read) if type(each) is int and last_reads[each] == at]
        # What was just read is in the cache. A tile of whole numbers is wider, and so cannot be shared.
        free = free + spent if operation.name.startswith("whole") else spent + free
        if not free or (operation.name.startswith("whole") and free[0] in spent):
            return None
        slots[at] = free.pop(0)
        x, y, z = (slots[each] for each in (*read, read[-1], read[-1])[:3])
        instructions.append({**_functions(operation, target), "result": slots[at], "x": x, "y": y, "z": z})
    return Program(operands, instructions)


def _functions(operation: Operation, target: Target) -> Fields:
    found = {
        kind: target.microkernels.get(f"{kind}_{operation.name}") for kind in ("combination", "activation")
    }
    addresses = {kind: function and function.address for kind, function in found.items()}
    return {**addresses, "alpha": operation.alpha, "beta": operation.beta}
