"""Each step's time and error, from the best source that there is, with a note on what they mean."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.diagnostics import compare, profile
from dnnlfuse.diagnostics.workload import Feeds, Shapes
from dnnlfuse.errors import Error
from dnnlfuse.model import Model
from dnnlfuse.page.boxes import Record, main_steps
from dnnlfuse.reports.quantization import LayerRecord

_HOW = "give the float model and real inputs: --against and --input, or against= and feeds= in Python."


def with_times(
    steps: Sequence[Record], model: Model, feeds: Feeds, shapes: Shapes
) -> tuple[list[Record], str]:
    """`shapes` are those of the inputs that have no feed."""
    try:
        measured = profile(model, feeds, shapes=shapes).to_dict()
    except Error as error:
        if not shapes:
            raise
        return list(steps), f"No times: the model does not run on made-up inputs, so give it feeds ({error})."
    return measured["steps"], f"Times are medians of {measured['calls']} calls."


def with_errors(
    steps: Sequence[Record], model: Model, against: Model | None, feeds: Feeds, shapes: Shapes
) -> tuple[list[Record], str]:
    if against is not None:
        comparison = compare(against, model, feeds, shapes=shapes).to_dict()
        layers = [
            (layer["node"], {key: layer[key] for key in ("own_error", "accumulated_error")})
            for layer in comparison["layers"]
        ]
        inputs = "made-up inputs" if shapes else "the given feeds"
        note = f"Own error is what a layer adds (relative, L2) against the other model, on {inputs}."
        return _attached(steps, layers), " ".join([note, *comparison["notes"]])
    if report := model.quantization_report:
        layers = [(layer.name, _from_report(layer)) for layer in report.layers]
        note = "Own error is what a layer adds in int8 (relative, L2), on calibration data."
        if any(layer["error_is_avoided"] for _, layer in layers):
            note += " A hollow bar is what a float layer would add."
        if all(layer.error is None for layer in report.layers):
            note = f"Quantizing measured no layer's error. To chart them, {_HOW}"
        return _attached(steps, layers), note
    if any(step["precision"] == "int8" for step in steps):
        return list(steps), f"A model's file holds no errors. To chart them, {_HOW}"
    how = "run `dnnlfuse quantize` with --html, or write the page of a model from quantize_net."
    return list(steps), f"To chart each layer's int8 error, {how}"


def with_float_reasons(steps: Sequence[Record], model: Model) -> list[Record]:
    """Why the quantizer left a step's layer in float, where its report says."""
    layers = model.quantization_report.layers if model.quantization_report else []
    main = main_steps(steps)
    reasons = {main.get(layer.name): {"float_reason": layer.reason} for layer in layers if layer.reason}
    return [{**step, **reasons.get(index, {})} for index, step in enumerate(steps)]


def _from_report(layer: LayerRecord) -> dict[str, object]:
    record: dict[str, object] = {
        "own_error": layer.error,
        "error_is_avoided": layer.precision != "int8" and layer.error is not None,
    }
    if layer.input_scale is not None:
        record["input_codes"] = (
            f"{layer.input_dtype}, scale {layer.input_scale:.3g}, zero point {layer.input_zero_point}"
        )
    return record


def _attached(steps: Sequence[Record], layers: Sequence[tuple[str, Record]]) -> list[Record]:
    """A step that computes several layers, such as the three before an attention, shows the worst."""
    main = main_steps(steps)
    worst: dict[int, Record] = {}
    for name, layer in sorted(layers, key=lambda pair: pair[1]["own_error"] or 0):
        if name in main:
            worst[main[name]] = layer
    return [{**step, **worst.get(index, {})} for index, step in enumerate(steps)]
