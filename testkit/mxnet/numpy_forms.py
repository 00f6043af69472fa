"""Checking MXNet's NumPy operators, whose results may have rank 0."""

import numpy as np

import dnnlfuse
from dnnlfuse import sym
from testkit.mxnet.operators import assert_gives, check_operator
from testkit.mxnet.shim import import_mxnet


def check_numpy_form(op: str, /, *arrays: np.ndarray, **attrs: object) -> dnnlfuse.Model:
    with import_mxnet().np_shape(True):
        return check_operator(op, *arrays, **attrs)


def check_result(op: str, /, *arrays: np.ndarray, expected: np.ndarray, **attrs: object) -> dnnlfuse.Model:
    """For what MXNet 1.9 lacks."""
    feeds = {f"input{index}": array for index, array in enumerate(arrays)}
    node = getattr(sym, op)(*(sym.Variable(name, array.dtype) for name, array in feeds.items()), **attrs)
    return assert_gives(node, {}, feeds, [np.asarray(expected)])
