"""The attributes by which an exported symbol is read back as the graph that it was written from.

MXNet keeps them and ignores them. A mark is believed only if the nodes before it are still its spelling.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dnnlfuse.errors import warn
from dnnlfuse.formats.mxnet.expressions import Operand, Result, operands_at
from dnnlfuse.formats.mxnet.spellings import spelled
from dnnlfuse.formats.mxnet.symbol_file import Entry, SymbolFile, SymbolNode
from dnnlfuse.graph import Builder, Origin, Value
from dnnlfuse.graph.builder import COMPLAINTS

OPERATOR_KEY, ORIGINS_KEY = "__dnnlfuse_operator__", "__dnnlfuse_origins__"


@dataclass(frozen=True)
class Mark:
    """The canonical node that a spelling stands for."""

    op: str
    attrs: Mapping[str, Any]
    operands: Sequence[Operand | None]

    @classmethod
    def parse(cls, text: str) -> Mark:
        record = json.loads(text)
        operands = [
            None if given is None else Operand(index, _with_tuples(given.get("shape")))
            for index, given in enumerate(record["operands"])
        ]
        return cls(
            record["op"], {key: _with_tuples(value) for key, value in record["attrs"].items()}, operands
        )

    def __str__(self) -> str:
        operands = [each and {"shape": each.stored_shape} for each in self.operands]
        record = {"op": self.op, "attrs": self.attrs, "operands": operands}
        return json.dumps(record, separators=(",", ":"), default=lambda number: number.item())

    def spelling(self) -> list[Result]:
        return spelled(self.op, self.operands, self.attrs)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def origins_in(node: SymbolNode) -> tuple[Origin, ...]:
    """The nodes of the float network that it was written from, or else itself."""
    with suppress(*COMPLAINTS):
        return tuple(Origin(str(name), str(op)) for name, op in json.loads(node.attrs[ORIGINS_KEY]))
    return (Origin(node.name, node.op),)


class Recognition:
    def __init__(self, symbol: SymbolFile, results: Mapping[int, Sequence[Value]], build: Builder) -> None:
        """`results` are those of the nodes that have been translated."""
        self._symbol, self._results, self._build = symbol, results, build
        self._added: dict[tuple[object, ...], Sequence[Value]] = {}
        self._has_warned = False

    def of(self, index: int, literal: Sequence[Value]) -> Sequence[Value]:
        """A node's results: those of the operator that it ends the spelling of, or else `literal`."""
        node = self._symbol.nodes[index]
        if OPERATOR_KEY not in node.attrs:
            return literal
        results, found = list(literal), self._spelled_results(node, index)
        for output, value in found.items():
            results[output : output + 1] = [value]
        if not found and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self._symbol.label} was changed around node {node.name!r} after it was quantized, "
                "so that part runs as it is written, in float. Quantize the changed float network instead."
            )
        return results

    def _spelled_results(self, node: SymbolNode, index: int) -> dict[int, Value]:
        try:
            spelling = (mark := Mark.parse(node.attrs[OPERATOR_KEY])).spelling()
        except (*COMPLAINTS, NotImplementedError):
            return {}
        found = {}
        for at, (call, output) in enumerate(spelling):
            if (bound := operands_at(call, self._symbol, index)) is not None:
                key = (str(mark), *sorted(bound.items()))  # A spelling with several ends is still one node.
                if key not in self._added:
                    inputs = [
                        self._value(each, bound[each.index]) if each else None for each in mark.operands
                    ]
                    self._added[key] = self._build.add(mark.op, inputs, mark.attrs, len(spelling))
                found[output] = self._added[key][at]
        return found

    def _value(self, operand: Operand, entry: Entry) -> Value:
        value = self._results[entry.node][entry.output]
        if operand.stored_shape is None:
            return value
        return self._build("checked", value, role="weight", shape=operand.stored_shape)
