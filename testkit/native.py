"""Making our C kernels take layers of any size, so that small, quick graphs reach them."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from dnnlfuse.kernels import depthwise, direct_int8, jobs, native_matmul, tiling


@contextmanager
def eager_native_kernels() -> Iterator[None]:
    with (
        mock.patch.object(jobs, "FEWEST_PRODUCTS", 0),
        mock.patch.object(depthwise, "_FEWEST_PRODUCTS", 0),
        mock.patch.object(direct_int8, "_LEAST_DEPTH", 0),
        mock.patch.object(native_matmul, "_FEWEST_ROWS", 0),
        mock.patch.object(tiling, "_LEAST_DIRECT_COST", 0),
    ):
        yield
