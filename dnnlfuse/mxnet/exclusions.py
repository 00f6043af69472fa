"""Exclusions as MXNet takes them: by its fused nodes' names too, and with no error if nothing matches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dnnlfuse.errors import InputError, some_of, warn
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile
from dnnlfuse.graph import Graph
from dnnlfuse.mxnet.selection import OWN_LIBRARY, mxnets_turn
from dnnlfuse.mxnet.translation import LiveSymbol
from dnnlfuse.quantization.bodies import nodes_within
from dnnlfuse.quantization.exclusions import excluded_origins, listed


def lenient(symbol: LiveSymbol, graph: Graph, options: Mapping[str, Any]) -> dict[str, list[str]]:
    """The same exclusions, in terms that all match the graph."""
    layers, parts, operators = (
        listed(options.get(key)) for key in ("exclude_layers", "exclude_layers_match", "exclude_operators")
    )
    known = {origin.name for node in nodes_within(graph) for origin in node.origins}
    groups = [{node.name} for node in symbol.file.nodes]
    if layers or parts:
        groups += _fused_groups(symbol.file) + _fused_groups(_as_mxnet_fuses(symbol))
    matches = {name: [group for group in groups if name in group] for name in layers}
    for part in parts:
        matches[part] = [group for group in groups if any(part in name for name in group)]
    found = {op: _has_operator(graph, op) for op in operators}
    if unmatched := [text for text, hits in (*matches.items(), *found.items()) if not hits]:
        warn(f"these exclusions match nothing in this network, and are ignored: {some_of(unmatched)}")
    return {
        "exclude_layers": sorted(
            {name for hits in matches.values() for group in hits for name in group} & known
        ),
        "exclude_layers_match": [],
        "exclude_operators": [op for op in operators if found[op]],
    }


def _as_mxnet_fuses(symbol: LiveSymbol) -> SymbolFile:
    with mxnets_turn():
        return LiveSymbol(symbol.symbol.get_backend_symbol(f"{OWN_LIBRARY}_QUANTIZE")).file


def _fused_groups(symbol: SymbolFile) -> list[set[str]]:
    """Each fused node's name, with those inside it."""
    return [
        {
            node.name,
            *(inner.name for graph in node.subgraphs for inner in graph.nodes if not inner.is_variable),
        }
        for node in symbol.nodes
        if node.op.startswith("_sg_")
    ]


def _has_operator(graph: Graph, op: str) -> bool:
    try:
        excluded_origins(graph, None, None, [op])
    except InputError:
        return False
    return True
