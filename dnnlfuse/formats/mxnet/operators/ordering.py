"""Sorting. Given no axis, these work on the flattened data."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.formats.mxnet.operators.shapes import flat_without_axis
from dnnlfuse.graph import Builder, Value


def _sorted(build: Builder, data: Value, axis: int, k: int | None, ascending: bool) -> Sequence[Value]:
    return build.add("top_k", [data], {"axis": axis, "k": k, "largest": not ascending}, outputs=2)


def _lines(build: Builder, attrs: Attributes, data: Value) -> tuple[Value, int]:
    return flat_without_axis(build, data, attrs.integer_or_none("axis", -1))


@translates("sort _npi_sort")
def sort(build: Builder, attrs: Attributes, data: Value) -> Value:
    return _sorted(build, *_lines(build, attrs, data), None, attrs.flag("is_ascend", True))[0]


@translates("argsort _npi_argsort")
def argsort(build: Builder, attrs: Attributes, data: Value) -> Value:
    _, indices = _sorted(build, *_lines(build, attrs, data), None, attrs.flag("is_ascend", True))
    return build("cast", indices, dtype=attrs.dtype("dtype", "float32"))


@translates("topk _npx_topk")
def topk(build: Builder, attrs: Attributes, data: Value) -> Sequence[Value]:
    (lines, axis), k = _lines(build, attrs, data), attrs.integer("k", 1)
    values, indices = _sorted(build, lines, axis, k if k > 0 else None, attrs.flag("is_ascend"))
    numbers = build("cast", indices, dtype=attrs.dtype("dtype", "float32"))
    zeros, ones = build("full_like", lines, value=0), build("full_like", values, value=1)
    mask = build("reshape_like", build("scatter_elements", zeros, indices, ones, axis=axis), data)
    results = {"value": [values], "indices": [numbers], "both": [values, numbers], "mask": [mask]}
    return attrs.choice("ret_typ", results, "indices")
