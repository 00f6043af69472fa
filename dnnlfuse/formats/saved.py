"""The `.dnnlfuse` file: a graph and its constants, as data only. docs/format.md specifies it."""

from __future__ import annotations

import io
import json
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np

from dnnlfuse.errors import FormatError, UnsupportedError
from dnnlfuse.graph import Array, Constant, Graph, Input, Node, Origin, Output, TensorType, Value
from dnnlfuse.graph.description import DeclaredShape, Metadata, TensorInfo
from dnnlfuse.graph.graph import describe
from dnnlfuse.graph.operators.custom import REGISTERED, unregistered
from dnnlfuse.graph.registry import OPERATORS
from dnnlfuse.graph.values import MAX_RANK
from dnnlfuse.mapping import Snapshot

MAGIC = b"DNNLFUSE"
SUFFIX = ".dnnlfuse"
VERSION = 1

_PREAMBLE = struct.Struct("<8sIQ")  # The magic, the version, and the header's length.
_DIGEST_SIZE = 32
_CHUNK = 2**18
_DTYPES = frozenset(np.dtype(code).name for code in "?bBhHiIqQefd")


def serialize(graph: Graph) -> Iterator[bytes]:
    """The file, in pieces."""
    writer = _Writer()
    document = {"graph": writer.graph(graph), "constants": writer.records}
    header = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    digest = _sha256()

    def pieces() -> Iterator[bytes]:
        yield _PREAMBLE.pack(MAGIC, VERSION, len(header)) + header
        for constant in writer.constants:
            yield constant.array().astype(constant.type.dtype.newbyteorder("<"), copy=False).tobytes()

    for piece in pieces():
        digest.update(piece)
        yield piece
    yield digest.digest()


def deserialize(content: bytes, label: str) -> Graph:
    return read(io.BytesIO(content), label)


def read(stream: BinaryIO, label: str) -> Graph:
    if stream.read(len(MAGIC)) != MAGIC:
        raise FormatError(f"{label} is not a .dnnlfuse file")
    end = stream.seek(0, os.SEEK_END) - _DIGEST_SIZE
    if end < _PREAMBLE.size or _digest(stream, end) != stream.read(_DIGEST_SIZE):
        raise FormatError(f"{label} is damaged or cut short: its checksum is wrong. Copy it again.")
    stream.seek(0)
    _, version, header_size = _PREAMBLE.unpack(stream.read(_PREAMBLE.size))
    if version > VERSION:
        raise UnsupportedError(
            f"{label} has format version {version}, and this dnnlfuse reads up to {VERSION}; upgrade it"
        )
    try:
        document = json.loads(stream.read(min(header_size, end - _PREAMBLE.size)))
        arrays = _arrays(document["constants"], stream, end - stream.tell())
        return _Reader(arrays, label).graph(document["graph"])
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{label} is not a valid .dnnlfuse file: {error!r}") from error


class _Writer:
    """A constant is referred to as `c<index>`, and any other value as `v<index>`."""

    def __init__(self) -> None:
        self.constants: list[Constant] = []
        self.records: list[dict[str, Any]] = []
        self._names: dict[object, str] = {}
        self._overridable: set[Value] = set()

    def graph(self, graph: Graph) -> dict[str, Any]:
        self._overridable.update(graph.overridable.values())
        return {
            "inputs": [self._input(item) for item in graph.inputs],
            "nodes": [self._node(node) for node in graph.nodes],
            "outputs": [[name, self._name(value)] for name, value in graph.outputs],
            "unread_inputs": sorted(graph.unread_inputs),
            "overridable": {name: self._name(value) for name, value in graph.overridable.items()},
            **_description(graph),
        }

    def _input(self, item: Input) -> dict[str, Any]:
        return {
            "name": item.name,
            "value": self._name(item.value),
            "dtype": item.dtype.name,
            "shape": item.shape,
        }

    def _node(self, node: Node) -> dict[str, Any]:
        return {
            "op": node.op,
            "inputs": [value and self._name(value) for value in node.inputs],
            "outputs": [self._name(value) for value in node.outputs],
            "attrs": {key: self._attribute(value) for key, value in node.attrs.items()},
            "origins": node.origins,
        }

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Graph):
            return {"graph": self.graph(value)}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, tuple | list):
            return [self._attribute(item) for item in value]
        return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value

    def _name(self, value: Value) -> str:
        if not value.constant:
            return self._names.setdefault(value, f"v{len(self._names) - len(self.constants)}")
        key = value if value in self._overridable else value.constant.key
        if key not in self._names:
            self._names[key] = f"c{len(self.constants)}"
            self.constants.append(value.constant)
            self.records.append({"dtype": value.dtype.name, "shape": value.shape})
        return self._names[key]


