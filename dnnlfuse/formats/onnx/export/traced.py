"""Writing formulas in NumPy's own words."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dnnlfuse.formats.onnx.export.writer import Operand, Writer
from dnnlfuse.graph import Value

_UFUNCS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "absolute": "Abs",
    "negative": "Neg",
    "rint": "Round",
    "isnan": "IsNaN",
    # These three are Python's &, | and ~, which stand for logic here.
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
    **{name: name.capitalize() for name in ("add", "greater", "less", "equal", "sign", "floor", "ceil")},
    **{name: name.capitalize() for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    "arctan": "Atan",
}


def _log1p(x: Any) -> Any:
    """The error of rounding 1 + x cancels in the ratio."""
    total = x + 1
    return np.where((total == 1) | (total == math.inf), x, np.log(total) * (x / (total - 1)))


_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": _log1p,
    "expm1": lambda x: np.where(np.abs(x) < 1, np.tanh(x * 0.5) * (np.exp(x) + 1), np.exp(x) - 1),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "cbrt": lambda x: np.sign(x) * np.abs(x) ** (1 / 3),
    "not_equal": lambda left, right: ~(left == right),
}


class Traced(NDArrayOperatorsMixin):
    """Stands for an array, and writes what NumPy is asked to do with it.

    Numbers, free sizes and arrays take the element type of the tensor that they meet.
    """

    def __init__(self, out: Writer, operand: Operand) -> None:
        self.out, self.value = out, out.value(operand)

    def apply(self, op: str, *inputs: Any, **attrs: Any) -> Any:
        """One of ONNX's operators, by default on this tensor alone."""
        inputs = inputs or (self,)
        dtypes = [x.value.dtype for x in inputs[op == "Where" :] if isinstance(x, Traced)]
        dtype = dtypes[0] if dtypes else np.dtype(np.float32)

        def operand(x: Any) -> Value:
            if isinstance(x, Traced):
                return x.value
            is_array = isinstance(x, np.ndarray | tuple | list)
            return self.out.constant(x, dtype) if is_array else self.out.number(x, dtype)

        return Traced(self.out, self.out.emit(op, *map(operand, inputs), **attrs))

    def through(self, op: str, *others: Traced, **attrs: Any) -> Any:
        """One of our operators."""
        return Traced(self.out, self.out(op, self.value, *(x.value for x in others), **attrs))

    def astype(self, dtype: Any) -> Any:
        return Traced(self.out, self.out.cast(self.value, dtype))

    def reshape(self, *shape: int) -> Any:
        return self.through("reshape", shape=shape)

    def transpose(self, *axes: int) -> Any:
        return self.through("transpose", axes=axes)

    def __getitem__(self, index: Any) -> Any:
        """By numbers, slices and None."""
        parts = index if isinstance(index, tuple) else (index,)
        result, axis = self, 0
        for part in parts:
            if part is None:
                result = result.through("expand_dims", axes=(axis,))
            elif not isinstance(part, slice):
                result = result.through("gather", Traced(self.out, self.out.constant(part)), axis=axis)
                continue
            elif (bounds := (part.start, part.stop, part.step)) != (None,) * 3:
                result = result.through("slice", axes=(axis,), bounds=(bounds,))
            axis += 1
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in _UFUNCS | _EQUIVALENTS:
            raise NotImplementedError(f"there is no ONNX form of {name}")
        return self.apply(_UFUNCS[name], *inputs) if name in _UFUNCS else _EQUIVALENTS[name](*inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function in (np.concatenate, np.stack):
            parts = (x.value for x in inputs[0])
            op = "stack" if function is np.stack else "concat"
            return Traced(self.out, self.out(op, *parts, axis=options.get("axis", 0)))
        if function not in (np.where, np.clip) or options:
            raise NotImplementedError(f"there is no ONNX form of {function.__name__}")
        return self.apply(function.__name__.capitalize(), *inputs)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("there is no ONNX form of this function")


def traced(out: Writer, *operands: Operand, dtype: Any = None) -> list[Any]:
    found = (Traced(out, x) for x in operands)
    return [x.astype(dtype) if dtype else x for x in found]


def counting(out: Writer, count: int, dtype: Any = np.int64) -> Any:
    """0, 1, 2 and so on."""
    return Traced(out, out("arange", count=count, dtype="int64")).astype(dtype)
