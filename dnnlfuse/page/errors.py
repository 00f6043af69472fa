"""Each step's error, from the best source that there is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from dnnlfuse.model import Model
from dnnlfuse.page.boxes import Record
from dnnlfuse.reports.quantization import LayerRecord

_HOW = "call write_page with against= (the float model) and feeds=."


def with_errors(
    steps: Sequence[Record], model: Model, against: Model | None, feeds: Mapping[str, ArrayLike] | None
) -> tuple[list[Record], str]:
    """The steps with what is known of their errors, and a note that says what that is."""
    layers: dict[str, Record] = {}
    if report := model.quantization_report:
        layers = {layer.name: _from_report(layer) for layer in report.layers}
        note = "Own error is each layer's relative L2 error in int8, on calibration data."
        if any(layer["error_is_avoided"] for layer in layers.values()):
            note += " A hollow bar is the error that a float layer would have."
        if all(layer.error is None for layer in report.layers):
            note = f"This model was quantized without data. To chart each layer's error, {_HOW}"
    elif any(step["precision"] == "int8" for step in steps):
        note = f"A model's file holds no errors. To chart them, {_HOW}"
    else:
        note = (
            f"No step is in int8. To chart each layer's int8 error, quantize the model with data, or {_HOW}"
        )
    return [{**step, **_worst(step, layers)} for step in steps], note


def _from_report(layer: LayerRecord) -> Record:
    codes = f"{layer.input_dtype}, scale {layer.input_scale:.3g}" if layer.input_scale is not None else None
    return {
        "own_error": layer.error,
        "error_is_avoided": layer.precision != "int8" and layer.error is not None,
        "input_codes": codes and f"{codes}, zero point {layer.input_zero_point}",
    }


def _worst(step: Record, layers: Mapping[str, Record]) -> Record:
    """One step may compute several layers, such as the three products before an attention."""
    own = [layers[name] for name in step["nodes"] if name in layers]
    return max(own, key=lambda layer: layer["own_error"] or 0, default={})
