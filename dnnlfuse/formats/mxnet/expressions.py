"""Small expressions of MXNet's operators, which can be written into a symbol and found in one again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dnnlfuse.formats.mxnet.symbol_file import Entry, SymbolFile
from dnnlfuse.graph import Shape


@dataclass(frozen=True)
class Operand:
    index: int
    stored_shape: Shape | None
    """None unless it is stored, and so the same in every call."""

    @property
    def shape(self) -> Shape:
        if self.stored_shape is None:
            raise NotImplementedError("its weights are not stored")
        return self.stored_shape


class Call:
    """One node. An expression that holds it twice reads it twice."""

    def __init__(self, op: str, /, *inputs: Expression | None, **attrs: object) -> None:
        self.op, self.inputs = op, [each for each in inputs if each is not None]
        self.attrs = {key: str(value) for key, value in attrs.items()}


class Result(NamedTuple):
    call: Call
    output: int


Expression = Operand | Call | Result


def as_result(expression: Call | Result) -> Result:
    return expression if isinstance(expression, Result) else Result(expression, 0)


def operands_at(call: Call, symbol: SymbolFile, index: int) -> dict[int, Entry] | None:
    """What the operands stand for, if the node at this position computes `call`."""
    bound: dict[int, Entry] = {}

    def fits(expression: Expression, entry: Entry) -> bool:
        if isinstance(expression, Operand):
            return bound.setdefault(expression.index, entry) == entry
        (wanted, output), node = as_result(expression), symbol.nodes[entry.node]
        attrs = {key: text for key, text in node.attrs.items() if not key.startswith("__")}
        found = (node.op, attrs, len(node.inputs), entry.output)
        return found == (wanted.op, wanted.attrs, len(wanted.inputs), output) and all(
            map(fits, wanted.inputs, node.inputs)
        )

    return bound if fits(call, Entry(index, 0)) else None
