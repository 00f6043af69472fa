"""Adding nodes to a graph. Wherever types are known, they are inferred and constants are folded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import Error, FormatError, InputError, UnsupportedError
from dnnlfuse.graph.cut import how_to_cut
from dnnlfuse.graph.graph import Graph, Node, Origin, describe
from dnnlfuse.graph.registry import OPERATORS, Composite, ContentsNeeded, Operator, OutOfRangeError
from dnnlfuse.graph.size_arithmetic import fold_sizes
from dnnlfuse.graph.values import MAX_RANK, Array, Constant, TensorType, Value
from dnnlfuse.sizes import blame, varies

# What code raises when it is given operands or attributes of the wrong kind.
COMPLAINTS = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    AssertionError,
    RecursionError,
)


_LARGEST_FOLDED_MASK = 1 << 16


class Builder:
    """Collects nodes: `relu = build("relu", build("add", x, y))`."""

    def __init__(self, unrolls: bool = True) -> None:
        self.unrolls = unrolls
        """Whether a loop is spelled out round by round. If not, its results have no types."""
        self.nodes: list[Node] = []
        self.origins: tuple[Origin, ...] = ()
        """Given to each node that is added."""
        self.awaited: set[Value] = set()

    def __call__(self, op: str, /, *inputs: Value | None, **attrs: Any) -> Value:
        return self.add(op, inputs, attrs)[0]

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return Value.holding(Constant.of(np.asarray(data, dtype)))

    def holding_sizes(self, elements: Sequence[int], type: TensorType) -> Value:
        """Whole numbers. They are a constant unless some are symbols."""
        if not varies(elements):
            return self.constant(np.array(elements, type.dtype).reshape(type.shape))
        value = Value(type, sizes=tuple(elements))
        attrs = {"elements": value.sizes, "shape": type.shape, "dtype": type.dtype.name}
        self.nodes.append(Node("sizes", (), (value,), attrs, self.origins))
        return value

    def add(
        self, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int = 1
    ) -> tuple[Value, ...]:
        """Add a node with `outputs` results, or whatever it reduces to."""
        if any(value is not None and value.known_type is None for value in inputs):
            return self.record(op, inputs, attrs, [None] * outputs)
        operator = OPERATORS[op]
        with blaming(self.origins, inputs, self.nodes):
            if isinstance(operator, Composite):
                try:
                    results = operator.expand(self, *inputs, **attrs)
                except ContentsNeeded as need:
                    self.awaited.update(need.values)
                    return self.record(op, inputs, attrs, [None] * outputs)
                return ((results,) if isinstance(results, Value) else tuple(results))[:outputs]
            types = operator.output_types([value and value.type for value in inputs], attrs)[:outputs]
            for type in types:
                _check_shape(type)
            if operator.foldable and (folded := self._folded(operator, inputs, attrs, types)):
                return folded
        return self.record(op, inputs, attrs, types)

    def _folded(
        self,
        operator: Operator,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> tuple[Value, ...] | None:
        if operator.name == "sizes":
            return (self.holding_sizes(attrs["elements"], types[0]),)
        operands = [value for value in inputs if value]
        if all(value.constant for value in operands) and not varies(attrs):
            if _is_large_mask(types[0], operands):
                return None
            require_memory(operator.working_bytes(inputs, attrs), "its padded input")
            return fold(operator, inputs, attrs, types)
        if operands and all(value.constant or value.sizes for value in operands):
            results = fold_sizes(operator, operands, attrs, types)
            return tuple(map(self.holding_sizes, results, types)) if results else None
        return None

    def replay(self, graph: Graph, inputs: Sequence[Value]) -> dict[Value, Value]:
        """Add a graph's nodes, for these inputs. Returns what each of its computed values became."""
        new = {item.value: value for item, value in zip(graph.inputs, inputs, strict=True)}
        for node in graph.nodes:
            self.origins = node.origins
            blame(node.origins)
            operands = [value and new.get(value, value) for value in node.inputs]
            results = self.add(node.op, operands, node.attrs, len(node.outputs))
            if len(results) < len(node.outputs):
                raise FormatError(
                    f"{describe(node.origins)} has {len(results)} output(s), not {len(node.outputs)}"
                )
            new.update(zip(node.outputs, results, strict=True))
        return new

    def record(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType | None],
    ) -> tuple[Value, ...]:
        """Add a node exactly as given."""
        results = tuple(Value(type) for type in types)
        self.nodes.append(Node(op, tuple(inputs), results, attrs, self.origins))
        return results


def _is_large_mask(result: TensorType, operands: Sequence[Value]) -> bool:
    """Such as a causal one. It stays a node, from which attention makes one block at a time."""
    return (
        result.dtype == bool
        and len(operands) == 2
        and result.size > max(_LARGEST_FOLDED_MASK, 16 * sum(x.type.size for x in operands))
    )


def _check_shape(type: TensorType) -> None:
    if type.rank > MAX_RANK or any(size < 0 for size in type.shape):
        raise ValueError(f"its result would have the impossible type {type!s:.80}")


def fold(
    operator: Operator, inputs: Sequence[Value | None], attrs: Mapping[str, Any], types: Sequence[TensorType]
) -> tuple[Value, ...]:
    """The results of an operator whose inputs are all constants."""
    present = tuple(value is not None for value in inputs)
    operands = [value.constant for value in inputs if value and value.constant]

    def result(index: int) -> Value:
        def compute(*arrays: Array) -> Array:
            supply = iter(arrays)
            return operator.run([next(supply) if given else None for given in present], attrs)[index]

        how = (operator.name, present, repr(sorted(attrs.items())), index)
        return Value.holding(Constant.derived(types[index], how, compute, *operands))

    return tuple(result(index) for index in range(len(types)))


@contextmanager
def blaming(
    origins: Sequence[Origin], inputs: Sequence[Value | None], earlier: Sequence[Node] = ()
) -> Iterator[None]:
    """Turn an operator's complaint into an error that names the user's node."""
    try:
        yield
    except Error:
        raise
    except NotImplementedError as error:
        way_out = "Cut the graph before this node with outputs=."
        if earlier:
            way_out = how_to_cut(earlier, [Node("", tuple(inputs), (), origins=tuple(origins))])
        raise UnsupportedError(f"{describe(origins)}: {error}. {way_out}") from error
    except OutOfRangeError as error:
        raise InputError(f"{describe(origins)}: {error}.") from error
    except MemoryError as error:
        raise InputError(
            f"{describe(origins)} is too large: {error}. Check its attributes, or feed smaller arrays."
        ) from error
    except COMPLAINTS as error:
        given = ", ".join(str(value.type) for value in inputs if value)
        raise InputError(
            f"{describe(origins)} cannot take ({given}): {error}. "
            "Check the shapes of the feeds, and that the weights belong to this graph."
        ) from error
