"""What stands in for MXNet's CachedOp, which runs a hybridized block and, in MXNet 2, an executor."""

from __future__ import annotations

from typing import Any

from dnnlfuse.mxnet.arrays import NDArray, device_of, kind_of_outputs, new_array
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.server import Server


class ServedOp:
    def __init__(self, native: Any, server: Server, *, has_gradients: bool = True) -> None:
        self.server = server
        self.is_monitored = False
        self._native, self._has_gradients = native, has_gradients
        self._kind = kind_of_outputs(native)

    def __call__(self, *arrays: NDArray, **options: Any) -> Any:
        needs_mxnet = (
            self.is_monitored
            or not arrays
            or (options and any(option is not None for option in options.values()))
            or mx.autograd.is_training()
            or (self._has_gradients and mx.autograd.is_recording())
        )
        if needs_mxnet or (results := self.server.run(arrays)) is None:
            return self._native(*arrays, **options)
        device = device_of(arrays[0])
        outputs = [new_array(result, self._kind, device) for result in results]
        return outputs[0] if len(outputs) == 1 else outputs

    def _register_op_hook(self, *args: Any, **kwargs: Any) -> None:
        self.is_monitored = True  # The hook wants every inner result, and fusion removes them.
        self._native._register_op_hook(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """MXNet's operator cannot be copied. A block that has none builds its own at its next call."""

    def get_optimized_symbol(self) -> Any:
        return self._native.get_optimized_symbol()
