"""Rewrites that rest on a layer being linear. Each is made only where it spares multiplications."""

from __future__ import annotations

import functools
from collections.abc import Callable

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import is_int8, products_in, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.patterns import Match, Pattern, op
from dnnlfuse.passes.rules import Rule
from dnnlfuse.sizes import alike, example

FEWEST_SPARED = 1 << 22
_MOST_LEFT = 0.7  # Of the multiplications.
_COST_OF_MOVING = 40  # A value through memory, in multiplications.


def _is_float_layer(node: Node) -> bool:
    is_dense = node.attrs.get("groups", 1) == 1 and not (node.operands[1].storage or node.operands[1].blocks)
    return is_dense and has_constant_parameters(node) and not is_int8(node) and node.output.dtype == FLOAT32


def _is_pointwise(node: Node) -> bool:
    return _is_float_layer(node) and window_of(node).keeps_pixels


def _pays(before: int, after: int) -> bool:
    return example(after) <= min(_MOST_LEFT * example(before), example(before) - FEWEST_SPARED)


def _enlarging(graph: Graph, part: Value) -> list[Node]:
    """The nodes that resize it alone, from the first."""
    nodes: list[Node] = []
    while graph.sole_reader(part) and (node := graph.made_by(part, "resample")):
        if any(axis % part.rank < 2 for axis in node.attrs["axes"]):
            break
        nodes.insert(0, node)
        part = node.operands[0]
    return nodes if nodes and example(part.type.size) < example(nodes[-1].output.type.size) else []


def _is_cheaper_in_parts(match: Match, result: Value) -> bool:
    concat, conv = match.nodes
    smallest = [next(iter(_enlarging(match.graph, part)), None) for part in concat.operands]
    sources = [
        node.operands[0] if node else part for node, part in zip(smallest, concat.operands, strict=True)
    ]
    before = products_in(conv) + _COST_OF_MOVING * concat.output.type.size
    after = sum(x.type.size * result.shape[1] + _COST_OF_MOVING * result.type.size for x in sources)
    return any(smallest) and all(x.type.size and x.dtype == FLOAT32 for x in sources) and _pays(before, after)


def _in_parts(editor: Editor, match: Match) -> Value:
    """A part that keeps its size goes last, so that its layer carries the sum and whatever follows."""
    (concat, conv), origins = match.nodes, editor.origins
    sizes = tuple(part.shape[1] for part in concat.operands)
    weights = editor.add("split", [conv.operands[1]], {"axis": 1, "sizes": sizes}, len(sizes))
    parts = sorted(
        zip(concat.operands, weights, strict=True), key=lambda each: not _enlarging(match.graph, each[0])
    )
    bias, terms = conv.optional(2), []
    for part, weight in parts:
        resizing, editor.origins = _enlarging(match.graph, part), origins
        own_bias, bias = (None, bias) if resizing else (bias, None)
        term = editor("conv", resizing[0].operands[0] if resizing else part, weight, own_bias, **conv.attrs)
        for node in resizing:
            editor.origins = node.origins
            term = editor("resample", term, *node.inputs[1:], **node.attrs)
        terms.append(term)
    editor.origins = conv.origins
    total = functools.reduce(lambda left, right: editor("add", left, right), terms)
    return editor("add", total, editor("along_axis", bias, total, axis=1)) if bias else total


_project_first = Rule(
    op(
        "conv",
        op("concat", test=lambda node: node.attrs["axis"] % node.output.rank == 1).private(),
        test=_is_pointwise,
    ).where(_is_cheaper_in_parts),
    _in_parts,
)


def project_before_enlarging(graph: Graph, context: PassContext) -> Graph:
    """A pointwise layer on joined images is a sum of layers. Each can run before its image is enlarged."""
    return graph if context.backend.switch_against("conv", "binary") else _project_first(graph, context)


def _is_cheaper_as_one(match: Match, result: Value) -> bool:
    first, second = match.nodes[0], match.nodes[-1]
    inner, outer = first.operands[1].shape[0], second.operands[1].shape[0]
    return _pays(products_in(first) + products_in(second), products_in(first) // inner * outer)


def _as_one(editor: Editor, match: Match) -> Value:
    first, *views, second = match.nodes
    (inner, *window), outer = first.operands[1].shape, second.operands[1].shape[0]
    mixing, editor.origins = (
        editor("reshape", second.operands[1], shape=(outer, inner)),
        origins_of([first, second]),
    )
    weight = editor("matmul", mixing, editor("reshape", first.operands[1], shape=(inner, -1)))
    bias = first.optional(2)
    bias = editor("fc", bias, mixing, second.optional(2)) if bias else second.optional(2)
    result = editor(
        first.op, first.operands[0], editor("reshape", weight, shape=(outer, *window)), bias, **first.attrs
    )
    if views:
        editor.origins, tokens = origins_of(views), editor("transpose", result, axes=(0, 2, 1))
        result = editor("reshape", tokens, shape=second.output.shape)
    return result


_FC = op("fc", test=_is_float_layer).private()
_TOKENS_AS_IMAGE = op(
    "reshape",
    op("transpose", _FC, test=lambda node: tuple(node.attrs.get("axes") or ()) == (0, 2, 1)).private(),
    test=lambda node: alike(node.output.shape[:2], node.operands[0].shape[:2]),
).private()
_NEIGHBOURS = op("conv", op("conv", test=_is_float_layer).private(), test=_is_pointwise) | op(
    "fc", _FC, test=_is_float_layer
)


def _composing(pattern: Pattern) -> Callable[[Graph, PassContext], Graph]:
    rule = Rule(pattern.where(_is_cheaper_as_one), _as_one)

    def compose(graph: Graph, context: PassContext) -> Graph:
        is_off = any(context.backend.switch_against(layer, layer) for layer in ("conv", "fc"))
        return graph if is_off else rule(graph, context)

    return compose


# Two layers with nothing between them are one.
compose_neighbours = _composing(_NEIGHBOURS)
# So are two with views between them, at the graph's own sizes.
compose_layers = _composing(_NEIGHBOURS | op("conv", _TOKENS_AS_IMAGE, test=_is_pointwise))
