"""Parsing `.params`: MXNet's own container in each of its layouts, or the npz that 2.0 writes."""

from __future__ import annotations

import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterable
from tokenize import TokenError
from typing import Any

import numpy as np

from dnnlfuse.errors import FormatError
from dnnlfuse.graph import Array, Shape

MAX_RANK = 32
MAX_DENSE_BYTES = 2**34
"""What a sparse array may take once it is dense."""

_CONTAINER = struct.pack("<Q", 0x112)
_ZIP = b"PK"
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_BFLOAT16 = 12
# The index is MXNet's type code. bfloat16 is read as bits, and widened.
DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?", "<i2", "<u2", "<u4", "<u8", "<u2")


def looks_like_params(content: bytes) -> bool:
    return content.startswith((_CONTAINER, _ZIP))


def parse_params(content: bytes, label: str) -> dict[str, Array]:
    if not looks_like_params(content):
        hint = "; it looks like a symbol file, which goes first" if content.lstrip()[:1] == b"{" else ""
        raise FormatError(f"{label} is not an MXNet parameter file{hint}")
    try:
        return without_prefixes(_npz(content) if content.startswith(_ZIP) else _container(_Reader(content)))
    except (ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"{label} is damaged: {error}. Copy or download it again.") from error


def without_prefixes(named: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    return {name[4:] if name.startswith(("arg:", "aux:")) else name: array for name, array in named}


class _Reader:
    """Checks every count against the bytes that are left, before anything is allocated."""

    def __init__(self, content: bytes) -> None:
        self._content, self._position = memoryview(content), 0

    def take(self, size: int) -> memoryview:
        start, left = self._position, len(self._content) - self._position
        if not 0 <= size <= left:
            raise ValueError(f"it is truncated: {size} bytes are due at offset {start}, and {left} are left")
        self._position += size
        return self._content[start : start + size]

    def number(self, code: str) -> int:
        return int(struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0])

    def shape(self, rank: int | None = None, code: str = "q") -> Shape:
        rank = self.number("i") if rank is None else rank
        if not 0 <= rank <= MAX_RANK:
            raise ValueError(f"an array claims rank {rank}")
        shape = tuple(self.number(code) for _ in range(rank))
        if min(shape, default=0) < 0:
            raise ValueError(f"an array claims the shape {shape}")
        return shape

    def array(self, type_code: int, shape: Shape) -> Array:
        if not 0 <= type_code < len(DTYPES):
            raise ValueError(f"an array has the unknown element type {type_code}")
        dtype = np.dtype(DTYPES[type_code])
        array = np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        return _from_bfloat16(array) if type_code == _BFLOAT16 else array.copy()


def _from_bfloat16(bits: Array) -> Array:
    return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def _container(reader: _Reader) -> list[tuple[str, Array]]:
    reader.take(16)
    arrays = [_record(reader) for _ in range(reader.number("Q"))]
    names = [str(reader.take(reader.number("Q")), "utf-8") for _ in range(reader.number("Q"))]
    if len(names) != len(arrays):
        raise ValueError(
            f"it has {len(arrays)} arrays and {len(names)} names, so none can be matched to the graph"
        )
    return [(name, array) for name, array in zip(names, arrays, strict=True) if array is not None]


def _record(reader: _Reader) -> Array | None:
    magic = reader.number("I")
    storage = reader.number("i") if magic in (_V2, _V3) else _DENSE
    if storage not in (_DENSE, _ROW_SPARSE, _CSR):
        raise ValueError(f"an array has the unknown storage type {storage}")
    if storage != _DENSE:
        reader.shape()  # The storage shape can be stale, so the indices' shape is used instead.
    has_magic = magic in (_V1, _V2, _V3)
    rank = reader.number("i") if has_magic else magic
    if rank == (-1 if magic == _V3 else 0):
        return None
    shape = reader.shape(rank, "q" if has_magic else "I")
    reader.take(8)  # The device that it was saved from.
    type_code = reader.number("i")
    if storage == _DENSE:
        return reader.array(type_code, shape)
    index_types = [(reader.number("i"), reader.shape()) for _ in range(storage)]
    stored = math.prod(index_types[-1][1])
    values = reader.array(type_code, (stored, *shape[1:]) if storage == _ROW_SPARSE else (stored,))
    return _dense(shape, values, *(reader.array(*index_type) for index_type in index_types))


def _dense(shape: Shape, values: Array, *indices: Array) -> Array:
    """`indices` is the rows of a row-sparse array, or the row starts and the columns of a CSR one."""
    if math.prod(shape) * values.itemsize > MAX_DENSE_BYTES:
        raise ValueError(f"a sparse array of shape {shape} is over the limit of {MAX_DENSE_BYTES >> 30} GiB")
    if any(index.dtype.kind not in "iu" or index.ndim != 1 or (index < 0).any() for index in indices):
        raise ValueError("a sparse array has malformed indices")
    dense = np.zeros(shape, values.dtype)
    if len(indices) == 2 and values.size:
        starts, columns = indices
        indices = (np.searchsorted(starts, np.arange(values.size), side="right") - 1, columns)
    try:
        if values.size:
            dense[indices] = values
    except IndexError as error:
        raise ValueError(f"a sparse array's indices lie outside its shape {shape}") from error
    return dense


def _npz(content: bytes) -> list[tuple[str, Array]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if sum(member.file_size for member in members) > MAX_DENSE_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_DENSE_BYTES >> 30} GiB")
        arrays = {member.filename[: -len(".npy")]: _npy(archive.read(member)) for member in members}
    for folder in [name[: -len("/format")] for name in arrays if name.endswith("/format")]:
        parts = {
            part: arrays.pop(f"{folder}/{part}", None) for part in ("shape", "data", "indptr", "indices")
        }
        shape, values, *indices = (part for part in parts.values() if part is not None)
        del arrays[f"{folder}/format"]
        arrays[folder] = _dense(tuple(int(size) for size in shape.ravel()), values, *indices)
    return list(arrays.items())


def _npy(content: bytes) -> Array:
    """numpy.load allocates whatever the header claims, so the data is sized against the bytes here."""
    bfloat16 = b"'<b2'" in content[:64]
    stream = io.BytesIO(content.replace(b"'<b2'", b"'<u2'", 1) if bfloat16 else content)
    npy: Any = np.lib.format
    try:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
    except (SyntaxError, TypeError, TokenError) as error:
        raise ValueError("an array's header is malformed") from error
    if dtype.kind not in "biufSU":
        raise ValueError(f"an array holds {dtype}, not numbers")
    array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(
        shape, order="F" if fortran_order else "C"
    )
    return _from_bfloat16(array) if bfloat16 else array.astype(dtype.newbyteorder("="), order="C")
