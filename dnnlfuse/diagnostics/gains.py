"""Finding the factors and shifts that quantization has given inner channels, which are no error.

They are read from the weights. Fitting them to the activations would hide real errors too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.diagnostics.probes import Probes, named_results
from dnnlfuse.graph import Array, Editor, Graph, Node, TensorType, Value
from dnnlfuse.graph.affine import Affine, as_affine
from dnnlfuse.graph.operators.quantized import dequantize
from dnnlfuse.graph.queries import channel_axis, is_layer, traits_of
from dnnlfuse.graph.specialize import annotate, inferred_types
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.passes.pipeline import canonicalize
from dnnlfuse.quantization.channels import carried_by, typing_for
from dnnlfuse.quantization.placement import data_of, use_of_codes
from dnnlfuse.runtime.program import Program


def is_quantized(probes: Probes) -> bool:
    return any(node.op == "dequantize" for node in probes.graph.nodes)


class Gains(NamedTuple):
    affines: dict[Value, Affine]
    """For results that may be rescaled: what makes them of the other model's."""
    unknown: list[str]
    """Layers that may have been rescaled, and have no counterpart to tell by how much."""


def channel_gains(quantized: Probes, other: Probes) -> Gains:
    graph, plain = _in_float(quantized), _in_float(other)
    counterparts, free = _counterparts(graph, plain), _free_to_rescale(graph)
    typing, found, unknown = typing_for(graph, quantized.workload.types), dict[Value, Affine](), []
    for node in graph.nodes:
        given = {x: found.get(x, Affine()) for x in data_of(node)} if node.operands else {}
        if node.output not in free:
            continue
        if node in counterparts:
            gains, shifts = _fitted(
                _filters(node, given[node.operands[0]]), _filters(counterparts[node], Affine())
            )
            shape = (-1,) + (1,) * (node.output.rank - 1 - channel_axis(node))
            found[node.output] = Affine(gains.reshape(shape), shifts.reshape(shape))
        elif is_layer(node):
            unknown += [node.name] if node.operands[1].constant else []
        elif _is_added(node):
            vector = node.operands[1].array()
            found[node.output] = given[node.operands[0]].then(
                Affine(vector) if node.op == "mul" else Affine(shift=vector)
            )
        elif found.keys().isdisjoint(given):
            continue
        elif use_of_codes(node) == "kept" and node.op != "max_pool":
            scales = carried_by(node, {x: np.asarray(own.scale) for x, own in given.items()}, typing)
            offsets = carried_by(node, {x: np.asarray(own.shift) for x, own in given.items()}, typing)
            found.update(zip(node.outputs, map(Affine, scales, offsets), strict=False))
        else:
            found[node.output] = next(found[x] for x in given if x in found)
    named = {name: found[value] for name, value in named_results(graph).items() if value in found}
    return Gains({value: named[name] for name, value in quantized.results.items() if name in named}, unknown)


def _is_added(node: Node) -> bool:
    """By the quantizer, to spread channels over the codes."""
    return node.op in ("mul", "add") and not node.origins and bool(node.operands[1].constant)


def _free_to_rescale(graph: Graph) -> set[Value]:
    """The tensors that only layers read, through nodes that a gain passes."""
    free: set[Value] = set()

    def takes_gains(node: Node, x: Value) -> bool:
        if is_layer(node) or traits_of(node).reads_types:
            return x is node.operands[0]
        is_homogeneous = any(x in traits_of(node).homogeneous_in(node, axis) for axis in (1, -1))
        passes = is_homogeneous or node.op == "clip" or use_of_codes(node) == "kept" or _is_added(node)
        return passes and free.issuperset(node.outputs)

    for value in (value for node in reversed(graph.nodes) for value in node.outputs):
        if not graph.is_output(value) and all(takes_gains(reader, value) for reader in graph.readers(value)):
            free.add(value)
    return free


