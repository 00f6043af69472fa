"""What is known of each ONNX tensor in every call: its element type, its rank, and some of its sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from dnnlfuse.formats.onnx.export.free_sizes import FreeSizes, SizesNeeded
from dnnlfuse.graph import TensorType
from dnnlfuse.sizes import Size, alike
from dnnlfuse.sizes.polynomials import Polynomial


class Misfit(Exception):
    """The node at hand fails in every call, at the sizes that are known."""


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def plain_sizes(shape: Sequence[int]) -> list[int | None]:
    """A body's free sizes mean nothing outside it."""
    return [size if isinstance(size, int) else None for size in shape]


def shared_sizes(first: Sequence[int | None], second: Sequence[int | None]) -> list[int | None]:
    """What holds of a tensor that may have either shape."""
    pairs = zip(first, second, strict=True)
    return [
        one if one is not None and other is not None and alike(one, other) else None for one, other in pairs
    ]


class TensorTypes:
    def __init__(self, opset: int) -> None:
        self.scope = FreeSizes()
        self.places: dict[Polynomial, tuple[str, int]] = {}
        """For each free size, the first tensor and axis that has it."""
        self._opset = opset
        self._protos: dict[str, onnx.TypeProto] = {}
        self._labelled: dict[str, Size] = {}

    def state(self, name: str, dtype: DTypeLike | None, shape: Sequence[int | None]) -> None:
        """None stands for a size of which nothing is known, and for the element type that was inferred."""
        dtype = self.dtype(name) if dtype is None else dtype
        assert dtype is not None, f"nothing tells the element type of {name}"
        labels = [self._label(name, axis, size) for axis, size in enumerate(shape)]
        self._protos[name] = helper.make_tensor_type_proto(element_type(dtype), labels)

    def dtype(self, name: str) -> np.dtype[np.generic] | None:
        code = name in self._protos and self._protos[name].tensor_type.elem_type
        return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if code else None

    def has_rank(self, name: str) -> bool:
        return name in self._protos and self._protos[name].tensor_type.HasField("shape")

    def __getitem__(self, name: str) -> TensorType:
        if not self.has_rank(name) or (dtype := self.dtype(name)) is None:
            raise SizesNeeded
        sizes = self._protos[name].tensor_type.shape.dim
        return TensorType(tuple(self._labelled.get(size.dim_param, size.dim_value) for size in sizes), dtype)

    def infer(self, node: onnx.NodeProto, small_constants: Mapping[str, onnx.TensorProto]) -> None:
        """By ONNX's own rules. Their writers state the types of nodes with bodies, and of other domains."""
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        if node.domain or has_body or any(name and name not in self._protos for name in node.input):
            return
        try:
            found = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self._opset),
                node,
                {name: self._protos[name] for name in node.input if name},
                dict(small_constants),
                opset_imports=[helper.make_opsetid("", self._opset)],
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            reason = str(error).splitlines()[0]
            if "ShapeInferenceError" in reason:
                raise Misfit(reason.partition("] ")[2]) from error
            given = ", ".join(str(self.dtype(name)) for name in node.input if name)
            raise NotImplementedError(f"ONNX's {node.op_type} does not take ({given})") from error
        for name, proto in found.items():
            self._protos[name] = proto
            for axis, size in enumerate(proto.tensor_type.shape.dim):
                if size.HasField("dim_value") and size.dim_value < 0:
                    raise Misfit("its result would have a negative size")
                if not size.HasField("dim_value") and size.dim_param not in self._labelled:
                    size.dim_param = cast("str", self._label(name, axis, None))

    def _label(self, name: str, axis: int, size: int | None) -> int | str:
        size = self.scope.fresh() if size is None else size
        if not isinstance(size, Size):
            return int(size)
        self.places.setdefault(size.polynomial, (name, axis))
        self._labelled[label := str(id(size))] = size  # A scope makes each size once.
        return label
