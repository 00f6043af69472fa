"""Writing a quantized graph as a symbol and its parameters.

Whatever calibration finds is a parameter, so two calibrations of a network can share a symbol file. Scales,
zero points and biases lie in one vector for each type, since every parameter costs each call some time.
"""

from __future__ import annotations

import inspect
import itertools
import json
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.errors import UnsupportedError
from dnnlfuse.formats.mxnet.expressions import Call, Expression, Operand, as_result
from dnnlfuse.formats.mxnet.marks import OPERATOR_KEY, ORIGINS_KEY
from dnnlfuse.formats.mxnet.params_file import DTYPES
from dnnlfuse.formats.mxnet.reversible import ReversibleTranslation, is_stored_weight, mark_of
from dnnlfuse.formats.mxnet.spellings import SPELLINGS, concat, spread
from dnnlfuse.formats.mxnet.symbol_file import Entry, SymbolFile, SymbolNode
from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.graph.graph import describe
from dnnlfuse.graph.values import FLOAT32

# Inner tensors have been rescaled, so they must not be found under their float names.
_PREFIX = "quantized_"


def write_symbol(
    graph: Graph, source: ReversibleTranslation, kept_states: Collection[str] = ()
) -> tuple[SymbolFile, dict[str, Array]]:
    """`graph` comes from `source`. `kept_states` stay auxiliary states, even where they were folded away."""
    return _Writer(graph, source, kept_states).written()


class _Pack(NamedTuple):
    variable: int
    entry: Entry
    parts: list[Array]