def _in_float(probes: Probes) -> Graph:
    """With types, with BatchNorm folded, and with nothing rounded on the way."""
    graph, workload = probes.graph, probes.workload
    types = inferred_types(graph, workload.types)
    if unknown := [value for value, type in types.items() if type is None]:
        arrays = Program(graph.returning(unknown), workload.program.settings).run(workload.arrays)
        types |= dict(zip(unknown, map(TensorType.of, arrays), strict=True))
    editor = Editor(annotate(graph, types))
    for node in editor.walk():
        if node.op == "dequantize" and all(value.constant for value in node.operands):
            weight = dequantize(*(value.array() for value in node.operands), **node.attrs)
            editor.replace(node.output, editor.constant(weight))
        elif node.op == "dequantize" and (rounder := editor.graph.made_by(node.operands[0], "quantize")):
            editor.replace(node.output, rounder.operands[0])
    return canonicalize(editor.finish(), replace(Backend.named("ONEDNN"), switched_off={}))


def _counterparts(graph: Graph, plain: Graph) -> dict[Node, Node]:
    """Layers are paired by name or, where two files name them differently, by position."""

    def fixed(of: Graph) -> list[Node]:
        # Between int8 layers, a BatchNorm has become a convolution.
        layers = (node for node in of.nodes if is_layer(node) or node.op == "batch_norm")
        return list(filter(has_constant_parameters, layers))

    ours, theirs = fixed(graph), fixed(plain)
    named = {node.origins: node for node in theirs}
    by_name = {node: named[node.origins] for node in ours if node.origins in named}
    is_by_position = len(set(by_name.values())) < len(ours) == len(theirs)
    pairs = dict(zip(ours, theirs, strict=True)) if is_by_position else by_name
    return {node: other for node, other in pairs.items() if is_layer(node) and _form(node) == _form(other)}


def _form(node: Node) -> tuple[int, int] | None:
    """How many filters a layer has, and how many weights."""
    if node.op != "batch_norm":
        return node.operands[1].shape[0], node.operands[1].type.size
    return (node.output.shape[1], node.output.shape[1]) if as_affine(node, node.operands[0], axis=1) else None


def _filters(layer: Node, of_input: Affine) -> tuple[Array, Array]:
    """A row of weights and a bias for each output channel, as they act on the input before that affine."""
    if layer.op == "batch_norm":
        affine = as_affine(layer, layer.operands[0], axis=1)
        assert affine is not None
        return np.reshape(affine.scale, (-1, 1)), np.asarray(affine.shift)
    weight, bias, groups = layer.operands[1].array(), layer.optional(2), layer.attrs.get("groups", 1)
    filters, channels = weight.shape[:2]
    grouped = weight.reshape(groups, filters // groups, channels, -1)
    gains, shifts = (
        np.reshape(numbers, (groups, 1, channels, 1))
        if np.size(numbers) == groups * channels
        else np.mean(numbers)
        for numbers in (of_input.scale, of_input.shift)
    )
    added = (grouped * shifts).reshape(filters, -1).sum(axis=1)
    return (grouped * gains).reshape(filters, -1), (bias.array() if bias else 0) + added


def _fitted(ours: tuple[Array, Array], theirs: tuple[Array, Array]) -> tuple[Array, Array]:
    """Positive gains by least squares, and then shifts. The bias decides for a filter of zeros."""
    with np.errstate(all="ignore"):
        energy = np.einsum("ij,ij->i", theirs[0], theirs[0], dtype=float)
        fitted = np.einsum("ij,ij->i", ours[0], theirs[0], dtype=float) / energy
        ratios = np.where(ours[0].any(axis=1), fitted, ours[1] / theirs[1])
        gains = np.where((ratios > 1e-6) & (ratios < 1e6), ratios, 1)
        return gains.astype(np.float32), np.nan_to_num(ours[1] - gains * theirs[1]).astype(np.float32)
