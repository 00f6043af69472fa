"""Operators on boxes and regions, and sampling an image at points."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operands import configured
from dnnlfuse.formats.onnx.operators.indexing import whole_number
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_HALF_PIXEL = {"half_pixel": True, "output_half_pixel": False}
_METHODS = {name: name.removeprefix("bi") for name in ("nearest", "linear", "bilinear", "cubic", "bicubic")}


@translates("NonMaxSuppression")
def non_max_suppression(
    build: Builder,
    attrs: Attributes,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
) -> Value:
    inputs = boxes, scores, iou_threshold or build.constant(0, "float32"), score_threshold
    limit = whole_number(build, max_output_boxes_per_class) if max_output_boxes_per_class else 0
    found = configured(
        build, "select_boxes", *inputs, outputs=2, limit=limit, centred=attrs.flag("center_point_box")
    )
    return build("leading", *found, axis=0)


@translates("RoiAlign")
def roi_align(build: Builder, attrs: Attributes, x: Value, rois: Value, batch_indices: Value) -> Value:
    usual = "half_pixel" if attrs.opset >= 16 else "output_half_pixel"
    return build(
        "pool_regions",
        x,
        build("regions_in", x, batch_indices, rois),
        pooling=attrs.choice("mode", {"avg": "roi_align", "max": "roi_align_max"}, "avg"),
        size=(attrs.integer("output_height", 1), attrs.integer("output_width", 1)),
        scale=attrs.number("spatial_scale", 1.0),
        samples=attrs.integer("sampling_ratio", 0) or None,
        half_pixel=attrs.choice("coordinate_transformation_mode", _HALF_PIXEL, usual),
    )


@translates("MaxRoiPool")
def max_roi_pool(build: Builder, attrs: Attributes, x: Value, rois: Value) -> Value:
    size, scale = attrs.integers("pooled_shape"), attrs.number("spatial_scale", 1.0)
    images, corners = build.add("split", [rois], {"axis": 1, "sizes": (1, 4)}, 2)
    regions = build("regions_in", x, build("squeeze", images, axes=(1,)), corners)
    return build("pool_regions", x, regions, pooling="roi_max_pool", size=size, scale=scale)


@translates("GridSample")
def grid_sample(build: Builder, attrs: Attributes, x: Value, grid: Value) -> Value:
    centres = attrs.flag("align_corners")
    beyond = {"zeros": "zeros", "border": "edge", "reflection": "reflect" if centres else "symmetric"}
    return build(
        "sample_grid",
        x,
        build("move_axes", grid, sources=(-1,), targets=(1,)),
        centres=centres,
        method=attrs.choice("mode", _METHODS, "linear"),
        beyond=attrs.choice("padding_mode", beyond, "zeros"),
    )
