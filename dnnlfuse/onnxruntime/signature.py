"""What a session tells of its model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

from dnnlfuse.graph.description import Metadata, TensorInfo
from dnnlfuse.graph.output_types import refined_outputs
from dnnlfuse.model import Model, program_of
from dnnlfuse.onnxruntime.values import type_name

ModelMetadata = Metadata


class NodeArg:
    """An input or an output. Most programs want only its name, so the rest is worked out on demand."""

    def __init__(self, name: str, describe: Callable[[], TensorInfo], sizes: Mapping[str, int]) -> None:
        self.name, self._describe, self._sizes = name, describe, sizes

    @property
    def type(self) -> str:
        dtype = self._describe().dtype
        return "tensor(undefined)" if dtype is None else type_name(dtype)

    @property
    def shape(self) -> list[int | str | None]:
        """As in ONNX Runtime, it is empty where the rank is unknown."""
        declared = self._describe().shape or ()
        return [self._sizes.get(size, size) if isinstance(size, str) else size for size in declared]

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class Signature:
    """`sizes` give numbers to some of the file's names for sizes."""

    def __init__(self, model: Model, sizes: Mapping[str, int]) -> None:
        self._model, self._graph, self._sizes = model, program_of(model).graph, dict(sizes)

    def inputs(self) -> list[NodeArg]:
        return list(map(self._known, self._model.inputs))

    def overridable_initializers(self) -> list[NodeArg]:
        return [
            self._known(TensorInfo(name, x.dtype, x.shape)) for name, x in self._graph.overridable.items()
        ]

    def outputs(self) -> list[NodeArg]:
        return [self._output(index, name) for index, name in enumerate(self._model.output_names)]

    def _known(self, info: TensorInfo) -> NodeArg:
        return NodeArg(info.name, lambda: info, self._sizes)

    def _output(self, index: int, name: str) -> NodeArg:
        return NodeArg(name, lambda: self._outputs[index], self._sizes)

    @cached_property
    def _outputs(self) -> list[TensorInfo]:
        return refined_outputs(self._graph)
