"""The live MXNet, and the means to patch it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

mx: Any = importlib.import_module("mxnet")
c_api: Any = mx.base._LIB
check: Callable[[int], None] = mx.base.check_call
IS_VERSION_1: bool = mx.__version__.startswith("1.")


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Calls of `owner.name` go to `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def is_tracing_by_arrays() -> bool:
    """Whether MXNet 2 is finding a block's graph, which it does by calling the block."""
    return not IS_VERSION_1 and bool(mx._deferred_compute.is_deferred_compute())
