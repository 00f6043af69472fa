"""What MXNet 1.9.1 and 2.0.0b1 need from a NumPy and a Python that are newer than they are.

This file imports nothing of dnnlfuse, so that it can also serve an MXNet that is to stay plain.
"""

import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

# MXNet, GluonCV, GluonTS and their users' scripts read these at any time. Each means what it always did.
_OLD_NAMES = {
    **{kind.__name__: kind for kind in (bool, int, float, object)},
    "PZERO": 0.0,
    "NZERO": -0.0,
    "PINF": np.inf,
    "NINF": -np.inf,
    "Inf": np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
    "alltrue": np.all,
    "sometrue": np.any,
    "product": np.prod,
    "round_": np.round,
    "float_": np.float64,
}
_REMOVED_FUNCTIONS = (
    *("msort", "in1d", "trapz"),
    *("mirr", "npv", "pmt", "ppmt", "pv", "rate"),  # Finance, gone since NumPy 1.20.
)
_NUMPY_SCALAR = re.compile(r"\bnp\.(?:u?int|float)\d+\(([^()]*)\)")


@contextmanager
def importing_mxnet() -> Iterator[None]:
    """Import MXNet inside this."""
    for name, value in _OLD_NAMES.items():
        vars(np).setdefault(name, value)
    if "distutils" not in sys.modules and not importlib.util.find_spec("distutils"):  # Python 3.12 and later.
        _provide_distutils_version()
    with _removed_numpy_names():
        yield
    _mend_calls()


def _mend_calls() -> None:
    def loaded(name: str) -> dict[str, Any]:
        return vars(sys.modules.get(f"mxnet.{name}", SimpleNamespace()))

    for name in ("ndarray.numpy._op", "symbol.numpy._symbol"):
        loaded(name)["_np"] = _WithCompat("numpy")
    for name in ("_ctypes.ndarray", "_ctypes.symbol", "io.io"):
        if to_c := loaded(name).get("c_str_array"):
            loaded(name)["c_str_array"] = _with_plain_numbers(to_c)
    if to_c := loaded("symbol.symbol").get("c_str"):  # It writes a variable's shape.
        loaded("symbol.symbol")["c_str"] = lambda text, to_c=to_c: to_c(_plain(text))
    for function in filter(None, map(loaded("recordio").get, ("pack", "pack_img"))):
        names = tuple("tobytes" if name == "tostring" else name for name in function.__code__.co_names)
        function.__code__ = function.__code__.replace(co_names=names)  # Arrays have lost that method.
    if metric := (loaded("metric") or loaded("gluon.metric")).get("EvalMetric"):
        for name in {"reset", "reset_local"} & vars(metric).keys():
            setattr(metric, name, _with_wide_sums(getattr(metric, name)))
    quantization = loaded("contrib.quantization")
    if "_get_optimal_threshold" in quantization:
        quantization["_get_optimal_threshold"] = _with_scalars(quantization["_get_optimal_threshold"])
    elif collector := quantization.get("_LayerHistogramCollector"):
        collector.get_optimal_threshold = staticmethod(_with_scalars(collector.get_optimal_threshold))


class _WithCompat(ModuleType):
    """NumPy as MXNet's `pad` needs it."""

    compat = SimpleNamespace(basestring=str)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def _with_wide_sums(reset: Callable[[Any], None]) -> Callable[[Any], None]:
    """In NumPy 2 a float plus a float32 is a float32, in which a long sum loses its small terms."""

    @functools.wraps(reset)
    def mended(metric: Any) -> None:
        reset(metric)
        for name in {"sum_metric", "global_sum_metric"} & vars(metric).keys():
            setattr(metric, name, np.float64(getattr(metric, name)))

    return mended


def _with_scalars(function: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
    """Entropy calibration gives arrays of one element, which NumPy no longer takes for numbers."""

    @functools.wraps(function)
    def mended(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(np.ravel(result)[0] for result in function(*args, **kwargs))

    return mended


@contextmanager
def _removed_numpy_names() -> Iterator[None]:
    """Lend NumPy stand-ins, then take them back so that no other code mistakes them for the real ones."""
    lent = {name: _removed_function for name in _REMOVED_FUNCTIONS if name not in vars(np)}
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
    return lambda texts: to_c(list(map(_plain, texts)))


def _plain(text: str) -> str:
    """Attributes reach C++ as text, where NumPy 2 spells a kernel `(np.int64(3), np.int64(3))`."""
    return _NUMPY_SCALAR.sub(r"\1", text) if "np." in text else text
