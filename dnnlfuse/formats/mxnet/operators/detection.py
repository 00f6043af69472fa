"""The operators of SSD and R-CNN. Those without `_contrib_` come from MXNet's examples, before March 2017."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_CENTRED = {"corner": False, "center": True}


def _limit(attrs: Attributes, key: str, default: int) -> int | None:
    limit = attrs.integer(key, default)
    return limit if limit > 0 else None


def _numbers(attrs: Attributes, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
    """As many as the default has."""
    numbers = attrs.numbers(key, default)
    if len(numbers) != len(default):
        raise ValueError(f"expected {len(default)} {key}, got {len(numbers)}")
    return numbers


@translates("_contrib_MultiBoxPrior _npx_multibox_prior")
def multibox_prior(build: Builder, attrs: Attributes, data: Value) -> Value:
    return _priors(build, attrs, data, original=False)


@translates("MultiBoxPrior")
def original_multibox_prior(build: Builder, attrs: Attributes, data: Value) -> Value:
    """Under this name the first ratio was always 1, and a width was a fraction of the image's width."""
    return _priors(build, attrs, data, original=True)


def _priors(build: Builder, attrs: Attributes, data: Value, original: bool) -> Value:
    sizes, ratios = attrs.numbers("sizes", (1.0,)), attrs.numbers("ratios", (1.0,))
    if not sizes or not ratios or min(ratios) <= 0:
        raise ValueError("expected at least one size and one ratio, and positive ratios")
    first, *others = map(math.sqrt, ratios)
    shapes = [(size, 1 if original else first) for size in sizes] + [(sizes[0], root) for root in others]
    steps = _numbers(attrs, "steps", (-1.0, -1.0))
    return build(
        "prior_boxes",
        data,
        extents=tuple((size * root, size / root) for size, root in shapes),
        widths_by_height=not original,
        steps=steps[::-1] if min(steps) > 0 else None,
        offsets=_numbers(attrs, "offsets", (0.5, 0.5))[::-1],
        clip=attrs.flag("clip"),
    )


@translates("_contrib_MultiBoxDetection MultiBoxDetection _npx_multibox_detection")
def multibox_detection(
    build: Builder, attrs: Attributes, cls_prob: Value, loc_pred: Value, anchor: Value
) -> Value:
    attrs.ignore("background_id")  # MXNet never reads it.
    overlap = np.float32(attrs.number("nms_threshold", 0.5))
    just_below = float(np.nextafter(overlap, np.float32(0)))  # Here an equal overlap suppresses too.
    return build(
        "detect_boxes",
        cls_prob,
        loc_pred,
        anchor,
        factors=_numbers(attrs, "variances", (0.1, 0.1, 0.2, 0.2)),
        clip=attrs.flag("clip", True),
        least_score=attrs.number("threshold", 0.01),
        candidates=_limit(attrs, "nms_topk", -1),
        threshold=just_below if 0 < overlap <= 1 else None,
        across_classes=attrs.flag("force_suppress"),
    )


@translates("_contrib_Proposal _contrib_MultiProposal Proposal MultiProposal")
def proposal(
    build: Builder, attrs: Attributes, cls_prob: Value, bbox_pred: Value, im_info: Value
) -> Sequence[Value]:
    stride = attrs.integer("feature_stride", 16)
    scales, ratios = attrs.numbers("scales", (4, 8, 16, 32)), attrs.numbers("ratios", (0.5, 1, 2))
    anchors = build("anchor_grid", cls_prob, stride=stride, scales=scales, ratios=ratios)
    how = {
        "stride": stride,
        "shift_corners": attrs.flag("iou_loss"),
        "least_side": attrs.integer("rpn_min_size", 16),
        "candidates": _limit(attrs, "rpn_pre_nms_top_n", 6000),
        "threshold": attrs.number("threshold", 0.7),
        "count": attrs.integer("rpn_post_nms_top_n", 300),
    }
    results = build.add("propose_regions", (cls_prob, bbox_pred, im_info, anchors), how, outputs=2)
    return results[: 1 + attrs.flag("output_score")]


def _pooled(build: Builder, attrs: Attributes, data: Value, rois: Value, **how: object) -> Value:
    size, scale = attrs.integers("pooled_size"), attrs.number("spatial_scale")
    return build("pool_regions", data, rois, size=size, scale=scale, **how)


@translates("ROIPooling _npx_roi_pooling")
def roi_pooling(build: Builder, attrs: Attributes, data: Value, rois: Value) -> Value:
    return _pooled(build, attrs, data, rois, pooling="roi_max_pool")


@translates("_contrib_ROIAlign ROIAlign")
def roi_align(build: Builder, attrs: Attributes, data: Value, rois: Value) -> Value:
    how = {
        "samples": _limit(attrs, "sample_ratio", -1),
        "half_pixel": attrs.flag("aligned"),
        "channels_per_bin": attrs.flag("position_sensitive"),
    }
    return _pooled(build, attrs, data, rois, pooling="roi_align", **how)


@translates("_contrib_box_nms _contrib_box_non_maximum_suppression _npx_box_nms box_nms")
def box_nms(build: Builder, attrs: Attributes, data: Value) -> Value:
    centred, centred_result = (attrs.choice(key, _CENTRED, "corner") for key in ("in_format", "out_format"))
    class_column = attrs.integer("id_index", -1)
    how = {
        "box_column": attrs.integer("coord_start", 2),
        "score_column": attrs.integer("score_index", 1),
        "class_column": class_column if class_column >= 0 else None,
        "background": attrs.integer("background_id", -1),
        "score_above": attrs.number("valid_thresh", 0.0),
        "candidates": _limit(attrs, "topk", -1),
        "threshold": attrs.number("overlap_thresh", 0.5),
        "across_classes": attrs.flag("force_suppress"),
        "centred": centred,
        "convert": centred != centred_result,
    }
    return build("suppress_rows", data, **how) if attrs.integer("topk", -1) else build("identity", data)


@translates("_contrib_box_iou _npx_box_iou box_iou")
def box_iou(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    return build("box_overlaps", lhs, rhs, centred=attrs.choice("format", _CENTRED, "corner"))


@translates("_contrib_box_decode _npx_box_decode box_decode")
def box_decode(build: Builder, attrs: Attributes, data: Value, anchors: Value) -> Value:
    clip = attrs.number("clip", -1.0)
    return build(
        "decode_boxes",
        data,
        anchors,
        factors=tuple(attrs.number(f"std{index}", 1.0) for index in range(4)),
        most_growth=clip if clip > 0 else None,
        centred=attrs.choice("format", _CENTRED, "center"),
    )
