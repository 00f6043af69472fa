"""What both front ends do with the caller's parameters, and with a node that they lack."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, UnsupportedError
from dnnlfuse.graph import Array, Builder, Graph, Value
from dnnlfuse.graph.cut import how_to_cut
from dnnlfuse.graph.operators.custom import REGISTERED, unregistered

_UNSUPPORTED = "unsupported"
_NAMES_SHOWN = 3


def converted(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """A float may be rounded. Any other change of a value is refused."""
    with np.errstate(all="ignore"):
        result = array.astype(dtype, copy=False)
    if result is not array:
        may_round = array.dtype.kind == dtype.kind == "f"
        before, after = map(np.isfinite, (array, result)) if may_round else (array, result)
        if not np.array_equal(before, after):
            raise InputError(
                f"parameter {name!r} is {dtype} in the model, which cannot hold the values given"
            )
    return result


def registered_call(
    build: Builder,
    name: str,
    inputs: Sequence[Value | None],
    attributes: Callable[[], Mapping[str, Any]],
    outputs: int,
) -> tuple[Value, ...]:
    """A node that runs the function given to `register_operator`."""
    if name not in REGISTERED:
        raise NotImplementedError(f"this operator is not supported, and {unregistered(name)}")
    attrs = {"name": name, "attributes": tuple(attributes().items()), "outputs": outputs}
    # Recorded as it is, even where its inputs are constants, so that loading never calls the function.
    return build.record("custom", inputs, attrs, [None] * outputs)


def placeholder(
    build: Builder, inputs: Sequence[Value | None], outputs: int, reason: str
) -> tuple[Value, ...]:
    """Stands for a node that cannot be translated. It is harmless if no output depends on it."""
    return build.record(_UNSUPPORTED, inputs, {"reason": reason}, [None] * outputs)


def refuse_placeholders(graph: Graph, label: str, hint: str = "") -> None:
    """Raise one error that lists every node that is needed and could not be translated."""
    if faults := faults_in(graph):
        way_out = how_to_cut(graph.nodes, [node for node in graph.nodes if node.op == _UNSUPPORTED])
        raise UnsupportedError(f"{label} cannot run: {faults}. {way_out}{hint}")


def faults_in(graph: Graph) -> str:
    names = defaultdict(list)
    for node in graph.nodes:
        if node.op == _UNSUPPORTED:
            names[node.origins[0].op, node.attrs["reason"]].append(repr(node.name))
    return "; ".join(f"{op} at {_some(nodes)}: {reason}" for (op, reason), nodes in names.items())


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"node {', '.join(names[:_NAMES_SHOWN])}{more}"
