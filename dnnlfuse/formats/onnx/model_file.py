"""Parsing an `.onnx` file, and reading the external data beside it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from dnnlfuse.errors import FormatError
from dnnlfuse.formats.folders import File


@dataclass(frozen=True)
class ModelFile:
    proto: onnx.ModelProto
    file: File | None = None

    @classmethod
    def parse(cls, file: File) -> ModelFile:
        try:
            proto = onnx.ModelProto.FromString(file.content)
        except (DecodeError, ValueError) as error:
            raise FormatError(
                f"{file} is not an ONNX file, or is cut short ({error}). Copy it again."
            ) from error
        if not proto.graph.output or not proto.opset_import:
            raise FormatError(f"{file} is not an ONNX file, or is cut short: it has no outputs or no opset")
        return cls(proto, file)

    @property
    def label(self) -> str:
        return str(self.file or "the ONNX model")

    def read_external(self, location: str, offset: int, length: int) -> bytes:
        try:
            with self._open(location) as data:
                size = data.seek(0, os.SEEK_END)
                if not 0 <= offset <= size - length:
                    raise ValueError(
                        f"{length} bytes are due at offset {offset} of {location!r}, which has {size}"
                    )
                data.seek(offset)
                return data.read(length)
        except OSError as error:
            raise ValueError(f"its external data {location!r} cannot be read: {error.strerror}") from error

    def _open(self, location: str) -> BinaryIO:
        if self.file is None:
            raise ValueError("its data is external; load the model by its path")
        model, relative = Path(self.file.path), PurePosixPath(location.replace("\\", "/"))
        if not model.is_file():  # It lies in an archive.
            for file in self.file.neighbours():
                if file.path == self.file.path.parent / relative:
                    return io.BytesIO(file.content)
            raise ValueError(f"its external data {location!r} is not beside it; unpack the archive")
        # A hub's cache keeps a model and its data as links into one folder of blobs.
        target, folders = (
            (model.parent / relative).resolve(),
            (model.parent.resolve(), model.resolve().parent),
        )
        if relative.is_absolute() or ".." in relative.parts or not any(map(target.is_relative_to, folders)):
            raise ValueError(
                f"its external data {location!r} lies outside the model's folder; move it inside"
            )
        if not target.is_file():
            raise ValueError(f"its external data {location!r} is missing; keep that file beside the model")
        return target.open("rb")
