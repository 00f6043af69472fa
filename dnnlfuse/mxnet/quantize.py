"""`quantize_net` for Gluon blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, UnsupportedError, warn
from dnnlfuse.mxnet.int8_block import Int8Block
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.model_block import ModelBlock
from dnnlfuse.mxnet.tracing import trace


def quantize_block(network: Any, *, as_mxnet: bool = False, **options: Any) -> Int8Block | ModelBlock:
    """The options are those of `dnnlfuse.quantize_net`. With `as_mxnet`, exclusions follow MXNet's rules."""
    if isinstance(network, Int8Block | ModelBlock):
        raise InputError("this block is already quantized; quantize its float original instead")
    data = options.get("calib_data")
    batches = _batches(network, _zeros(options.get("data_shapes")) if data is None else data)
    if (first := next(batches, None)) is None:
        raise InputError("calib_data is empty; pass at least one batch (was the generator already used up?)")
    source, interface = trace(network, first)

    def feeds(batch: list[Any]) -> dict[str, Any]:
        named = zip(interface.inputs, _leaves(batch), strict=False)  # The rest are labels.
        return {name: array for name, array in named if name in source.model.input_names}

    if data is None:
        options["data_shapes"] = {name: array.shape for name, array in feeds(first).items()}
    else:
        options["calib_data"] = map(feeds, itertools.chain([first], batches))
    if metric := options.get("metric"):
        options["metric"] = lambda candidate: metric(ModelBlock(candidate, interface))
    model = source.quantized(options, as_mxnet=as_mxnet)
    try:
        return Int8Block(source.written(model), interface)
    except UnsupportedError as error:
        warn(f"this int8 block can be neither exported nor a child in a hybridized block: {error}")
    return ModelBlock(model, interface)


def _batches(block: Any, data: Any) -> Iterator[list[Any]]:
    """Each batch as a list of the block's arguments, and perhaps labels."""
    if hasattr(data, "shape") or isinstance(data, Mapping):
        data = [data]
    elif isinstance(data, str | bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise InputError(f"calib_data must be an array or an iterable of batches, not {type(data).__name__}")
    elif hasattr(data, "provide_data"):  # A DataIter stays at its end after an epoch.
        data.reset()
    for batch in data:
        if isinstance(batch, mx.io.DataBatch):
            yield list(batch.data)
        elif isinstance(batch, Mapping):
            yield _in_argument_order(block, batch)
        else:
            yield list(batch) if isinstance(batch, list | tuple) else [batch]


def _in_argument_order(block: Any, batch: Mapping[str, Any]) -> list[Any]:
    if isinstance(block, mx.gluon.SymbolBlock):
        names = [variable.name for variable in block._cached_graph[0]]
    else:
        names = ["data"] if "data" in batch else [f"data{number}" for number in range(len(batch))]
    if missing := [name for name in names if name not in batch]:
        raise InputError(f"a batch has no {missing[0]!r}; give the block's arguments in order, as a tuple")
    return [batch[name] for name in names]


def _leaves(batch: Any) -> Iterator[Any]:
    if isinstance(batch, list | tuple):
        for part in batch:
            yield from _leaves(part)
    elif batch is not None:
        yield batch


def _zeros(shapes: Any) -> Any:
    """A batch of the given shapes, to trace the block with."""
    if not shapes:
        raise InputError("quantize_net needs calib_data or, with calib_mode='none', data_shapes")
    if isinstance(shapes, Mapping):
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    listed = [shapes] if isinstance(shapes[0], Integral) else shapes
    # MXNet's DataDesc is a (name, shape) pair that also has a dtype.
    sizes = [entry[1] if entry and isinstance(entry[0], str) else entry for entry in listed]
    return [
        [np.zeros(size, getattr(entry, "dtype", "f4")) for size, entry in zip(sizes, listed, strict=True)]
    ]
