"""ONNX's tensors and types, as NumPy's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from dnnlfuse.capacity import require_memory
from dnnlfuse.formats.onnx.model_file import ModelFile
from dnnlfuse.graph import Array, Input, Value, blocks

_DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)): np.dtype(code) for code in "?bBhHiIlLefd"
}


# These are read into a byte each.
FOUR_BIT_TYPES: dict[int, np.dtype[Any]] = {
    TensorProto.INT4: np.dtype(np.int8),
    TensorProto.UINT4: np.dtype(np.uint8),
}


NO_STRINGS = "strings are not supported, since dnnlfuse runs networks of numbers; handle text in your program"


def dtype_of(code: int) -> np.dtype[Any]:
    if code == TensorProto.STRING:
        raise NotImplementedError(NO_STRINGS)
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise NotImplementedError(f"the element type {name} is not supported")
    return _DTYPES[code]


def array_of(tensor: TensorProto | onnx.SparseTensorProto, file: ModelFile) -> Array:
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"a tensor claims the shape {tuple(tensor.dims)}")
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tuple(tensor.dims), *(array_of(part, file) for part in (tensor.values, tensor.indices)))
    dtype = dtype_of(tensor.data_type)
    if tensor.data_location != TensorProto.EXTERNAL:
        lifted = file.lifted.get(tensor.raw_data) if file.lifted and not tensor.HasField("segment") else None
        if lifted is None:
            return numpy_helper.to_array(tensor)
        return np.frombuffer(lifted, dtype).reshape(tuple(tensor.dims))
    place = {entry.key: entry.value for entry in tensor.external_data}
    size = math.prod(tensor.dims) * dtype.itemsize
    if int(place.get("length", size)) != size:
        raise ValueError(f"its external data has {place['length']} bytes, where its shape needs {size}")
    content = file.read_external(place.get("location", ""), int(place.get("offset", 0)), size)
    return np.frombuffer(content, dtype).reshape(tuple(tensor.dims))


def four_bit_codes(tensor: TensorProto, file: ModelFile) -> Array:
    count, content = math.prod(tensor.dims), TensorProto()
    content.CopyFrom(tensor)
    content.data_type, content.dims[:] = TensorProto.UINT8, [(count + 1) // 2]
    codes = blocks.unpacked(array_of(content, file), 4)[:count].reshape(tuple(tensor.dims))
    return codes if tensor.data_type == TensorProto.UINT4 else (codes << 4).view(np.int8) >> 4


def _dense(shape: tuple[int, ...], values: Array, indices: Array) -> Array:
    require_memory(math.prod(shape) * values.itemsize, "a sparse tensor")
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = (
        values
    )
    return dense


def input_of(declared: onnx.ValueInfoProto) -> Input:
    if (kind := declared.type.WhichOneof("value")) != "tensor_type":
        what = (kind or "missing_type").replace("_", " ")
        raise NotImplementedError(f"only tensors are supported as a model's inputs, not a {what}; feed those")
    tensor = declared.type.tensor_type
    # Exporters mark an unknown size with a name, with nothing, or with -1.
    sizes = (
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else str(size.dim_param) or None
        for size in tensor.shape.dim
    )
    shape = tuple(sizes) if tensor.HasField("shape") else None
    return Input(declared.name, Value(), dtype_of(tensor.elem_type), shape)
