"""Whether a program chose this backend for a graph."""

from __future__ import annotations

import copy
import os
from typing import Any

from dnnlfuse.backends import BACKEND_VARIABLE
from dnnlfuse.mxnet.library import mx, wrap

NAME = "DNNLFUSE"
# On a symbol's variables. Like MXNet's own partitions, it survives copying, composing and saving.
_MARK = "__subgraph_backend__"


def is_ours(backend: object) -> bool:
    return isinstance(backend, str) and backend.upper() == NAME


def is_chosen_for_program() -> bool:
    return is_ours(os.environ.get(BACKEND_VARIABLE))


def is_chosen_for(symbol: Any) -> bool:
    """The environment does not take a graph away from a backend of MXNet's that has partitioned it."""
    return (is_chosen_for_program() and '"op": "_sg_' not in symbol.tojson()) or _is_marked(symbol)


def patch() -> None:
    for method in ("optimize_for", "get_backend_symbol"):
        wrap(mx.sym.Symbol, method, _partition)


def _partition(original: Any, symbol: Any, backend: str, *args: Any, **kwargs: Any) -> Any:
    if is_ours(backend):
        return _marked(symbol, NAME)
    return original(_marked(symbol, backend) if _is_marked(symbol) else symbol, backend, *args, **kwargs)


def _is_marked(symbol: Any) -> bool:
    return any(attrs.get(_MARK) == NAME for attrs in mx.sym.Symbol.attr_dict(symbol).values())


def _marked(symbol: Any, backend: str) -> Any:
    marked = copy.copy(symbol)
    names = set(marked.list_inputs())
    for value in mx.sym.Symbol.get_internals(marked):
        if value.name in names and value.get_children() is None:
            value._set_attr(**{_MARK: backend})
    return marked