class _Writer:
    def __init__(self, graph: Graph, source: ReversibleTranslation, kept_states: Collection[str]) -> None:
        self._graph, self._source, self._constants = graph, source, source.constants()
        self._nodes: list[SymbolNode] = []
        self._params: dict[str, Array] = {}
        self._taken = {node.name for node in source.symbol.nodes}
        self._copies: dict[int, int] = {}
        self._variables = {node.name: at for at, node in enumerate(source.symbol.nodes) if node.is_variable}
        self._entries = {
            item.value: self._copy(Entry(self._variables[item.name], 0)) for item in graph.inputs
        }
        self._packs: dict[np.dtype[Any], _Pack] = {}
        self._states_to_keep = list(kept_states)

    def written(self) -> tuple[SymbolFile, dict[str, Array]]:
        for node, name in zip(self._graph.nodes, _names(self._graph), strict=True):
            try:
                self._entries.update(zip(node.outputs, self._operator(node, name), strict=False))
            except NotImplementedError as error:
                raise UnsupportedError(f"{describe(node.origins)}: {error}") from error
        heads = self._heads()
        self._close_packs()
        return replace(self._source.symbol, nodes=tuple(self._nodes), heads=heads), self._params

    def _operator(self, node: Node, name: str) -> list[Entry]:
        source, origins = self._source.symbol, {ORIGINS_KEY: json.dumps(node.origins)}
        if node.op == "enclosed":
            original, places = source.nodes[node.attrs["source"]], node.attrs["places"]
            inputs = [
                self._copy(entry) if at is None else self._entries[node.operands[at]]
                for entry, at in zip(original.inputs, places, strict=True)
            ]
        elif (index := self._source.source_of(node)) is not None:
            original = source.nodes[index]
            inputs = [self._as_in_source(value, name) for value in node.operands[: len(original.inputs)]]
        else:
            return self._spelled(node, name, origins)
        attrs = {**original.attrs, **origins}
        at = self._add(replace(original, name=self._unique(name), attrs=attrs, inputs=tuple(inputs)))
        return [Entry(at, output) for output in range(len(node.outputs))]

    def _spelled(self, node: Node, name: str, origins: dict[str, str]) -> list[Entry]:
        spelling, name = (mark := mark_of(node, self._graph)).spelling(), self._unique(name)
        roles = itertools.chain(inspect.signature(SPELLINGS[node.op]).parameters, itertools.repeat("operand"))
        operands = [x and self._operand(x, name, role) for x, role in zip(node.inputs, roles, strict=False)]
        written: dict[Call, int] = {}
        ends = [self._expression(result, operands, name, written) for result in spelling]
        for at in {end.node for end in ends}:
            attrs = {**self._nodes[at].attrs, **origins, OPERATOR_KEY: str(mark)}
            self._nodes[at] = replace(self._nodes[at], attrs=attrs)
        self._rename(ends[0].node, name)
        return ends

    def _expression(
        self, expression: Expression, operands: Sequence[Entry | None], name: str, written: dict[Call, int]
    ) -> Entry:
        if isinstance(expression, Operand):
            entry = operands[expression.index]
            assert entry
            return entry
        call, output = as_result(expression)
        if call not in written:
            inputs = tuple(self._expression(each, operands, name, written) for each in call.inputs)
            own_name = self._unique(f"{name}_{call.op.strip('_').lower()}")
            written[call] = self._add(SymbolNode(call.op, own_name, call.attrs, inputs))
        return Entry(written[call], output)

    def _as_in_source(self, value: Value, reader: str) -> Entry:
        """A constant is computed as the source has it, since MXNet may have inferred its batch size."""
        if value in self._constants:
            return self._copy(self._constants[value])
        return self._operand(value, reader, "operand")

    def _operand(self, value: Value, reader: str, role: str) -> Entry:
        if value not in self._entries:
            entry = self._constants.get(value)
            if entry and self._source.symbol.nodes[entry.node].is_variable and value.rank:
                self._entries[value] = self._copy(entry)
            elif value.type.size == max(value.shape, default=1) > 0 and role != "codes":
                self._entries[value] = self._packed(np.atleast_1d(value.array()), f"{reader}_{role}")
            else:
                self._entries[value] = self._new_variable(reader, role, value.array())
        return self._entries[value]

    def _new_variable(self, reader: str, role: str, array: Array) -> Entry:
        """Scripts time a symbol without its parameters. MXNet's initializers know codes by this name."""
        name = self._unique(f"{reader}_{'quantize' if role == 'codes' else role}")
        attrs = {} if array.dtype == np.int8 and name.endswith("weight_quantize") else _initial(array.dtype)
        return Entry(self._add(self._described(SymbolNode("null", name, attrs, ()), array)), 0)

    def _packed(self, vector: Array, name: str) -> Entry:
        if vector.dtype not in self._packs:
            entry = Entry(self._add(SymbolNode("null", "", _initial(vector.dtype), ())), 0)
            tied = self._with_states(entry) if vector.dtype == FLOAT32 and self._states_to_keep else entry
            self._packs[vector.dtype] = _Pack(entry.node, tied, [])
        pack = self._packs[vector.dtype]
        begin = sum(part.size for part in pack.parts)
        pack.parts.append(vector.ravel())
        part = Call("slice_axis", Operand(0, None), axis=0, begin=begin, end=begin + vector.size)
        shaped = part if vector.ndim == 1 else Call("Reshape", part, shape=vector.shape)
        return self._expression(shaped, [pack.entry], name, {})

    def _close_packs(self) -> None:
        """Their names depend on all operators, so the parameters of another structure do not load."""
        structure = [
            (node.op, sorted(node.attrs.items()), node.inputs) for node in self._nodes if node.inputs
        ]
        signature = zlib.crc32(repr(structure).encode())
        for dtype, (at, _, parts) in self._packs.items():
            variable = replace(self._nodes[at], name=f"{_PREFIX}{dtype}_vectors_{signature:08x}")
            self._nodes[at] = self._described(variable, np.concatenate(parts))

    def _described(self, variable: SymbolNode, array: Array) -> SymbolNode:
        """As a parameter. MXNet could not infer its shape and type back through a spelling."""
        self._params[variable.name] = array
        stated = {
            "__shape__": str(array.shape),
            "__dtype__": str(list(map(np.dtype, DTYPES)).index(array.dtype)),
        }
        return replace(variable, attrs={**variable.attrs, **stated})

    def _with_states(self, entry: Entry) -> Entry:
        """The same numbers, broadcast against one that depends on the states."""
        names, parts = self._states_to_keep, []
        for at, name in enumerate(names, 1):
            state, zeros = Operand(at, None), Call("_zeros", shape=self._source.params[name].shape)
            row = Call("expand_dims", zeros, axis=0)
            parts.append(
                Call("BatchNorm", row, zeros, zeros, state, state, fix_gamma=False, use_global_stats=True)
            )
        tied = spread(Operand(0, None), Call("max", concat(*parts, axis=1), axis=1))
        operands = [entry, *(self._copy(Entry(self._variables[name], 0)) for name in names)]
        return self._expression(tied, operands, "folded_states", {})

    def _copy(self, entry: Entry) -> Entry:
        """An output of the source, with all that it depends on."""
        nodes, needed, pending = self._source.symbol.nodes, set[int](), [entry.node]
        while pending:
            if (index := pending.pop()) not in needed and index not in self._copies:
                needed.add(index)
                pending += (each.node for each in nodes[index].inputs)
        for index in sorted(needed):
            node = nodes[index]
            if node.is_variable and node.name in self._source.params:
                self._copies[index] = self._add(self._described(node, self._source.params[node.name]))
            else:
                inputs = tuple(Entry(self._copies[at], output) for at, output in node.inputs)
                self._copies[index] = self._add(replace(node, inputs=inputs))
        return Entry(self._copies[entry.node], entry.output)

    def _heads(self) -> tuple[Entry, ...]:
        """Each has the name that it has in the source."""
        heads, named = [], set(self._copies.values())
        for (_, value), head in zip(self._graph.outputs, self._source.symbol.heads, strict=True):
            original = self._source.symbol.nodes[head.node]
            entry = self._copy(head) if value.constant else self._entries[value]
            if self._nodes[entry.node].name != original.name:
                if entry.node in named:
                    entry = Entry(self._add(SymbolNode("_copy", original.name, {}, (entry,))), 0)
                self._rename(entry.node, original.name)
            named.add(entry.node)
            heads.append(entry)
        return tuple(heads)

    def _add(self, node: SymbolNode) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _rename(self, at: int, name: str) -> None:
        self._nodes[at] = replace(self._nodes[at], name=name)

    def _unique(self, name: str) -> str:
        candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(1)))
        self._taken.add(name := next(each for each in candidates if each not in self._taken))
        return name


def _initial(dtype: np.dtype[Any]) -> dict[str, str]:
    """A value that is as good for a scale as for a bias."""
    return {"__init__": json.dumps(["constant", {"value": 1 / 32 if dtype.kind == "f" else 0}])}


def _names(graph: Graph) -> Iterable[str]:
    """A node that the quantizer added is named after the first source node that it leads to."""
    stems: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        readers = (stems[reader] for value in node.outputs for reader in graph.readers(value))
        stems[node] = _PREFIX + node.name if node.origins else next(readers, _PREFIX)
    for node in graph.nodes:
        yield (
            stems[node]
            if node.origins
            else f"{stems[node]}_{'weight' if is_stored_weight(node) else node.op}"
        )
