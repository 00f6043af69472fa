"""The eltwise table. A row that ONNX has no operator for is written by tracing its NumPy reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin

from dnnlfuse.formats.onnx.export.assembly import OPSET
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import Value
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise


def _has_operator(row: Eltwise) -> bool:
    """Whether our opset has an operator that takes all of the row's parameters."""
    return (
        bool(row.onnx) and onnx.defs.has(row.onnx, OPSET) and len(row.onnx_attributes) == len(row.parameters)
    )


_UFUNCS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "greater": "Greater",
    "less": "Less",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    **{
        row.reference.__name__: row.onnx
        for row in ELTWISE.values()
        if isinstance(row.reference, np.ufunc) and _has_operator(row)
    },
}
_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "cbrt": lambda x: np.sign(x) * np.abs(x) ** (1 / 3),
}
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


class _Traced(NDArrayOperatorsMixin):
    """Stands for an array, and writes what NumPy is asked to do with it."""

    def __init__(self, out: Writer, operand: Operand, dtype: np.dtype[Any]) -> None:
        self.out, self.operand, self.dtype = out, operand, dtype

    def apply(self, op: str, *inputs: Any) -> _Traced:
        operands = (
            x.operand
            if isinstance(x, _Traced)
            else self.out("number_like", self.out.constant(0, self.dtype), value=x)
            for x in inputs or [self]
        )
        return _Traced(self.out, self.out.emit(op, *operands), self.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in _UFUNCS | _EQUIVALENTS:
            raise NotImplementedError(f"there is no ONNX form of {name}")
        return self.apply(_UFUNCS[name], *inputs) if name in _UFUNCS else _EQUIVALENTS[name](*inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> _Traced:
        if function not in (np.where, np.clip) or options:
            raise NotImplementedError(f"there is no ONNX form of {function.__name__}")
        return self.apply(function.__name__.capitalize(), *inputs)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("there is no ONNX form of this function")


def _row(row: Eltwise, out: Writer, x: Value, *, promote: str | None = None, **parameters: float) -> Operand:
    if x.dtype.kind != "f" and promote:
        x = out.cast(x, promote)
    elif x.dtype.kind != "f":
        if row.name not in _EXACT_FOR_INTEGERS:
            raise NotImplementedError(f"there is no ONNX form of {row.name} for {x.dtype}")
        x = out.cast(x, np.int64) if x.dtype == bool and parameters else x
    if _has_operator(row):
        names = zip(row.onnx_attributes, row.parameters, strict=True)
        return out.emit(row.onnx, x, **{theirs: float(parameters[ours]) for theirs, ours in names})
    formula: Callable[..., Any] = _FORMULAS.get(row.name, row.reference)
    wide = out.cast(x, np.float32) if x.dtype == np.float16 else x
    try:
        result: Operand = formula(_Traced(out, wide, wide.dtype), **parameters).operand
    except (TypeError, AttributeError) as error:
        raise NotImplementedError(f"there is no ONNX form of {row.name}") from error
    return result if wide is x else out.emit("Cast", result, to=element_type(x.dtype))


for _entry in ELTWISE.values():
    writes(_entry.name)(functools.partial(_row, _entry))
