"""Sequences with lengths of their own. Knowing that there is one for each, the composites need no size."""

from __future__ import annotations

import functools
from typing import Any

from dnnlfuse.formats.onnx.export.writer import Writer, writes_if_needed
from dnnlfuse.graph import Value


def _by_sample(op: str, out: Writer, x: Value, lengths: Value, *, time_axis: int, **attrs: Any) -> Value:
    lengths = out.value(lengths, [x.shape[1 - time_axis]])
    x = out.value(x, [lengths.shape[0] if axis == 1 - time_axis else None for axis in range(x.rank)])
    return out.spelled_out(op, x, lengths, time_axis=time_axis, **attrs)[0]


for _op in ("mask_sequences", "last_steps", "reverse_sequences"):
    writes_if_needed(_op)(functools.partial(_by_sample, _op))


@writes_if_needed("within_lengths")
def within_lengths(out: Writer, lengths: Value, data: Value, *, axis: int) -> Value:
    shape = list(data.shape)
    shape[axis] = 1
    counts = out("arange", count=data.shape[axis], dtype="int64", start=1)
    return out(
        "less_equal", out("along_axis", counts, data, axis=axis), out("reshape", lengths, shape=tuple(shape))
    )
