import numpy as np
import pytest

from testkit.mxnet.operator_cases import assert_refused, case, check_against, check_exactly, over

SHAPE = (3, 13, 4)
EXTREMES = np.int32([0, -(2**31), 2**31 - 1, 5])


@over(
    *(
        case(op, SHAPE, axis=axis, is_ascend=ascend)
        for op in ("sort", "argsort")
        for axis, ascend in [(None, None), (0, False), (-2, True), ("None", False)]
    ),
    case("argsort", SHAPE, dtype="int32"),
    case("sort", EXTREMES, is_ascend=False),
    case("topk", SHAPE),
    *(
        case("topk", SHAPE, ret_typ=result, outputs=1 + (result == "both"), **how)
        for result in ("value", "indices", "mask", "both")
        for how in ({"axis": 1, "k": 3}, {"k": 2, "is_ascend": True}, {"axis": "None", "k": 5})
    ),
    case("topk", SHAPE, k=0, axis=0, dtype="int32"),
)
def test_matches_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


@pytest.mark.parametrize("k", [2, 3, 40])
def test_ties_keep_their_order(k):
    scores = np.zeros(40, np.float32)
    scores[[30, 7]] = 1
    expected = [7, 30, *np.flatnonzero(scores == 0)][:k]
    check_against(np.float32(expected), "topk", scores, k=k)


@over(
    case("topk", (3,), k=4, because="4 elements of an axis that has 3"),
    case("topk", (3,), ret_typ="rank", because="ret_typ"),
    case("sort", (3,), axis=1, because="out of range"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
