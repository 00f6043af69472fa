"""A block's float graph, found without changing the block."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, warn
from dnnlfuse.mxnet.arrays import kind_of_outputs
from dnnlfuse.mxnet.gluon import flattened, slots_of
from dnnlfuse.mxnet.int8_symbol import FloatSymbol
from dnnlfuse.mxnet.library import IS_VERSION_1, mx
from dnnlfuse.mxnet.translation import LiveSymbol


@dataclass(frozen=True)
class Interface:
    inputs: list[str]
    """A name for each flattened argument."""
    output_structure: Any
    output_kind: type
    ignored: int = 0
    """How many more arrays may follow, to no effect."""

    def named(self, args: Sequence[Any]) -> dict[str, Any]:
        """The flattened arguments of a call to the int8 block."""
        if not 0 <= len(arrays := flattened(args)) - len(self.inputs) <= self.ignored:
            raise InputError(f"the block takes {len(self.inputs)} array(s), but got {len(arrays)}")
        if mx.autograd.is_recording():
            warn("no gradient flows through an int8 block; train the float block, and quantize it again")
        return dict(zip(self.inputs, arrays, strict=False))

    def structured(self, outputs: list[Any]) -> Any:
        return mx.gluon.block._regroup(outputs, self.output_structure)


def trace(block: Any, example: Sequence[Any]) -> tuple[FloatSymbol, Interface]:
    """`example` is a batch: the block's arguments, and perhaps labels after them."""
    if not isinstance(block, mx.gluon.HybridBlock):
        raise InputError(f"{type(block).__name__} is not a HybridBlock, so it has no graph to quantize")
    as_numpy = mx.util.is_np_array() or not IS_VERSION_1
    twin, arguments = _built_twin(block, _as_argument(example, as_numpy))
    most = len(_input_names(twin))
    twin, arguments = _without_idle_arguments(block, twin, arguments)
    names = _input_names(twin)
    dtypes = {name: np.dtype(array.dtype) for name, array in zip(names, flattened(arguments), strict=False)}
    if len(dtypes) < len(names):
        raise InputError(f"the block takes {len(names)} arrays, but a batch has only {len(dtypes)}")
    parameters = {
        slot.name: slot.parameter.list_data()[0].asnumpy() for slot in slots_of(twin) if slot.parameter
    }
    kind = kind_of_outputs(getattr(twin._cached_op, "native", twin._cached_op))
    interface = Interface(names, twin._out_format, kind, ignored=most - len(names))
    return FloatSymbol(twin._cached_graph[1], parameters, dtypes), interface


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


def _without_idle_arguments(block: Any, twin: Any, arguments: list[Any]) -> tuple[Any, list[Any]]:
    """A label can land in an optional argument that only training reads, such as a detector's true boxes."""
    while len(names := _input_names(twin)) > 1 and names[-1] not in twin._cached_graph[1].list_inputs():
        try:
            shorter, fewer = _built_twin(block, arguments[:-1])
        except InputError:  # It is not optional.
            break
        if _input_names(shorter) == names or _structure(shorter) != _structure(twin):
            break
        twin, arguments = shorter, fewer
    return twin, arguments


def _input_names(twin: Any) -> list[str]:
    return [variable.name for variable in twin._cached_graph[0]]


def _structure(twin: Any) -> object:
    """Its graph without the names that depend on the trace: those of operators and of inputs."""
    places = {name: str(at) for at, name in enumerate(_input_names(twin))}
    symbol = LiveSymbol(twin._cached_graph[1]).file
    nodes = [
        replace(node, name=places.get(node.name, node.name) if node.is_variable else "")
        for node in symbol.nodes
    ]
    return nodes, symbol.heads, twin._out_format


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
