"""Reductions, positions of extremes, running sums and L2Normalization."""

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet.numpy_forms import check_numpy_form, check_result
from testkit.mxnet.operators import check_operator, normal

DATA = normal(2, 3, 4)
TIED = np.rint(DATA)
EXTENTS = [{}, {"keepdims": True}, {"axis": -1}, {"axis": (2, 0), "keepdims": True}, {"axis": ()}]
EXCLUDING = [{"axis": axis, "exclude": True} for axis in (1, (), (0, -1), (0, 1, 2))]


@pytest.mark.parametrize("attrs", EXTENTS + EXCLUDING, ids=str)
@pytest.mark.parametrize("op", ["sum", "mean", "prod", "max", "min"])
def test_legacy(op, attrs):
    check_operator(op, DATA, **attrs)


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.float64])
@pytest.mark.parametrize("op", ["sum_axis", "mean", "max_axis", "argmax"])
def test_other_types(op, dtype):
    check_operator(op, np.rint(DATA * 9).astype(dtype), axis=1, tolerance=1e-3)


@pytest.mark.parametrize("op", ["nansum", "nanprod"])
def test_nan_is_passed_over(op):
    check_operator(op, np.where(DATA > 0.5, np.float32("nan"), DATA), axis=1)


@pytest.mark.parametrize("attrs", EXTENTS, ids=str)
@pytest.mark.parametrize("order", [1, 2])
def test_norm(order, attrs):
    check_operator("norm", DATA, ord=order, **attrs)


def test_norm_in_another_type():
    """Against NumPy: MXNet 1.9 fails on `out_dtype`, and truncates its running scale for integers."""
    whole = np.rint(DATA * 9)
    expected = np.linalg.norm(whole.astype(np.float64), axis=1)
    check_result("norm", whole, axis=1, out_dtype="float64", expected=expected)
    check_result("norm", whole.astype(np.int32), axis=1, expected=expected.astype(np.int32))
    check_result("norm", (whole * 64).astype(np.float16), axis=1, expected=(expected * 64).astype(np.float16))


@pytest.mark.parametrize("order", [0, 1, 2, 3, np.inf, -np.inf])
def test_numpy_norm(order):
    check_result("_npi_norm", TIED, ord=order, axis=(1,), expected=np.linalg.norm(TIED, order, axis=1))


def test_a_spectral_norm_is_refused():
    with pytest.raises(dnnlfuse.Error, match="only vector norms"):
        check_result("_npi_norm", DATA, ord=2, axis=(1, 2), expected=DATA)


@pytest.mark.parametrize("attrs", EXTENTS, ids=str)
@pytest.mark.parametrize("op", ["_np_sum", "_np_prod", "_npi_mean", "_np_max", "_np_min"])
def test_numpy(op, attrs):
    check_numpy_form(op, DATA, **attrs)


@pytest.mark.parametrize("op", ["_np_sum", "_npi_mean", "_np_any", "_np_all"])
def test_numpy_on_booleans(op):
    check_numpy_form(op, DATA > 0, axis=1)


@pytest.mark.parametrize("attrs", [{}, {"axis": (0, 2), "ddof": 1, "keepdims": True}], ids=str)
@pytest.mark.parametrize("op", ["_npi_var", "_npi_std"])
def test_spread(op, attrs):
    check_numpy_form(op, DATA, **attrs)


@pytest.mark.parametrize("attrs", [{"axes": (0, 1, 2)}, {"axes": (0, 2), "keepdims": True}], ids=str)
def test_moments(attrs):
    check_operator("moments", DATA, outputs=2, **attrs)


@pytest.mark.parametrize("attrs", [{}, {"axis": 0}, {"axis": -1, "keepdims": True}], ids=str)
@pytest.mark.parametrize("function", ["argmax", "argmin"])
def test_the_first_extreme_wins(function, attrs):
    check_operator(function, TIED, **attrs)
    check_result(f"_npi_{function}", TIED, expected=getattr(np, function)(TIED, **attrs), **attrs)


@pytest.mark.parametrize("op", ["_npi_argmax", "_npi_argmin"])
def test_numpy_positions(op):
    check_numpy_form(op, DATA, axis=1)


def test_argmax_channel():
    check_operator("argmax_channel", DATA)


@pytest.mark.parametrize("attrs", [{}, {"axis": 1}, {"axis": 0, "dtype": "float64"}], ids=str)
def test_cumsum(attrs):
    check_numpy_form("_np_cumsum", DATA, **attrs)


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 4, 5)])
@pytest.mark.parametrize("mode", [None, "channel", "spatial"])
def test_l2_normalization(mode, shape):
    check_operator("L2Normalization", normal(*shape), mode=mode, eps=0.5)


def test_forms_that_mxnet_runs_only_on_sparse_arrays_or_across_devices():
    check_result("_square_sum", DATA, axis=1, expected=np.square(DATA).sum(axis=1))
    check_result("_CrossDeviceCopy", DATA, expected=DATA)
