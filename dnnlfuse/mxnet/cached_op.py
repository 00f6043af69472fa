"""What stands in for MXNet's CachedOp, which runs a hybridized block and, in MXNet 2, an executor."""

from __future__ import annotations

from typing import Any

from dnnlfuse.graph import Array
from dnnlfuse.mxnet.arrays import NDArray, device_of, kind_of_outputs, new_array
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.server import MONITORED, Declined, Server, refused


class ServedOp:
    def __init__(self, native: Any, server: Server, *, heeds_recording: bool = True) -> None:
        self.native, self.server, self._heeds_recording = native, server, heeds_recording
        self.is_monitored = self.answered_last = False
        self._kind = kind_of_outputs(native)

    def __call__(self, *arrays: NDArray, **options: Any) -> Any:
        self.answered_last = False
        if mx.autograd.is_training() or (self._heeds_recording and mx.autograd.is_recording()):
            return self.native(*arrays, **options)
        if not arrays or (options and any(option is not None for option in options.values())):
            results: list[Array] | Declined = refused("it has no input, or is told where to put its outputs")
        else:
            results = MONITORED if self.is_monitored else self.server.run(arrays)
        if isinstance(results, Declined):
            return self.server.hand_back(results, lambda: self.native(*arrays, **options))
        self.answered_last, device = True, device_of(arrays[0])
        outputs = [new_array(result, self._kind, device) for result in results]
        return outputs[0] if len(outputs) == 1 else outputs

    def _register_op_hook(self, *args: Any, **kwargs: Any) -> None:
        self.is_monitored = True
        self.native._register_op_hook(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """MXNet's operator cannot be copied. A block that has none builds its own at its next call."""

    def get_optimized_symbol(self) -> Any:
        return self.native.get_optimized_symbol()
