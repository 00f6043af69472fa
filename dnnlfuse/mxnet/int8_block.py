"""The Gluon block that `quantize_net` returns."""

from __future__ import annotations

from typing import Any, NoReturn

from dnnlfuse.errors import InputError, UnsupportedError, warn
from dnnlfuse.model import Model
from dnnlfuse.mxnet import _blank_int8_block
from dnnlfuse.mxnet.arrays import device_of, is_dense_on_cpu, new_array, view
from dnnlfuse.mxnet.gluon import flattened
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.tracing import Interface

_Block: Any = mx.gluon.Block


class Int8Block(_Block):  # type: ignore[misc]
    """Takes and returns what the float block does. It holds its own weights, and has no parameters."""

    def __init__(self, model: Model, interface: Interface) -> None:
        super().__init__()
        self.model, self._interface = model, interface
        self._reads = [(name, interface.inputs.index(name)) for name in model.input_names]

    def forward(self, *args: Any) -> Any:
        arrays, interface = flattened(args), self._interface
        if len(arrays) != len(interface.inputs):
            raise InputError(f"the block takes {len(interface.inputs)} array(s), but got {len(arrays)}")
        if not all(map(is_dense_on_cpu, arrays)):
            raise InputError("an int8 block takes dense arrays on the CPU; copy its inputs there")
        if mx.autograd.is_recording():
            warn("no gradient flows through an int8 block; train the float block, and quantize it again")
        results = self.model.run({name: view(arrays[index]) for name, index in self._reads})
        device = device_of(arrays[0])
        outputs = [new_array(result, interface.output_kind, device) for result in results]
        return mx.gluon.block._regroup(outputs, interface.output_structure)

    def hybridize(self, *args: Any, **kwargs: Any) -> None:
        """There is nothing left to do."""

    optimize_for = hybridize

    def export(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "an int8 block has no form in MXNet's files; write it with "
            "dnnlfuse.mxnet.model_of(block).save(path), and read it with dnnlfuse.load(path)"
        )

    save_parameters = load_parameters = export

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_int8_block, (), vars(self)

    def __repr__(self) -> str:
        return f"Int8Block({self.model!r})"
