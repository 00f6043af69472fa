"""Serving hybridized blocks. Their graphs stay as traced, so `export` writes what plain MXNet would."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.model import Model
from dnnlfuse.mxnet import selection
from dnnlfuse.mxnet.arrays import NDArray, is_dense_on_cpu
from dnnlfuse.mxnet.cached_op import ServedOp
from dnnlfuse.mxnet.library import IS_VERSION_1, mx, wrap
from dnnlfuse.mxnet.server import Server
from dnnlfuse.mxnet.sharing import SharedGraph
from dnnlfuse.mxnet.translation import LiveSymbol

_NAMED, _INPUT_DTYPES = "_dnnlfuse_named_backend", "_dnnlfuse_input_dtypes"  # Kept on the block.
_DYNAMIC_SHAPE_PASS = "static_shape"  # MXNet 2 names this backend by itself, at a block's first call.


class Slot(NamedTuple):
    """One of the arrays that a block passes to its operator."""

    name: str
    parameter: Any
    argument: int | None
    """For an input, its place among the block's flattened arguments."""


def patch() -> None:
    # The decorator `use_np` gives a class its own copy of every method that it inherits.
    for kind in _with_descendants(mx.gluon.HybridBlock):
        if "_build_cache" in vars(kind):
            wrap(kind, "_build_cache", _build_cache)


def _with_descendants(kind: type) -> set[type]:
    return {kind}.union(*map(_with_descendants, kind.__subclasses__()))


def slots_of(block: Any) -> list[Slot]:
    inputs = block._cached_graph[0]
    return [
        Slot(inputs[source].name, None, source) if is_input else Slot(source.var().name, source, None)
        for is_input, *_, source in block._cached_op_args
    ]


def flattened(arguments: Any) -> list[NDArray]:
    return [array for array in mx.gluon.block._flatten(arguments, "input")[0] if array is not None]


def choice_for(block: Any) -> selection.Choice | None:
    if not isinstance(block, mx.gluon.HybridBlock):
        return None
    return selection.choice_for(
        block._cached_graph[1] if block._cached_graph else None, _named_backend(block)
    )


def _named_backend(block: Any) -> str | None:
    if block._backend and block._backend != _DYNAMIC_SHAPE_PASS:
        return str(block._backend)
    # MXNet 2 forgets the name as `optimize_for` returns, yet builds again after a cast or a copy.
    return None if IS_VERSION_1 else getattr(block, _NAMED, None)


def model_of(block: Any) -> Model | None:
    if not isinstance(block, mx.gluon.HybridBlock):
        return None
    operator = block._cached_op
    if not isinstance(operator, ServedOp) or operator.is_monitored:
        return None
    arrays = [slot.parameter and _on_cpu(slot.parameter) for slot in slots_of(block)]
    return operator.server.model(arrays, getattr(block, _INPUT_DTYPES))


def _on_cpu(parameter: Any) -> NDArray:
    return next(filter(is_dense_on_cpu, parameter.list_data()), None)


def _build_cache(original: Any, block: Any, *args: Any, **kwargs: Any) -> None:
    setattr(block, _NAMED, _named_backend(block))
    if selection.is_ours(backend := block._backend):
        block._backend = None
    try:
        original(block, *args, **kwargs)
    finally:
        block._backend = backend
    if isinstance(block._cached_op, ServedOp) or not (choice := choice_for(block)):
        return  # An override may call its base.
    slots, given = slots_of(block), flattened(args)
    fed = sorted((slot.argument, at) for at, slot in enumerate(slots) if slot.argument is not None)
    graph = SharedGraph(LiveSymbol(block._cached_graph[1], getattr(block, "quantization_report", None)))
    server = Server(graph, [slot.name for slot in slots], [at for _, at in fed], choice.objection)
    block._cached_op = ServedOp(block._cached_op, server)
    setattr(block, _INPUT_DTYPES, [_dtype(given, argument) for argument, _ in fed])


def _dtype(given: list[Any], argument: int) -> Any:
    """`optimize_for` may be given symbols in place of arrays."""
    is_array = argument < len(given) and isinstance(given[argument], mx.nd.NDArray)
    return np.dtype(given[argument].dtype if is_array else np.float32)
