"""Recognising a layer norm that is spelled out: (x - mean) / sqrt(variance + epsilon) * gamma + beta."""

from __future__ import annotations

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.reductions import reduced_axes

_POWERS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}


def recognise_layer_norms(graph: Graph) -> Graph:
    editor = Editor(graph)
    for node in editor.walk():
        if node.op in ("div", "mul") and node.output.dtype.kind == "f":
            for centred, factor in (node.operands, node.operands[::-1])[: 1 if node.op == "div" else 2]:
                match = _Match(graph)
                if found := match.normalization(centred, factor, 0.5 if node.op == "div" else -0.5):
                    match.nodes.append(node)
                    affine = [match.vector_after(op, editor) for op in ("mul", "add")]
                    editor.origins = origins_of(match.nodes)
                    editor.replace(
                        match.nodes[-1].output, editor("layer_norm", found[0], *affine, epsilon=found[1])
                    )
                    break
    return editor.finish()


class _Match:
    """Each method looks back from a value. It returns what that was computed from, or None."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes: list[Node] = []
        """Those that have been passed, in running order."""

    def normalization(self, centred: Value, factor: Value, exponent: float) -> tuple[Value, float] | None:
        """The data and epsilon, if `factor` is (variance + epsilon) ** exponent."""
        padded = self._through(self._base(factor, exponent), "add_scalar")
        squares = self._averaged(padded.operands[0] if padded else None)
        x = self._uncentred(self._base(squares, 2))
        return (x, padded.attrs["scalar"]) if x and padded and self._uncentred(centred) is x else None

    def vector_after(self, op: str, editor: Editor) -> Value | None:
        """Take in the next node, if it applies a constant along the last axis."""
        result = self.nodes[-1].output
        reader = self._graph.sole_reader(result)
        if not reader or reader.op != op or reader.output.type != result.type:
            return None
        vector = reader.other_operand(result)
        if not (vector.constant and lies_along(vector.shape, result.shape, result.rank - 1)):
            return None
        self.nodes.append(reader)
        return editor("broadcast_to", editor("reshape", vector, shape=(-1,)), shape=result.shape[-1:])

    def _base(self, value: Value | None, exponent: float) -> Value | None:
        while exponent != 1 and (node := self._through(value, *_POWERS, "pow_scalar", "rdiv_scalar", "mul")):
            power = _power_of(node)
            if not power:
                return None
            value, exponent = node.operands[0], exponent / power
            if power == 2:  # A square loses the sign, so nothing may be undone beyond it.
                break
        return value if exponent == 1 else None

    def _averaged(self, value: Value | None) -> Value | None:
        node = self._through(value, "reduce")
        if not node or node.attrs["function"] != "mean" or not node.attrs.get("keep"):
            return None
        x = node.operands[0]
        return x if reduced_axes(node.attrs.get("axes"), x.rank) == (x.rank - 1,) else None

    def _uncentred(self, value: Value | None) -> Value | None:
        node = self._through(value, "sub")
        return node.operands[0] if node and self._averaged(node.operands[1]) is node.operands[0] else None

    def _through(self, value: Value | None, *ops: str) -> Node | None:
        if node := self._graph.made_by(value, *ops):
            self.nodes.insert(0, node)
        return node


def _power_of(node: Node) -> float | None:
    match node.op:
        case "mul":
            return 2 if node.operands[0] is node.operands[1] else None
        case "rdiv_scalar":
            return -1 if node.attrs["scalar"] == 1 else None
        case "pow_scalar":
            return node.attrs["scalar"] if node.attrs["scalar"] in _POWERS.values() else None
    return _POWERS[node.op]
