"""Nodes that MXNet has fused. They are taken apart, and the selectors fuse them afresh."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.codes import HALF_STEP, with_range, with_ranges
from dnnlfuse.formats.mxnet.quantized import decoded_inputs
from dnnlfuse.formats.mxnet.site import Site, Wrapper
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, SymbolNode
from dnnlfuse.graph import Value

# The subgraph says all that these do.
_SUMMARIES = (
    *("with_bn", "with_act", "with_relu", "with_eltwise", "with_postsum_act", "with_postsum_relu"),
    *("first_quantization_pass", "channel_wise_quantize"),
)
# A layer that ends in one of these gives uint8. MXNet counts leaky ReLU too, and loses its negative half.
_NEVER_NEGATIVE = frozenset(
    {"relu", "sigmoid", "softrelu", "square", "sqrt", "exp", "abs"}
    | {"_npi_square", "_npi_sqrt", "_npi_exp", "_npi_absolute"}
)


def _layer(site: Site, *, is_fc: bool) -> Sequence[Value]:
    """Its inputs are the tensors, in the order of the operators that read them, and then any ranges."""
    site.attrs.ignore(*_SUMMARIES)
    subgraph = _subgraph(site.node)
    operators = [node for node in subgraph.nodes if not node.is_variable]
    reads = sum(subgraph.nodes[entry.node].is_variable for node in operators for entry in node.inputs)
    has_sum, sum_is_data = site.attrs.flag("with_sum"), site.attrs.flag("dedup_sum")
    count = reads - sum_is_data
    tensors, ends = list(site.inputs[:count]), list(site.inputs[count:])
    is_quantized = site.attrs.flag("quantized")
    if len(tensors) < max(count, len(operators[0].inputs), 2) or bool(ends) != is_quantized:
        raise ValueError(f"its {len(site.inputs)} inputs do not fit its subgraph, which reads {count}")
    if not is_quantized:
        return [_inlined(site, subgraph, tensors + tensors[:1] * sum_is_data)]
    stores_codes = is_fc and not site.attrs.flag("channel_wise_quantize")
    coded = len(operators[0].inputs) if stores_codes else 1
    headroom = None
    if has_sum and not sum_is_data and len(ends) > 2 * coded:  # Otherwise the addend is float.
        addend = site.codes.decode(with_range(tensors[-1:], ends[-2:]))
        tensors[-1], ends = addend.real, ends[:-2]
        # MXNet 2.0 records a fully connected layer's range as it was before the sum.
        headroom = addend.range.reach if is_fc else None
    data, *parameters = with_ranges(tensors[:coded], ends)
    tensors[:coded] = site.codes.decode_operands(data, parameters, HALF_STEP)
    if not stores_codes:
        groups = Attributes(operators[0].attrs).integer("num_group", 1)
        tensors[1] = site.codes.round_weight(tensors[1], groups)
    result = _inlined(site, subgraph, tensors + tensors[:1] * sum_is_data)
    return site.quantized_result(result, "uint8" if _is_never_negative(operators[-1]) else "int8", headroom)


def _batch_norm_with_relu(site: Site) -> Sequence[Value]:
    """MXNet 2.0 writes the attributes in the subgraph only."""
    inner = [node for graph in site.node.subgraphs for node in graph.nodes if "BatchNorm" in node.op]
    site.attrs.ignore_the_rest()
    merged = replace(site.node, attrs={**site.node.attrs, **(inner[0].attrs if inner else {})})
    return _inner_results(site, merged, site.inputs)


def _inner_results(site: Site, node: SymbolNode, inputs: Sequence[Value]) -> Sequence[Value]:
    inner = replace(
        site, node=node, attrs=Attributes(node.attrs, site.attrs.version, site.attrs.numpy_shapes)
    )
    results = inner.plain(node.op, inputs)
    inner.refuse_unread_attributes()
    return results


def _subgraph(node: SymbolNode) -> SymbolFile:
    if len(node.subgraphs) != 1 or node.subgraphs[0].nodes[node.subgraphs[0].heads[0].node].is_variable:
        raise ValueError("it must hold one subgraph, with the operators that were fused")
    return node.subgraphs[0]


def _inlined(site: Site, subgraph: SymbolFile, tensors: Sequence[Value]) -> Value:
    """Each read of a variable takes the next tensor: the variables' own names and order tell nothing."""
    supply = iter(tensors)
    results: dict[int, Sequence[Value]] = {}
    for index, node in enumerate(subgraph.nodes):
        if not node.is_variable:
            inputs = [results[at][output] if at in results else next(supply) for at, output in node.inputs]
            results[index] = _inner_results(site, node, inputs)
    return results[subgraph.heads[0].node][0]


