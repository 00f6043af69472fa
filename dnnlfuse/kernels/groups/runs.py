"""A connected run of element-wise nodes as one pass over memory."""

from __future__ import annotations

from dnnlfuse.graph import Value
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.groups.finding import Chains, Group, nodes_of
from dnnlfuse.kernels.native.elementwise import one_pass
from dnnlfuse.kernels.native.programs import Program
from dnnlfuse.selectors import Chain
from dnnlfuse.selectors.operations import operations_of
from dnnlfuse.sizes import alike, example

# A smaller result is computed again for each element that it is broadcast to. Up to here, a step costs more.
_FEW_ELEMENTS = 512


def run(free: Chains, last: Chain) -> Group | None:
    if not _is_elementwise(free, last) or last.head.op in ("identity", "broadcast_to"):
        return None
    members: tuple[Chain, ...] = (last,)
    while larger := next(
        filter(None, (_with(free, members, value) for node in nodes_of(members) for value in node.operands)),
        None,
    ):
        members = larger
    nodes = nodes_of(members)
    first = next(node for node in nodes if node.op not in ("identity", "broadcast_to"))
    repeats = next(
        filter(None, (_repeating(free, value, members) for node in nodes for value in node.operands)), ()
    )
    if len(members) == 1 and not repeats:
        return None
    views = nodes_of(repeats)
    return Group(first.op, free.in_order((*repeats, *members)), lambda plan: one_pass(plan, nodes, views))


def _repeating(free: Chains, value: Value, members: tuple[Chain, ...]) -> tuple[Chain, ...]:
    """The reshape of a broadcast, which would be a copy, and any transpose after it that gives `value`."""
    graph, chain = free.graph, free.giving(value)
    if not chain or graph.is_output(value) or not set(graph.readers(value)) <= set(nodes_of(members)):
        return ()
    found = [chain]
    if chain.head.op == "transpose" and graph.sole_reader(x := chain.head.operands[0]):
        found[:0] = filter(None, [free.giving(x)])
    merge = found[0].head
    is_whole = alike(value.shape, members[-1].output.shape) and value.dtype == FLOAT32
    return (
        tuple(found)
        if is_whole and merge.op == "reshape" and graph.made_by(merge.operands[0], "broadcast_to")
        else ()
    )


def _is_elementwise(free: Chains, chain: Chain) -> bool:
    has_operations = all(operations_of(node, free.target.microkernels) for node in chain.nodes)
    return has_operations and bool(chain.output.type.size)


def _with(free: Chains, members: tuple[Chain, ...], value: Value) -> tuple[Chain, ...] | None:
    """The run with the chain that gives `value`, if nothing else needs that."""
    chain, graph, result = free.giving(value), free.graph, members[-1].output
    if not chain or chain in members or chain.nodes[-1].op == "quantize" or not _is_elementwise(free, chain):
        return None
    if graph.is_output(value) or not set(graph.readers(value)) <= set(nodes_of(members)):
        return None
    if not (alike(value.shape, result.shape) or example(result.type.size) <= _FEW_ELEMENTS):
        return None
    links = (traits_of(reader).link or "" for reader in graph.readers(value))
    if any(free.support.backend.switch_against(chain.head.op, link) for link in links):
        return None
    larger = free.in_order((*members, chain))
    return larger if Program.of(nodes_of(larger), free.target) else None
