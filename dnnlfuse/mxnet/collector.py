"""What `quantize_graph` returns, to be the float network's monitor until `calib_graph`."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.quantize_symbol import Checkpoint, Params, quantize_symbol
from dnnlfuse.mxnet.translation import LiveSymbol


class InputCollector:
    """It keeps the network's inputs, which are all that our quantizer needs.

    An executor's monitor is told of an input under its own name. A block's hook is told of each node's
    operands in order, as `<node>_<role>`. Both are told of the last node's output at the end of a batch.
    """

    def __init__(self, symbol: Any, params: Params, options: Mapping[str, Any]) -> None:
        self._symbol, self._params, self._options = symbol, params, options
        self.include_layers = self.include_layer = [
            name for name in symbol.list_inputs() if name not in params
        ]
        nodes = LiveSymbol(symbol).file.nodes
        self._operands = {
            node.name: [nodes[at].name if nodes[at].is_variable else None for at, _ in node.inputs]
            for node in nodes
            if not node.is_variable
        }
        self._batches: list[dict[str, Array]] = []
        self._open: dict[str, Array] = {}
        self._node, self._place = "", 0

    def collect(self, name: bytes | str, *rest: Any) -> None:
        """A hook gets the operator too. MXNet 1 gives a handle, which becomes ours to free."""
        array, name = rest[-1], name.decode() if isinstance(name, bytes) else name
        if not isinstance(array, mx.nd.NDArray):
            array = mx.nd.NDArray(ctypes.cast(array, mx.base.NDArrayHandle), writable=False)
        node, _, role = name.rpartition("_")
        while node and node not in self._operands:
            node = node.rpartition("_")[0]
        self._node, self._place = node, self._place + 1 if node == self._node else 0
        variable = next(iter(self._operands.get(node, [])[self._place :]), None) if len(rest) > 1 else name
        if variable and variable in self.include_layers:
            self._open[variable] = array.asnumpy()
        elif node == next(reversed(self._operands)) and (role.startswith("out") or role.isdecimal()):
            self._end_batch()

    def calibrated(self, params: Params, options: Mapping[str, Any]) -> Checkpoint:
        """Of `params`, those that the float network has replace the ones given before."""
        self._end_batch()
        if not self._batches:
            raise InputError(
                "the collector has seen no input; run the float network with collector.collect as its "
                "monitor or hook, and with monitor_all=True"
            )
        options = {**self._options, **options, "calib_data": self._batches}
        return quantize_symbol(self._symbol, {**self._params, **params}, self.include_layers, options)

    def _end_batch(self) -> None:
        if self._open:
            self._batches.append(self._open)
        self._open, self._node = {}, ""
