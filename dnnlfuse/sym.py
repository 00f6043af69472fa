"""Writing a graph in MXNet's spelling, without MXNet.

    x = sym.Variable("data")
    y = sym.relu(sym.FullyConnected(x, num_hidden=8, name="fc"))
    model = dnnlfuse.load(y, {"fc_weight": weight, "fc_bias": bias})

Every supported MXNet operator is an attribute of this module. As in MXNet, inputs that are left out
become variables named `<node>_<input>`.
"""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, did_you_mean
from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators import TRANSLATORS
from dnnlfuse.formats.mxnet.params_file import DTYPES

__all__ = ["Group", "Symbol", "Variable", "var"]

_WRITTEN_AS_VERSION = 10901
_counters: dict[str, Iterator[int]] = defaultdict(itertools.count)


@dataclass(frozen=True, eq=False, repr=False)
class _Node:
    op: str
    name: str
    attrs: Mapping[str, str]
    inputs: tuple[tuple[_Node, int], ...] = ()


def _arithmetic(
    tensors: str, scalar: str, reflected: bool = False
) -> Callable[[Symbol, Symbol | float], Symbol]:
    def method(self: Symbol, other: Symbol | float) -> Symbol:
        if isinstance(other, Symbol):
            return _apply(tensors, *((other, self) if reflected else (self, other)))
        return _apply(scalar, self, scalar=other)

    return method


class Symbol:
    """One or more outputs of a graph. Arithmetic on symbols adds nodes."""

    def __init__(self, entries: Iterable[tuple[_Node, int]]) -> None:
        self._entries = tuple(entries)

    @property
    def name(self) -> str | None:
        """The name of the last node, or None for a group."""
        return self._entries[0][0].name if len(self._entries) == 1 else None

    def __getitem__(self, index: int) -> Symbol:
        """A member of a group, or an output of an operator that has several."""
        if len(self._entries) > 1:
            return Symbol([self._entries[index]])
        return Symbol([(self._entries[0][0], index)])

    __iter__ = None  # The number of an operator's outputs is not known here, so indexing would never end.
    __add__ = __radd__ = _arithmetic("elemwise_add", "_plus_scalar")
    __mul__ = __rmul__ = _arithmetic("elemwise_mul", "_mul_scalar")
    __sub__ = _arithmetic("elemwise_sub", "_minus_scalar")
    __rsub__ = _arithmetic("elemwise_sub", "_rminus_scalar", reflected=True)
    __truediv__ = _arithmetic("elemwise_div", "_div_scalar")
    __rtruediv__ = _arithmetic("elemwise_div", "_rdiv_scalar", reflected=True)
    __pow__ = _arithmetic("_power", "_power_scalar")

    def __neg__(self) -> Symbol:
        return _apply("negative", self)

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group'}>"

    def list_inputs(self) -> list[str]:
        """The names of the variables, in the file's order."""
        return [node.name for node in self._ordered() if node.op == "null"]

    def tojson(self) -> str:
        """The text of a `-symbol.json` file, which MXNet reads too."""
        index = {node: position for position, node in enumerate(self._ordered())}

        def entries(listed: Iterable[tuple[_Node, int]]) -> list[list[int]]:
            return [[index[node], output, 0] for node, output in listed]

        document = {
            "nodes": [
                {"op": node.op, "name": node.name, "attrs": node.attrs, "inputs": entries(node.inputs)}
                for node in index
            ],
            "arg_nodes": [position for node, position in index.items() if node.op == "null"],
            "heads": entries(self._entries),
            "attrs": {"mxnet_version": ["int", _WRITTEN_AS_VERSION]},
        }
        return json.dumps(document, indent=1, ensure_ascii=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write `tojson()` to a file."""
        Path(path).write_text(self.tojson(), encoding="utf-8")

    def _ordered(self) -> list[_Node]:
        ordered: dict[_Node, None] = {}
        stack = [node for node, _ in reversed(self._entries)]
        while stack:
            waiting = [node for node, _ in stack[-1].inputs if node not in ordered]
            if waiting:
                stack += reversed(waiting)
            else:
                ordered[stack.pop()] = None
        return list(ordered)


def Variable(name: str, dtype: Any = None) -> Symbol:
    """An input or a parameter."""
    attrs = (
        {}
        if dtype is None
        else {"__dtype__": str([np.dtype(code) for code in DTYPES].index(np.dtype(dtype)))}
    )
    return Symbol([(_Node("null", name, attrs), 0)])


var = Variable


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """A graph with several outputs."""
    return Symbol(entry for symbol in symbols for entry in symbol._entries)


def __getattr__(op: str) -> Callable[..., Symbol]:
    if op not in TRANSLATORS:
        raise AttributeError(f"{op!r} is not a supported MXNet operator.{did_you_mean(op, TRANSLATORS)}")
    return lambda *inputs, **keywords: _apply(op, *inputs, **keywords)


def __dir__() -> list[str]:
    return [*__all__, *TRANSLATORS]


def _apply(op: str, /, *positional: Symbol, name: str | None = None, **keywords: Any) -> Symbol:
    name = name or f"{op.lower()}{next(_counters[op.lower()])}"
    named = {key: value for key, value in keywords.items() if isinstance(value, Symbol)}
    attrs = {key: _text(value) for key, value in keywords.items() if key not in named and value is not None}
    inputs = list(positional)
    slots = list(TRANSLATORS[op].slots.parameters.values())
    if slots and slots[-1].kind is slots[-1].VAR_POSITIONAL:
        if op not in ("Custom", "amp_multicast", "_npi_amp_multicast"):
            attrs.setdefault("num_args", str(len(inputs)))
    else:
        for slot in slots[len(inputs) :]:
            if slot.name in named:
                inputs.append(named.pop(slot.name))
            elif slot.default is slot.empty or _is_implied(op, slot.name, Attributes(attrs)):
                inputs.append(Variable(f"{name}_{slot.name}"))
    if named:
        raise InputError(f"{op} has no input named {next(iter(named))!r}")
    if not all(isinstance(symbol, Symbol) and len(symbol._entries) == 1 for symbol in inputs):
        raise InputError(f"each input of {op} must be one symbol; attributes go by keyword")
    return Symbol([(_Node(op, name, attrs, tuple(symbol._entries[0] for symbol in inputs)), 0)])


def _is_implied(op: str, slot: str, attrs: Attributes) -> bool:
    """Whether MXNet makes a variable for an optional input that is left out."""
    return {
        "bias": not attrs.flag("no_bias", op == "Deconvolution"),
        "gamma": attrs.text("act_type", "") == "prelu",
        "state_cell": attrs.text("mode", "") == "lstm",
        "label": op.endswith("Output") or op == "Softmax",
    }.get(slot, False)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    return np.dtype(value).name if isinstance(value, type) else str(value)
