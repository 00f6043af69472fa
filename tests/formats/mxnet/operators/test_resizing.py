import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.mxnet.operators import check_operator, normal

X = normal(2, 3, 6, 9)
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 14, 22, 3), np.uint8)


@pytest.mark.parametrize("scale", [1, 2, 3])
@pytest.mark.parametrize("mode", ["concat", "sum"])
@pytest.mark.parametrize("count", [1, 2])
def test_nearest_upsampling(scale, mode, count):
    parts = [X, normal(2, 3, 2, 3)][:count]
    check_operator(
        "UpSampling", *parts, scale=scale, sample_type="nearest", multi_input_mode=mode, num_args=count
    )


@pytest.mark.parametrize(("scale", "side"), [(1, 1), (2, 4), (3, 5), (4, 8)])
def test_bilinear_upsampling_uses_its_weight(scale, side):
    weight = normal(3, 1, side, side)
    check_operator(
        "UpSampling", X, weight, stored=1, scale=scale, sample_type="bilinear", num_filter=3, num_args=2
    )


@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize(
    "attrs",
    [
        {"height": 12, "width": 18},
        {"height": 1, "width": 4},
        {"height": 6, "width": 9},
        {"scale_height": 1.5, "scale_width": 0.7},
        {"mode": "odd_scale", "scale_height": 2, "scale_width": 2},
        {"mode": "like"},
        *({"mode": f"to_{parity}_{way}"} for parity in ("even", "odd") for way in ("down", "up")),
    ],
    ids=str,
)
def test_bilinear_resize(attrs, align_corners):
    like = [normal(1, 1, 7, 4)] if attrs.get("mode") == "like" else []
    check_operator(
        "_contrib_BilinearResize2D", X, *like, stored=len(like), align_corners=align_corners, **attrs
    )


@pytest.mark.parametrize("size", [(), 1, 3, (2, 3), (4, 5), (6, 2), (7, 20)], ids=str)
def test_adaptive_pooling(size):
    check_operator("_contrib_AdaptiveAvgPooling2D", X, output_size=size)


def test_an_absurd_size_is_refused_before_it_is_allocated():
    node = sym.UpSampling(sym.Variable("x"), scale=10**12, sample_type="nearest")
    with pytest.raises(dnnlfuse.Error, match="output size"):
        dnnlfuse.load(node, {}).run({"x": X})


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("interp", [0, 1])
@pytest.mark.parametrize(
    "attrs", [{"size": 9}, {"size": 19, "keep_ratio": True}, {"size": (11, 7)}, {"size": (50, 14)}], ids=str
)
def test_picture_resize(dtype, interp, attrs):
    check_operator("_image_resize", PICTURES.astype(dtype), interp=interp, **attrs)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("uint8", 1 / 150)], ids=["exact", "one level"]
)
@pytest.mark.parametrize(("interp", "size"), [(2, (30, 9)), (3, (9, 5)), (3, (11, 7))], ids=str)
def test_picture_resize_cubic_and_by_area(interp, size, dtype, tolerance):
    check_operator("_image_resize", PICTURES[0].astype(dtype), interp=interp, size=size, tolerance=tolerance)


@pytest.mark.parametrize("pictures", [PICTURES, PICTURES[0]], ids=["batch", "one"])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("_image_to_tensor", {}),
        ("_image_crop", {"x": 3, "y": 1, "width": 7, "height": 13}),
    ],
    ids=str,
)
def test_picture_transforms(op, attrs, pictures):
    check_operator(op, pictures, **attrs)


@pytest.mark.parametrize("op", ["_image_flip_left_right", "_image_flip_top_bottom"])
def test_pictures_flip_alike_alone_and_in_a_batch(op):
    model = check_operator(op, PICTURES[0])  # MXNet takes no batch.
    np.testing.assert_array_equal(model(PICTURES), [model(picture) for picture in PICTURES])


@pytest.mark.parametrize("x", [X, X[0]], ids=["batch", "one"])
@pytest.mark.parametrize("attrs", [{"mean": 0.5, "std": 2}, {"mean": (1, 2, 3), "std": (3, 2, 4)}], ids=str)
def test_picture_normalize(x, attrs):
    check_operator("_image_normalize", x, **attrs)
