"""Reading the user's files, with errors that name the file and the cause."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable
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


def write_atomically(path: Path, pieces: Iterable[bytes]) -> None:
    """Whatever happens, `path` holds its old content or all of the new."""
    target = path.resolve()  # Through a symbolic link, not over it.
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        try:
            with draft.open("xb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def starts_with(path: Path, magic: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(magic)) == magic
    except OSError:
        return False
