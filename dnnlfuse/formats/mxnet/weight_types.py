"""Giving parameters the types that a symbol expects of them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, SymbolNode
from dnnlfuse.formats.translation import converted
from dnnlfuse.graph import Array
from dnnlfuse.graph.values import FLOAT32

_FLOAT_LAYERS = (
    "Convolution",
    "Deconvolution",
    "FullyConnected",
    "BatchNorm",
    "LayerNorm",
    "InstanceNorm",
    "LeakyReLU",
    "RNN",
)
_GIVE_INTEGERS = ("shape_array", "size_array")


def typed_for(symbol: SymbolFile, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """NumPy makes float64 and int64 of any numbers, so those two say nothing of what the model wants."""
    typed = dict(arrays)
    loose = {name: array for name, array in arrays.items() if array.dtype in (np.float64, np.int64)}
    if not loose:
        return typed
    variables = {node.name: node for node in symbol.nodes if node.is_variable}
    has_doubles = any(_states_float64(node) for node in symbol.nodes)
    may_be_integers = _may_be_integers(symbol)
    for name, array in loose.items():
        if name not in variables:
            continue
        if (declared := _declared_type(variables[name])) is not None:
            typed[name] = converted(name, array, declared)
        elif not has_doubles and (array.dtype == np.float64 or name not in may_be_integers):
            typed[name] = converted(name, array.astype(np.float64, copy=False), FLOAT32)
    return typed


def _declared_type(variable: SymbolNode) -> np.dtype[Any] | None:
    with suppress(ValueError, NotImplementedError):  # Files also say -1, for a type that is not known.
        return np.dtype(Attributes(variable.attrs).dtype("__dtype__"))
    return None


def _states_float64(node: SymbolNode) -> bool:
    return _declared_type(node) == "float64" if node.is_variable else node.attrs.get("dtype") == "float64"


def _may_be_integers(symbol: SymbolFile) -> set[str]:
    """The variables that could rightly hold integers: indices, and what is combined with other integers."""
    declared = [_declared_type(node) for node in symbol.nodes if node.is_variable]
    has_integers = any(dtype is not None and dtype.kind != "f" for dtype in declared) or any(
        "int" in node.attrs.get("dtype", "") or node.op in _GIVE_INTEGERS for node in symbol.nodes
    )
    readers = (node for node in symbol.nodes if node.op not in _FLOAT_LAYERS)
    return {
        symbol.nodes[entry.node].name
        for node in readers
        if has_integers or not node.op.startswith(("broadcast_", "elemwise_", "dot", "batch_dot"))
        for entry in node.inputs
    }
