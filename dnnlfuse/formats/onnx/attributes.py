"""A node's attributes, with what else a translation needs to know about the node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import onnx
from onnx import AttributeProto

from dnnlfuse.formats.onnx.model_file import ModelFile
from dnnlfuse.formats.onnx.tensors import array_of, dtype_of
from dnnlfuse.graph import Array

_T = TypeVar("_T")
_REQUIRED: Any = object()


class Attributes:
    """Typed access that remembers what was asked for, so that no attribute is ignored by accident."""

    def __init__(self, node: onnx.NodeProto, opset: int, file: ModelFile, serial: int = 0) -> None:
        self._protos = {attribute.name: attribute for attribute in node.attribute}
        self._understood: set[str] = set()
        self._file = file
        self.opset = opset
        self.serial = serial
        """No other node of the model has this number, with every function spelled out."""
        self.outputs = max((index + 1 for index, name in enumerate(node.output) if name), default=0)
        """How many results are asked for."""
        self.declared_outputs = len(node.output)
        """Counting those at the end that have no name."""

    def __contains__(self, key: str) -> bool:
        self._understood.add(key)
        return key in self._protos

    def ignore(self, *keys: str) -> None:
        """For attributes that play no part in inference."""
        self._understood.update(keys)

    def not_understood(self) -> list[str]:
        return [key for key in self._protos if key not in self._understood and not key.startswith("_")]

    def integer(self, key: str, default: int = _REQUIRED) -> int:
        return int(self._value(key, default, AttributeProto.INT))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.integer(key, default))

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return float(self._value(key, default, AttributeProto.FLOAT, AttributeProto.INT))

    def text(self, key: str, default: str = _REQUIRED) -> str:
        value = self._value(key, default, AttributeProto.STRING)
        return value.decode() if isinstance(value, bytes) else str(value)

    def choice(self, key: str, options: Mapping[str, _T], default: str = _REQUIRED) -> _T:
        if (text := self.text(key, default)) not in options:
            raise NotImplementedError(f"{key}={text!r} is not one of {', '.join(options)}")
        return options[text]

    def integers(self, key: str, default: tuple[int, ...] = _REQUIRED) -> tuple[int, ...]:
        return tuple(self._value(key, default, AttributeProto.INTS))

    def numbers(self, key: str, default: tuple[float, ...] = _REQUIRED) -> tuple[float, ...]:
        return tuple(self._value(key, default, AttributeProto.FLOATS))

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(text.decode() for text in self._value(key, (), AttributeProto.STRINGS))

    def array(self, key: str) -> Array:
        tensor = self._value(key, _REQUIRED, AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)
        return array_of(tensor, self._file)

    def dtype(self, key: str) -> str:
        """NumPy's name for a type."""
        return dtype_of(self.integer(key)).name

    def dtype_or(self, key: str, default: _T) -> str | _T:
        return self.dtype(key) if self.integer(key, 0) else default

    def type(self, key: str) -> onnx.TypeProto:
        declared: onnx.TypeProto = self._value(key, _REQUIRED, AttributeProto.TYPE_PROTO)
        return declared

    def graph(self, key: str) -> onnx.GraphProto:
        graph: onnx.GraphProto = self._value(key, _REQUIRED, AttributeProto.GRAPH)
        return graph

    def as_python(self) -> dict[str, Any]:
        """All of them, as numbers, strings and tuples of those."""
        readers: dict[int, Callable[[str], Any]] = {
            AttributeProto.INT: self.integer,
            AttributeProto.INTS: self.integers,
            AttributeProto.FLOAT: self.number,
            AttributeProto.FLOATS: self.numbers,
            AttributeProto.STRING: self.text,
            AttributeProto.STRINGS: self.texts,
        }
        for key, proto in self._protos.items():
            if proto.type not in readers:
                raise NotImplementedError(
                    f"a registered function takes numbers and strings, and the attribute {key!r} is neither"
                )
        return {key: readers[proto.type](key) for key, proto in self._protos.items()}

    def _value(self, key: str, default: Any, *kinds: int) -> Any:
        if key not in self:
            if default is _REQUIRED:
                raise ValueError(f"the attribute {key!r} is missing")
            return default
        if self._protos[key].type not in kinds:
            raise ValueError(f"the attribute {key!r} is of the wrong type")
        return onnx.helper.get_attribute_value(self._protos[key])
