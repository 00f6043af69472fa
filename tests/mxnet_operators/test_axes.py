import numpy as np

from testkit.operator_cases import assert_refused, case, check_exactly, over
from testkit.operators import normal

HALF = normal(2, 3).astype(np.float16)


@over(
    *(case("expand_dims", (2, 3), axis=axis) for axis in (0, 1, 2, -1, -3)),
    *(case("squeeze", (1, 3, 1, 2), axis=axis) for axis in (None, 0, -2, (2, 0))),
    case("squeeze", (1, 1)),
    case("_np_squeeze", (1, 3, 1), axis=-1),
    case("SwapAxis", (2, 3, 4)),
    case("SwapAxis", (2, 3, 4), dim1=2),
    case("swapaxes", (2, 3, 4), dim1=-1, dim2=1),
    case("_np_moveaxis", (2, 3, 4, 5), source=(0, -1), destination=(2, 1)),
    case("_np_atleast_2d", (3,), (2, 3, 4), outputs=2),
    case("_np_atleast_3d", (3,), (2, 3), outputs=2),
    case("reshape_like", (2, 6), (3, 4)),
    case("reshape_like", (30, 7), (15, 2, 4), lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2),
    case("reshape_like", (2, 3, 5), (4, 15), lhs_begin=-2, rhs_begin=-1),
    *(case("depth_to_space", (2, 36, 2, 3), block_size=size) for size in (1, 2, 3)),
    *(case("space_to_depth", (2, 2, 6, 12), block_size=size) for size in (1, 2, 3)),
    case("cast_storage", (2, 3), stype="default"),
    case("_identity_with_attr_like_rhs", (2, 3), (2, 3)),
    case("amp_multicast", HALF, (4,), num_outputs=2, outputs=2),
    case("amp_multicast", HALF, HALF, num_outputs=2, outputs=2),
    case("amp_multicast", HALF, np.float32([1, 0.5]), num_outputs=2, cast_narrow=True, outputs=2),
)
def test_matches_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


@over(
    case("expand_dims", (2, 3), axis=3, because="out of range"),
    case("squeeze", (2, 1), axis=0, because="size is not 1"),
    case("squeeze", (2, 1), axis=(1, -1), because="twice"),
    case("reshape_like", (2, 3), (4,), because="do not fill"),
    case("depth_to_space", (1, 6, 2, 2), block_size=2, because="6 channels"),
    case("space_to_depth", (1, 1, 3, 2), block_size=2, because="3 by 2"),
    case("space_to_depth", (1, 1, 2, 2), block_size=0, because="positive block"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
