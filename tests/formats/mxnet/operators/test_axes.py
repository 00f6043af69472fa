import numpy as np
import pytest

from dnnlfuse import sym
from testkit.mxnet.operator_cases import assert_refused, case, check_exactly, over
from testkit.mxnet.operators import assert_gives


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
    case("amp_multicast", (2, 3), (4,), num_outputs=2, outputs=2),
)
def test_matches_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


@pytest.mark.parametrize(("narrow", "common"), [(False, np.float32), (True, np.float16)])
def test_multicast_of_mixed_types(narrow, common):
    """MXNet's CPU build cannot run this with float16."""
    feeds = {"half": np.float16([1.5]), "single": np.float32([2, 0.5]), "whole": np.int32([3])}
    inputs = (sym.Variable(name, feed.dtype) for name, feed in feeds.items())
    node = sym.amp_multicast(*inputs, num_outputs=3, cast_narrow=narrow)
    expected = [feeds["half"].astype(common), feeds["single"].astype(common), feeds["whole"]]
    assert_gives(sym.Group(node[index] for index in range(3)), {}, feeds, expected)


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
