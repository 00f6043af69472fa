"""Comparisons, logic and `where`."""

import numpy as np
import pytest

from testkit.mxnet.numpy_forms import check_numpy_form, check_result
from testkit.mxnet.operators import check_operator, normal

LEFT, RIGHT = np.rint(normal(4, 6)), np.rint(normal(4, 6, seed=1))
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -2.5], np.float32)
LOGIC = ["logical_and", "logical_or", "logical_xor"]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(
    "stem", ["equal", "not_equal", "lesser", "lesser_equal", "greater", "greater_equal", *LOGIC]
)
def test_legacy_forms_keep_the_type(stem, dtype):
    left, right = LEFT.astype(dtype), RIGHT.astype(dtype)
    check_operator(f"broadcast_{stem}", left, right[:2, None])
    check_operator(f"_{stem.title()}", left, right)
    check_operator(f"_{stem}_scalar", left, scalar=1)


@pytest.mark.parametrize("is_int", [True, False])
@pytest.mark.parametrize("op", ["_lesser_scalar", "_npi_less_scalar"])
def test_integers_against_a_fraction(op, is_int):
    check_numpy_form(op, LEFT.astype(np.int32), scalar=0.5, is_int=is_int)


def test_a_number_is_compared_in_the_type_of_the_data():
    check_operator("_equal_scalar", np.array([0.1, 0.2], np.float32), scalar=0.1, is_int=False)


@pytest.mark.parametrize("stem", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_numpy_comparisons_give_booleans(stem):
    check_numpy_form(f"_npi_{stem}", LEFT, RIGHT[0])
    check_numpy_form(f"_npi_{stem}_scalar", LEFT, scalar=1)


@pytest.mark.parametrize("stem", LOGIC)
def test_numpy_logic(stem):
    check_result(f"_npi_{stem}", LEFT, RIGHT[0], expected=getattr(np, stem)(LEFT, RIGHT[0]))


@pytest.mark.parametrize("stem", ["logical_not", "isnan", "isinf", "isposinf", "isneginf", "isfinite"])
def test_predicates(stem):
    check_result(f"_npi_{stem}", SPECIAL, expected=getattr(np, stem)(SPECIAL))


def test_legacy_not():
    check_operator("logical_not", SPECIAL)


@pytest.mark.parametrize("shape", [(4, 4), (4,)])
def test_where(shape):
    check_operator("where", np.rint(normal(*shape)), normal(4, 4, seed=1), normal(4, 4, seed=2))


def test_numpy_where_broadcasts():
    check_numpy_form("_npi_where", LEFT[0] > 0, normal(4, 1), normal(2, 1, 6))


def test_where_with_numbers():
    chosen = LEFT > 0
    check_result("_npi_where_lscalar", chosen, RIGHT, scalar=7, expected=np.where(chosen, 7, RIGHT))
    check_result("_npi_where_rscalar", chosen, RIGHT, scalar=7, expected=np.where(chosen, RIGHT, 7))
    check_result("_npi_where_scalar2", chosen, x=2, y=3, expected=np.where(chosen, 2, 3).astype(np.float32))


@pytest.mark.parametrize("attrs", [{}, {"nan": 3, "posinf": 4, "neginf": -5}])
def test_nan_to_num(attrs):
    check_numpy_form("_npi_nan_to_num", SPECIAL, tolerance=0, **attrs)
