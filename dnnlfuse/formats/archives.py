"""Unpacking tar and zip archives in memory. No member becomes a file, and no link is followed."""

from __future__ import annotations

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import FormatError

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 2**34

_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
_CHUNK = 2**20
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(ValueError, LookupError, OverflowError, EOFError, OSError, RuntimeError, MemoryError),
)


def is_archive(name: str, content: bytes) -> bool:
    """One that was cut short may have only its name to show for it."""
    try:
        return name.lower().endswith(_SUFFIXES) or _reader_of(content) is not None
    except _DAMAGE:
        return True


def unpack(content: bytes, label: str) -> dict[str, bytes]:
    """The content of each regular file, by its path."""
    try:
        if not (members := _reader_of(content)):
            raise ValueError("it is not a whole tar or zip archive")
        return dict(members(io.BytesIO(content), _Limits()))
    except _DAMAGE as error:
        raise FormatError(
            f"{label} cannot be unpacked: {error}. If it is damaged or cut short, copy it again."
        ) from error


def _reader_of(content: bytes) -> Callable[[IO[bytes], _Limits], Iterator[tuple[str, bytes]]] | None:
    """A tar whose last member is a zip passes for a zip too, so tar goes first."""
    if tarfile.is_tarfile(io.BytesIO(content)):
        return _tar_members
    return _zip_members if zipfile.is_zipfile(io.BytesIO(content)) else None


class _Limits:
    """Each member's stated size is counted before it is read."""

    def __init__(self) -> None:
        self._members = self._bytes = 0

    def count(self, size: int, members: int = 1) -> None:
        self._members += members
        self._bytes += size
        if self._members > MAX_MEMBERS:
            raise ValueError(f"it has more than the limit of {MAX_MEMBERS} members")
        if size < 0 or self._bytes > MAX_UNPACKED_BYTES:
            raise ValueError(f"it claims to hold more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        require_memory(self._bytes, "its content")


def _zip_members(stream: IO[bytes], limits: _Limits) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            limits.count(member.file_size)
        for member in archive.infolist():
            if not member.is_dir():
                with archive.open(member) as file:
                    yield member.filename, file.read(member.file_size)


def _tar_members(stream: IO[bytes], limits: _Limits) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            limits.count(member.size)
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file.read()
        # The compression's checksum is verified only at the very end of the stream.
        while archive.fileobj and (padding := archive.fileobj.read(_CHUNK)):
            limits.count(len(padding), members=0)
