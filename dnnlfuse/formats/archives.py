"""Unpacking tar and zip archives in memory. Nothing is written to disk, and no link is followed."""

from __future__ import annotations

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import FormatError

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 2**34

ZIP_MAGIC = b"PK"
_COMPRESSED_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar\0", 257
_GNU_TAR_MAGIC = b"ustar  \0"
_CHUNK = 2**20
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(ValueError, LookupError, OverflowError, EOFError, OSError, RuntimeError, MemoryError),
)


def is_archive(content: bytes) -> bool:
    is_plain_tar = content.startswith((_TAR_MAGIC, _GNU_TAR_MAGIC), _TAR_MAGIC_OFFSET)
    return is_plain_tar or content.startswith((ZIP_MAGIC, *_COMPRESSED_MAGIC))


def unpack(content: bytes, label: str) -> dict[str, bytes]:
    """The content of each regular file, by its path."""
    members = _zip_members if content.startswith(ZIP_MAGIC) else _tar_members
    try:
        return dict(members(io.BytesIO(content), _Allowance()))
    except _DAMAGE as error:
        raise FormatError(
            f"{label} cannot be unpacked: {error}. If it is damaged or cut short, copy it again."
        ) from error


class _Allowance:
    """Each member's stated size is counted before it is read."""

    def __init__(self) -> None:
        self._members = self._bytes = 0

    def spend(self, size: int, members: int = 1) -> None:
        self._members += members
        self._bytes += size
        if self._members > MAX_MEMBERS:
            raise ValueError(f"it has more than the limit of {MAX_MEMBERS} members")
        if size < 0 or self._bytes > MAX_UNPACKED_BYTES:
            raise ValueError(f"it claims to hold more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        require_memory(self._bytes, "its content")


def _zip_members(stream: IO[bytes], allowance: _Allowance) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            allowance.spend(member.file_size)
        for member in archive.infolist():
            if not member.is_dir():
                with archive.open(member) as file:
                    yield member.filename, file.read(member.file_size)


def _tar_members(stream: IO[bytes], allowance: _Allowance) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            allowance.spend(member.size)
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file.read()
        # The compression's checksum is verified only at the very end of the stream.
        while archive.fileobj and (padding := archive.fileobj.read(_CHUNK)):
            allowance.spend(len(padding), members=0)
