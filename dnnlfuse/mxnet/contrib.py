"""`mxnet.contrib.quantization` on our quantizer, wherever the backend is chosen."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dnnlfuse.errors import UnsupportedError, warn
from dnnlfuse.mxnet import gluon, selection
from dnnlfuse.mxnet.collector import InputCollector
from dnnlfuse.mxnet.library import IS_VERSION_1, mx, wrap
from dnnlfuse.mxnet.quantize import quantize_block
from dnnlfuse.mxnet.quantize_symbol import Checkpoint, quantize_symbol

_Arguments = Mapping[str, Any]
_RENAMED = {"excluded_sym_names": "exclude_layers", "excluded_op_names": "exclude_operators"}
_NOT_OPTIONS = ("sym", "qsym", "arg_params", "aux_params", "data_names", "label_names", "collector")


def patch() -> None:
    module = mx.contrib.quantization
    flows = {
        **dict.fromkeys(("quantize_net", "quantize_net_v2"), _quantize_net),
        **dict.fromkeys(
            ("quantize_model", "quantize_model_mkldnn", "quantize_model_onednn"), _quantize_model
        ),
        "quantize_graph": _quantize_graph,
    }
    for name, flow in flows.items():
        if hasattr(module, name):
            wrap(module, name, functools.partial(_where_chosen, flow))
    wrap(module, "calib_graph", _calib_graph)


def _given(function: Any, args: tuple[Any, ...], kwargs: _Arguments) -> dict[str, Any]:
    """Only what the caller passed, so that the defaults are our quantizer's."""
    return dict(zip(inspect.signature(function).parameters, args, strict=False)) | dict(kwargs)


def _where_chosen(flow: Callable[[_Arguments], Any], original: Any, *args: Any, **kwargs: Any) -> Any:
    given = _given(original, args, kwargs)
    symbol, device = given.get("sym"), given.get("device") or given.get("ctx") or mx.cpu()
    is_symbol = isinstance(symbol, mx.sym.Symbol)
    if not (selection.choice_for(symbol) if is_symbol else gluon.choice_for(given.get("network"))):
        return original(*args, **kwargs)
    data = spare = given.get("calib_data")
    if isinstance(data, Iterator) and not hasattr(data, "provide_data"):
        first = list(itertools.islice(data, 1))  # A graph is refused on this, and MXNet then needs it.
        given["calib_data"], spare = itertools.chain(first, data), itertools.chain(first, data)
    try:
        if not str(device).startswith("cpu"):
            raise UnsupportedError(f"it is for {device}, and not for a CPU")
        return flow(given)
    except UnsupportedError as error:
        warn(f"DNNLFUSE leaves this {'symbol' if is_symbol else 'block'} to MXNet's quantizer: {error}")
    if data is not None:
        given["calib_data"] = spare
        if hasattr(data, "provide_data"):
            data.reset()
    with selection.mxnets_turn():
        return original(**given)


def _quantize_net(given: _Arguments) -> Any:
    if IS_VERSION_1 and given.get("LayerOutputCollector") is not None:
        raise UnsupportedError("a LayerOutputCollector of MXNet 1 reads MXNet's own handles")
    return quantize_block(**given, as_mxnet=True)


def _options(given: _Arguments) -> dict[str, Any]:
    return {_RENAMED.get(key, key): value for key, value in given.items() if key not in _NOT_OPTIONS}


def _params(given: _Arguments) -> dict[str, Any]:
    return {**given["arg_params"], **given["aux_params"]}


def _quantize_model(given: _Arguments) -> Checkpoint:
    return quantize_symbol(given["sym"], _params(given), given.get("data_names", ("data",)), _options(given))


def _quantize_graph(given: _Arguments) -> tuple[Any, ...]:
    """As in MXNet, the symbol measures its ranges at each call until `calib_graph` replaces it."""
    symbol, params, options = given["sym"], _params(given), _options(given)
    if options.pop("LayerOutputCollector", None) is not None:
        raise UnsupportedError("a LayerOutputCollector here reads the tensors of MXNet's own run")
    uncalibrated = quantize_symbol(symbol, params, (), {**options, "calib_mode": "none"})
    collector = InputCollector(symbol, params, options)
    is_final = options.get("calib_mode", "") in (None, "none")
    return (
        *uncalibrated,
        None if is_final else collector,
        *([] if IS_VERSION_1 else [collector.include_layers]),
    )


def _calib_graph(original: Any, *args: Any, **kwargs: Any) -> Any:
    given = _given(original, args, kwargs)
    if not isinstance(collector := given.get("collector"), InputCollector):
        return original(*args, **kwargs)
    options = _options(given)
    options.pop("quantized_dtype", None)  # In MXNet too, `quantize_graph` has settled it.
    return collector.calibrated(_params(given), options)
