"""Import MXNet 1.9.1 or 2.0.0b1 on a NumPy and a Python that are newer than it."""

import functools
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NoReturn

import numpy as np

_REMOVED_CONSTANTS = {
    "PZERO": 0.0,
    "NZERO": -0.0,
    "PINF": np.inf,
    "NINF": -np.inf,
    "Inf": np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
}
_REMOVED_FUNCTIONS = (
    *("alltrue", "sometrue", "product", "round_", "msort", "in1d", "trapz"),
    *("mirr", "npv", "pmt", "ppmt", "pv", "rate"),  # Finance, gone since NumPy 1.20.
)


@functools.cache
def import_mxnet() -> ModuleType:
    """Return the `mxnet` module.

    On NumPy 2, give MXNet tuples of plain `int`: it passes their `repr` to C++, which refuses `np.int64(2)`.
    """
    if "bool" not in vars(np):  # NumPy 1.24 to 1.26. MXNet reads it at run time too, so it stays.
        np.bool = bool
    if importlib.util.find_spec("distutils") is None:  # Python 3.12 and later.
        _provide_distutils_version()
    with _removed_numpy_names():
        return importlib.import_module("mxnet")


@contextmanager
def _removed_numpy_names() -> Iterator[None]:
    """Lend NumPy its old names, then take them back so that the code under test cannot lean on them."""
    old_names = _REMOVED_CONSTANTS | dict.fromkeys(_REMOVED_FUNCTIONS, _removed_function)
    lent = {name: value for name, value in old_names.items() if name not in vars(np)}
    vars(np).update(lent)
    try:
        yield
    finally:
        for name in lent:
            delattr(np, name)


def _removed_function(*args: object, **kwargs: object) -> NoReturn:
    """Stand for a function that MXNet merely lists among those it shares with NumPy."""
    raise NotImplementedError(f"NumPy {np.__version__} no longer has this function")


def _provide_distutils_version() -> None:
    """MXNet uses `distutils` only to compare NumPy's version, and a tuple of numbers does that."""
    version = ModuleType("distutils.version")
    version.StrictVersion = version.LooseVersion = _version_numbers
    sys.modules.update({"distutils": ModuleType("distutils"), version.__name__: version})


def _version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))
