"""`IOBinding`: naming a call's feeds and the places for its results beforehand."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from dnnlfuse.graph import Array, TensorType
from dnnlfuse.onnxruntime.errors import InvalidArgument
from dnnlfuse.onnxruntime.values import OrtValue, array_at, require_cpu


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Array] = {}
        self._buffers: dict[str, Array | None] = {}
        """Of each bound output, in the order of binding: the program's memory for it, if it gave any."""
        self._results: dict[str, Array] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self._inputs[name] = array_at(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_buffer(name, ortvalue.numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            return self._bind_buffer(name, None)
        if element_type is None or shape is None:
            raise InvalidArgument(f"the buffer for output {name!r} needs an element_type and a shape")
        self._bind_buffer(name, array_at(buffer_ptr, shape, element_type))

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(self._results.get(name, buffer)) for name, buffer in self._buffers.items()]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """On the CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _bind_buffer(self, name: str, buffer: Array | None) -> None:
        self._buffers[name] = buffer
        self._results.pop(name, None)

    def _run(self, run: Callable[[list[str], dict[str, Array]], list[Array]]) -> None:
        """Buffers are written only after the call, so one may be an input too."""
        if not self._buffers:
            raise InvalidArgument("no output is bound; call bind_output first")
        results = dict(zip(self._buffers, run(list(self._buffers), self._inputs), strict=True))
        given = {name: buffer for name, buffer in self._buffers.items() if buffer is not None}
        for name, buffer in given.items():
            if (found := TensorType.of(results[name])) != TensorType.of(buffer):
                raise InvalidArgument(
                    f"output {name!r} is {found}, but its buffer is {TensorType.of(buffer)}"
                )
        for name, buffer in given.items():
            buffer[...] = results.pop(name)
        self._results = results
