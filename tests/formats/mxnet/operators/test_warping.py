import pytest

from testkit.mxnet.operators import check_operator, normal

X = normal(2, 4, 6, 7)


def test_grids():
    check_operator("GridGenerator", normal(2, 6), transform_type="affine", target_shape=(4, 5))
    check_operator("GridGenerator", normal(2, 2, 4, 5), transform_type="warp")


def test_bilinear_sampler_within_and_beyond_the_image():
    check_operator("BilinearSampler", X, normal(2, 2, 9, 8))


def test_spatial_transformer():
    attrs = {"transform_type": "affine", "sampler_type": "bilinear", "target_shape": (5, 8)}
    check_operator("SpatialTransformer", X, normal(2, 6), **attrs)


@pytest.mark.parametrize("modulated", [False, True])
@pytest.mark.parametrize(
    ("output", "attrs"),
    [
        ((4, 6), {}),
        ((3, 7), {"stride": (2, 1), "pad": (1, 1), "dilate": (1, 2), "num_deformable_group": 2}),
        ((4, 6), {"num_group": 2}),
    ],
    ids=str,
)
def test_deformable_convolution(modulated, output, attrs):
    taps = 6 * attrs.get("num_deformable_group", 1)
    moves = [normal(2, 2 * taps, *output)] + [normal(2, taps, *output)] * modulated
    weight = normal(6, 4 // attrs.get("num_group", 1), 3, 2)
    op = f"_contrib_{'Modulated' * modulated}DeformableConvolution"
    check_operator(op, X, *moves, weight, normal(6), stored=2, kernel=(3, 2), num_filter=6, **attrs)
