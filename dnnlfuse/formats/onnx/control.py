"""Operators that hold graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.graph import Builder, Graph, Value

Bodies = Callable[..., tuple[list[Graph], list[Value]]]
"""Translates the graphs in these attributes. Each takes its own inputs, then the values also returned."""


def _if(build: Builder, attrs: Attributes, inputs: Sequence[Value | None], bodies: Bodies) -> Sequence[Value]:
    (then, otherwise), captured = bodies("then_branch", "else_branch")
    if len(inputs) != 1 or min(len(then.outputs), len(otherwise.outputs)) < attrs.outputs:
        raise ValueError("it needs a condition, and branches that give all of its outputs")
    return build.add("if", [*inputs, *captured], {"then": then, "otherwise": otherwise}, attrs.outputs)


def _scan(
    build: Builder, attrs: Attributes, inputs: Sequence[Value | None], bodies: Bodies
) -> Sequence[Value]:
    if attrs.opset < 9:
        raise NotImplementedError("its form with a batch axis, before opset 9, is not supported")
    [body], captured = bodies("body")
    states = len(inputs) - (read := attrs.integer("num_scan_inputs"))
    if None in inputs or read < 1 or not 0 <= states <= len(body.outputs):
        raise ValueError("its inputs do not fit its body")
    written = len(body.outputs) - states
    settings = {
        "read_axes": attrs.integers("scan_input_axes", (0,) * read),
        "read_backwards": attrs.integers("scan_input_directions", (0,) * read),
        "write_axes": attrs.integers("scan_output_axes", (0,) * written),
        "write_backwards": attrs.integers("scan_output_directions", (0,) * written),
    }
    return build.add(
        "scan", [*inputs, *captured], {"body": body, "states": states, **settings}, attrs.outputs
    )


def _loop(
    build: Builder, attrs: Attributes, inputs: Sequence[Value | None], bodies: Bodies
) -> Sequence[Value]:
    [body], captured = bodies("body")
    limit, condition = (*inputs, None, None)[:2]
    if None in (states := inputs[2:]) or len(body.outputs) <= len(states):
        raise ValueError("its inputs do not fit its body")
    settings = {"body": body, "states": len(states)}
    return build.add("loop", [limit, condition, *states, *captured], settings, attrs.outputs)


CONTROL = {"If": _if, "Scan": _scan, "Loop": _loop}
