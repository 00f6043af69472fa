"""Parsing `.params`: MXNet's own container in each of its layouts, or the npz that 2.0 writes."""

from __future__ import annotations

import io
import math
import os
import struct
from collections.abc import Iterable
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import FormatError
from dnnlfuse.formats.archives import is_archive, unpack
from dnnlfuse.graph import Array, Shape
from dnnlfuse.graph.values import MAX_RANK
from dnnlfuse.mapping import Snapshot

CONTAINER_MAGIC = struct.pack("<Q", 0x112)
_NPY_MAGIC = b"\x93NUMPY"
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_BFLOAT16 = 12
# The index is MXNet's type code. bfloat16 is read as bits, and widened.
DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?", "<i2", "<u2", "<u4", "<u8", "<u2")


def parse_params(source: bytes | BinaryIO, label: str) -> dict[str, Array]:
    stream = io.BytesIO(source) if isinstance(source, bytes) else source
    is_container = stream.read(len(CONTAINER_MAGIC)) == CONTAINER_MAGIC
    stream.seek(0)
    try:
        with Snapshot() as snapshot:
            if is_container:
                return without_prefixes(_container(_Reader(stream, snapshot)))
            return without_prefixes(_npz(_members(stream.read(), label)))
    except (ValueError, OverflowError, MemoryError) as error:
        raise FormatError(f"{label} cannot be read: {error}. If it is damaged, copy it again.") from error


def _members(content: bytes, label: str) -> dict[str, bytes]:
    """Of what is no container, and so has to be an npz."""
    if content.startswith(_NPY_MAGIC):
        raise FormatError(f"{label} holds one array with no name; pass params={{name: numpy.load(path)}}")
    if not is_archive(label, content):
        hint = (
            "; it looks like a symbol file, which goes first"
            if b"{" in content[:8]
            else ", or it is damaged or cut short"
        )
        raise FormatError(f"{label} is not an MXNet parameter file{hint}")
    return unpack(content, label)


def without_prefixes(named: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for full_name, array in named:
        name = full_name[4:] if full_name.startswith(("arg:", "aux:")) else full_name
        if name in arrays and not np.array_equal(arrays[name], array, equal_nan=True):
            raise ValueError(f"it has two different arrays named {name!r}")
        arrays[name] = array
    return arrays


class _Reader:
    """Checks every count against the bytes that are left, before anything is allocated."""

    def __init__(self, stream: BinaryIO, snapshot: Snapshot) -> None:
        self._stream, self._snapshot = stream, snapshot
        self._position, self._end = 0, stream.seek(0, os.SEEK_END)
        stream.seek(0)

    def take(self, size: int) -> bytes:
        self._advance(size)
        if len(content := self._stream.read(size)) < size:
            raise ValueError("it was truncated while it was read")
        return content

    def _advance(self, size: int) -> None:
        start, left = self._position, self._end - self._position
        if not 0 <= size <= left:
            raise ValueError(f"it is truncated: {size} bytes are due at offset {start}, and {left} are left")
        self._position += size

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
        self._advance(size := math.prod(shape) * dtype.itemsize)
        array = self._snapshot.read(self._stream, size).view(dtype).reshape(shape)
        return _from_bfloat16(array) if type_code == _BFLOAT16 else array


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
    require_memory(math.prod(shape) * values.itemsize, f"a sparse array of shape {shape}")
    if any(index.dtype.kind not in "iu" or index.ndim != 1 or (index < 0).any() for index in indices):
        raise ValueError("a sparse array has malformed indices")
    dense = np.zeros(shape, values.dtype)
    if not values.size:
        return dense
    if len(indices) == 2:
        indices = (_rows(indices[0], values.size), indices[1])
    if values.shape != (*indices[-1].shape, *shape[len(indices) :]):
        raise ValueError(f"a sparse array's values do not fit its indices and its shape {shape}")
    try:
        dense[indices] = values
    except IndexError as error:
        raise ValueError(f"a sparse array's indices lie outside its shape {shape}") from error
    return dense


def _rows(starts: Array, count: int) -> Array:
    """The row of each value of a CSR array."""
    if not starts.size or starts[0] != 0 or starts[-1] != count or (starts[1:] < starts[:-1]).any():
        raise ValueError("a sparse array has malformed row starts")
    return np.asarray(np.searchsorted(starts, np.arange(count), side="right") - 1)


def _npz(members: dict[str, bytes]) -> list[tuple[str, Array]]:
    names = [name for name in members if name.endswith(".npy")]
    if members and not names:
        raise ValueError("it is a zip archive with no arrays (a packed checkpoint is the first argument)")
    contents = {name.removesuffix(".npy"): members.pop(name) for name in names}
    sparse = [name.removesuffix("/format") for name in contents if name.endswith("/format")]
    arrays = [(name, _npz_sparse(name, contents)) for name in sparse]
    return arrays + [(name, _npy(contents.pop(name))) for name in list(contents)]


def _npz_sparse(name: str, contents: dict[str, bytes]) -> Array:
    """Takes the array's parts out of `contents`."""
    is_csr = f"{name}/indptr" in contents
    keys = [f"{name}/{part}" for part in ("format", "shape", "data", *["indptr"] * is_csr, "indices")]
    if any(key not in contents for key in keys):
        raise ValueError(f"the sparse array {name!r} lacks a part")
    shape, values, *indices = map(_npy, [contents.pop(key) for key in keys][1:])
    if shape.dtype.kind not in "iu" or shape.ndim != 1 or not 0 < shape.size <= MAX_RANK:
        raise ValueError(f"the sparse array {name!r} has a malformed shape")
    return _dense(tuple(shape.tolist()), values, *indices)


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
    except (SyntaxError, TypeError, LookupError, RecursionError, TokenError) as error:
        raise ValueError("an array's header is malformed") from error
    if dtype.kind not in "biuf":
        raise ValueError(f"an array holds {dtype}, not numbers")
    array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(
        shape, order="F" if fortran_order else "C"
    )
    return _from_bfloat16(array) if bfloat16 else array.astype(dtype.newbyteorder("="), order="C")
