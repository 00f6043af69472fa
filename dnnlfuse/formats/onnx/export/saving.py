"""Choosing which sizes stay free, and writing every node."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import onnx

from dnnlfuse.errors import InputError, UnsupportedError, warn
from dnnlfuse.formats.onnx.export.assembly import assemble, write_file
from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.opsets import LOWEST_OPSET, OpsetNeeded
from dnnlfuse.formats.onnx.export.tensor_types import Misfit
from dnnlfuse.formats.onnx.export.writer import Writer, declaration, element_type
from dnnlfuse.graph import Graph, Input, Shape, TensorType, Value
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.description import DeclaredShape
from dnnlfuse.graph.graph import describe
from dnnlfuse.graph.input_shapes import Proposal, propose_shapes
from dnnlfuse.graph.specialize import folded

_Signature = Mapping[str, DeclaredShape]
"""For each input, its sizes as the file declares them."""
_Draft = tuple[Writer, list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]
_WAY_OUT = "Cut the graph before this node with outputs=, or save a .dnnlfuse file."


def save(graph: Graph, path: Path, given: Mapping[str, Shape], seen: Mapping[str, Shape]) -> None:
    """`given` are the shapes that the user names, and `seen` some that the model has run with."""
    declared = {item.name: item.shape for item in graph.inputs if _is_fixed(item.shape)}
    known = {**{name: shape for name, shape in seen.items() if name not in declared}, **given}
    graph = folded(graph)
    signature = _signature(graph, known, given)
    try:
        return write_file(path, *assemble(*_draft(graph, signature), graph.metadata))
    except SizesNeeded as need:
        reason = f"{need} can be written as ONNX only for fixed sizes"
    example = {name: proposal.shape for name, proposal in propose_shapes(graph, known).items()}
    try:
        _draft(graph, example)
    except SizesNeeded as need:
        raise UnsupportedError(
            f"{need} cannot be written as ONNX: its form depends on values that a call computes. {_WAY_OUT}"
        ) from need
    if example.keys() - known.keys() - declared.keys():
        raise UnsupportedError(f"{reason}. Give them to save, as in shapes={example}.")
    signature = _least_fixed(graph, signature, example)
    write_file(path, *assemble(*_draft(graph, signature), graph.metadata))
    warn(f"{reason}, so {path} takes only the shapes {signature}")


def _is_fixed(shape: DeclaredShape | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def _signature(graph: Graph, known: Mapping[str, Shape], given: Mapping[str, Shape]) -> _Signature:
    stated = {item.name: item.shape for item in graph.inputs if item.shape is not None}
    if len(stated) == len(graph.inputs) and not given:  # Nothing rests on finding sizes that fit.
        return {name: _labelled(name, shape) for name, shape in stated.items()}
    proposals = propose_shapes(graph, known)
    specialize_as_declared(
        graph, [TensorType(proposals[item.name].shape, item.dtype) for item in graph.inputs]
    )
    return {item.name: _labelled(item.name, _sizes(item, proposals[item.name])) for item in graph.inputs}


def _sizes(item: Input, proposal: Proposal) -> DeclaredShape:
    axes = zip(item.shape or (None,) * len(proposal.shape), *proposal, strict=True)
    return tuple(
        size if settled and not isinstance(stated, str) else stated for stated, size, settled in axes
    )


def _labelled(name: str, sizes: DeclaredShape) -> DeclaredShape:
    return tuple(f"{name}_{axis}" if size is None else size for axis, size in enumerate(sizes))


def _least_fixed(graph: Graph, signature: _Signature, example: Mapping[str, Shape]) -> _Signature:
    """Frees one size after another, the batch first, and keeps each that no node minds."""

    def with_free(labels: Collection[int | str | None]) -> _Signature:
        pairs = {name: zip(sizes, example[name], strict=True) for name, sizes in signature.items()}
        return {name: tuple(own if own in labels else size for own, size in pairs[name]) for name in pairs}

    by_axis: dict[int, list[str]] = {}
    for sizes in signature.values():
        for axis, size in enumerate(sizes):
            by_axis.setdefault(axis, []).extend([size] if isinstance(size, str) else [])
    free: set[str] = set()
    # Inputs often share a size, which is then free in all of them or in none.
    for labels in [*by_axis.values(), *([label] for group in by_axis.values() for label in group)]:
        if not free.issuperset(labels):
            with suppress(SizesNeeded):
                _draft(graph, with_free({*free, *labels}))
                free.update(labels)
    return with_free(free)


def _draft(graph: Graph, signature: _Signature, opset: int = LOWEST_OPSET) -> _Draft:
    out = Writer(opset)
    try:
        return out, *_write(out, graph, signature)
    except OpsetNeeded as need:
        return _draft(graph, signature, need.opset)
    except SizesNeeded as need:
        raise SizesNeeded(describe(out.culprit)) from need
    except NotImplementedError as error:
        raise UnsupportedError(
            f"{describe(out.culprit)} cannot be written as ONNX: {error}. {_WAY_OUT}"
        ) from error
    except Misfit as error:
        raise InputError(
            f"{describe(out.culprit)} cannot run at the shapes {signature}: {error}. "
            "Check them, and that the weights belong to this graph."
        ) from error


def _write(
    out: Writer, graph: Graph, signature: _Signature
) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    inputs, fed = [], list[Value]()
    for item in graph.inputs:
        name, sizes = out.tensor_names.claim(item.name), signature[item.name]
        inputs.append(onnx.helper.make_tensor_value_info(name, element_type(item.dtype), sizes))
        # No runtime holds sizes of one name to be equal, so each is a size of its own.
        fed.append(out.input(name, item.dtype, [size if isinstance(size, int) else None for size in sizes]))
    # An output that is an input, or is listed twice, is one tensor under one name.
    public = {(item.name, item.value): info.name for item, info in zip(graph.inputs, inputs, strict=True)}
    computed = [output for output in dict.fromkeys(graph.outputs) if output not in public]
    public |= {output: out.tensor_names.claim(output.name) for output in computed}
    results = dict(zip(graph.outputs, out.results_of(graph, fed, is_last=True), strict=True))
    for output in computed:
        source = out.name_of(results[output])
        out.written.append(onnx.helper.make_node("Identity", [source], [public[output]]))
    return inputs, [declaration(public[output], results[output].type) for output in graph.outputs]
