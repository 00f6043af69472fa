"""Resize, and its forerunner Upsample."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.operators.interpolation import ALIGNMENTS, CROP, FITS, ROUNDINGS


def _one_of(attrs: Attributes, key: str, options: Iterable[str], default: str) -> str:
    return attrs.choice(key, {option: option for option in options}, default)


@translates("Upsample")
def upsample(build: Builder, attrs: Attributes, x: Value, scales: Value | None = None) -> Value:
    rounding = attrs.choice(
        "mode", {"nearest": "ceil_if_shrinking", "linear": None, "bilinear": None}, "nearest"
    )
    scales = scales or build.constant(attrs.numbers("scales"), np.float32)
    return build("interpolate", x, None, scales, None, alignment="asymmetric", rounding=rounding)


@translates("Resize")
def resize(
    build: Builder,
    attrs: Attributes,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    if attrs.opset < 11:
        return upsample(build, attrs, x, roi)  # Its second input was the scales.
    linear = {key: attrs.flag(key) for key in ("antialias", "exclude_outside")}
    filters: dict[str, dict[str, Any]] = {
        "nearest": {"rounding": _one_of(attrs, "nearest_mode", ROUNDINGS, "round_prefer_floor")},
        "linear": linear,
        "cubic": {**linear, "cubic": attrs.number("cubic_coeff_a", -0.75)},
    }
    alignment = _one_of(attrs, "coordinate_transformation_mode", ALIGNMENTS, "half_pixel")
    return build(
        "interpolate",
        x,
        roi if alignment == CROP else None,
        scales,
        sizes,
        alignment=alignment,
        axes=attrs.integers("axes", ()) or None,
        fit=_one_of(attrs, "keep_aspect_ratio_policy", FITS, "stretch"),
        outside=attrs.number("extrapolation_value", 0.0),
        **attrs.choice("mode", filters, "nearest"),
    )
