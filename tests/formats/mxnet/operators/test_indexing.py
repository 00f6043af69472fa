import numpy as np

from testkit.mxnet.operator_cases import assert_refused, case, check_against, check_exactly, over
from testkit.mxnet.operators import normal

WILD = np.float32([[0, 2.9, -1], [7, -0.5, -6]])
POINTS = np.float32([[1, 0, 1], [2, 0, 1]])


@over(
    case("Embedding", WILD, (5, 4), input_dim=5, output_dim=4, stored=1),
    case("_npx_embedding", np.int32([4, 0]), (5, 4), input_dim=5, output_dim=4, sparse_grad=False),
    *(case("take", (3, 4, 5), WILD, axis=axis, mode=mode) for axis in (0, -1) for mode in (None, "wrap")),
    case("_npi_take", (3, 4), np.int64([3, 0]), axis=1, mode="raise"),
    case("batch_take", (3, 4), np.int32([3, -1, 9])),
    *(case("pick", (2, 3, 4), WILD, mode=mode) for mode in ("clip", "wrap")),
    case("pick", (2, 4, 3), WILD, axis=1, keepdims=True),
    case("pick", (4, 2, 3), WILD[None], axis=0),
    case("pick", (4,), np.float32([2])),
    case("one_hot", WILD, depth=4),
    case("one_hot", np.int32([2, 0]), depth=3, on_value=5, off_value=-1, dtype="int32"),
    case("gather_nd", (2, 3), POINTS),
    case("gather_nd", (2, 3, 4), POINTS - 2),
    case("gather_nd", (3, 4), POINTS[None]),
    case("scatter_nd", (3,), POINTS, shape=(2, 3)),
    case("scatter_nd", np.int32([[1, 2], [3, 4], [5, 6]]), POINTS, shape=(2, 3, 2)),
    case("_ravel_multi_index", POINTS, shape=(2, 5)),
    case("_unravel_index", np.float32([0, 7, 23]), shape=(2, 3, 4)),
    case("_contrib_index_copy", (4, 2), np.int32([3, 1]), (2, 2)),
)
def test_matches_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


def test_unravel_a_matrix_of_positions():
    """MXNet 1.9 reads any tensor as a vector here, and loses elements; MXNet 2 follows NumPy."""
    positions = np.int32([[5, 1]])
    check_against(np.int32(np.unravel_index(positions, (2, 3))), "_unravel_index", positions, shape=(2, 3))


def test_sparse_embedding_is_a_lookup():
    table = normal(5, 2)
    check_against(
        table[[3, 1]], "_contrib_SparseEmbedding", np.float32([3, 1]), table, input_dim=5, output_dim=2
    )


@over(
    case("Embedding", WILD, (4, 4), input_dim=5, output_dim=4, because=r"weight has shape \(4, 4\)"),
    case("take", (3,), WILD, mode="raise", because="outside its table"),
    case("pick", (2, 3), WILD, because="do not fill"),
    case("gather_nd", (2, 2), POINTS, because="(out of bounds|outside its table)"),
    case("gather_nd", (4,), POINTS, because="do not fit"),
    case("scatter_nd", (4,), POINTS, shape=(2, 3), because="updates has shape"),
    case("one_hot", WILD, depth=-1, because="negative"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
