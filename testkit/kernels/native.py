"""Making our C kernels and our rewrites take layers of any size, so that small, quick graphs reach them."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import pytest

from dnnlfuse.kernels.native import costs
from dnnlfuse.native.library import native
from dnnlfuse.passes import linear

built = pytest.mark.skipif(not native(), reason="the C kernels are not built")


@contextmanager
def eager_native_kernels(bands: bool = False) -> Iterator[None]:
    """With `bands`, layers join too, so that a test no longer sees a step for each."""
    limits = ["FEWEST_PRODUCTS", "FEWEST_DEPTHWISE_PRODUCTS", "LEAST_COST_FOR_WINOGRAD", "LEAST_INT8_DEPTH"]
    limits += ["FEWEST_MATMUL_ROWS", "FEW_NODES", *["BANDED_FROM", "FEWEST_STRIP_LINES"] * bands]
    with (
        mock.patch.multiple(costs, **dict.fromkeys(limits, 0)),
        mock.patch.object(linear, "FEWEST_SPARED", 0 if bands else linear.FEWEST_SPARED),
    ):
        yield
