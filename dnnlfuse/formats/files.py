"""Reading the user's files, with errors that name the file and the cause."""

from __future__ import annotations

from pathlib import Path

from dnnlfuse.errors import FormatError, InputError

_LFS_POINTER = b"version https://git-lfs"


def read_bytes(path: Path) -> bytes:
    try:
        return checked_content(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def checked_content(content: bytes, label: str) -> bytes:
    if not content:
        raise FormatError(f"{label} is empty; copy or download it again")
    if content.startswith(_LFS_POINTER):
        raise FormatError(f"{label} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return content
