"""A Gluon block around a model that has no symbol, such as a candidate that a metric is to judge."""

from __future__ import annotations

from typing import Any, NoReturn

from dnnlfuse.errors import InputError, UnsupportedError
from dnnlfuse.model import Model
from dnnlfuse.mxnet import _blank_int8_block
from dnnlfuse.mxnet.arrays import device_of, is_dense_on_cpu, new_array, view
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.tracing import Interface

_Block: Any = mx.gluon.Block


class ModelBlock(_Block):  # type: ignore[misc]
    """Takes and returns what the float block does. Pickles of version 0.1.0's int8 blocks open as this."""

    def __init__(self, model: Model, interface: Interface) -> None:
        super().__init__()
        self.model, self._interface = model, interface

    def forward(self, *args: Any) -> Any:
        arrays = self._interface.named(args)
        if not all(map(is_dense_on_cpu, arrays.values())):
            raise InputError("this block takes dense arrays on the CPU; copy its inputs there")
        results = self.model.run({name: view(arrays[name]) for name in self.model.input_names})
        device, kind = device_of(next(iter(arrays.values()))), self._interface.output_kind
        return self._interface.structured([new_array(result, kind, device) for result in results])

    def hybridize(self, *args: Any, **kwargs: Any) -> None:
        """There is nothing left to do."""

    optimize_for = hybridize

    def export(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "this block has no symbol to put in MXNet's files; write it with "
            "dnnlfuse.mxnet.model_of(block).save(path), and read it with dnnlfuse.load(path)"
        )

    save_parameters = load_parameters = export

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_int8_block, (), vars(self)

    def __repr__(self) -> str:
        return f"ModelBlock({self.model!r})"
