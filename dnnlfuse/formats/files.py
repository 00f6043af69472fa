"""Reading the user's files, with errors that name the file and the cause."""

from __future__ import annotations

import io
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import FormatError, InputError

HEAD_SIZE = 4096
"""Enough of a file's start to tell its kind."""

_LFS_POINTER = b"version https://git-lfs"
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)
_LONGEST_PATH = 4096


def as_path(given: str | os.PathLike[str]) -> Path:
    text = os.fsdecode(given)
    if not text or "\0" in text or len(text) > _LONGEST_PATH:
        raise InputError(f"{text!r:.60} is not a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises for an unknown user.


def read_bytes(path: Path) -> bytes:
    with _reading(path):
        return checked_content(path.read_bytes(), str(path))


def read_stream(stream: BinaryIO) -> bytes:
    if isinstance(stream, io.TextIOBase):
        raise InputError("the model's file is open as text; open it with mode 'rb'")
    try:
        content = stream.read()
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read the model's stream: {error}") from error
    if not isinstance(content, bytes | bytearray):
        raise InputError(f"the model's stream gives {type(content).__name__}; open it with mode 'rb'")
    if not content:
        raise FormatError(
            "the model's stream is empty or at its end; if it was written or read, call seek(0)"
        )
    return bytes(content)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """A regular file, to be read in parts. They belong together only if it stays the same meanwhile."""
    with _reading(path), path.open("rb") as stream:
        before = os.fstat(stream.fileno())
        checked_content(stream.read(HEAD_SIZE), str(path))
        stream.seek(0)
        yield stream
        after = os.fstat(stream.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise InputError(f"{path} changed while it was read; load it once it is written")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.is_char_device():
            raise InputError(f"cannot read {path}: it is a device, not a file")
        require_memory(path.stat().st_size, "it")
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except MemoryError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def checked_content(content: bytes, label: str) -> bytes:
    if not content:
        raise FormatError(f"{label} is empty; copy or download it again")
    if content.startswith(_LFS_POINTER):
        raise FormatError(f"{label} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if _WEB_PAGE.match(content):
        raise FormatError(f"{label} is a web page, not a model's file; download the raw file")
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
