"""Operators that take part of a tensor, or extend it."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operands import configured, integers_or, required
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_PAD_MODES = {mode: mode for mode in ("constant", "reflect", "edge", "wrap")}


@translates("Slice")
def slice_(
    build: Builder,
    attrs: Attributes,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Sequence[Value]:
    return configured(
        build,
        "slice_clamped",
        x,
        starts=required("starts", integers_or(attrs, "starts", starts)),
        stops=required("ends", integers_or(attrs, "ends", ends)),
        axes=integers_or(attrs, "axes", axes),
        steps=steps,
    )


@translates("Split")
def split(build: Builder, attrs: Attributes, x: Value, split: Value | None = None) -> Sequence[Value]:
    axis, parts = attrs.integer("axis", 0), attrs.integer("num_outputs", attrs.declared_outputs)
    if parts != attrs.declared_outputs:
        raise ValueError(f"num_outputs is {parts}, but it has {attrs.declared_outputs} outputs")
    if sizes := integers_or(attrs, "split", split):
        return configured(build, "split", x, outputs=parts, axis=axis, sizes=sizes)
    op = "split_in_chunks" if attrs.opset >= 18 else "split_evenly"
    return build.add(op, [x], {"axis": axis, "parts": parts}, parts)


@translates("Pad")
def pad(
    build: Builder,
    attrs: Attributes,
    x: Value,
    pads: Value | None = None,
    constant_value: Value | None = None,
    axes: Value | None = None,
) -> Sequence[Value]:
    widths, mode = (
        required("pads", integers_or(attrs, "pads", pads)),
        attrs.choice("mode", _PAD_MODES, "constant"),
    )
    value = attrs.number("value", 0)
    return configured(build, "pad_axes", x, constant_value, widths=widths, axes=axes, mode=mode, value=value)


@translates("CenterCropPad")
def center_crop_pad(build: Builder, attrs: Attributes, x: Value, shape: Value) -> Sequence[Value]:
    return configured(build, "fit_centred", x, sizes=shape, axes=integers_or(attrs, "axes", None))
