"""Files in a folder or in an archive, alike to every front end."""

from __future__ import annotations

import io
import itertools
import math
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from dnnlfuse.errors import InputError, some_of
from dnnlfuse.formats.archives import MAX_MEMBERS, unpack
from dnnlfuse.formats.files import HEAD_SIZE, checked_content, opened, read_bytes, read_stream

MAX_FOLDER_DEPTH = 8


@dataclass(frozen=True)
class File:
    path: PurePosixPath
    """What to call it in messages. That of an archive's member continues the archive's own."""
    read: Callable[[], bytes]
    neighbours: Callable[[], Iterable[File]]
    """The files of the same folder, this one among them."""
    source: Path | None = None
    """None for an archive's member, and for what was given in memory."""
    has_folder: bool = True

    def open(self) -> AbstractContextManager[BinaryIO]:
        """A stream that can seek. A pipe cannot, so it is read whole."""
        if self.source and os.path.isfile(self.source):  # noqa: PTH113 - Path's own may raise.
            return opened(self.source)
        return io.BytesIO(self.content)

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_SIZE)

    @cached_property
    def content(self) -> bytes:
        return self.read()

    @cached_property
    def name(self) -> str:
        """With composed accents, which macOS stores apart."""
        return unicodedata.normalize("NFC", self.path.name)

    def __str__(self) -> str:
        return str(self.path)


def on_disk(path: Path) -> File:
    return File(
        PurePosixPath(path), partial(read_bytes, path), partial(in_folder, path.parent, depth=0), path
    )


def in_memory(given: bytes | bytearray | memoryview | BinaryIO) -> File:
    """A stream is read from where it stands. If it is a file on disk, it keeps that file's neighbours."""
    if isinstance(given, bytes | bytearray | memoryview):
        content, name, label = bytes(given), None, "the model given as bytes"
    else:
        content, name, label = read_stream(given), getattr(given, "name", None), "the model given as a stream"
    if isinstance(name, str | os.PathLike) and os.path.isfile(name):  # noqa: PTH113
        return replace(on_disk(Path(name)), read=partial(checked_content, content, str(name)), source=None)
    return File(PurePosixPath(label), partial(checked_content, content, label), list, has_folder=False)


def visible_files(
    folder: Path,
    depth: float = math.inf,
    follow_links: bool = False,
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[Path]:
    """Of a folder, and of those inside it down to `depth`. No folder is visited twice."""
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=follow_links):
        is_new = (real := os.path.realpath(parent)) not in visited
        visited.add(real)
        goes_on = is_new and len(Path(parent).parts) - len(folder.parts) < depth
        folders[:] = sorted(name for name in folders if goes_on and not _is_litter(name))
        yield from (Path(parent, name) for name in sorted(names) if is_new and not _is_litter(name))


def in_folder(folder: Path, depth: int = MAX_FOLDER_DEPTH) -> list[File]:
    paths = list(itertools.islice(visible_files(folder, depth), MAX_MEMBERS + 1 if depth else None))
    if depth and len(paths) > MAX_MEMBERS:
        raise InputError(f"{folder} holds more than {MAX_MEMBERS} files; name the model's own file")
    return list(map(on_disk, paths))


def in_archive(archive: File) -> list[File]:
    def inside(folder: PurePosixPath) -> list[File]:
        return [file for file in files if file.path.parent == folder]

    files = []
    for name, content in unpack(archive.content, str(archive)).items():
        member = PurePosixPath(name.replace("\\", "/").lstrip("/"))
        if not any(map(_is_litter, member.parts)):
            path = archive.path / member
            read = partial(checked_content, content, str(path))
            files.append(File(path, read, partial(inside, path.parent)))
    return files


def only(files: Sequence[File], owner: object, what: str, way_out: str) -> File:
    """The one candidate. `owner` is the folder or archive that was searched."""
    if not files:
        raise InputError(f"{owner} holds no {what}")
    if len(files) > 1:
        raise InputError(f"{owner} holds more than one {what} ({some_of(list(map(str, files)))}); {way_out}")
    return files[0]


def _is_litter(name: str) -> bool:
    """Hidden files, among them the `._` twin that macOS gives each file."""
    return (name.startswith(".") and name != "..") or name == "__MACOSX"
