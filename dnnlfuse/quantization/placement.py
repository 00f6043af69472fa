"""Deciding which layers compute in int8, and which tensors are stored as codes between them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, Node, Origin, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import is_layer, traits_of
from dnnlfuse.graph.registry import OPERATORS
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.onednn.platform import ANY_PLATFORM
from dnnlfuse.quantization.payoff import pays
from dnnlfuse.selectors import Chain, Support, partition


@dataclass(frozen=True, eq=False)
class Group:
    """Tensors that share their codes, since nodes only select and move those from one to the next."""

    values: tuple[Value, ...]
    carriers: tuple[Node, ...]
    """Those nodes."""
    layers: tuple[Node, ...]
    """The int8 layers that read any of the tensors."""
    otherwise_read: tuple[Value, ...]
    """Those whose codes something else computes with, such as a residual sum."""

    @property
    def used(self) -> tuple[Value, ...]:
        """Only these decide the range. What a maximum or a slice leaves out may as well be clipped."""
        return tuple(dict.fromkeys([*(layer.operands[0] for layer in self.layers), *self.otherwise_read]))


@dataclass(frozen=True)
class Placement:
    layers: tuple[Node, ...] = ()
    stored: frozenset[Value] = frozenset()
    """Every reader of these can take codes. Any other input of a layer is quantized for that layer alone."""
    groups: tuple[Group, ...] = ()
    """They hold every tensor that is quantized."""


class Placer:
    """Works on the chains that the fuser will form, so that quantization falls between primitives."""

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        left_out: Mapping[Origin, str],
        float_tensors: Collection[Value] = (),
    ) -> None:
        """`left_out` gives the reason why a source node stays in float. `float_tensors` are never stored."""
        self.graph, self._float_tensors = graph, float_tensors
        self._support = Support(graph, backend, ANY_PLATFORM)
        self.chains = partition(self._support).chains
        self.chain_of = {node: chain for chain in self.chains for node in chain.nodes}
        self._reasons = {
            chain.head: left_out[origin]
            for chain in self.chains
            for origin in origins_of(chain.nodes)
            if origin in left_out
        }

    def reason_to_leave_out(self, node: Node) -> str | None:
        return self._reasons.get(self.chain_of[node].head)

    def candidates(self) -> list[Node]:
        """Every layer that has an int8 form."""
        return [node for node in self.graph.nodes if is_layer(node) and not self.objection(node)]

    def objection(self, layer: Node) -> str | None:
        """Why it has none."""
        return (
            self.reason_to_leave_out(layer)
            or objection_to_weights(layer.operands[1:])
            or self._support.runs_in_int8(layer).objection
        )

    def worthwhile(self, layers: list[Node]) -> list[Node]:
        """Those that int8 speeds up, and the cheap ones that lie between them."""
        paying = {layer for layer in layers if pays(layer)}
        stored = self.place(layers).stored

        def is_inner(layer: Node) -> bool:
            x = layer.operands[0]
            return x in stored and bool(self.graph.producer(x)) and self.chain_of[layer].output in stored

        return [layer for layer in layers if layer in paying or (paying and is_inner(layer))]

    def place(self, layers: Iterable[Node]) -> Placement:
        chosen = dict.fromkeys(layers)
        wanted, read = self.wanted(chosen), dict.fromkeys(layer.operands[0] for layer in chosen)
        # A tensor that a float region makes stays float until a layer reads it.
        stored, carriers = wanted & read.keys(), dict[Node, None]()
        sharing: dict[Value, list[Value]] = {}
        for chain in self.chains:
            head, data = chain.head, data_of(chain.head)
            has_codes = head in chosen or (self._passes_codes(chain) and not stored.isdisjoint(data))
            if has_codes and wanted.issuperset(results := self._results(chain)):
                stored.update(results)
                if use_of_codes(head) == "kept":
                    stored.update(wanted.intersection(data))
                    carriers[head] = None
                    _merge(sharing, [*results, *data])
        ordered = [item.value for item in self.graph.inputs]
        ordered += [value for node in self.graph.nodes for value in node.outputs]
        members = (sharing.get(x, [x]) for x in ordered if x in stored or x in read or x in sharing)
        groups = (
            self._group(values, chosen, carriers, stored)
            for values in {id(values): values for values in list(members)}.values()
        )
        return Placement(tuple(chosen), frozenset(stored), tuple(groups))

    def wanted(self, layers: Collection[Node]) -> set[Value]:
        """The tensors whose readers could all take codes."""
        wanted: set[Value] = set()

        def takes_codes(reader: Node, value: Value) -> bool:
            chain = self.chain_of[reader]
            writes_codes = wanted.issuperset(self._results(chain))
            if chain.head in layers:
                is_residual = reader.op == "add" and value.shape == chain.output.shape
                return reader is chain.head or (is_residual and writes_codes)
            return traits_of(reader).reads_types or (self._passes_codes(chain) and writes_codes)

        results = [value for chain in reversed(self.chains) for value in chain.nodes[-1].outputs]
        for value in [*results, *(item.value for item in self.graph.inputs)]:
            is_inner = value.dtype == FLOAT32 and not self.graph.is_output(value)
            readers = self.graph.readers(value)
            is_used = not all(traits_of(reader).reads_types for reader in readers)
            may_be_stored = is_inner and is_used and value not in self._float_tensors
            if may_be_stored and all(takes_codes(reader, value) for reader in readers):
                wanted.add(value)
        return wanted

    def _results(self, chain: Chain) -> list[Value]:
        return [x for x in chain.nodes[-1].outputs if self.graph.readers(x) or self.graph.is_output(x)]

    def _group(
        self, values: list[Value], layers: Collection[Node], carriers: Collection[Node], stored: set[Value]
    ) -> Group:
        graph = self.graph
        readers = sorted({reader for x in values for reader in graph.readers(x)}, key=graph.position)
        others = {
            reader
            for reader in readers
            if not (reader in layers or reader in carriers or traits_of(reader).reads_types)
        }
        return Group(
            tuple(values),
            tuple(reader for reader in readers if reader in carriers),
            tuple(reader for reader in readers if reader in layers),
            tuple(x for x in values if x in stored and not others.isdisjoint(graph.readers(x))),
        )

    def _passes_codes(self, chain: Chain) -> bool:
        head = chain.head
        if head in self._reasons or any(value.constant for value in data_of(head)):
            return False
        looks_up = traits_of(head).parameters == "indices" and not _is_one_index(head.operands[1])
        return use_of_codes(head) is not None and not looks_up


def objection_to_weights(weights: Iterable[Value]) -> str | None:
    for value in weights:
        if not value.constant:
            return "its weights are fed or computed, not stored"
        if not np.isfinite(value.array()).all():
            return "its weights hold NaN or Inf"
    return None


def data_of(node: Node) -> list[Value]:
    """Its operands, without any that give a shape, bounds or an index."""
    takes_several = node.op == "concat" or traits_of(node).broadcasts
    return list(node.operands if takes_several else node.operands[:1])


def _is_one_index(indices: Value) -> bool:
    return indices.scalar() is not None


def use_of_codes(node: Node) -> str | None:
    return OPERATORS[node.attrs["operator"] if node.op == "with_contents" else node.op].traits.codes


def _merge(groups: dict[Value, list[Value]], values: list[Value]) -> None:
    merged = list(dict.fromkeys(member for value in values for member in groups.get(value, [value])))
    groups.update(dict.fromkeys(merged, merged))
