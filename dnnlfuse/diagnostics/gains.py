"""Finding the factors by which quantization has rescaled inner channels, which are no error.

They are read from the weights. Fitting them to the activations would hide real errors too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.diagnostics.probes import Probes, named_results
from dnnlfuse.graph import Array, Editor, Graph, Node, TensorType, Value
from dnnlfuse.graph.affine import as_affine
from dnnlfuse.graph.operators.quantized import dequantize
from dnnlfuse.graph.queries import channel_axis, traits_of
from dnnlfuse.graph.specialize import annotate, inferred_types
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.passes.pipeline import canonicalize
from dnnlfuse.quantization.equalization import scalable_channels
from dnnlfuse.runtime.program import Program


def is_quantized(probes: Probes) -> bool:
    return any(node.op == "dequantize" for node in probes.graph.nodes)


class Gains(NamedTuple):
    factors: dict[Value, Array]
    """For results that may be rescaled: what they are, as multiples of the other model's."""
    unknown: list[str]
    """Layers that may have been rescaled, and have no counterpart to tell by how much."""


def channel_gains(quantized: Probes, other: Probes) -> Gains:
    graph, plain = _in_float(quantized), _in_float(other)
    counterparts = _counterparts(graph, plain)
    group_of = {layer: group for group in scalable_channels(graph, counterparts) for layer in group.writers}
    gains: dict[Value, Array] = {}
    for layer in graph.nodes:
        if layer in group_of and layer.output not in gains:
            ours = _filters(graph, layer, gains.get(layer.operands[0]))
            found = _ratios(ours, _filters(plain, counterparts[layer], None))
            for value in group_of[layer].values:
                gains[value] = found.reshape(-1, *[1] * (value.rank - 1 - group_of[layer].axis % value.rank))
    named = {name: gains[value] for name, value in named_results(graph).items() if value in gains}
    layers = {node for node in graph.nodes if traits_of(node).has_int8_form and node.operands[1].constant}
    writers = [layer for group in scalable_channels(graph, layers) for layer in group.writers]
    return Gains(
        {value: named[name] for name, value in quantized.results.items() if name in named},
        [layer.name for layer in writers if layer not in group_of],
    )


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
        layers = (node for node in of.nodes if traits_of(node).has_int8_form or node.op == "batch_norm")
        return list(filter(has_constant_parameters, layers))

    ours, theirs = fixed(graph), fixed(plain)
    named = {node.origins: node for node in theirs}
    by_name = {node: named[node.origins] for node in ours if node.origins in named}
    is_by_position = len(set(by_name.values())) < len(ours) == len(theirs)
    pairs = dict(zip(ours, theirs, strict=True)) if is_by_position else by_name
    return {
        node: other
        for node, other in pairs.items()
        if traits_of(node).has_int8_form and _form(node) == _form(other)
    }


def _form(node: Node) -> tuple[int, int] | None:
    """How many filters a layer has, and how many weights."""
    if node.op != "batch_norm":
        return node.operands[1].shape[0], node.operands[1].type.size
    return (node.output.shape[1], node.output.shape[1]) if as_affine(node, node.operands[0], axis=1) else None


def _filters(graph: Graph, layer: Node, input_gains: Array | None) -> tuple[Array, Array]:
    """A row of weights and a bias for each output channel, as they act on an input without gains."""
    x = layer.operands[0]
    if layer.op == "batch_norm":
        affine = as_affine(layer, x, axis=1)
        assert affine is not None
        return np.reshape(affine.scale, (-1, 1)), np.asarray(affine.shift)
    smoother = graph.made_by(x, "mul")
    if smoother and layer.op == "fc" and (factors := smoother.operands[1]).constant:
        input_gains = factors.array() if factors.shape == x.shape[-1:] else None
    weight, bias, groups = layer.operands[1].array(), layer.optional(2), layer.attrs.get("groups", 1)
    filters = layer.output.shape[channel_axis(layer)]
    grouped: Array = weight.reshape(groups, filters // groups, weight.shape[1], -1)
    if input_gains is not None:
        grouped = grouped * input_gains.reshape(groups, 1, -1, 1)
    return grouped.reshape(filters, -1), bias.array() if bias else np.zeros(filters)


def _ratios(ours: tuple[Array, Array], theirs: tuple[Array, Array]) -> Array:
    """By least squares. The bias decides for a filter of zeros, and only a positive factor is a gain."""
    with np.errstate(all="ignore"):
        energy = np.einsum("ij,ij->i", theirs[0], theirs[0], dtype=float)
        fitted = np.einsum("ij,ij->i", ours[0], theirs[0], dtype=float) / energy
        ratios = np.where(ours[0].any(axis=1), fitted, ours[1] / theirs[1])
        return np.where((ratios > 1e-6) & (ratios < 1e6), ratios, 1).astype(np.float32)