def _is_never_negative(node: SymbolNode) -> bool:
    attrs = Attributes(node.attrs)
    return (
        attrs.number("a_min") >= 0
        if node.op == "clip"
        else attrs.text("act_type", node.op) in _NEVER_NEGATIVE
    )


def _product(multiply: Callable[[Site, Sequence[Value]], Value], site: Site) -> Sequence[Value]:
    if not site.attrs.flag("quantized"):
        site.attrs.ignore("enable_float_output")
        return [multiply(site, site.inputs)]
    return site.quantized_result(multiply(site, [part.real for part in decoded_inputs(site)]))


def _is_interleaved(site: Site) -> bool:
    """MXNet 2 gave the attention operators of MXNet 1 another meaning."""
    return "mkldnn" in site.node.op and site.attrs.version < 20000


def _by_head(site: Site, x: Value, parts: int) -> Sequence[Value]:
    """From (batch, time, parts * heads * size) to that many of (batch, heads, time, size)."""
    heads = site.attrs.integer("heads")
    x = site.build("reshape_by_rules", x, rules=(("copy",), ("copy",), ("split", parts * heads, -1)))
    x = site.build("transpose", x, axes=(0, 2, 1, 3))
    return site.build.add("split", [x], {"axis": 1, "sizes": (heads,) * parts}, outputs=parts)


def _scores(site: Site, tensors: Sequence[Value]) -> Value:
    if _is_interleaved(site):
        return site.plain("_contrib_interleaved_matmul_selfatt_qk", tensors)[0]
    if len(tensors) == 1:
        queries, keys, _ = _by_head(site, tensors[0], 3)
    else:
        queries, keys = (_by_head(site, tensor, 1)[0] for tensor in tensors)
    return site.build("matmul", queries, site.build("transpose", keys, axes=(0, 1, 3, 2)))


def _attended(site: Site, tensors: Sequence[Value]) -> Value:
    if _is_interleaved(site):
        return site.plain("_contrib_interleaved_matmul_selfatt_valatt", tensors)[0]
    attention, projections = tensors
    mixed = site.build("matmul", attention, _by_head(site, projections, 3)[2])
    mixed = site.build("transpose", mixed, axes=(0, 2, 1, 3))
    return site.build("reshape_by_rules", mixed, rules=(("copy",), ("copy",), ("merge",)))


def _batch_dot(site: Site, tensors: Sequence[Value]) -> Value:
    return site.plain("batch_dot", tensors)[0]


def _scaled_power(site: Site) -> list[Value]:
    site.attrs.ignore("exp_is_int", "mul_is_int")
    (x,) = site.inputs
    power = site.build("pow_scalar", x, scalar=site.attrs.number("exponent", 1))
    return [site.build("mul_scalar", power, scalar=site.attrs.number("multiplier", 1))]


_KINDS: dict[str, Wrapper] = {
    "conv": partial(_layer, is_fc=False),
    "fully_connected": partial(_layer, is_fc=True),
    "selfatt_qk": partial(_product, _scores),
    "selfatt_qk_split": partial(_product, _scores),
    "selfatt_valatt": partial(_product, _attended),
    "batch_dot": partial(_product, _batch_dot),
}

FUSED: dict[str, Wrapper] = {
    **{
        f"_sg_{library}_{kind}": wrapper
        for library in ("mkldnn", "onednn")
        for kind, wrapper in _KINDS.items()
    },
    "_sg_onednn_batch_norm": _batch_norm_with_relu,
    "_contrib_BatchNormWithReLU": _batch_norm_with_relu,
    "_sg_pow_mul_scalar": _scaled_power,
}
