"""Finding the build of our kernels that suits this CPU, and reading its table of microkernels."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnlfuse.native.structs import fill, pointer_in, struct_type
from dnnlfuse.onednn.platform import Isa, loaded_platform

NATIVE_VARIABLE = "DNNLFUSE_NATIVE"

_BUILDS = {"avx512": Isa.AVX512_CORE, "avx2": Isa.AVX2}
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
    """None if they were not compiled. oneDNN is loaded first, so both use its OpenMP and its CPU limit."""
    for isa, level in _BUILDS.items():
        spec = importlib.util.find_spec(f"{__package__}.kernels_{isa}")
        if loaded_platform().has(level) and spec and spec.origin:
            try:
                return Build(isa, {each.name: each for each in _table(ctypes.CDLL(spec.origin), isa)})
            except OSError:  # Built on another system.
                continue
    return None


def _table(library: ctypes.CDLL, isa: str) -> Iterator[Microkernel]:
    library.microkernel_at.restype = ctypes.POINTER(struct_type(library, "Microkernel"))
    for pointer in itertools.takewhile(bool, map(library.microkernel_at, itertools.count())):
        entry = pointer.contents
        arguments = entry.arguments and struct_type(library, ctypes.string_at(entry.arguments).decode())
        yield Microkernel(ctypes.string_at(entry.name).decode(), isa, entry.function, arguments, entry.tile)
