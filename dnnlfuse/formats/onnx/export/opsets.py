"""The file's opset: the lowest that has what it needs. Writers spell their nodes as opset 17 does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from dnnlfuse.graph import Value

LOWEST_OPSET = 17
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


class OpsetNeeded(Exception):
    """The file must be written anew."""

    def __init__(self, opset: int) -> None:
        self.opset = opset


def first_opset_with(op: str) -> int:
    newest = onnx.defs.onnx_opset_version()
    if found := [opset for opset in range(LOWEST_OPSET, newest + 1) if onnx.defs.has(op, opset)]:
        return found[0]
    raise NotImplementedError(f"this release of the onnx package has no {op}")


def respelled(
    opset: int,
    op: str,
    inputs: Sequence[Any],
    attrs: dict[str, Any],
    constant: Callable[..., Value],
) -> tuple[Sequence[Any], dict[str, Any]]:
    """The node's inputs and attributes in a later opset."""
    attrs = dict(attrs)
    if opset >= 18 and op.startswith("Reduce") and "axes" in attrs:
        inputs = [*inputs, constant(attrs.pop("axes"), np.int64)]
    elif opset >= 20 and op == "DFT" and len(inputs) < 3:
        inputs = [*(*inputs, None)[:2], constant(attrs.pop("axis", 1), np.int64)]
    elif opset >= 20 and op == "GridSample" and "mode" in attrs:
        attrs["mode"] = _GRID_MODES.get(attrs["mode"], attrs["mode"])
    return inputs, attrs
