"""MXNet's symbolic ways to quantize, which give a symbol and its parameters."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.mxnet.arrays import NDArray, new_array
from dnnlfuse.mxnet.int8_symbol import FloatSymbol
from dnnlfuse.mxnet.library import mx

Params = Mapping[str, NDArray]
Checkpoint = tuple[Any, dict[str, NDArray], dict[str, NDArray]]


def quantize_symbol(
    symbol: Any, params: Params, data_names: Sequence[str], options: Mapping[str, Any]
) -> Checkpoint:
    """The options are `quantize_net`'s."""
    options, variables = dict(options), symbol.list_inputs()
    stored = {name: params[name].asnumpy() for name in variables if name in params and name not in data_names}
    dtypes = {}
    if (data := options.get("calib_data")) is None:
        options["calib_mode"] = options.get("calib_mode") or "none"
    else:
        batches = _named_batches(data, data_names)
        first = list(itertools.islice(batches, 1))
        dtypes = {name: _dtype_of(x) for batch in first for name, x in batch.items() if name in variables}
    source = FloatSymbol(symbol, stored, dtypes)
    if data is not None:
        reads = source.model.input_names
        options["calib_data"] = (
            {name: x for name, x in batch.items() if name in reads}
            for batch in itertools.chain(first, batches)
        )
    # Scripts assign the result to their `aux_params`, and go on to use those with the float symbol.
    states = [name for name in symbol.list_auxiliary_states() if name in stored]
    int8 = source.written(source.quantized(options, as_mxnet=True), states)
    result = int8.live(as_numpy := mx.util.is_np_array() or isinstance(symbol, mx.sym.np._Symbol))
    kind = mx.np.ndarray if as_numpy else mx.nd.NDArray

    def arrays(names: Iterable[str]) -> dict[str, NDArray]:
        return {name: new_array(int8.params[name], kind, mx.cpu()) for name in names if name in int8.params}

    return result, arrays(result.list_arguments()), arrays(result.list_auxiliary_states())


def _dtype_of(array: Any) -> np.dtype[Any]:
    return np.dtype(np.float32 if isinstance(array, np.ndarray) and array.dtype == float else array.dtype)


def _named_batches(data: Any, data_names: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    if hasattr(data, "provide_data"):
        data.reset()  # A DataIter stays at its end after an epoch.
        data_names = [entry[0] for entry in data.provide_data]
    label_names = [entry[0] for entry in getattr(data, "provide_label", None) or ()]
    for batch in [data] if hasattr(data, "shape") or isinstance(data, Mapping) else data:
        if isinstance(batch, mx.io.DataBatch):
            labels = zip(label_names, batch.label or (), strict=False)
            yield dict([*zip(data_names, batch.data, strict=False), *labels])
        elif isinstance(batch, Mapping):
            yield batch
        else:
            yield dict(zip(data_names, batch if isinstance(batch, list | tuple) else [batch], strict=False))
