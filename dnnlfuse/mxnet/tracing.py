"""A block's float graph, found without changing the block."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, warn
from dnnlfuse.mxnet.arrays import kind_of_outputs
from dnnlfuse.mxnet.gluon import flattened, slots_of
from dnnlfuse.mxnet.int8_symbol import FloatSymbol
from dnnlfuse.mxnet.library import IS_VERSION_1, mx


@dataclass(frozen=True)
class Interface:
    inputs: list[str]
    """A name for each flattened argument."""
    output_structure: Any
    output_kind: type

    def named(self, args: Sequence[Any]) -> dict[str, Any]:
        """The flattened arguments of a call to the int8 block."""
        if len(arrays := flattened(args)) != len(self.inputs):
            raise InputError(f"the block takes {len(self.inputs)} array(s), but got {len(arrays)}")
        if mx.autograd.is_recording():
            warn("no gradient flows through an int8 block; train the float block, and quantize it again")
        return dict(zip(self.inputs, arrays, strict=True))

    def structured(self, outputs: list[Any]) -> Any:
        return mx.gluon.block._regroup(outputs, self.output_structure)


def trace(block: Any, example: Sequence[Any]) -> tuple[FloatSymbol, Interface]:
    """`example` is a batch: the block's arguments, and perhaps labels after them."""
    if not isinstance(block, mx.gluon.HybridBlock):
        raise InputError(f"{type(block).__name__} is not a HybridBlock, so it has no graph to quantize")
    as_numpy = mx.util.is_np_array() or not IS_VERSION_1
    twin, arguments = _built_twin(block, _as_argument(example, as_numpy))
    variables, symbol = twin._cached_graph
    names = [variable.name for variable in variables]
    dtypes = {name: np.dtype(array.dtype) for name, array in zip(names, flattened(arguments), strict=False)}
    if len(dtypes) < len(names):
        raise InputError(f"the block takes {len(names)} arrays, but a batch has only {len(dtypes)}")
    parameters = {
        slot.name: slot.parameter.list_data()[0].asnumpy() for slot in slots_of(twin) if slot.parameter
    }
    kind = kind_of_outputs(getattr(twin._cached_op, "native", twin._cached_op))
    return FloatSymbol(symbol, parameters, dtypes), Interface(names, twin._out_format, kind)


def _built_twin(block: Any, example: list[Any]) -> tuple[Any, list[Any]]:
    """As in MXNet, labels are told from inputs by dropping the last item until the block takes the rest."""
    failure = None
    for count in range(len(example), 0, -1):
        twin = copy.copy(block)
        twin._clear_cached_op()
        vars(twin).update(_active=True, _backend=None, _flags=[], _forward_hooks={}, _forward_pre_hooks={})
        twin._call_cached_op = twin._build_cache  # All of a first call but the arithmetic.
        try:
            twin(*example[:count])
        except Exception as error:  # The block's own code may raise anything.
            failure = error
        else:
            return twin, example[:count]
    raise InputError(f"the block cannot be called on the first batch: {failure!r}") from failure


def _as_argument(item: Any, as_numpy: bool) -> Any:
    if isinstance(item, list | tuple):
        return [_as_argument(part, as_numpy) for part in item]
    if isinstance(item, np.ndarray):
        item = mx.nd.array(item, mx.cpu(), np.float32 if item.dtype == np.float64 else item.dtype)
    elif isinstance(item, mx.nd.NDArray):
        item = item.copyto(mx.cpu())
    else:
        return item
    return item.as_np_ndarray() if as_numpy else item  # A DataIter gives the old kind in any mode.
