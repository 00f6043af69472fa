"""Everything that the page shows, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from dnnlfuse.model import Model
from dnnlfuse.page.boxes import Diagram
from dnnlfuse.page.drawing import drawing
from dnnlfuse.page.errors import with_errors
from dnnlfuse.runtime.feeds import as_shape


def content(
    model: Model,
    shapes: Mapping[str, Sequence[int]],
    against: Model | None,
    feeds: Mapping[str, ArrayLike] | None,
) -> dict[str, Any]:
    explanation = model.explain(shapes).to_dict()
    graph = model._taking(shapes)._graph
    sizes = {item.name: as_shape(item, shapes[item.name]) for item in graph.inputs}
    time_note = ""
    steps, error_note = with_errors(explanation["steps"], model, against, feeds)
    diagram = Diagram(graph, steps)
    places = {
        node.name: place
        for place, box in enumerate(diagram.boxes)
        if box.kind != "output"
        for node in box.nodes
    }
    threads = model._settings.threads
    facts = [f"{name} {list(shape)}" for name, shape in sizes.items()]
    facts += [model.backend, f"{threads} thread{'s' * (threads != 1)}"]
    return {
        "subtitle": " · ".join(facts),
        "steps": steps,
        "refusals": [{**each, "box": places.get(each["node"])} for each in explanation["refusals"]],
        "time_note": time_note,
        "error_note": error_note,
        **drawing(diagram),
    }
