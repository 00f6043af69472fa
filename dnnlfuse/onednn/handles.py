"""Ownership of oneDNN's objects: each is destroyed with the Python object that holds it."""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar

from dnnlfuse.onednn import abi
from dnnlfuse.onednn.forks import once
from dnnlfuse.onednn.library import call, check, library


class Handle:
    """Owns one oneDNN object. ctypes accepts it wherever the C API takes that object."""

    kind: ClassVar[str]
    _as_parameter_ = ctypes.c_void_p()  # What `__del__` finds if Ctrl-C cuts `__init__` short.

    def __init__(self) -> None:
        self._as_parameter_ = ctypes.c_void_p()
        self._destroy = getattr(library(), f"dnnl_{self.kind}_destroy")

    def create(self, function: str, *arguments: Any) -> None:
        call(function, ctypes.byref(self._as_parameter_), *arguments)

    @property
    def address(self) -> int | None:
        return self._as_parameter_.value

    def __del__(self) -> None:
        if self._as_parameter_ and (status := self._destroy(self._as_parameter_)):
            check(status, f"{self.kind}_destroy")

    def __reduce__(self) -> str:
        raise TypeError("a oneDNN handle cannot be copied: both copies would destroy it")


class Engine(Handle):
    kind = "engine"

    def __init__(self) -> None:
        super().__init__()
        self.create("engine_create", abi.CPU_ENGINE, 0)


@once
def engine() -> Engine:
    return Engine()


class Stream(Handle):
    kind = "stream"

    def __init__(self) -> None:
        super().__init__()
        self._engine = engine()  # It must outlive this object, also at interpreter exit.
        self.create("stream_create", self._engine, abi.IN_ORDER_STREAM)
