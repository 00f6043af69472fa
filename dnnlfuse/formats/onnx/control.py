"""Operators that hold graphs. A sequence or an optional passes in and out as the values that make it up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.containers import Held, Maybe, form_of, general, refilled, values_in
from dnnlfuse.formats.translation import faults_in
from dnnlfuse.graph import Builder, Graph, Input, Node, Origin, Output, Value


@dataclass(frozen=True)
class Body:
    """A graph that has been translated, but for the form of its results."""

    build: Builder
    inputs: Sequence[Input]
    names: Sequence[str]
    results: list[Held]

    def graph(self, captured: Sequence[Value]) -> Graph:
        """It takes its own inputs, and then the values that stand for those around it."""
        named = zip(self.names, self.results, strict=True)
        outputs = tuple(Output(name, value) for name, held in named for value in values_in(held))
        inputs = (*self.inputs, *(Input("", value) for value in captured))
        graph = Graph(inputs, tuple(self.build.nodes), outputs).pruned()
        if faults := faults_in(graph):
            raise NotImplementedError(f"in a graph that it holds, {faults}")
        return graph.with_values({value: Value() for value in captured})

    def generalize(self, index: int, is_optional: bool) -> None:
        self.results[index] = general(self.build, self.results[index], is_optional)


class Bodies(Protocol):
    def __call__(
        self, *keys: str, forms: Sequence[Held | None] = ()
    ) -> tuple[list[Body], dict[Value, Value]]:
        """Translates the graphs in these attributes, whose first inputs have these forms.

        Also gives the values that they read around them, each with the one that stands for it inside.
        """


def _if(build: Builder, attrs: Attributes, inputs: Sequence[Held | None], bodies: Bodies) -> Sequence[Held]:
    branches, captured = bodies("then_branch", "else_branch")
    then, otherwise = branches
    if len(values_in(*inputs)) != 1 or not attrs.outputs <= len(then.results) == len(otherwise.results):
        raise ValueError("it needs a condition, and branches that give all of its outputs")
    for index, pair in enumerate(zip(then.results, otherwise.results, strict=True)):
        if form_of(pair[0]) != form_of(pair[1]):
            for branch in branches:
                branch.generalize(index, any(isinstance(held, Maybe) for held in pair))
    graphs = {"then": then.graph([*captured.values()]), "otherwise": otherwise.graph([*captured.values()])}
    _check_forms(then.results, otherwise.results, "its branches")
    forms = then.results[: attrs.outputs]
    return refilled(forms, build.add("if", [*values_in(*inputs), *captured], graphs, len(values_in(*forms))))


def _check_forms(some: Sequence[Held], others: Sequence[Held], what: str) -> None:
    if list(map(form_of, some)) != list(map(form_of, others)):
        raise NotImplementedError(f"{what} differ in which results are tensors, sequences and optionals")


def _scan(build: Builder, attrs: Attributes, inputs: Sequence[Held | None], bodies: Bodies) -> Sequence[Held]:
    if attrs.opset < 9:
        raise NotImplementedError("its form with a batch axis, before opset 9, is not supported")
    [body], captured = bodies("body")
    states = len(inputs) - (read := attrs.integer("num_scan_inputs"))
    are_tensors = all(isinstance(held, Value) for held in (*inputs, *body.results))
    if not are_tensors or read < 1 or not 0 <= states <= len(body.results):
        raise ValueError("its inputs do not fit its body")
    written = len(body.results) - states
    settings = {
        "body": body.graph([*captured.values()]),
        "states": states,
        "read_axes": attrs.integers("scan_input_axes", (0,) * read),
        "read_backwards": attrs.integers("scan_input_directions", (0,) * read),
        "write_axes": attrs.integers("scan_output_axes", (0,) * written),
        "write_backwards": attrs.integers("scan_output_directions", (0,) * written),
    }
    return build.add("scan", [*values_in(*inputs), *captured], settings, attrs.outputs)


def _counting_in_a_vector(body: Body, origins: tuple[Origin, ...]) -> Body:
    """A round's number has no axis. ONNX Runtime gives it one where the body declares that."""
    vector, *others = body.inputs
    number = replace(vector, value=Value())
    body.build.nodes.insert(0, Node("reshape", (number.value,), (vector.value,), {"shape": (1,)}, origins))
    return replace(body, inputs=[number, *others])


def _loop(build: Builder, attrs: Attributes, inputs: Sequence[Held | None], bodies: Bodies) -> Sequence[Held]:
    limit, condition = (*inputs, None, None)[:2]
    declared = [item.type for item in attrs.graph("body").input]
    are_optional = (type.HasField("optional_type") for type in declared[2:])
    states = [general(build, held, next(are_optional, False)) for held in inputs[2:] if held]
    [body], captured = bodies("body", forms=[None, None, *states])
    others = (*body.results[:1], *body.results[1 + len(states) :])
    if (
        not (isinstance(limit, Value | None) and isinstance(condition, Value | None))
        or not len(inputs[2:]) == len(states) < len(body.results)
        or not all(isinstance(held, Value) for held in others)
    ):
        raise ValueError("its inputs do not fit its body")
    if declared and len(declared[0].tensor_type.shape.dim) == 1:
        body = _counting_in_a_vector(body, build.origins)
    given = body.results[1 : 1 + len(states)]
    for index, state in enumerate(states, 1):
        body.generalize(index, isinstance(state, Maybe))
    carried = values_in(*states)
    settings = {"body": body.graph([*captured.values()]), "states": len(carried)}
    _check_forms(states, body.results[1 : 1 + len(states)], "its inputs and its body")
    count = len(carried) + max(attrs.outputs - len(states), 0)
    results = refilled(states, build.add("loop", [limit, condition, *carried, *captured], settings, count))
    # A body may take an optional and give its content. The loop's result then is no optional either.
    for index, (held, result) in enumerate(zip(given, results, strict=False)):
        if isinstance(result, Maybe) and not isinstance(held, Maybe):
            results[index] = result.content
    return results


CONTROL = {"If": _if, "Scan": _scan, "Loop": _loop}
