"""The operators of MXNet's detectors, exported once and run at two sizes. Scores tie on purpose."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.mxnet.operators import normal
from testkit.onnx.round_trip import assert_round_trip


def check(op, *calls, outputs=1, **attrs):
    names = [f"input{at}" for at in range(len(calls[0]))]
    node = getattr(sym, op)(*map(sym.Variable, names), **attrs)
    model = dnnlfuse.load(sym.Group(node[at] for at in range(outputs)), {}, backend="REFERENCE")
    assert_round_trip(model, *(dict(zip(names, map(np.float32, call), strict=True)) for call in calls))


def chances(*shape):
    return np.round(1 / (1 + np.exp(-2 * normal(*shape, seed=2))), 2)


def boxes(*shape):
    corner = chances(*shape, 2) - 0.1
    return np.concatenate([corner, corner + np.abs(normal(*shape, 2)) / 4 + 0.01], axis=-1)


@pytest.mark.parametrize("attrs", [{}, {"format": "corner", "clip": 0.4, "std0": 0.1, "std3": 0.2}], ids=str)
def test_box_decode(attrs):
    check(
        "_contrib_box_decode", *((normal(batch, n, 4), boxes(1, n)) for batch, n in ((2, 9), (1, 4))), **attrs
    )


@pytest.mark.parametrize("form", ["corner", "center"])
def test_box_iou(form):
    check("_contrib_box_iou", (boxes(2, 5), boxes(7)), (0 * boxes(1, 3), 0 * boxes(2)), format=form)


@pytest.mark.parametrize("forms", [("corner", "center"), ("center", "corner")], ids=str)
def test_suppression_that_converts_boxes(forms):
    calls = (
        [np.concatenate([np.floor(3 * chances(*n, 1)), chances(*n, 1)[..., ::-1, :], boxes(*n)], -1)]
        for n in ((2, 60), (1, 5))
    )
    check(
        "_contrib_box_nms",
        *calls,
        id_index=0,
        topk=40,
        overlap_thresh=0.21,
        in_format=forms[0],
        out_format=forms[1],
    )


@pytest.mark.parametrize(
    "attrs",
    [
        {"threshold": 0.8, "clip": False, "variances": (0.3, 0.2, 0.1, 0.4)},
        {"nms_topk": 30, "nms_threshold": 0.2, "threshold": 0.6},
        {"force_suppress": True, "nms_threshold": 0.3},
        {"nms_threshold": 0, "threshold": 0.7},
        {"threshold": 2},
    ],
    ids=str,
)
def test_multibox_detection(attrs):
    calls = ((chances(batch, 4, n), normal(batch, 4 * n), boxes(1, n)) for batch, n in ((2, 120), (1, 11)))
    check("_contrib_MultiBoxDetection", *calls, **attrs)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"rpn_pre_nms_top_n": 90, "rpn_post_nms_top_n": 70, "threshold": 0.3, "rpn_min_size": 40},
        {"iou_loss": True, "rpn_pre_nms_top_n": -1, "rpn_post_nms_top_n": 20},
    ],
    ids=str,
)
def test_proposals(attrs):
    images = [[70, 90, 1.5], [80, 112, 0.7]]
    sizes = (2, 5, 7), (1, 6, 4)
    calls = ((chances(n, 24, *sides), normal(n, 48, *sides) / 3, images[:n]) for n, *sides in sizes)
    check("_contrib_MultiProposal", *calls, outputs=2, output_score=True, **attrs)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("ROIPooling", {}),
        ("_contrib_ROIAlign", {}),
        ("_contrib_ROIAlign", {"sample_ratio": 2, "aligned": True}),
        ("_contrib_ROIAlign", {"position_sensitive": True}),
    ],
    ids=str,
)
def test_regions(op, attrs):
    regions = np.column_stack([np.arange(14) % 3 - 1, 24 * boxes(14)])  # A third are fillers.
    calls = (normal(2, 12, 9, 13), regions), (normal(3, 6, 14, 5), regions[:4])
    check(op, *calls, pooled_size=(3, 2), spatial_scale=0.5, **attrs)
