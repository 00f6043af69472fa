"""Choosing between free and fixed sizes, and writing every node."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

import onnx

from dnnlfuse.errors import UnsupportedError, warn
from dnnlfuse.formats.onnx.export.assembly import assemble, write_file
from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.writer import Names, Writer, element_type
from dnnlfuse.graph import Graph, Input, Shape, TensorType, Value
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.graph import describe
from dnnlfuse.graph.input_shapes import Proposal, propose_shapes
from dnnlfuse.graph.specialize import folded


def save(graph: Graph, path: Path, given: Mapping[str, Shape], seen: Mapping[str, Shape]) -> None:
    """`given` are the shapes that the user names, and `seen` some that the model has run with."""
    declared = [item.name for item in graph.inputs if _is_fixed(item)]
    known = {**{name: shape for name, shape in seen.items() if name not in declared}, **given}
    graph = folded(graph)
    proposals = propose_shapes(graph, known)
    types = [TensorType(proposals[item.name].shape, item.dtype) for item in graph.inputs]
    typed = specialize_as_declared(graph, types)
    if len(declared) == len(graph.inputs):
        # Where a loop or a branch leaves sizes open, the rest must be written for any.
        with contextlib.suppress(*[UnsupportedError] if typed.awaited else []):
            return _write(typed, proposals, path, fixed=True)
    try:
        return _write(graph, proposals, path, fixed=False)
    except SizesNeeded as need:
        reason = f"{need} can be written as ONNX only for fixed sizes"
    if proposals.keys() - known.keys() - set(declared):
        example = {name: proposal.shape for name, proposal in proposals.items()}
        raise UnsupportedError(f"{reason}. Give them to save, as in shapes={example}.")
    _write(typed, proposals, path, fixed=True)
    warn(f"{reason}, so {path} takes only the shapes {known}")


def _is_fixed(item: Input) -> bool:
    return item.shape is not None and all(isinstance(size, int) for size in item.shape)


def _write(graph: Graph, proposals: Mapping[str, Proposal], path: Path, fixed: bool) -> None:
    names = Names()
    out = Writer(names, fixed)
    inputs, fed = [], []
    for item in graph.inputs:
        name, proposal = names.claim(item.name), proposals[item.name]
        inputs.append(
            _declare(name, item.dtype.name, proposal.shape if fixed else _sizes(name, item, proposal))
        )
        fed.append(out.input(name, TensorType(proposal.shape, item.dtype)))
    # An output that is an input, or is listed twice, is one tensor under one name.
    public = {(item.name, item.value): info.name for item, info in zip(graph.inputs, inputs, strict=True)}
    computed = [output for output in dict.fromkeys(graph.outputs) if output not in public]
    public |= {output: names.claim(output.name) for output in computed}
    new = _replay(out, graph, fed)
    for output in computed:
        source = out.name_of(new.get(output.value, output.value))
        out.written.append(onnx.helper.make_node("Identity", [source], [public[output]]))
    results = [(public[output], new.get(output.value, output.value)) for output in graph.outputs]
    outputs = [_declare(name, value.dtype.name, (None,) * value.rank) for name, value in results]
    write_file(path, *assemble(out, inputs, outputs))


def _replay(out: Writer, graph: Graph, fed: list[Value]) -> dict[Value, Value]:
    try:
        return out.replay(graph, fed)
    except SizesNeeded as need:
        raise SizesNeeded(describe(out.origins)) from need
    except NotImplementedError as error:
        raise UnsupportedError(
            f"{describe(out.origins)} cannot be written as ONNX: {error}. "
            "Cut the graph before this node with outputs=, or save a .dnnlfuse file."
        ) from error


def _sizes(name: str, item: Input, proposal: Proposal) -> tuple[int | str | None, ...]:
    declared = item.shape or (None,) * len(proposal.shape)
    return tuple(
        (size if settled else f"{name}_{axis}") if stated is None else stated
        for axis, (stated, size, settled) in enumerate(zip(declared, *proposal, strict=True))
    )


def _declare(name: str, dtype: str, sizes: tuple[int | str | None, ...]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), sizes)
