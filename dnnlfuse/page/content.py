"""Everything that the page shows, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Graph, Shape
from dnnlfuse.model import Model, program_of
from dnnlfuse.page.boxes import Diagram
from dnnlfuse.page.drawing import drawing
from dnnlfuse.page.labels import labels_of
from dnnlfuse.page.measurements import with_errors, with_float_reasons, with_times
from dnnlfuse.runtime.feeds import as_feed, as_shape, in_input_order

# About what fits across the charts.
_CAPTION_LETTERS = 46


def content(
    model: Model,
    shapes: Mapping[str, Sequence[int]],
    against: Model | None,
    feeds: Mapping[str, ArrayLike] | None,
) -> dict[str, Any]:
    for name, given in ("model", model), ("against", model if against is None else against):
        if not isinstance(given, Model):
            raise InputError(f"{name} must be a model from dnnlfuse.load, not {type(given).__name__}")
    explanation = model.explain(shapes).to_dict()
    graph = program_of(model).taking(shapes).graph
    sizes = {item.name: as_shape(item, shapes[item.name]) for item in graph.inputs}
    _check_feeds(feeds, graph, sizes)
    unfed = {name: shape for name, shape in sizes.items() if name not in (feeds or {})}
    steps, time_note = with_times(explanation["steps"], model, feeds, unfed)
    steps, error_note = with_errors(steps, model, against, feeds, unfed)
    steps = with_float_reasons(steps, model)
    diagram = Diagram(graph, steps)
    captions = labels_of((node.name for box in diagram.boxes for node in box.nodes), _CAPTION_LETTERS)
    places = {
        node.name: place
        for place, box in enumerate(diagram.boxes)
        if box.kind != "output"
        for node in box.nodes
    }
    threads = program_of(model).threads
    facts = [f"{name} {list(shape)}" for name, shape in sizes.items()]
    facts += [model.backend, f"{threads} thread{'s' * (threads != 1)}"]
    return {
        "subtitle": " · ".join(facts),
        "steps": steps,
        "captions": [(name, caption) for name, caption in captions.items() if caption != name],
        "refusals": [{**each, "box": places.get(each["node"])} for each in explanation["refusals"]],
        "time_note": time_note,
        "error_note": error_note,
        **drawing(diagram),
    }


def _check_feeds(feeds: Mapping[str, ArrayLike] | None, graph: Graph, sizes: Mapping[str, Shape]) -> None:
    """Feeds of other shapes would run another plan than the one that is drawn."""
    if not isinstance(feeds, Mapping | None):
        raise InputError(f"feeds must map input names to arrays, not be a {type(feeds).__name__}")
    in_input_order(graph, {**sizes, **(feeds or {})})  # Refuses unknown names.
    for item in graph.inputs:
        if (
            feeds
            and item.name in feeds
            and (shape := as_feed(item, feeds[item.name]).shape) != sizes[item.name]
        ):
            raise InputError(
                f"input {item.name!r} is fed shape {shape}, but the page is for {sizes[item.name]}; "
                "pass the feeds' shapes"
            )
