"""Between NDArrays and NumPy, by address."""

from __future__ import annotations

import ctypes
import operator
from typing import Any

import numpy as np

from dnnlfuse.graph import Array
from dnnlfuse.mxnet.library import IS_VERSION_1, c_api, check, mx

NDArray = Any

device_of = operator.attrgetter("ctx" if IS_VERSION_1 else "device")
_CPUS = ("cpu", "cpu_pinned", "cpu_shared")  # A DataLoader's batches are in the last two.
_Sparse = mx.nd.sparse.BaseSparseNDArray
_AnyBytes: Any = ctypes.c_char * (1 << 46)  # One type for all sizes, since ctypes is slow to make one.
_new_handle = mx.nd.ndarray._new_alloc_handle


def is_dense_on_cpu(array: NDArray) -> bool:
    return (
        isinstance(array, mx.nd.NDArray)
        and not isinstance(array, _Sparse)
        and device_of(array).device_type in _CPUS
    )


def shape_if_known(output: NDArray) -> tuple[int, ...] | None:
    """An executor's output whose shape depends on values has none until MXNet itself has run."""
    try:
        shape: tuple[int, ...] | None = output.shape
    except mx.MXNetError:
        return None
    return shape


def view(array: NDArray) -> Array:
    """Its contents, not copied. Never keep this: MXNet may later repack them in place."""
    check(c_api.MXNDArrayWaitToRead(array.handle))
    return _memory(array, array.shape, np.dtype(array.dtype))


def new_array(values: Array, kind: type, device: Any) -> NDArray:
    """MXNet owns its memory: one that NumPy lent would make the engine's threads take the GIL to free it."""
    if not (values.ndim and values.size) and not mx.util.is_np_shape():
        with mx.util.np_shape(True):  # By the old rules, these shapes mean "unknown".
            return new_array(values, kind, device)
    array = kind(_new_handle(values.shape, device, False, values.dtype.type))
    _memory(array, values.shape, values.dtype)[...] = values
    return array


def overwrite(array: NDArray, values: Array) -> None:
    check(c_api.MXNDArrayWaitToWrite(array.handle))
    _memory(array, values.shape, values.dtype)[...] = values


def kind_of_outputs(cached_op: Any) -> type:
    kind: type = mx.np.ndarray if cached_op.is_np_sym else mx.nd.NDArray
    return kind


def _memory(array: NDArray, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    address = ctypes.c_void_p()
    check(c_api.MXNDArrayGetData(array.handle, ctypes.byref(address)))  # This undoes a blocked layout.
    if not address.value:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _AnyBytes.from_address(address.value))
