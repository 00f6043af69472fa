"""From an ONNX model to a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from dnnlfuse.errors import Error, FormatError, InputError, UnsupportedError, did_you_mean
from dnnlfuse.formats.onnx.description import declared_outputs, metadata_of
from dnnlfuse.formats.onnx.functions import opsets_of
from dnnlfuse.formats.onnx.model_file import ModelFile
from dnnlfuse.formats.onnx.scope import Scope
from dnnlfuse.formats.onnx.tensors import input_of
from dnnlfuse.formats.translation import converted, placeholder, refuse_placeholders
from dnnlfuse.graph import Array, Builder, Graph, Input, Origin, Output, Value
from dnnlfuse.graph.builder import COMPLAINTS


def translate(file: ModelFile, params: Mapping[str, Array], outputs: Sequence[str] | None = None) -> Graph:
    """`params` give values to inputs, or replace initializers. `outputs` names nodes or tensors to end at."""
    opsets = opsets_of(file.proto)
    if (opset := opsets.get("", 0)) > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"{file.label} uses opset {opset}, and the onnx package here knows up to {newest}; upgrade it"
        )
    try:
        graph = _translated(Scope(file, file.proto.graph, opsets, Builder()), params, outputs)
    except Error:
        raise
    except COMPLAINTS as error:
        raise FormatError(f"{file.label} is not a valid ONNX model: {error}") from error
    refuse_placeholders(graph, file.label)
    graph = replace(graph, declared_outputs=declared_outputs(file.proto), metadata=metadata_of(file.proto))
    return graph if outputs is None else graph.without_unread_inputs()


def _translated(scope: Scope, params: Mapping[str, Array], outputs: Sequence[str] | None) -> Graph:
    scope.load_initializers()
    _assign(scope, params)
    inputs, stored = _inputs(scope)
    # Stand-ins keep what may be overridden from being folded into anything.
    scope.values.update((name, Value()) for name in stored)
    defaults = {scope.value(name): constant for name, constant in stored.items()}
    scope.translate_nodes()
    names = [value.name for value in scope.graph.output] if outputs is None else outputs
    named = tuple(
        Output(name, scope.value(name) if outputs is None else _find(scope, name)) for name in names
    )
    graph = Graph(tuple(inputs), tuple(scope.build.nodes), named).pruned()
    return replace(graph.with_values(defaults), overridable=stored)


def _assign(scope: Scope, params: Mapping[str, Array]) -> None:
    known = [*scope.values, *(value.name for value in scope.graph.input)]
    for name, array in params.items():
        if name not in known:
            raise InputError(
                f"params: {scope.file.label} has no input or initializer {name!r}.{did_you_mean(name, known)}"
            )
        stored = scope.values.get(name)
        dtype = stored.dtype if stored and stored.constant else _declared_type(scope, name)
        scope.values[name] = scope.build.constant(array if dtype is None else converted(name, array, dtype))


def _declared_type(scope: Scope, name: str) -> np.dtype[Any] | None:
    with suppress(NotImplementedError):
        return next(
            (input_of(declared).dtype for declared in scope.graph.input if declared.name == name), None
        )
    return None


def _inputs(scope: Scope) -> tuple[list[Input], dict[str, Value]]:
    """Those that must be fed, and the values of those that need not be."""
    inputs, stored = [], {}
    for declared in scope.graph.input:
        if value := scope.values.get(declared.name):
            if value.constant:
                stored[declared.name] = value
            continue
        scope.build.origins = (Origin(declared.name, "input"),)
        try:
            inputs.append(input_of(declared))
            scope.values[declared.name] = inputs[-1].value
        except NotImplementedError as refusal:
            [scope.values[declared.name]] = placeholder(scope.build, [], 1, str(refusal))
    return inputs, stored


def _find(scope: Scope, name: str) -> Value:
    results = [node.output[0] for node in scope.graph.node if node.name == name and node.output]
    if name in scope.values or len(results) == 1:
        return scope.value(name if name in scope.values else results[0])
    if results:
        raise InputError(
            f"outputs: {len(results)} nodes of {scope.file.label} are named {name!r}; name a tensor"
        )
    hint = did_you_mean(name, [*scope.values, *(node.name for node in scope.graph.node)])
    raise InputError(f"outputs: {scope.file.label} has no node or tensor named {name!r}.{hint}")
