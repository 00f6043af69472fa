"""`OrtValue`: a NumPy array under ONNX Runtime's names."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dnnlfuse.graph import Array
from dnnlfuse.onnxruntime.errors import InvalidArgument, refusal

# ONNX's numbers for them. A session on a .dnnlfuse file does without the onnx package.
_ELEMENT_TYPES = dict(
    zip((1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13), map(np.dtype, "fBbHhil?edIL"), strict=True)
)
_C_NAMES = {"float32": "float", "float64": "double"}


@functools.cache  # NumPy takes microseconds to name a type.
def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_C_NAMES.get(dtype.name, dtype.name)})"


def as_dtype(element_type: int | DTypeLike) -> np.dtype[Any]:
    """From ONNX's number, or from anything that NumPy takes."""
    dtype = _ELEMENT_TYPES.get(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    if dtype is None or dtype not in _ELEMENT_TYPES.values():
        raise refusal(f"the element type {element_type}", "Use bool, an integer or a float of 16 to 64 bits")
    return dtype


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise refusal(f"the device {device_type!r}", "Use 'cpu'")


def array_at(address: int, shape: Sequence[int], element_type: int | DTypeLike) -> Array:
    """Memory that the program owns, and keeps alive."""
    dtype, shape = as_dtype(element_type), tuple(map(int, shape))
    if min(shape, default=0) < 0:
        raise InvalidArgument(f"a buffer cannot have the shape {shape}")
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument(f"a buffer of shape {shape} cannot lie at a null pointer")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


class OrtValue:
    """A tensor on the CPU. It shares the memory of the array that it was made from."""

    def __init__(self, array: Array | None) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.require(numpy_obj, as_dtype(numpy_obj.dtype.newbyteorder("=")), ["C", "A", "E"]))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls.ortvalue_from_numpy(data.view(as_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(shape, as_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if self._array is None:
            raise InvalidArgument("this output has no value yet; call run_with_iobinding first")
        return self._array

    def update_inplace(self, data: Array | OrtValue) -> None:
        target, source = self.numpy(), np.asarray(data)
        if (source.size, source.dtype) != (target.size, target.dtype):
            raise InvalidArgument(
                f"cannot update {target.dtype}{list(target.shape)} with {source.dtype}{list(source.shape)}"
            )
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        return next(number for number, dtype in _ELEMENT_TYPES.items() if dtype == self.numpy().dtype)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return self.has_value()

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()
