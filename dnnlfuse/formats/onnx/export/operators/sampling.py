"""Random numbers. A node keeps its seed, though each runtime makes other numbers of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.traced import Traced, traced
from dnnlfuse.formats.onnx.export.writer import Writer, element_type, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.sampling import Stream

# The operator that draws standard numbers, and the formula that takes those and the parameters.
_DISTRIBUTIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "normal": ("RandomNormalLike", lambda numbers, mean, scale: mean + scale * numbers),
    "uniform": ("RandomUniformLike", lambda numbers, low, high: low + (high - low) * numbers),
    "bernoulli": ("RandomUniformLike", lambda numbers, chance: numbers < chance),
}


@writes("draw")
def draw(
    out: Writer, *parameters: Value, distribution: str, shape: Shape, dtype: str, stream: Stream | None = None
) -> Value:
    if distribution not in _DISTRIBUTIONS:
        raise NotImplementedError(f"ONNX has no {distribution} distribution")
    (op, formula), real = _DISTRIBUTIONS[distribution], dtype if dtype == "float64" else "float32"
    model = out.emit("ConstantOfShape", out.vector(shape))
    numbers = out.value(
        out.emit(op, model, dtype=element_type(real), seed=stream and float(stream[0])), shape
    )
    return out.cast(out.value(formula(*traced(out, numbers, *parameters, dtype=real)).value, shape), dtype)


@writes("draw_classes")
def draw_classes(
    out: Writer, chances: Value, *, shape: Shape, dtype: str, stream: Stream | None = None
) -> list[Value]:
    *rows, count = chances.shape
    logits = np.log(Traced(out, chances).astype(np.float32).reshape(math.prod(rows), count)).value
    settings = {"sample_size": math.prod(shape), "seed": stream and float(stream[0])}
    classes = out.emit("Multinomial", logits, dtype=element_type(np.int64), **settings)
    drawn = classes, out.emit("GatherElements", logits, classes, axis=1)
    return [
        out.cast(out("reshape", out.value(part), shape=(*rows, *shape)), type)
        for part, type in zip(drawn, (dtype, chances.dtype.name), strict=True)
    ]


@writes_if_needed("dropout_if")
def dropout_if(
    out: Writer, x: Value, ratio: Value, training: Value, *, stream: Stream | None
) -> Sequence[str]:
    settings = (out("reshape", each, shape=()) for each in (ratio, training))
    return out.emit_many("Dropout", 2, x, *settings, seed=stream and int(stream[0]))
