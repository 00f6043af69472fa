"""`quantize_net` and `quantize_model`, with MXNet's keywords."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from numbers import Integral, Real
from typing import Any, TypeVar

from dnnlfuse.errors import InputError, within_memory
from dnnlfuse.graph import Graph, TensorType, blocks
from dnnlfuse.loading import load
from dnnlfuse.model import Model, program_of
from dnnlfuse.quantization.batches import Batches, LocalBatches
from dnnlfuse.quantization.bodies import nodes_within
from dnnlfuse.quantization.exclusions import Names, excluded_origins
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.options import Options
from dnnlfuse.quantization.quantizer import quantize
from dnnlfuse.runtime.feeds import as_shape, by_name, in_input_order

_T = TypeVar("_T")
_CALIB_MODES = {mode: mode for mode in ("mse", "naive", "entropy", "custom", "none")} | {
    "customize": "custom"
}


def quantize_net(
    network: Model,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "channel-wise",
    exclude_layers: Names = None,
    exclude_layers_match: Names = None,
    exclude_operators: Names = None,
    calib_data: Any = None,
    data_shapes: Any = None,
    calib_mode: str | None = None,
    num_calib_batches: int | None = None,
    device: Any = None,
    LayerOutputCollector: Any = None,
    logger: logging.Logger | None = None,
    *,
    num_calib_examples: int | None = None,
    ctx: Any = None,
    max_error: float | None = None,
    metric: Callable[[Model], float] | None = None,
    weight_bits: int = 8,
) -> Model:
    """An int8 model, whose `quantization_report` says what that cost. `network` is left as it is.

    Args:
        network: A float model.
        quantized_dtype: Of the activations. `auto` and `uint8` give uint8, with a zero point where a
            tensor has negative values. `int8` gives symmetric int8.
        quantize_mode: `full` takes every layer that has an int8 form, `smart` only those where it pays.
            `weights` rounds the weights alone, and the layers still compute in float.
        quantize_granularity: `tensor-wise` gives a fully connected layer one weight scale.
        exclude_layers: Names of source nodes. Whatever is fused with one of them stays in float.
        exclude_layers_match: The same, by parts of names.
        exclude_operators: The same, by the source file's operator names.
        calib_data: One array, or any iterable of arrays, tuples or mappings. It is read once.
        data_shapes: The inputs' shapes, by name or in order. Without `calib_data`, they let layers be
            folded and weighed before they are rounded. `calib_mode="none"` can do without.
        calib_mode: How ranges are chosen: `mse` (least squared error, for each channel; the default with
            `calib_data`), `naive` (the extremes), `entropy`, `custom`, or `none` (measured at each call).
        num_calib_batches: Read no more batches than this.
        device: Accepted for MXNet's sake, as is `ctx`. Only a CPU is.
        LayerOutputCollector: For `custom`: has `collect(name, op_name, array)`, and `post_collect()`
            that returns a (min, max) for each name.
        logger: Gets a line for each stage, and the summary.
        num_calib_examples: Read no more samples than this.
        max_error: Return layers to float until each output's relative L2 error, or else
            `metric`, is at most this. The error is held somewhat lower on the calibration data.
        metric: Takes a candidate model and returns its loss, where lower is better.
        weight_bits: 8 or 4, for `quantize_mode="weights"`.
    """
    graph = _float_graph(network)
    if not isinstance(quantized_dtype, str) and calib_data is None:
        raise InputError(
            f"the second argument is quantized_dtype, a string, not {type(quantized_dtype).__name__}; "
            "pass sample inputs as calib_data="
        )
    default_mode = "custom" if LayerOutputCollector is not None else "none" if calib_data is None else "mse"
    options = Options(
        dtype=_choice(
            "quantized_dtype", quantized_dtype, {"auto": "uint8", "uint8": "uint8", "int8": "int8"}
        ),
        mode=_choice("quantize_mode", quantize_mode, {mode: mode for mode in ("full", "smart", "weights")}),
        weight_bits=weight_bits,
        fc_per_channel=_choice(
            "quantize_granularity", quantize_granularity, {"channel-wise": True, "tensor-wise": False}
        ),
        excluded=excluded_origins(graph, exclude_layers, exclude_layers_match, exclude_operators),
        calib_mode=_choice("calib_mode", default_mode if calib_mode is None else calib_mode, _CALIB_MODES),
        collector=LayerOutputCollector,
        max_error=max_error,
        metric=metric,
    )
    _check_together(options, has_data=calib_data is not None)
    check_counts(num_calib_batches=num_calib_batches, num_calib_examples=num_calib_examples)
    if not str(device or ctx or "cpu").startswith("cpu"):
        raise InputError(f"dnnlfuse runs on the CPU only, not on {device or ctx}")
    with (
        within_memory("quantizing", "Allow the process more memory, or use smaller batches"),
        closing(calib_data if isinstance(calib_data, Batches) else LocalBatches(calib_data)) as batches,
    ):
        if calib_data is not None:
            batches.fill(graph, num_calib_batches, num_calib_examples)
            if not batches.pieces:
                raise InputError(
                    "calib_data is empty; pass at least one batch (was the generator already used up?)"
                )
        observer = Observer(batches, program_of(network).settings, logger or logging.getLogger("dnnlfuse"))
        if calib_data is None and not data_shapes and (options.mode == "weights" or calib_mode == "none"):
            return quantize(graph, None, observer, options)
        return quantize(graph, batches.types or _declared_types(graph, data_shapes), observer, options)


def quantize_model(
    sym: Any,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    data_names: Any = ("data",),
    label_names: Any = None,
    *,
    excluded_sym_names: Names = None,
    excluded_op_names: Names = None,
    quantize_mode: str = "smart",
    **options: Any,
) -> tuple[Model, dict[str, Any], dict[str, Any]]:
    """`quantize_net` for a symbol (ours, MXNet's or a file's path) and its parameters.

    Returns MXNet's triple. The model stands for the symbol and holds its own parameters, so the two
    dictionaries are empty; `load(qsym, qarg_params)` works as well as calling it. The graph itself tells
    data from labels, so `data_names` and `label_names` are not needed. Other keywords are `quantize_net`'s.
    """
    model = load(sym, {**arg_params, **aux_params})
    excluded = {"exclude_layers": excluded_sym_names, "exclude_operators": excluded_op_names}
    return quantize_net(model, quantize_mode=quantize_mode, **{**excluded, **options}), {}, {}


def _float_graph(network: object) -> Graph:
    if not isinstance(network, Model):
        raise InputError(f"quantize_net takes a model from dnnlfuse.load, not {type(network).__name__}")
    graph = program_of(network).graph
    if any(node.op.startswith("dequantize") for node in nodes_within(graph)):
        raise InputError("this model is already quantized; quantize its float original instead")
    return graph


def _choice(keyword: str, given: object, options: Mapping[str, _T]) -> _T:
    if not isinstance(given, str) or given not in options:
        raise InputError(f"{keyword}={given!r:.60} is not one of {', '.join(options)}")
    return options[given]


def _check_together(options: Options, has_data: bool) -> None:
    if not isinstance(options.weight_bits, Integral) or options.weight_bits not in blocks.BITS:
        raise InputError(f"weight_bits must be 4 or 8, not {options.weight_bits!r:.60}")
    if options.weight_bits != 8 and options.mode != "weights":
        raise InputError("weight_bits=4 needs quantize_mode='weights'; an int8 layer has weights of 8 bits")
    if options.mode == "weights" and options.calib_mode not in ("mse", "none"):
        raise InputError(
            f"quantize_mode='weights' rounds no activation, so it takes no calib_mode={options.calib_mode!r}"
        )
    if options.calib_mode != "none" and not has_data:
        raise InputError(f"calib_mode={options.calib_mode!r} needs calib_data")
    if (options.calib_mode == "custom") != hasattr(options.collector, "collect"):
        raise InputError("calib_mode='custom' and a LayerOutputCollector with a collect method go together")
    if options.max_error is None:
        if options.metric:
            raise InputError("metric needs max_error, the largest value of it that is acceptable")
    elif not isinstance(options.max_error, Real) or not (has_data or options.metric):
        raise InputError("max_error must be a number, and needs calib_data or a metric")


def check_counts(**counts: int | None) -> None:
    for keyword, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and count > 0):
            raise InputError(f"{keyword} must be a positive whole number, not {count!r}")


def _declared_types(graph: Graph, shapes: Any) -> list[TensorType]:
    if not shapes:
        raise InputError("quantize_net needs calib_data, or else data_shapes or calib_mode='none'")
    if not isinstance(shapes, Mapping):
        listed = [shapes] if isinstance(shapes[0], Integral) else shapes
        # MXNet's DataDesc is a (name, shape) pair.
        listed = [entry[1] if entry and isinstance(entry[0], str) else entry for entry in listed]
        shapes = by_name(graph, listed[: len(graph.inputs)], {})
    given = in_input_order(graph, shapes)
    return [
        TensorType(as_shape(item, shape), item.dtype) for item, shape in zip(graph.inputs, given, strict=True)
    ]
