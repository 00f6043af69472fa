import json

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.mxnet.operators import assert_gives, check_operator, normal


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape, np.float32)


def boxes(*shape):
    """Some reach beyond the unit square."""
    starts = uniform(*shape, 2) - 0.1
    return np.concatenate([starts, starts + uniform(*shape, 2, seed=1) / 3], axis=-1)


def detections(*shape):
    """Rows of class, score and box, with many tied scores."""
    classes, scores = np.floor(uniform(*shape, 1) * 4) - 1, np.round(uniform(*shape, 1, seed=1), 2) - 0.1
    return np.concatenate([classes, scores, boxes(*shape)], axis=-1)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"sizes": (0.2, 0.7), "ratios": (2, 1, 0.5), "clip": True},
        {"sizes": (0.3,), "ratios": (1, 3), "steps": (0.1, 0.3), "offsets": (0.2, 0.9)},
    ],
    ids=str,
)
def test_priors(attrs):
    check_operator("_contrib_MultiBoxPrior", normal(2, 3, 4, 7), **attrs)


def test_the_original_priors_ignore_the_aspect_of_the_image_and_the_first_ratio():
    node = sym.MultiBoxPrior(sym.Variable("x"), sizes=(0.5,), ratios=(9, 4))
    expected = [
        [0, 0.25, 0.5, 0.75],
        [-0.25, 0.375, 0.75, 0.625],
        [0.5, 0.25, 1, 0.75],
        [0.25, 0.375, 1.25, 0.625],
    ]
    assert_gives(node, {}, {"x": normal(1, 1, 1, 2)}, [np.float32([expected])])


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"threshold": 0.8, "clip": False, "variances": (0.3, 0.2, 0.1, 0.4)},
        {"nms_topk": 150, "nms_threshold": 0.2, "threshold": 0.6},
        {"force_suppress": True, "nms_threshold": 0.3, "background_id": 2},
        {"nms_threshold": 0, "nms_topk": 5, "threshold": 0.7},
        {"threshold": 2},
    ],
    ids=str,
)
def test_multibox_detection(attrs):
    scores = np.round(uniform(2, 4, 500), 2)
    check_operator("_contrib_MultiBoxDetection", scores, normal(2, 2000), boxes(1, 500), stored=1, **attrs)


def test_an_overlap_at_the_threshold_suppresses_in_multibox_detection_alone():
    pair, scores = np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.5]]]), np.float32([[[0, 0], [0.9, 0.8]]])
    check_operator("_contrib_MultiBoxDetection", scores, np.zeros((1, 8), np.float32), pair)
    check_operator("_contrib_box_nms", np.concatenate([scores.transpose(0, 2, 1), pair], axis=-1))


def test_multibox_target_is_refused_with_the_way_out(tmp_path):
    document = json.loads(sym.MultiBoxPrior(sym.Variable("x"), name="target").tojson())
    document["nodes"][-1]["op"] = "_contrib_MultiBoxTarget"
    (path := tmp_path / "ssd-symbol.json").write_text(json.dumps(document))
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"(?s)MultiBoxTarget.*outputs=.*training"):
        dnnlfuse.load(path, {})


@pytest.mark.parametrize(("op", "batch"), [("_contrib_Proposal", 1), ("_contrib_MultiProposal", 2)])
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"rpn_pre_nms_top_n": 200, "rpn_post_nms_top_n": 150, "threshold": 0.3},
        {"rpn_pre_nms_top_n": -1, "rpn_post_nms_top_n": 2000, "rpn_min_size": 40},
        {"iou_loss": True, "rpn_post_nms_top_n": 20},
        {"feature_stride": 12, "scales": (1, 2.5, 3), "ratios": (0.3, 1, 1.7, 3), "rpn_min_size": 4},
    ],
    ids=str,
)
def test_proposals(op, batch, attrs):
    stride = attrs.get("feature_stride", 16)
    images = np.float32([[8.5 * stride, 10.2 * stride, 1.5], [9 * stride, 12 * stride, 0.7]])[:batch]
    scores, deltas = np.round(uniform(batch, 24, 9, 12), 2), normal(batch, 48, 9, 12) / 3
    check_operator(op, scores, deltas, images, outputs=2, output_score=True, tolerance=1e-5, **attrs)


