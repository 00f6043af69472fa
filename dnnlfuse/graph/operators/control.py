"""Operators whose form depends on the contents of an operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph
from dnnlfuse.graph.registry import composite, contents, only_element
from dnnlfuse.graph.values import Value


@composite
def if_(build: Builder, condition: Value, *captured: Value, then: Graph, otherwise: Graph) -> list[Value]:
    """Both branches take `captured` as their inputs, so whatever they read counts as read."""
    return enclosed(build, *captured, body=then if only_element(condition)[0] else otherwise)


@composite
def enclosed(build: Builder, *operands: Value, body: Graph, **_: Any) -> list[Value]:
    """A graph that the quantizer leaves whole. The other attributes are its front end's."""
    new = build.replay(body, operands)
    return [new.get(value, value) for _, value in body.outputs]


@composite
def leading(build: Builder, x: Value, count: Value, *, axis: int) -> Value:
    """The first `count` elements along an axis.

    An operator whose size depends on its data gives a padded result and a count, and this cuts it.
    What follows then depends on the count alone.
    """
    return build("slice", x, axes=(axis,), bounds=((0, *contents(count), 1),))


@composite
def padded_to(build: Builder, x: Value, *, rows: int) -> Value:
    """With zeros after its own rows."""
    return build("pad", x, pads=((0, rows - x.shape[0]), *[(0, 0)] * (x.rank - 1)))


@composite
def with_contents(
    build: Builder, *operands: Value | None, operator: str, keys: Sequence[str], results: int, **attrs: Any
) -> Sequence[Value]:
    """Another operator, with the contents of the last operands as its attributes of these names."""
    count = len(operands) - len(keys)
    return build.add(operator, operands[:count], attrs | settings_from(keys, operands[count:]), results)


def settings_from(keys: Sequence[str], operands: Sequence[Value | None]) -> dict[str, Any]:
    given = zip(keys, contents(*operands), strict=True)
    return {key: tuple(setting) if isinstance(setting, list) else setting for key, setting in given}


@composite
def without_dropout(build: Builder, x: Value, *, training: bool, ratio: float) -> Value:
    """`x`, provided that nothing is to be dropped from it. Only files of release 0.1 hold this."""
    if training and ratio:
        raise NotImplementedError(
            "it drops elements at random in training mode; export the model for inference"
        )
    return x
