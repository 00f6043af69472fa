"""Deciding which layers compute in int8, and which tensors are stored as codes between them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, Node, Origin, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import is_layer, products_in, traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.onednn.platform import ANY_PLATFORM
from dnnlfuse.selectors import Chain, Support, partition

# Below these, int8 saves less time than quantizing the input costs.
_PAYING_PRODUCTS, _PAYING_REDUCTION = 100_000, 16


@dataclass(frozen=True)
class Placement:
    layers: tuple[Node, ...]
    stored: frozenset[Value]
    """Every reader of these gets codes. Any other input of a layer is quantized for that layer alone."""
    groups: tuple[tuple[Value, ...], ...]
    """Every tensor that is quantized. Those of one group share a scale."""


class Placer:
    """Works on the chains that the fuser will form, so that quantization falls between primitives."""

    def __init__(self, graph: Graph, backend: Backend, excluded: Collection[Origin]) -> None:
        self.graph = graph
        self._support = Support(graph, backend, ANY_PLATFORM)
        self.chains = partition(self._support).chains
        self.chain_of = {node: chain for chain in self.chains for node in chain.nodes}
        self._excluded = {
            chain.head
            for chain in self.chains
            if any(origin in excluded for origin in origins_of(chain.nodes))
        }

    def is_excluded(self, node: Node) -> bool:
        return self.chain_of[node].head in self._excluded

    def candidates(self) -> list[Node]:
        """Every layer that has an int8 form."""
        return [node for node in self.graph.nodes if is_layer(node) and not self.objection(node)]

    def objection(self, layer: Node) -> str | None:
        """Why it has none."""
        if self.is_excluded(layer):
            return "it is excluded"
        if not all(value.constant for value in layer.operands[1:]):
            return "its weights are fed or computed, not stored"
        if not all(np.isfinite(value.array()).all() for value in layer.operands[1:]):
            return "its weights hold NaN or Inf"
        return self._support.runs_in_int8(layer).objection

    def worthwhile(self, layers: list[Node]) -> list[Node]:
        """Those that int8 speeds up, and the cheap ones that lie between them."""
        paying = {layer for layer in layers if _pays(layer)}
        stored = self.place(layers).stored

        def is_inner(layer: Node) -> bool:
            x = layer.operands[0]
            return x in stored and bool(self.graph.producer(x)) and self.chain_of[layer].output in stored

        return [layer for layer in layers if layer in paying or (paying and is_inner(layer))]

    def place(self, layers: Iterable[Node]) -> Placement:
        chosen = dict.fromkeys(layers)
        wanted, read = self.wanted(chosen), dict.fromkeys(layer.operands[0] for layer in chosen)
        # A tensor that a float region makes stays float until a layer reads it.
        stored = wanted & read.keys()
        sharing: dict[Value, list[Value]] = {}
        for chain in self.chains:
            head, operands = chain.head, chain.head.operands
            has_codes = head in chosen or (self._passes_codes(chain) and not stored.isdisjoint(operands))
            if has_codes and all(value in wanted for value in chain.nodes[-1].outputs):
                stored.update(chain.nodes[-1].outputs)
                if traits_of(head).codes == "kept":
                    stored.update(wanted.intersection(operands))
                    _merge(sharing, [*head.outputs, *(value for value in operands if value in stored)])
        ordered = [item.value for item in self.graph.inputs] + [
            v for node in self.graph.nodes for v in node.outputs
        ]
        groups = {
            id(group): tuple(group)
            for group in [
                sharing.get(value, [value]) for value in ordered if value in stored or value in read
            ]
        }
        return Placement(tuple(chosen), frozenset(stored), tuple(groups.values()))

    def wanted(self, layers: Collection[Node]) -> set[Value]:
        """The tensors whose readers could all take codes."""
        wanted: set[Value] = set()

        def takes_codes(reader: Node, value: Value) -> bool:
            chain = self.chain_of[reader]
            writes_codes = wanted.issuperset(chain.nodes[-1].outputs)
            if chain.head in layers:
                is_residual = reader.op == "add" and value.shape == chain.output.shape
                return reader is chain.head or (is_residual and writes_codes)
            return self._passes_codes(chain) and writes_codes

        results = [value for chain in reversed(self.chains) for value in chain.nodes[-1].outputs]
        for value in [*results, *(item.value for item in self.graph.inputs)]:
            is_inner = value.dtype == FLOAT32 and not self.graph.is_output(value)
            if is_inner and all(takes_codes(reader, value) for reader in self.graph.readers(value)):
                wanted.add(value)
        return wanted

    def _passes_codes(self, chain: Chain) -> bool:
        head = chain.head
        if head in self._excluded or any(value.constant for value in head.operands):
            return False
        return traits_of(head).codes is not None


def _pays(layer: Node) -> bool:
    reduction = math.prod(layer.operands[1].shape[1:])
    return products_in(layer) >= _PAYING_PRODUCTS and reduction >= _PAYING_REDUCTION


def _merge(groups: dict[Value, list[Value]], values: list[Value]) -> None:
    merged = list(dict.fromkeys(member for value in values for member in groups.get(value, [value])))
    groups.update(dict.fromkeys(merged, merged))
