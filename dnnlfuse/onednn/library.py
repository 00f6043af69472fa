"""Finding and loading libdnnl, and checking what it returns."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnnlfuse.errors import Error, UnsupportedError, warn
from dnnlfuse.onednn import abi, openmp
from dnnlfuse.onednn.spinning import bounded_spinning

LIBRARY_VARIABLE = "DNNLFUSE_LIBDNNL"
_WHEEL = "onednn-cpu-gomp"
_FILE_NAME = "libdnnl.so.3"
_WAYS_OUT = (
    f"or set {LIBRARY_VARIABLE} to the path of a libdnnl 3.x built for OpenMP, "
    "or use backend='REFERENCE', which needs none"
)
_REMEDIES = {
    "libgomp": "Install GNU OpenMP (`apt-get install libgomp1` or `dnf install libgomp`)",
    "libstdc++": "Name the libstdc++ that it was built with in LD_PRELOAD",
    "": f"Run `pip install --force-reinstall {_WHEEL}`",
}


@functools.cache
def library() -> ctypes.CDLL:
    """The loaded library, with every function that we call declared."""
    # Elsewhere, oneDNN's codes for instruction sets mean other things, and its faults are unknown to us.
    if (machine := platform.machine()) != "x86_64":
        raise UnsupportedError(
            f"this machine is {machine}, and dnnlfuse's kernels need x86-64. "
            "Use backend='REFERENCE', which runs anywhere."
        )
    path = library_path()
    loaded = _open(path)
    try:
        _declare(loaded, abi.VERSION)
        _connect_runtime(loaded, path)
        checked = {f"dnnl_{name}": (ctypes.c_int, arguments) for name, arguments in abi.CHECKED.items()}
        _declare(loaded, checked | abi.PLAIN)
    except AttributeError as error:
        raise UnsupportedError(
            f"{path} is not oneDNN 3.x ({error}). Run `pip install {_WHEEL}`, {_WAYS_OUT}."
        ) from error
    return loaded


def library_path() -> Path:
    if chosen := os.environ.get(LIBRARY_VARIABLE):
        if not Path(chosen).is_file():
            raise UnsupportedError(
                f"{LIBRARY_VARIABLE} names {chosen!r}, which is not a file. "
                f"Point it at a libdnnl 3.x, or unset it to use the {_WHEEL} wheel."
            )
        return Path(chosen)
    if found := _wheel_library():
        return found
    raise UnsupportedError(
        f"oneDNN's {_FILE_NAME} was not found. Run `pip install --force-reinstall {_WHEEL}` "
        f"(not with --target, which drops the library), {_WAYS_OUT}."
    )


def version() -> tuple[int, int, int]:
    found = library().dnnl_version().contents
    return found.major, found.minor, found.patch


def call(function: str, *arguments: Any) -> None:
    """Call `dnnl_<function>` and raise unless it succeeds."""
    check(getattr(library(), f"dnnl_{function}")(*arguments), function)


def check(status: int, function: str) -> None:
    if status == abi.Status.OUT_OF_MEMORY:
        raise MemoryError(f"oneDNN ran out of memory in dnnl_{function}")
    if status != abi.Status.SUCCESS:
        raise Error(f"dnnl_{function} failed with status {status}; backend='REFERENCE' avoids oneDNN")


def _wheel_library() -> Path | None:
    # The wheel installs outside site-packages, where the dynamic loader does not look.
    in_prefix = Path(sys.prefix, "lib", _FILE_NAME)
    if sys.prefix != sys.base_prefix and in_prefix.is_file():
        return in_prefix
    from importlib import metadata  # Slow to import, and a virtual environment can do without.

    try:
        files = metadata.files(_WHEEL) or []
    except metadata.PackageNotFoundError:
        files = []
    listed = [Path(str(file.locate())) for file in files if file.name == _FILE_NAME]
    return next((path for path in [*listed, in_prefix] if path.is_file()), None)


def _open(path: Path) -> ctypes.CDLL:
    try:
        with bounded_spinning():
            return ctypes.CDLL(str(path))
    except OSError as error:
        remedy = next(remedy for symptom, remedy in _REMEDIES.items() if symptom in str(error))
        raise UnsupportedError(f"{path} did not load: {error}. {remedy}, {_WAYS_OUT}.") from error


def _connect_runtime(loaded: ctypes.CDLL, path: Path) -> None:
    code = loaded.dnnl_version().contents.cpu_runtime
    match name := abi.CPU_RUNTIMES.get(code, f"number {code}"):
        case "OpenMP":
            openmp.adopt(loaded, path)
        case "sequential" | "TBB" | "threadpool":
            warn(f"the CPU runtime of {path} is {name}, not OpenMP, so its kernels do not follow threads=")
        case _:  # SYCL, for one, returns before a kernel has run.
            raise UnsupportedError(
                f"the CPU runtime of {path} is {name}, which dnnlfuse cannot drive. "
                f"Run `pip uninstall onednn` and `pip install --force-reinstall {_WHEEL}`, {_WAYS_OUT}."
            )


def _declare(loaded: ctypes.CDLL, functions: Mapping[str, tuple[Any, tuple[Any, ...]]]) -> None:
    for name, (result, arguments) in functions.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
