"""Tables of operator cases, for operators that move elements and so must match MXNet exactly."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.mxnet.operators import assert_gives, check_operator, normal

Operand = np.ndarray | tuple[int, ...]
"""An array, or the shape of a random one."""


def case(op: str, /, *operands: Operand, **attrs: object) -> Any:
    arrays = [
        normal(*given, seed=index) if isinstance(given, tuple) else given
        for index, given in enumerate(operands)
    ]
    label = ",".join([op, *(f"{key}={value}" for key, value in attrs.items())]).replace(" ", "")
    return pytest.param(op, arrays, attrs, id=label)


def over(*cases: Any) -> Callable[..., Any]:
    """Parametrize a test of (op, arrays, attrs)."""
    return pytest.mark.parametrize(("op", "arrays", "attrs"), cases)


def check_exactly(op: str, arrays: list[np.ndarray], attrs: dict[str, Any]) -> dnnlfuse.Model:
    return check_operator(op, *arrays, **{"tolerance": 0} | attrs)


def _alone(
    op: str, arrays: list[np.ndarray], attrs: dict[str, Any]
) -> tuple[sym.Symbol, dict[str, np.ndarray]]:
    feeds = {f"input{index}": array for index, array in enumerate(arrays)}
    inputs = [sym.Variable(name, array.dtype) for name, array in feeds.items()]
    return getattr(sym, op)(*inputs, name="subject", **attrs), feeds


def check_against(expected: np.ndarray, op: str, *arrays: np.ndarray, **attrs: object) -> None:
    """For forms that MXNet 1.9 does not have."""
    symbol, feeds = _alone(op, list(arrays), attrs)
    assert_gives(symbol, {}, feeds, [expected], tolerance=0)


def assert_refused(op: str, arrays: list[np.ndarray], attrs: dict[str, Any]) -> None:
    """With an error that names the node and says `because`."""
    attrs = dict(attrs)
    because = attrs.pop("because")
    symbol, feeds = _alone(op, arrays, attrs)
    with pytest.raises(dnnlfuse.Error, match=f"subject.*{because}"):
        dnnlfuse.load(symbol, {}).run(feeds)
