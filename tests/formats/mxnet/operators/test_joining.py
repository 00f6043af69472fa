import numpy as np

from testkit.mxnet.operator_cases import assert_refused, case, check_against, check_exactly, over
from testkit.mxnet.operators import normal


@over(
    *(case("stack", (2, 3), (2, 3), (2, 3), axis=axis) for axis in (None, 1, 2, -1)),
    case("_npi_stack", (4,), axis=1),
    *(case("_npi_concatenate", (2, 3), (2, 3), axis=axis) for axis in (0, -1, "None")),
    *(
        case(f"_npi_{op}", shape, shape)
        for op in ("vstack", "hstack", "dstack", "column_stack")
        for shape in ((3,), (2, 3))
    ),
    case("broadcast_axis", (1, 3, 1), axis=2, size=4),
    case("broadcast_axes", (1, 3, 1), axis=(0, 2), size=(2, 4)),
    case("broadcast_to", (1, 3, 1), shape=(2, 0, 4)),
    case("broadcast_to", (1, 3), shape=(0, 0)),
    case("_npi_broadcast_to", (3, 1), shape=(2, 3, 4)),
    case("broadcast_like", (1, 3), (2, 3)),
    case("broadcast_like", (1, 3, 1), (5, 4), lhs_axes=(0, -1), rhs_axes=(-1, 0)),
    *(case("tile", (2, 3), reps=reps) for reps in (2, (1, 1), (3, 1), (2, 3), (2, 1, 2))),
    case("tile", (1, 3), reps=(4, 1)),
    case("tile", np.int32([1, 2]), reps=(2, 2)),
    *(case("repeat", (2, 1, 3), repeats=3, axis=axis) for axis in (None, 0, 1, -1)),
    case("_np_repeat", (2, 3), repeats=1),
)
def test_matches_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


def test_a_count_for_each_element():
    x = normal(2, 3)
    check_against(x.repeat((2, 0, 1), axis=1), "_npi_repeats", x, repeats=(2, 0, 1), axis=1)


@over(
    case("stack", (2, 3), (3, 2), because="may differ"),
    case("broadcast_to", (2, 3), shape=(4, 3), because="does not broadcast"),
    case("broadcast_to", (2, 3), shape=(2,), because="does not broadcast"),
    case("broadcast_axis", (2, 3), axis=0, size=4, because="does not broadcast"),
    case("tile", (2, 3), reps=(-1, 1), because="negative"),
    case("_npi_repeats", (2, 3), repeats=(1, 2), axis=1, because="2 counts for 3"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
