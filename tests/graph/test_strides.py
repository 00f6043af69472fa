"""Views as plans place them, against NumPy's."""

import itertools

import numpy as np
import pytest

from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.strides import View

BOUNDS = (None, -9, -4, -1, 0, 2, 4, 9)
CASES = {
    "slice": [
        {"axes": (-1, 0), "bounds": (bound, (1, None, 1))}
        for bound in itertools.product(BOUNDS, BOUNDS, (1, 3, -1, -2))
    ],
    "transpose": [{}, {"axes": (1, -1, 0)}],
    "split": [{"axis": -1, "sizes": (1, 0, 3)}],
    "broadcast_to": [{"shape": (2, 3, 5, 4)}],
    "diagonal": [{"offset": k, "axes": axes} for k in range(-5, 6) for axes in ((0, 2), (-1, 0))],
}


@pytest.mark.parametrize("op", CASES)
def test_a_view_has_the_elements_that_numpy_gives(op):
    positions = np.arange(12).reshape(3, 1, 4)
    for attrs in CASES[op]:
        found = primitive(op).views(View((3, 1, 4), (4, 4, 1)), **attrs)
        views = found if isinstance(found, list) else [found]
        for view, expected in zip(views, primitive(op).run([positions], attrs), strict=True):
            reached = view.offset + np.tensordot(view.strides, np.indices(view.shape), 1)
            assert reached.shape == expected.shape, attrs
            assert np.array_equal(reached, expected), attrs
