"""`quantize_net` for Gluon blocks, under our name and under MXNet's."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from dnnlfuse import quantization
from dnnlfuse.errors import InputError, UnsupportedError, warn
from dnnlfuse.mxnet import gluon
from dnnlfuse.mxnet.int8_block import Int8Block
from dnnlfuse.mxnet.library import IS_VERSION_1, mx, wrap
from dnnlfuse.mxnet.tracing import trace


def quantize_block(network: Any, **options: Any) -> Int8Block:
    """The keywords are those of `dnnlfuse.quantize_net`."""
    if isinstance(network, Int8Block):
        raise InputError("this block is already quantized; quantize its float original instead")
    data = options.get("calib_data")
    batches = _batches(network, _zeros(options.get("data_shapes")) if data is None else data)
    if (first := next(batches, None)) is None:
        raise InputError("calib_data is empty; pass at least one batch (was the generator already used up?)")
    model, interface = trace(network, first)

    def feeds(batch: list[Any]) -> dict[str, Any]:
        named = zip(interface.inputs, _leaves(batch), strict=False)  # The rest are labels.
        return {name: array for name, array in named if name in model.input_names}

    if data is None:
        options["data_shapes"] = {name: array.shape for name, array in feeds(first).items()}
    else:
        options["calib_data"] = map(feeds, itertools.chain([first], batches))
    if metric := options.get("metric"):
        options["metric"] = lambda candidate: metric(Int8Block(candidate, interface))
    return Int8Block(quantization.quantize_net(model, **options), interface)


def patch() -> None:
    module = mx.contrib.quantization
    names = ("quantize_net_v2", "quantize_net") if IS_VERSION_1 else ("quantize_net",)
    fullest = getattr(module, names[0])
    for name in names:
        wrap(module, name, functools.partial(_under_mxnet_name, fullest))


def _under_mxnet_name(fullest: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(inspect.signature(original).parameters, args, strict=False)) | kwargs
    device = given.get("device") or given.get("ctx") or mx.cpu()
    if not gluon.is_chosen_for(given.get("network")) or not str(device).startswith("cpu"):
        return original(*args, **kwargs)
    data: Any = given.get("calib_data")
    spare = data
    if isinstance(given.get("calib_data"), Iterator) and not hasattr(data, "provide_data"):
        first = list(itertools.islice(data, 1))  # A block is refused on this, and MXNet then needs it.
        given["calib_data"], spare = itertools.chain(first, data), itertools.chain(first, data)
    try:
        if IS_VERSION_1 and given.get("LayerOutputCollector") is not None:
            raise UnsupportedError("a LayerOutputCollector of MXNet 1 reads MXNet's own handles")
        return quantize_block(**given)
    except UnsupportedError as error:
        warn(f"DNNLFUSE leaves this block to MXNet's quantizer: {error}")
    if hasattr(data, "provide_data"):
        data.reset()
    return fullest(**given | {"calib_data": spare})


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
