"""MXNet's own record of its operators, and calling one by any of its names."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from testkit.mxnet.shim import import_mxnet


class Registered(NamedTuple):
    handle: ctypes.c_void_p
    name: str
    """The one for which all others are aliases."""
    inputs: int
    required: list[str]
    optional: list[str]

    @classmethod
    def named(cls, spelling: str) -> "Registered | None":
        library, handle = import_mxnet().base._LIB, ctypes.c_void_p()
        if library.NNGetOpHandle(spelling.encode(), ctypes.byref(handle)):
            return None
        name, unused, count = ctypes.c_char_p(), ctypes.c_char_p(), ctypes.c_uint()
        keys, types, texts = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
        results = (name, unused, count, keys, types, texts, unused, unused)
        library.MXSymbolGetAtomicSymbolInfo(handle, *map(ctypes.byref, results))
        arguments = {keys[index].decode(): types[index].decode() for index in range(count.value)}
        attrs = {key: type for key, type in arguments.items() if not type.startswith(("NDArray", "Symbol"))}
        required = [key for key, type in attrs.items() if "required" in type]
        optional = [key for key in attrs if key not in required]
        return cls(handle, name.value.decode(), len(arguments) - len(attrs), required, optional)

    def ignores(self, key: str) -> bool:
        """Whether it can be given this attribute, which is none of its own."""
        base, symbol = import_mxnet().base, ctypes.c_void_p()
        texts = base.c_str_array([key])
        failed = base._LIB.MXSymbolCreateAtomicSymbol(self.handle, 1, texts, texts, ctypes.byref(symbol))
        return not (failed and key.encode() in base._LIB.MXGetLastError())

    def __call__(self, arrays: Sequence[np.ndarray], attrs: Mapping[str, object]) -> list[np.ndarray]:
        mx = import_mxnet()
        operands = [mx.nd.array(array, dtype=array.dtype) for array in arrays]
        texts = list(map(str, attrs.values()))
        invoke = mx._ctypes.ndarray._imperative_invoke
        return [y.asnumpy() for y in invoke(self.handle.value, operands, [*attrs], texts, None, False, True)]
