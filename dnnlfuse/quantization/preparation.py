"""Bringing a float graph into the form in which it is quantized.

It must still take any batch and image size, so its composites stay, unless no size decides their form.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.errors import InputError
from dnnlfuse.graph import Editor, Graph, Node, TensorType, Value
from dnnlfuse.graph.affine import as_affine
from dnnlfuse.graph.operators.control import settings_from
from dnnlfuse.graph.specialize import annotate, folded, inferred_types
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.onednn.platform import ANY_PLATFORM
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.pipeline import canonicalize
from dnnlfuse.passes.simplify import use_layers_for_products
from dnnlfuse.quantization.bodies import bodies_of
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.placement import Placer
from dnnlfuse.quantization.statistics import Types


def prepare(graph: Graph, types: Sequence[TensorType], observer: Observer) -> Graph:
    """Its values carry the calibration data's types."""
    graph = folded(graph)
    graph = annotate(graph, _types_of_values(graph, types, observer))
    for rewrite in (_with_known_settings, _spelled_out, _with_constants_in_bodies):
        graph = rewrite(graph)
    return canonicalize(graph, observer.settings.backend)


def prepare_without_types(graph: Graph, backend: Backend) -> Graph:
    return use_layers_for_products(
        _with_constants_in_bodies(folded(graph)), PassContext(backend, ANY_PLATFORM)
    )


def _types_of_values(
    graph: Graph, inputs: Sequence[TensorType], observer: Observer
) -> Mapping[Value, TensorType | None]:
    types = inferred_types(graph, inputs)
    if unknown := [value for value, type in types.items() if type is None]:
        if not observer.batches.pieces:
            raise InputError("some of this model's shapes depend on its data, so it needs calib_data")
        seen = Types(inputs)
        observer.watch(graph, {seen: [*(item.value for item in graph.inputs), *unknown]})
        types.update(zip(unknown, seen.types, strict=True))
    return types


def _with_known_settings(graph: Graph) -> Graph:
    def settled(node: Node) -> Node:
        count = len(node.inputs) - len(node.attrs["keys"]) if node.op == "with_contents" else 0
        if not count or not all(value is None or value.constant for value in node.inputs[count:]):
            return node
        attrs = {
            key: value for key, value in node.attrs.items() if key not in ("operator", "keys", "results")
        }
        attrs |= settings_from(node.attrs["keys"], node.inputs[count:])
        return replace(node, op=node.attrs["operator"], inputs=node.inputs[:count], attrs=attrs)

    return replace(graph, nodes=tuple(map(settled, graph.nodes)))


def _spelled_out(graph: Graph) -> Graph:
    """A pad can then fold into its reader, and recurrent layers show their weights."""
    editor = Editor(graph)
    for node in editor.walk():
        inputs = list(node.inputs)
        if node.op == "stacked_rnn" and node.operands[1].constant:
            inputs[2:4] = (
                state and _for_each_sample(editor, state, node.operands[0]) for state in inputs[2:4]
            )
        elif node.op != "pad_axes" or not all(filler.constant for filler in node.operands[1:]):
            continue
        for old, new in zip(
            node.outputs, editor.add(node.op, inputs, node.attrs, len(node.outputs)), strict=True
        ):
            editor.replace(old, new)
    return editor.finish()


def _for_each_sample(editor: Editor, state: Value, x: Value) -> Value:
    if state.constant and not state.array().any():
        return state
    type = state.type.with_shape((state.shape[0], x.shape[1], *state.shape[2:]))
    return editor.record("expand_like", [state, x], {"axes": (1,), "model_axes": (1,)}, [type])[0]


def _with_constants_in_bodies(graph: Graph) -> Graph:
    """A body's weights may have been computed around it."""

    def moved(node: Node) -> Node:
        if not (bodies := bodies_of(node)):
            return node
        own = (
            {"if": 1, "loop": 2}.get(node.op, 0)
            + node.attrs.get("states", 0)
            + len(node.attrs.get("read_axes", ()))
        )
        around = [value for value in node.inputs[own:] if value]
        for key, body in bodies.items():
            first = len(body.inputs) - len(around)
            read = list(zip(body.inputs[first:], around, strict=True))
            kept = (*body.inputs[:first], *(item for item, value in read if not value.constant))
            constants = {item.value: value for item, value in read if value.constant}
            bodies[key] = replace(body, inputs=kept).with_values(constants)
        inputs = (*node.inputs[:own], *(value for value in around if not value.constant))
        return replace(node, inputs=inputs, attrs={**node.attrs, **bodies})

    return replace(graph, nodes=tuple(map(moved, graph.nodes)))


def with_batch_norms_as_layers(placer: Placer) -> Graph:
    """A batch norm between int8 layers becomes a depthwise convolution, which reads and writes codes."""
    graph, wanted = placer.graph, placer.wanted(set(placer.candidates()))
    editor = Editor(graph)
    for node in editor.walk():
        chain = placer.chain_of[node]
        if node.op != "batch_norm" or node is not chain.head or placer.reason_to_leave_out(node):
            continue
        x = node.operands[0]
        is_between = graph.producer(x) and x.rank in (3, 4) and chain.output in wanted
        if is_between and (affine := as_affine(node, x, axis=1)) and affine.fits_float32:
            weight = editor.constant(np.reshape(affine.scale, (-1,) + (1,) * (x.rank - 1)), FLOAT32)
            bias = editor.constant(affine.shift, FLOAT32)
            editor.replace(node.output, editor("conv", x, weight, bias, groups=x.shape[1]))
    return editor.finish()
