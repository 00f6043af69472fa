"""Whether a program chose this backend for a graph."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from dnnlfuse.backends import BACKEND_VARIABLE
from dnnlfuse.formats.mxnet.marks import ORIGINS_KEY
from dnnlfuse.mxnet import launch
from dnnlfuse.mxnet.library import IS_VERSION_1, mx, wrap

NAME = "DNNLFUSE"
OWN_LIBRARY = "MKLDNN" if IS_VERSION_1 else "ONEDNN"
"""What this MXNet calls its backend."""

_FLOAT_BACKENDS = ("MKLDNN", "ONEDNN")
_QUANTIZING_BACKENDS = ("MKLDNN_QUANTIZE", "ONEDNN_QUANTIZE")
# On a symbol's variables. Like MXNet's own partitions, it survives copying, composing and saving.
_MARK = "__subgraph_backend__"
_GIVEN_TO = "_dnnlfuse_given_to"  # On a symbol's handle, so that no file records it.
_is_mxnets_turn = ContextVar("is_mxnets_turn", default=False)


class Choice(NamedTuple):
    """The program chose us for a graph."""

    objection: str | None = None
    """Why MXNet keeps it all the same."""


def is_ours(backend: object) -> bool:
    return isinstance(backend, str) and backend.upper() == NAME


def is_chosen_for_program() -> bool:
    return (launch.is_launched or is_ours(os.environ.get(BACKEND_VARIABLE))) and not _is_mxnets_turn.get()


def choice_for(symbol: Any, named: str | None = None) -> Choice | None:
    """`named` is the backend that its block was given. A block that has no graph yet has no symbol."""
    if _is_mxnets_turn.get():
        return None
    if is_ours(named) or (symbol is not None and is_quantized_by_us(symbol)):
        return Choice()
    named = named or (None if symbol is None else getattr(symbol.handle, _GIVEN_TO, None))
    if named and named not in _QUANTIZING_BACKENDS and not (launch.is_launched and named in _FLOAT_BACKENDS):
        way_out = f"name {NAME} there" + " or use python -m dnnlfuse.mxnet" * (named in _FLOAT_BACKENDS)
        return Choice(f"it was given to the backend {named}; {way_out}") if is_chosen_for_program() else None
    if symbol is not None and _is_marked(symbol):
        return Choice()
    if not is_chosen_for_program():
        return None
    variable = os.environ.get(BACKEND_VARIABLE, NAME)
    is_served = is_ours(variable) or variable in (*_FLOAT_BACKENDS, *_QUANTIZING_BACKENDS)
    return Choice(None if is_served else f"the program set {BACKEND_VARIABLE}={variable}")


def is_quantized_by_us(symbol: Any) -> bool:
    return any(ORIGINS_KEY in attrs for attrs in mx.sym.Symbol.attr_dict(symbol).values())


@contextmanager
def mxnets_turn() -> Iterator[None]:
    """For work that was left to MXNet with a warning, whose inner calls are then its own too."""
    token = _is_mxnets_turn.set(True)
    try:
        yield
    finally:
        _is_mxnets_turn.reset(token)


def patch() -> None:
    for method in ("optimize_for", "get_backend_symbol"):
        wrap(mx.sym.Symbol, method, _partition)


def _partition(original: Any, symbol: Any, backend: str, *args: Any, **kwargs: Any) -> Any:
    """MXNet's backends still fuse, so that scripts find their nodes and write their files."""
    is_onednn = backend in (*_FLOAT_BACKENDS, *_QUANTIZING_BACKENDS)
    is_unknown_here = is_onednn and not backend.startswith(OWN_LIBRARY)
    if is_ours(backend) or (is_unknown_here and launch.is_launched):
        return _marked(symbol, NAME)
    if is_onednn and is_quantized_by_us(symbol):
        return copy.copy(symbol)
    if backend not in _QUANTIZING_BACKENDS and _is_marked(symbol):
        symbol = _marked(symbol, backend)
    partitioned = original(symbol, backend, *args, **kwargs)
    setattr(partitioned.handle, _GIVEN_TO, backend)
    return partitioned


def _is_marked(symbol: Any) -> bool:
    return any(attrs.get(_MARK) == NAME for attrs in mx.sym.Symbol.attr_dict(symbol).values())


def _marked(symbol: Any, backend: str) -> Any:
    marked = copy.copy(symbol)
    names = set(marked.list_inputs())
    for value in mx.sym.Symbol.get_internals(marked):
        if value.name in names and value.get_children() is None:
            value._set_attr(**{_MARK: backend})
    return marked
