"""Parsing an `.onnx` file, and reading the external data beside it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from dnnlfuse.errors import FormatError
from dnnlfuse.formats.folders import File
from dnnlfuse.formats.onnx.lifting import lift_tensors
from dnnlfuse.graph import Array
from dnnlfuse.mapping import Snapshot


@dataclass(frozen=True)
class ModelFile:
    proto: onnx.ModelProto
    snapshot: Snapshot
    file: File | None = None
    lifted: dict[bytes, Array] = field(default_factory=dict)
    """The bytes of each large tensor, by the ticket that it has as its `raw_data`."""

    @classmethod
    def parse(cls, file: File, snapshot: Snapshot) -> ModelFile:
        with file.open() as stream:
            content, lifted = lift_tensors(stream, snapshot)
        try:
            proto = onnx.ModelProto.FromString(content)
        except (DecodeError, ValueError) as error:
            raise FormatError(
                f"{file} is not an ONNX file, or is cut short ({error}). Copy it again."
            ) from error
        if not proto.graph.output or not proto.opset_import:
            raise FormatError(f"{file} is not an ONNX file, or is cut short: it has no outputs or no opset")
        return cls(proto, snapshot, file, lifted)

    @property
    def label(self) -> str:
        return str(self.file or "the ONNX model")

    def read_external(self, location: str, offset: int, length: int) -> Array:
        try:
            with self._open(location) as data:
                size = data.seek(0, os.SEEK_END)
                if not 0 <= offset <= size - length:
                    raise ValueError(
                        f"{length} bytes are due at offset {offset} of {location!r}, which has {size}"
                    )
                data.seek(offset)
                return self.snapshot.read(data, length)
        except OSError as error:
            raise ValueError(f"its external data {location!r} cannot be read: {error.strerror}") from error

    def _open(self, location: str) -> BinaryIO:
        if self.file is None or not self.file.has_folder:
            raise ValueError("its data is external; load the model by its path")
        model, relative = Path(self.file.path), PurePosixPath(location.replace("\\", "/"))
        if not model.is_file():  # It lies in an archive.
            for file in self.file.neighbours():
                if file.path == self.file.path.parent / relative:
                    return io.BytesIO(file.content)
            raise ValueError(f"its external data {location!r} is not beside it; unpack the archive")
        target = (model.parent / relative).resolve()
        if (
            relative.is_absolute()
            or ".." in relative.parts
            or not _belongs_to(model, model.parent / relative)
        ):
            raise ValueError(
                f"its external data {location!r} lies outside the model's folder; move it inside"
            )
        if not target.is_file():
            raise ValueError(f"its external data {location!r} is missing; keep that file beside the model")
        return target.open("rb")


def _belongs_to(model: Path, data: Path) -> bool:
    """Whether the model may read this path. A stranger's link must not lead it to some other file."""
    folder = model.parent.resolve()
    if _is_inside(data.resolve(), [folder, model.resolve().parent]):
        return True
    # Hugging Face's cache: <cache>/<repository>/snapshots/ holds links to <repository>/blobs/, whose entries
    # are files, or links into the <cache>/blobs/ that all repositories share.
    repository = next((above.parent for above in folder.parents if above.name == "snapshots"), None)
    if repository is None or not data.is_symlink():
        return False
    first_hop = (data.parent / data.readlink()).parent.resolve()
    stores = [repository / "blobs", repository.parent / "blobs"]
    return all(_is_inside(path, stores) for path in (model.resolve(), first_hop, data.resolve()))


def _is_inside(path: Path, folders: list[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