FEATURES = normal(2, 12, 9, 13)
REGIONS = np.float32(
    [
        *np.column_stack([np.arange(30) % 2, boxes(30) * 24]),
        [0, 1, 3, 9, 5],
        [1, -9, -7, 40, 30],
        [0, 50, 50, 60, 70],
        [1, -300, -200, 500, 100],
    ]
)
INVERTED = np.float32([[0, 9, 8, 3, 2], [1, 4, 4, 4, 4]])


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (7, 7)], ids=str)
@pytest.mark.parametrize("scale", [1, 0.5, 0.3])
def test_roi_pooling(size, scale):
    regions = np.float32([*REGIONS, *INVERTED, [-1, 0, 0, 5, 5]])
    check_operator("ROIPooling", FEATURES, regions, pooled_size=size, spatial_scale=scale)


@pytest.mark.parametrize("samples", [-1, 1, 3])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("position_sensitive", [False, True])
def test_roi_align(samples, aligned, position_sensitive):
    regions = REGIONS if aligned else np.float32([*REGIONS, *INVERTED])
    attrs = {"sample_ratio": samples, "aligned": aligned, "position_sensitive": position_sensitive}
    check_operator("_contrib_ROIAlign", FEATURES, regions, pooled_size=(3, 2), spatial_scale=0.5, **attrs)


@pytest.mark.parametrize("op", ["ROIPooling", "ROIAlign"])
def test_absurd_regions(op):
    node = getattr(sym, op)(sym.Variable("x"), sym.Variable("rois"), pooled_size=(2, 2), spatial_scale=1)
    model = dnnlfuse.load(node, {})
    absurd = [[-1, 0, 0, 5, 5], [0, *[np.nan] * 4], [0, 1e9, 1e9, 1e30, np.inf]]
    assert not model(FEATURES, np.float32(absurd)).any()
    assert model(FEATURES, np.zeros((0, 5))).shape == (0, 12, 2, 2)
    with pytest.raises(dnnlfuse.Error, match="image 2, but the batch has 2"):
        model(FEATURES, np.float32([[2, 0, 0, 5, 5]]))


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"overlap_thresh": 0.1, "id_index": 0},
        {"overlap_thresh": 0.3, "id_index": 0, "background_id": 1, "topk": 200},
        {"id_index": 0, "force_suppress": True, "valid_thresh": 0.4},
        {"valid_thresh": -1, "topk": 1},
        {"valid_thresh": 5},
        {"topk": 0},
        {"in_format": "center"},
        {"out_format": "center"},
        {"in_format": "center", "out_format": "center"},
    ],
    ids=str,
)
def test_box_nms(attrs):
    check_operator("_contrib_box_nms", detections(2, 900), **attrs)


@pytest.mark.parametrize("shape", [(40,), (2, 3, 40)], ids=str)
def test_box_nms_with_other_columns(shape):
    rows = detections(*shape)[..., [2, 3, 4, 5, 1, 1, 0]]
    check_operator("_contrib_box_nms", rows, coord_start=0, score_index=5, id_index=6, overlap_thresh=0.1)


@pytest.mark.parametrize("form", ["corner", "center"])
def test_box_iou(form):
    others = np.float32([*boxes(6), [0, 0, 0, 0], [0.9, 0.9, 0.1, 0.1]])
    check_operator("_contrib_box_iou", np.float32([others, boxes(8)]), others, format=form)


@pytest.mark.parametrize(
    "attrs",
    [{}, {"format": "corner", "clip": 0.2, "std0": 0.1, "std1": 2, "std2": 0.3, "std3": 0.4}],
    ids=str,
)
def test_box_decode(attrs):
    check_operator("_contrib_box_decode", normal(2, 9, 4), boxes(1, 9), stored=1, **attrs)
