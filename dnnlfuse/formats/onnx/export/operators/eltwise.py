"""The eltwise table. A row that ONNX has no operator for is written by tracing its NumPy reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from dnnlfuse.formats.onnx.export.opsets import LOWEST_OPSET
from dnnlfuse.formats.onnx.export.traced import Traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import Value
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise


def _has_operator(row: Eltwise) -> bool:
    """Whether our opset has an operator that takes all of the row's parameters."""
    return (
        bool(row.onnx)
        and onnx.defs.has(row.onnx, LOWEST_OPSET)
        and len(row.onnx_attributes) == len(row.parameters)
    )


# Rows whose references are tuned for NumPy, or that other tools recognise in just this form.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "selu": lambda x: x.apply("Selu"),
    "gelu_erf": lambda x: x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5,
    "log_sigmoid": lambda x: -(-x).apply("Softplus"),
    "mish": lambda x: x * np.tanh(x.apply("Softplus")),
    "swish": lambda x, alpha: x * (x if alpha == 1 else x * alpha).apply("Sigmoid"),
    "clip": lambda x, a_min, a_max: (
        np.clip(x, a_min, a_max) if a_min <= a_max else ELTWISE["clip"].reference(x, a_min, a_max)
    ),
}
_EXACT_FOR_INTEGERS = frozenset(
    {
        "abs",
        "negative",
        "sign",
        "square",
        *(f"{name}_scalar" for name in ("add", "sub", "rsub", "mul", "max", "min")),
    }
)


def _clips_to_whole_numbers(row: Eltwise, bounds: Mapping[str, float]) -> bool:
    return row.name == "clip" and all(math.isinf(bound) or bound == int(bound) for bound in bounds.values())


def _row(row: Eltwise, out: Writer, x: Value, *, promote: str | None = None, **parameters: float) -> Operand:
    if x.dtype.kind != "f" and promote:
        x = out.cast(x, promote)
    elif x.dtype.kind != "f":
        x = out.cast(x, np.int64) if x.dtype == bool and parameters else x
        if row.name == "relu":
            return out("max_scalar", x, scalar=0)
        if row.name not in _EXACT_FOR_INTEGERS and not _clips_to_whole_numbers(row, parameters):
            # As the reference does: with a truncated scalar, in float64, and then truncated.
            parameters = {key: int(each) if key == "scalar" else each for key, each in parameters.items()}
            return out.cast(out(row.name, out.cast(x, np.float64), **parameters), x.dtype)
        if row.name == "clip":
            limits = np.iinfo(x.dtype)
            parameters = {key: min(max(each, limits.min), limits.max) for key, each in parameters.items()}
    if _has_operator(row):
        names = zip(row.onnx_attributes, row.parameters, strict=True)
        return out.emit(row.onnx, x, **{theirs: float(parameters[ours]) for theirs, ours in names})
    formula: Callable[..., Any] = _FORMULAS.get(row.name, row.reference)
    wide = out.cast(x, np.float32) if x.dtype == np.float16 else x
    try:
        result: Operand = formula(Traced(out, wide), **parameters).value
    except (TypeError, AttributeError) as error:
        raise NotImplementedError(f"there is no ONNX form of {row.name}") from error
    return result if wide is x else out.emit("Cast", result, to=element_type(x.dtype))


for _entry in ELTWISE.values():
    writes(_entry.name)(functools.partial(_row, _entry))
