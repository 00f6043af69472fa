"""Finding the build of our kernels that suits this CPU, and reading its table of microkernels."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dnnlfuse.errors import warn
from dnnlfuse.native.structs import fill, pointer_in, struct_type
from dnnlfuse.onednn.platform import Isa, loaded_platform

NATIVE_VARIABLE = "DNNLFUSE_NATIVE"

_BUILDS = {"avx512": Isa.AVX512_CORE, "avx2": Isa.AVX2}
_CPU_LIMITS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_REINSTALL = "Install dnnlfuse from its manylinux wheel, or again with gcc on PATH and `pip install -v`"
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


@dataclass(frozen=True)
class Microkernel:
    name: str
    isa: str
    address: int
    arguments: Any
    """The type of the struct that it takes a pointer to."""
    tile: Any
    """`Tile` in export.h."""

    @property
    def label(self) -> str:
        return f"{self.name}:{self.isa}"

    @functools.cached_property
    def function(self) -> Any:
        return _FUNCTION(self.address)

    def run(self, **fields: Any) -> None:
        """With NumPy arrays for its pointers."""
        arguments = self.arguments()
        for offset, array in fill(arguments, fields).items():
            pointer_in(arguments, offset).value = array.ctypes.data
        self.function(ctypes.addressof(arguments))


class Build(NamedTuple):
    isa: str
    microkernels: Mapping[str, Microkernel]


def is_switched_on() -> bool:
    return os.environ.get(NATIVE_VARIABLE, "").strip() != "0"


@functools.cache
def native() -> Build | None:
    """The widest build that suits the CPU and loads. The first call warns if that is not the best there is.

    oneDNN is loaded first, so both use its OpenMP and its CPU limit.
    """
    suitable = [isa for isa, level in _BUILDS.items() if loaded_platform().has(level)]
    build, failures = None, []
    for isa in suitable:
        try:
            build = _load(isa)
            break
        except OSError as error:
            failures.append(str(error))
    if is_switched_on() and (failures or not build):
        warn(_complaint(build, failures))
    return build


def _load(isa: str) -> Build:
    spec = importlib.util.find_spec(f"{__package__}.kernels_{isa}")
    if not (spec and spec.origin):
        raise FileNotFoundError(f"kernels_{isa} was not built for this Python in {Path(__file__).parent}")
    try:
        return Build(isa, {each.name: each for each in _table(ctypes.CDLL(spec.origin), isa)})
    except (OSError, AttributeError, ValueError) as error:  # Built on another system, or of other sources.
        raise OSError(f"kernels_{isa} did not load ({error})") from error


def _complaint(build: Build | None, failures: list[str]) -> str:
    """Without failures, no build suits the CPU."""
    if build:
        return f"dnnlfuse uses its slower {build.isa} kernels: {failures[0]}. {_REINSTALL}."
    if failures:
        cause, remedy = failures[-1], _REINSTALL
    elif limit := next(filter(os.environ.get, _CPU_LIMITS), None):
        cause = f"they need AVX2, and oneDNN finds none under {limit}={os.environ[limit]}"
        remedy = f"Unset {limit}"
    else:
        cause, remedy = "they need AVX2, which this CPU lacks", "Use a CPU, or a virtual one, that has it"
    return (
        f"dnnlfuse runs without its C kernels, and so much more slowly: {cause}. "
        f"{remedy}. To do without them and this warning, set {NATIVE_VARIABLE}=0."
    )


def _table(library: ctypes.CDLL, isa: str) -> Iterator[Microkernel]:
    library.microkernel_at.restype = ctypes.POINTER(struct_type(library, "Microkernel"))
    for pointer in itertools.takewhile(bool, map(library.microkernel_at, itertools.count())):
        entry = pointer.contents
        arguments = entry.arguments and struct_type(library, ctypes.string_at(entry.arguments).decode())
        yield Microkernel(ctypes.string_at(entry.name).decode(), isa, entry.function, arguments, entry.tile)
