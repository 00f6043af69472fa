"""Functions of one tensor, of two, and of a tensor and a number."""

import math

import numpy as np
import pytest

from dnnlfuse.graph import special_functions
from testkit.mxnet.numpy_forms import check_numpy_form, check_result
from testkit.mxnet.operators import check_operator, normal

HALVES = np.arange(-12, 12, dtype=np.float32).reshape(4, 6) / 4
WHOLE = np.arange(-12, 12, dtype=np.int32).reshape(4, 6)


@pytest.mark.parametrize("op", ["round", "rint", "fix", "trunc", "floor", "ceil", "sign", "_npi_rint"])
def test_rounding_at_ties(op):
    check_operator(op, HALVES, tolerance=0)


@pytest.mark.parametrize("decimals", [0, 1, -1])
def test_around(decimals):
    check_numpy_form("_npi_around", HALVES * 10**-decimals * 3, decimals=decimals)


@pytest.mark.parametrize("scalar", [0.5, 1, 3])
def test_smooth_l1(scalar):
    check_operator("smooth_l1", HALVES, scalar=scalar)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-7), (np.float64, 1e-14)])
def test_erf_is_accurate_everywhere(dtype, error):
    x = np.concatenate([np.linspace(-7, 7, 5001), [1e-20, 1e30, math.inf, -math.inf, math.nan]]).astype(dtype)
    np.testing.assert_allclose(special_functions.erf(x), [math.erf(point) for point in x], rtol=error)


def test_erfinv_inverts_erf():
    x = np.linspace(-3.5, 3.5, 701)
    found = special_functions.erfinv(np.array([math.erf(point) for point in x]))
    np.testing.assert_allclose(found, x, atol=1e-9)


def test_gamma_on_both_sides_of_zero():
    x = np.linspace(-9.95, 30.05, 401)
    np.testing.assert_allclose(special_functions.gamma(x), [math.gamma(point) for point in x], rtol=1e-11)
    slope = [(math.lgamma(point + 1e-6) - math.lgamma(point - 1e-6)) / 2e-6 for point in x]
    np.testing.assert_allclose(special_functions.digamma(x), slope, atol=1e-6)


@pytest.mark.parametrize("stem", ["mod", "hypot", "power", "maximum", "minimum", "div"])
def test_binary(stem):
    check_operator(f"broadcast_{stem}", HALVES, HALVES[1:3, None] * 2)
    check_operator(f"_{stem.title()}", HALVES, HALVES[::-1] * 4)


@pytest.mark.parametrize("stem", ["mod", "maximum", "add"])
def test_binary_on_integers(stem):
    check_operator(f"broadcast_{stem}", WHOLE, WHOLE[1:3, None], tolerance=0)


def test_integer_division_rounds_towards_zero():
    check_operator("broadcast_div", WHOLE, np.array([[5], [-5], [2], [-2]], np.int32), tolerance=0)


@pytest.mark.parametrize("scalar", [-1.5, 0, 2])
@pytest.mark.parametrize("op", ["_mod_scalar", "_rmod_scalar", "_hypot_scalar", "_RPowerScalar"])
def test_with_a_number(op, scalar):
    check_operator(op, HALVES, scalar=scalar)


@pytest.mark.parametrize(("scalar", "is_int"), [(5, True), (2.5, True), (2.5, False)])
@pytest.mark.parametrize(
    "op", ["_plus_scalar", "_mul_scalar", "_div_scalar", "_mod_scalar", "_npi_add_scalar"]
)
def test_integers_with_a_number(op, scalar, is_int):
    check_operator(op, WHOLE, scalar=scalar, is_int=is_int)


@pytest.mark.parametrize("stem", ["mod", "hypot", "arctan2", "copysign", "true_divide", "power"])
def test_numpy_binary(stem):
    check_numpy_form(f"_npi_{stem}", HALVES, normal(2, 1, 6))


@pytest.mark.parametrize("stem", ["mod", "arctan2", "copysign", "true_divide", "power"])
@pytest.mark.parametrize("side", ["", "r"])
def test_numpy_with_a_number(stem, side):
    check_numpy_form(f"_npi_{side}{stem}_scalar", normal(4, 6), scalar=1.5, is_int=False)


def test_true_division_of_integers():
    check_numpy_form("_npi_true_divide", WHOLE, WHOLE + 13)
    check_numpy_form("_npi_true_divide_scalar", WHOLE, scalar=5, is_int=True)


@pytest.mark.parametrize(
    ("stem", "function", "data"),
    [
        *(
            (name, getattr(np, name), HALVES)
            for name in ("fmax", "fmin", "fmod", "logaddexp", "floor_divide")
        ),
        *((name, getattr(np, name), WHOLE) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
        ("bitwise_left_shift", np.left_shift, WHOLE),
        ("bitwise_right_shift", np.right_shift, WHOLE),
    ],
)
def test_newer_binary_forms(stem, function, data):
    check_result(f"_npi_{stem}", data, data[-1], expected=function(data, data[-1]))
    check_result(f"_npi_{stem}_scalar", data, scalar=3, expected=function(data, 3))


@pytest.mark.parametrize("data", [WHOLE, WHOLE > 0, WHOLE.astype(np.uint8)], ids=lambda data: data.dtype.name)
def test_bitwise_not(data):
    check_result("_npi_bitwise_not", data, expected=~data)
