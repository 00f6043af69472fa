"""Telling an ONNX file, and whether it can be read, without importing `onnx`."""

from __future__ import annotations

import importlib.util

from dnnlfuse.errors import UnsupportedError

SUFFIX = ".onnx"


def is_onnx(name: str, head: bytes) -> bool:
    """Writers put the IR version first: field 1, and a small number."""
    return name.lower().endswith(SUFFIX) or (head[:1] == b"\x08" and b"\x01" <= head[1:2] <= b"\x20")


def is_ort_format(head: bytes) -> bool:
    """A FlatBuffer, whose identifier follows the root's offset."""
    return head[4:8] == b"ORTM"


def require_onnx(label: str) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError(
            f"{label} needs the onnx package: run `pip install onnx`, or install dnnlfuse's extra `onnx`"
        )
