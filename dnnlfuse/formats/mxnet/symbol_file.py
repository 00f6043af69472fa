"""Parsing `-symbol.json`, as any version of MXNet wrote it, and writing it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnlfuse.errors import FormatError

MAX_SUBGRAPH_DEPTH = 8
MAX_NODE_OUTPUTS = 65536
MAX_UNREAD_OUTPUTS = 2**18
OWNERS_ATTRIBUTES = "__dnnlfuse_owners_attributes__"
"""On the first node of a subgraph: those that MXNet 2.0 fails to write for the node that holds it."""


class Entry(NamedTuple):
    node: int
    output: int


@dataclass(frozen=True)
class SymbolNode:
    op: str
    name: str
    attrs: Mapping[str, str]
    inputs: tuple[Entry, ...]
    subgraphs: tuple[SymbolFile, ...] = ()

    @property
    def is_variable(self) -> bool:
        return self.op == "null"


@dataclass(frozen=True)
class SymbolFile:
    label: str
    """What to call the file in messages."""
    nodes: tuple[SymbolNode, ...]
    """Each comes after its inputs."""
    heads: tuple[Entry, ...]
    version: int
    """Such as 10901 for 1.9.1. Files from before 0.9 have none, and get 0."""
    numpy_shapes: bool


def parse_symbol(content: bytes | str, label: str) -> SymbolFile:
    try:
        # Given bytes, json recognises UTF-8, UTF-16 and UTF-32, with or without a byte-order mark.
        document = json.loads(content, strict=False)
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"{label} is not a symbol file: it is not valid JSON in UTF-8 or UTF-16 ({error}). "
            "If it was cut short, copy it again."
        ) from error
    try:
        return _graph(document, label, depth=0)
    except ValueError as error:
        raise FormatError(f"{label} is not a valid MXNet symbol file: {error}") from error


def as_json(symbol: SymbolFile) -> str:
    attrs = {"mxnet_version": ["int", symbol.version]}
    if symbol.numpy_shapes:
        attrs["is_np_shape"] = ["int", 1]
    return json.dumps(_document(symbol) | {"attrs": attrs}, ensure_ascii=False)


def _document(symbol: SymbolFile) -> dict[str, Any]:
    records = [
        {
            "op": node.op,
            "name": node.name,
            "attrs": dict(node.attrs),
            "inputs": [[*e, 0] for e in node.inputs],
        }
        | ({"subgraphs": list(map(_document, node.subgraphs))} if node.subgraphs else {})
        for node in symbol.nodes
    ]
    variables = [index for index, node in enumerate(symbol.nodes) if node.is_variable]
    return {"nodes": records, "arg_nodes": variables, "heads": [[*head, 0] for head in symbol.heads]}


def _graph(document: Any, label: str, depth: int) -> SymbolFile:
    if depth > MAX_SUBGRAPH_DEPTH:
        raise ValueError(f"its subgraphs nest more than {MAX_SUBGRAPH_DEPTH} deep")
    records = _field(document, "nodes", list, "the graph")
    nodes = tuple(_node(record, index, label, depth) for index, record in enumerate(records))
    heads = tuple(
        _entry(head, len(nodes), "an output") for head in _field(document, "heads", list, "the graph")
    )
    if not heads:
        raise ValueError("it has no outputs")
    _check_output_numbers([*heads, *(entry for node in nodes for entry in node.inputs)])
    return SymbolFile(
        label,
        nodes,
        heads,
        _graph_number(document, "mxnet_version"),
        _graph_number(document, "is_np_shape") > 0,
    )


def _node(record: Any, index: int, label: str, depth: int) -> SymbolNode:
    name = _field(record, "name", str, f"node {index}")
    where = f"node {name!r}"
    attrs = {
        key: str(value)
        for age in ("param", "attr", "attrs")
        for key, value in _field(record, age, dict, where, {}).items()
    }
    inputs = tuple(_entry(entry, index, where) for entry in _field(record, "inputs", list, where, []))
    subgraphs = tuple(
        _graph(inner, label, depth + 1) for inner in _field(record, "subgraphs", list, where, [])
    )
    if subgraphs and (noted := subgraphs[0].nodes[0].attrs.get(OWNERS_ATTRIBUTES)):
        attrs = dict(pair.partition("=")[::2] for pair in noted.split(";")) | attrs
    return SymbolNode(_field(record, "op", str, where), name, attrs, inputs, subgraphs)


def _entry(entry: Any, nodes_before: int, reader: str) -> Entry:
    match entry:
        case [int(node), int(output), *_] if node >= 0 and 0 <= output < MAX_NODE_OUTPUTS:
            if node >= nodes_before:
                raise ValueError(
                    f"{reader} reads node {node}, which does not come before it (a cycle, or a gap)"
                )
            return Entry(node, output)
    raise ValueError(f"{reader} has the malformed input {entry!r:.40}")


def _check_output_numbers(entries: list[Entry]) -> None:
    """To read a node's output N implies N others, which the file's own size does not bound."""
    highest = dict(sorted(entries))
    if sum(highest.values()) - len(entries) > MAX_UNREAD_OUTPUTS:
        raise ValueError(f"it implies more than {MAX_UNREAD_OUTPUTS} outputs that nothing reads")


def _field(record: Any, key: str, kind: type, owner: str, default: Any = None) -> Any:
    value = record.get(key) if isinstance(record, dict) else None
    value = default if value is None else value
    if not isinstance(value, kind):
        raise ValueError(f"{owner} has no {key!r} of type {kind.__name__}")
    return value


def _graph_number(document: Any, key: str) -> int:
    match document.get("attrs"):
        case dict(attrs):
            match attrs.get(key):
                case ["int", int(number)]:
                    return number
    return 0
