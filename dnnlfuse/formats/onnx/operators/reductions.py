"""Reductions, running sums and softmax."""

from __future__ import annotations

import functools

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value

# The function that combines the elements, with those that come before and after it.
_REDUCTIONS = {
    **{name: (None, name.lower(), None) for name in ("Sum", "Mean", "Prod", "Max", "Min")},
    "L1": ("abs", "sum", None),
    "L2": ("square", "sum", "sqrt"),
    "SumSquare": ("square", "sum", None),
    "LogSum": (None, "sum", "log"),
}


def _reduced(
    build: Builder, attrs: Attributes, x: Value, axes: Value | None, function: str, keep: bool
) -> Value:
    empty_means_all = not attrs.flag("noop_with_empty_axes")
    if axes and not axes.constant:
        return build("reduce_along", x, axes, function=function, keep=keep, empty_means_all=empty_means_all)
    listed = tuple(axes.array().ravel().tolist()) if axes else attrs.integers("axes", ())
    return build(
        "reduce", x, function=function, axes=None if empty_means_all and not listed else listed, keep=keep
    )


def _reduction(before: str | None, function: str, after: str | None) -> Translate:
    def translate(build: Builder, attrs: Attributes, x: Value, axes: Value | None = None) -> Value:
        wide = build("widen", x) if after else x
        terms = build(before, wide) if before else wide
        result = _reduced(build, attrs, terms, axes, function, attrs.flag("keepdims", True))
        return build("cast_like", build(after, result), x) if after else result

    return translate


@translates("ReduceLogSumExp")
def log_sum_exp(build: Builder, attrs: Attributes, x: Value, axes: Value | None = None) -> Value:
    real = build("as_float", build("widen", x), dtype="float64")
    peak = build("finite", _reduced(build, attrs, real, axes, "max", keep=True))
    powers = build("exp", build("sub", real, peak))
    total = build("log", _reduced(build, attrs, powers, axes, "sum", attrs.flag("keepdims", True)))
    return build("cast_like", build("add", total, build("reshape_like", peak, total)), x)


def _arg_reduce(function: str, build: Builder, attrs: Attributes, x: Value) -> Value:
    op = "last_arg_reduce" if attrs.flag("select_last_index") else "arg_reduce"
    return build(op, x, function=function, axis=attrs.integer("axis", 0), keep=attrs.flag("keepdims", True))


def _running(op: str, build: Builder, attrs: Attributes, x: Value, axis: Value) -> Value:
    return build(op, x, axis, exclusive=attrs.flag("exclusive"), reverse=attrs.flag("reverse"))


def _softmax(op: str, build: Builder, attrs: Attributes, x: Value) -> Value:
    axis = attrs.integer("axis", -1 if attrs.opset >= 13 else 1)
    if attrs.opset >= 13 or axis == -1:
        return build(op, x, axis=axis)
    return build("over_trailing_axes", x, op=op, axis=axis)


for _name, _functions in _REDUCTIONS.items():
    translates(f"Reduce{_name}")(_reduction(*_functions))
for _name in ("CumSum", "CumProd"):
    translates(_name)(functools.partial(_running, f"{_name.lower()}_along"))
for _name in ("Max", "Min"):
    translates(f"Arg{_name}")(functools.partial(_arg_reduce, _name.lower()))
for _name, _op in {"Softmax": "softmax", "LogSoftmax": "precise_log_softmax", "Hardmax": "hardmax"}.items():
    translates(_name)(functools.partial(_softmax, _op))
