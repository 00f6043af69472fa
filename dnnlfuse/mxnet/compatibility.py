"""What MXNet 1.9.1 and 2.0.0b1 need from a NumPy and a Python that are newer than they are.

This file imports nothing of dnnlfuse, so that it can also serve an MXNet that is to stay plain.
"""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NoReturn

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
_NUMPY_SCALAR = re.compile(r"\bnp\.(?:u?int|float)\d+\(([^()]*)\)")


@contextmanager
def importing_mxnet() -> Iterator[None]:
    """Import MXNet inside this."""
    if "bool" not in vars(np):  # NumPy 1.24 to 1.26. MXNet reads it at run time too, so it stays.
        vars(np)["bool"] = bool
    if "distutils" not in sys.modules and not importlib.util.find_spec("distutils"):  # Python 3.12 and later.
        _provide_distutils_version()
    with _removed_numpy_names():
        yield
    if _NUMPY_SCALAR.match(repr(np.int64(0))):
        for name in ("mxnet._ctypes.ndarray", "mxnet._ctypes.symbol"):
            if (module := sys.modules.get(name)) and "c_str_array" in vars(module):
                vars(module)["c_str_array"] = _with_plain_numbers(module.c_str_array)


@contextmanager
def _removed_numpy_names() -> Iterator[None]:
    """Lend NumPy its old names, then take them back so that no other code comes to lean on them."""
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
    vars(version).update(StrictVersion=_version_numbers, LooseVersion=_version_numbers)
    sys.modules.update({"distutils": ModuleType("distutils"), version.__name__: version})


def _version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def _with_plain_numbers(to_c: Callable[[Sequence[str]], Any]) -> Callable[[Sequence[str]], Any]:
    """Attributes reach C++ as text, where NumPy 2 spells a kernel `(np.int64(3), np.int64(3))`."""
    return lambda texts: to_c([_NUMPY_SCALAR.sub(r"\1", text) if "np." in text else text for text in texts])
