"""Making our C kernels take layers of any size, so that small, quick graphs reach them."""

from contextlib import AbstractContextManager
from unittest import mock

from dnnlfuse.kernels.native import costs


def eager_native_kernels() -> AbstractContextManager[object]:
    return mock.patch.multiple(
        costs,
        FEWEST_PRODUCTS=0,
        FEWEST_DEPTHWISE_PRODUCTS=0,
        LEAST_COST_FOR_WINOGRAD=0,
        LEAST_INT8_DEPTH=0,
        FEWEST_MATMUL_ROWS=0,
    )