def _description(graph: Graph) -> dict[str, Any]:
    """The optional fields, which only a model from ONNX has."""
    declared = {
        name: {"dtype": None if item.dtype is None else item.dtype.name, "shape": item.shape}
        for name, item in graph.declared_outputs.items()
    }
    metadata = {key: value for key, value in asdict(graph.metadata).items() if value}
    return {
        key: value for key, value in {"declared_outputs": declared, "metadata": metadata}.items() if value
    }


def _declared_shape(sizes: list[Any] | None) -> DeclaredShape | None:
    if sizes is not None and not (
        isinstance(sizes, list) and all(isinstance(size, int | str | None) for size in sizes)
    ):
        raise ValueError(f"an input or an output claims the shape {sizes!r:.60}")
    return None if sizes is None else tuple(sizes)


def _metadata(record: dict[str, Any]) -> Metadata:
    metadata = Metadata(**record)
    texts = [value for key, value in record.items() if key not in ("version", "custom_metadata_map")]
    texts += metadata.custom_metadata_map.values()
    if type(metadata.version) is not int or not all(isinstance(text, str) for text in texts):
        raise ValueError("its metadata is not text")
    return metadata


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPES:
        raise ValueError(f"{name!r:.40} is not an element type")
    return np.dtype(name)


def _type(record: dict[str, Any]) -> TensorType:
    dtype, shape = _dtype(record["dtype"]), record["shape"]
    if len(shape) > MAX_RANK or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"a constant claims the shape {shape!r:.60}")
    return TensorType(tuple(shape), dtype)


def _arrays(records: list[dict[str, Any]], stream: BinaryIO, size: int) -> list[Array]:
    """`size` is how many bytes the file has for them."""
    types = list(map(_type, records))
    if (needed := sum(each.nbytes for each in types)) != size:
        raise ValueError(f"its constants take {needed} bytes, and it holds {size}")
    with Snapshot() as snapshot:
        return [snapshot.read(stream, each.nbytes).view(each.dtype).reshape(each.shape) for each in types]


class _Reader:
    def __init__(self, arrays: list[Array], label: str) -> None:
        self._values = {f"c{index}": Value.holding(Constant.of(array)) for index, array in enumerate(arrays)}
        self._label = label

    def graph(self, record: dict[str, Any]) -> Graph:
        return Graph(
            tuple(self._input(item) for item in record["inputs"]),
            tuple(self._node(node) for node in record["nodes"]),
            tuple(Output(str(name), self._values[value]) for name, value in record["outputs"]),
            frozenset(map(str, record["unread_inputs"])),
            overridable={name: self._constant(value) for name, value in record["overridable"].items()},
            declared_outputs={
                name: TensorInfo(
                    name,
                    None if item["dtype"] is None else _dtype(item["dtype"]),
                    _declared_shape(item["shape"]),
                )
                for name, item in record.get("declared_outputs", {}).items()
            },
            metadata=_metadata(record.get("metadata", {})),
        )

    def _input(self, record: dict[str, Any]) -> Input:
        shape = _declared_shape(record["shape"])
        return Input(str(record["name"]), self._define(record["value"]), _dtype(record["dtype"]), shape)

    def _constant(self, name: str) -> Value:
        if not self._values[name].constant:
            raise ValueError(f"{name} is not a constant")
        return self._values[name]

    def _node(self, record: dict[str, Any]) -> Node:
        if record["op"] not in OPERATORS:
            raise UnsupportedError(f"{self._label} uses the operator {record['op']!r}; upgrade dnnlfuse")
        if not record["outputs"]:
            raise ValueError(f"a {record['op']} node has no outputs")
        inputs = tuple(None if name is None else self._values[name] for name in record["inputs"])
        attrs = {key: self._attribute(value) for key, value in record["attrs"].items()}
        origins = tuple(Origin(str(name), str(op)) for name, op in record["origins"])
        if record["op"] == "custom" and attrs["name"] not in REGISTERED:
            raise UnsupportedError(f"{self._label}: {describe(origins)}: {unregistered(attrs['name'])} first")
        return Node(record["op"], inputs, tuple(map(self._define, record["outputs"])), attrs, origins)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._attribute, value))
        if isinstance(value, dict):
            return self.graph(value["graph"]) if "graph" in value else float(value["float"])
        return value

    def _define(self, name: str) -> Value:
        if name in self._values:
            raise ValueError(f"{name} is assigned twice")
        self._values[name] = Value()
        return self._values[name]


def _digest(stream: BinaryIO, size: int) -> bytes:
    """Of the stream's first bytes."""
    digest = _sha256()
    stream.seek(0)
    for start in range(0, size, _CHUNK):
        digest.update(stream.read(min(_CHUNK, size - start)))
    return bytes(digest.digest())


def _sha256() -> Any:
    import hashlib  # It loads all of OpenSSL, which other formats do without.

    return hashlib.sha256()
