"""Products of tensors, and attention."""

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet.numpy_forms import check_numpy_form, check_result
from testkit.mxnet.operators import check_operator, normal

each_transposition = pytest.mark.parametrize(
    "flags", [{"transpose_a": a, "transpose_b": b} for a in (False, True) for b in (False, True)], ids=str
)


@each_transposition
@pytest.mark.parametrize("shape", [(3, 3), (3, 2, 3)])
def test_dot(flags, shape):
    check_operator("dot", normal(*shape), normal(*shape, seed=1), stored=1, **flags)


@pytest.mark.parametrize(("left", "right"), [((4,), (4,)), ((3, 4), (4,)), ((4,), (4, 3))])
def test_dot_with_vectors(left, right):
    check_operator("dot", normal(*left), normal(*right, seed=1))


@each_transposition
@pytest.mark.parametrize("batch", [(2,), (2, 3)])
def test_batch_dot(flags, batch):
    left, right = (5, 4) if flags["transpose_a"] else (4, 5), (6, 5) if flags["transpose_b"] else (5, 6)
    check_operator("batch_dot", normal(*batch, *left), normal(*batch, *right), **flags)


@each_transposition
@pytest.mark.parametrize("axis", [-2, 0, 1])
def test_gemm(flags, axis):
    a, b, c = (normal(3, 3, 3, 3, seed=seed) for seed in range(3))
    check_operator("_linalg_gemm2", a, b, alpha=0.5, axis=axis, **flags)
    check_operator("_linalg_gemm", a, b, c, alpha=2, beta=-0.5, axis=axis, **flags)


@pytest.mark.parametrize("transpose", [False, True])
def test_syrk(transpose):
    check_operator("_linalg_syrk", normal(2, 3, 4), transpose=transpose, alpha=1.5)


@pytest.mark.parametrize(
    ("left", "right"),
    [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 5)), ((2, 3, 4), (4, 5)), ((2, 1, 3, 4), (3, 4, 5))],
)
def test_numpy_dot_and_matmul(left, right):
    a, b = normal(*left), normal(*right, seed=1)
    check_numpy_form("_np_dot", a, b)
    check_result("_npi_matmul", a, b, expected=a @ b)


def test_tensordot():
    a = normal(2, 3, 4)
    check_numpy_form("_npi_tensordot", a, normal(4, 5, 2), a_axes_summed=(2, 0), b_axes_summed=(0, 2))
    for count in (0, 2):
        check_numpy_form("_npi_tensordot_int_axes", a, normal(3, 4, 5), axes=count)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("kj,ji", [(2, 3), (3, 4)]),
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij->i", [(3, 4), (3, 1)]),
        ("i,j->ji", [(3,), (4,)]),
        ("iji->ji", [(3, 2, 3)]),
        ("ii", [(3, 3)]),
        ("ij,kl->", [(2, 3), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    check_result("_npi_einsum", *arrays, subscripts=equation, expected=np.einsum(equation, *arrays))


def test_einsum_is_spelled_as_in_mxnet():
    check_numpy_form("_npi_einsum", normal(2, 3), normal(3, 4), subscripts="ij,jk->ki", optimize=1)


@pytest.mark.parametrize(
    ("equation", "cause"),
    [("ij", "for 1 operands"), ("ij,ik", "cannot be paired"), ("ij,jk->z", "unknown"), ("i,jk", "rank 2")],
)
def test_a_bad_equation_is_refused(equation, cause):
    with pytest.raises(dnnlfuse.Error, match=cause):
        check_result("_npi_einsum", normal(2, 3), normal(3, 4), subscripts=equation, expected=normal(2, 4))


@pytest.mark.parametrize(("batch", "heads"), [(1, 1), (2, 3)])
def test_interleaved_attention(batch, heads):
    op, width = "_contrib_interleaved_matmul_", heads * 4
    check_operator(op + "selfatt_qk", normal(5, batch, 3 * width), heads=heads)
    check_operator(
        op + "selfatt_valatt", normal(5, batch, 3 * width), normal(batch * heads, 5, 5), heads=heads
    )
    check_operator(op + "encdec_qk", normal(5, batch, width), normal(7, batch, 2 * width), heads=heads)
    check_operator(
        op + "encdec_valatt", normal(7, batch, 2 * width), normal(batch * heads, 5, 7), heads=heads
    )


def test_div_sqrt_dim():
    check_operator("_contrib_div_sqrt_dim", normal(2, 3, 5))
