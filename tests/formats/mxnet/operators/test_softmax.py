"""Softmax, with temperatures, lengths and masks."""

import numpy as np
import pytest

from testkit.mxnet.numpy_forms import check_result
from testkit.mxnet.operators import check_operator, normal

DATA = normal(2, 3, 4) * 3


@pytest.mark.parametrize("attrs", [{}, {"axis": 1, "temperature": 2.5}, {"dtype": "float64"}], ids=str)
@pytest.mark.parametrize("op", ["softmax", "softmin", "log_softmax"])
def test_attributes(op, attrs):
    check_operator(op, DATA, **attrs)


@pytest.mark.parametrize("temperature", [None, 0.5])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_lengths_from_none_to_all(axis, temperature):
    shape = DATA.sum(axis).shape
    lengths = np.resize(np.arange(DATA.shape[axis] + 1, dtype=np.int32), shape)
    check_operator("softmax", DATA, lengths, use_length=True, axis=axis, temperature=temperature)


@pytest.mark.parametrize("axis", [1, -1])
def test_masks(axis):
    mask = np.array([[[1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 1, 0]]], bool)
    weights = np.exp(DATA / 2) * mask
    expected = weights / np.maximum(weights.sum(axis, keepdims=True), np.float32(1e-30))
    check_result("masked_softmax", DATA, mask, axis=axis, temperature=2, expected=expected)
    with np.errstate(divide="ignore"):
        logarithm = np.log(expected)
    check_result("masked_log_softmax", DATA, mask, axis=axis, temperature=2, expected=logarithm)
