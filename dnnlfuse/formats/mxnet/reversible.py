"""A translation that can be written back as a symbol, even after the quantizer has changed it.

Each source node becomes one of three things: a single node that can be written as the source has it, nodes
that all have spellings (as a layer must, since it may gain a bias), or one `enclosed` node, which the
quantizer leaves whole.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from dnnlfuse.formats.mxnet.expressions import Operand
from dnnlfuse.formats.mxnet.marks import Mark
from dnnlfuse.formats.mxnet.symbol_file import Entry, SymbolFile
from dnnlfuse.formats.mxnet.translate import Translation
from dnnlfuse.formats.translation import faults_in
from dnnlfuse.graph import Array, Builder, Graph, Input, Node, Value
from dnnlfuse.graph.queries import is_layer


def mark_of(node: Node, graph: Graph) -> Mark:
    def stored_shape(value: Value) -> tuple[int, ...] | None:
        is_stored = value.constant or is_stored_weight(graph.producer(value))
        return value.shape or (1,) if is_stored else None  # MXNet 1 has no arrays of rank 0.

    operands = [value and Operand(at, stored_shape(value)) for at, value in enumerate(node.inputs)]
    return Mark(node.op, node.attrs, operands)


def is_stored_weight(node: Node | None) -> bool:
    return node is not None and node.op.startswith("dequantize") and node.operands[0].constant is not None


class ReversibleTranslation(Translation):
    def __init__(self, symbol: SymbolFile, params: Mapping[str, Array]) -> None:
        super().__init__(symbol, params, Builder())
        self._as_in_source: dict[Hashable, int] = {}

    def source_of(self, node: Node) -> int | None:
        """The position of a source node that does the same with the node's first operands."""
        return None if node.op == "enclosed" else self._as_in_source.get(_identity(node))

    def constants(self) -> dict[Value, Entry]:
        """Where the source has each of its constants."""
        return {
            value: Entry(index, output)
            for index in sorted(self.results, reverse=True)
            for output, value in reversed(list(enumerate(self.results[index])))
            if value.constant
        }

    def operator(self, index: int, inputs: list[Value], wanted: int) -> Sequence[Value]:
        first = len(self.build.nodes)
        results = super().operator(index, inputs, wanted)
        added = Graph((), tuple(self.build.nodes[first:]), ()).returning(results)
        if faults_in(added):
            return results
        # What reads constants alone and is no constant, such as a random number, has lost its source's form.
        has_types = any(node.output.known_type for node in added.nodes)
        is_spelled = all(_has_spelling(node, added) for node in added.nodes)
        is_whole = len(added.nodes) == 1 and _is_whole(added.nodes[0], inputs, results)
        if is_whole and not has_types and not (is_spelled and is_layer(added.nodes[0])):
            self._as_in_source[_identity(added.nodes[0])] = index
        elif has_types or not is_spelled:
            del self.build.nodes[first:]
            return self._enclosed(index, added, inputs)
        return results

    def _enclosed(self, index: int, body: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        read = [x for x in dict.fromkeys(inputs) if not x.constant and (body.readers(x) or body.is_output(x))]
        # With no operand at all, it would be spelled out at once.
        inner = {value: Value() for value in read or [self._an_input()]}
        body = Graph(tuple(Input("", value) for value in inner), body.nodes, body.outputs).with_values(inner)
        places = tuple(read.index(value) if value in read else None for value in inputs)
        attrs = {"body": body, "source": index, "places": places}
        return self.build.record("enclosed", list(inner), attrs, [None] * len(body.outputs))

    def _an_input(self) -> Value:
        node = next(node for node in self.symbol.nodes if node.is_variable and node.name not in self.params)
        return self.variable(node.name, node.attrs)


def _identity(node: Node) -> Hashable:
    present = tuple(value is not None for value in node.inputs)
    return node.origins, node.op, present, repr(sorted(node.attrs.items()))


def _is_whole(node: Node, inputs: Sequence[Value], results: Sequence[Value]) -> bool:
    has_bodies = any(isinstance(value, Graph) for value in node.attrs.values())
    same_inputs = node.operands[: len(inputs)] == tuple(inputs) and set(node.operands) == set(inputs)
    return same_inputs and node.outputs == tuple(results) and not has_bodies


def _has_spelling(node: Node, graph: Graph) -> bool:
    try:
        mark_of(node, graph).spelling()
    except NotImplementedError:
        return False
    return True
