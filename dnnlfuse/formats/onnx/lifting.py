"""Lifting large tensors out of an `.onnx` file before protobuf parses it, since protobuf copies all it reads.

This walks protobuf's wire format, and enters only the messages that are large enough to hold such a tensor.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from onnx import ModelProto, TensorProto

from dnnlfuse.graph import Array
from dnnlfuse.mapping import SMALLEST_MAPPED, Snapshot

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
_MAX_DEPTH = 100  # Protobuf's own limit.
_TICKET_SIZE = 16
_DATA = (TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER)


def lift_tensors(stream: BinaryIO, snapshot: Snapshot) -> tuple[bytes, dict[bytes, Array]]:
    """The model with a random ticket as each large tensor's `raw_data`, and the bytes for each ticket."""
    lifter, size = _Lifter(stream, snapshot), stream.seek(0, os.SEEK_END)
    try:
        return lifter.message(ModelProto.DESCRIPTOR, 0, size, depth=0), lifter.lifted
    except ValueError:  # Protobuf is the judge of a file that cannot be walked.
        stream.seek(0)
        return stream.read(), {}


class _Field(NamedTuple):
    number: int
    start: int
    end: int
    size: int = 0
    """Of its content, if it is delimited."""
    value: int | None = None
    """If it is a varint."""


class _Lifter:
    def __init__(self, stream: BinaryIO, snapshot: Snapshot) -> None:
        self._stream, self._snapshot = stream, snapshot
        self.lifted: dict[bytes, Array] = {}

    def message(self, kind: Any, start: int, end: int, depth: int) -> bytes:
        """`kind` is its descriptor."""
        if depth > _MAX_DEPTH:
            raise ValueError("messages nest too deeply")
        fields = list(self._fields(start, end))
        data = _data_among(fields) if kind is TensorProto.DESCRIPTOR else None
        pieces: list[bytes] = []
        done = start
        for field in fields:
            if field.size < SMALLEST_MAPPED:
                continue
            if field is data:
                new = _delimited(TensorProto.RAW_DATA_FIELD_NUMBER, self._ticket_for(field))
            elif (declared := kind.fields_by_number.get(field.number)) and declared.message_type:
                inner = self.message(declared.message_type, field.end - field.size, field.end, depth + 1)
                new = _delimited(field.number, inner)
            else:
                continue
            pieces += self._bytes(done, field.start), new
            done = field.end
        return b"".join([*pieces, self._bytes(done, end)])

    def _ticket_for(self, field: _Field) -> bytes:
        ticket = os.urandom(_TICKET_SIZE)
        self._stream.seek(field.end - field.size)
        self.lifted[ticket] = self._snapshot.read(self._stream, field.size)
        return ticket

    def _fields(self, position: int, end: int) -> Iterator[_Field]:
        while position < end:
            head = self._bytes(position, position + 2 * _LONGEST_VARINT)
            tag, length = _varint(head, 0)
            number, wire_type = divmod(tag, 8)
            if wire_type == _DELIMITED:
                size, length = _varint(head, length)
                field = _Field(number, position, position + length + size, size)
            elif wire_type == _VARINT:
                value, length = _varint(head, length)
                field = _Field(number, position, position + length, value=value)
            elif wire_type in (_FIXED_32, _FIXED_64):
                field = _Field(number, position, position + length + (4 if wire_type == _FIXED_32 else 8))
            else:
                raise ValueError("a field has an unknown wire type")
            if not number or field.end > end:
                raise ValueError("a field has no number, or overruns its message")
            yield field
            position = field.end

    def _bytes(self, start: int, end: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(end - start)


def _data_among(fields: list[_Field]) -> _Field | None:
    """The one field that holds a tensor's elements as they lie in memory. Packed floats do so too."""
    data = [field for field in fields if field.number in _DATA]
    if len(data) != 1:
        return None
    types = [field.value for field in fields if field.number == TensorProto.DATA_TYPE_FIELD_NUMBER]
    are_floats = types == [TensorProto.FLOAT] and data[0].size % 4 == 0
    return data[0] if are_floats or data[0].number == TensorProto.RAW_DATA_FIELD_NUMBER else None


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(content[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("a number does not end")


def _delimited(number: int, content: bytes) -> bytes:
    return _encoded(number * 8 + _DELIMITED) + _encoded(len(content)) + content


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
