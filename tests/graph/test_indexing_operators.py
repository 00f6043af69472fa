"""Forms of the canonical indexing operators that no MXNet operator reaches, against plain loops."""

import operator

import numpy as np
import pytest

from dnnlfuse.graph import Builder
from testkit.mxnet.operators import normal

COMBINATIONS = {None: lambda _, new: new, "add": operator.add, "mul": operator.mul, "max": max, "min": min}


def folded(op, *arrays, **attrs):
    build = Builder()
    result = build(op, *map(build.constant, arrays), **attrs)
    assert result.array().shape == result.shape
    return result.array()


def test_gather_elements_with_fewer_indices_than_lines():
    x, indices = normal(3, 4), np.int64([[-1, 0], [2, 2]])
    expected = [[x[row, index] for index in line] for row, line in enumerate(indices)]
    np.testing.assert_array_equal(folded("gather_elements", x, indices, axis=-1), expected)


def test_gather_nd_with_two_batch_axes():
    x, indices = normal(2, 2, 3, 4), np.int64([[[2], [0]], [[1], [-1]]])
    expected = [[x[i, j, indices[i, j, 0]] for j in range(2)] for i in range(2)]
    np.testing.assert_array_equal(folded("gather_nd", x, indices, batch_axes=2), expected)


@pytest.mark.parametrize("combine", COMBINATIONS)
def test_scatters_combine_updates_that_meet(combine):
    x, indices, updates = normal(4), np.int64([1, -1, 1]), normal(3)
    expected = x.copy()
    for index, update in zip(indices, updates, strict=True):
        expected[index] = COMBINATIONS[combine](expected[index], update)
    np.testing.assert_array_equal(
        folded("scatter_elements", x, indices, updates, axis=0, combine=combine), expected
    )
    np.testing.assert_array_equal(
        folded("scatter_nd", x, indices[:, None], updates, combine=combine), expected
    )


def test_one_hot_along_the_first_axis():
    found = folded("one_hot", np.int64([2, 0]), np.float32([5, 7]), depth=3, axis=0)
    np.testing.assert_array_equal(found, [[5, 7], [5, 5], [7, 5]])


def test_depth_to_space_with_channels_outermost():
    x = normal(1, 8, 2, 3)
    found = folded("depth_to_space", x, block=2, blocks_first=False)
    for channel, row, column in np.ndindex(2, 2, 2):
        np.testing.assert_array_equal(
            found[:, channel, row::2, column::2], x[:, channel * 4 + row * 2 + column]
        )
