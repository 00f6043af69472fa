"""Quantizing, together with the products and sums by constants before it."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.graph import Graph, Node
from dnnlfuse.graph.queries import is_int8, is_layer
from dnnlfuse.kernels.groups.finding import Chains, Group
from dnnlfuse.kernels.native.elementwise import one_pass
from dnnlfuse.kernels.native.encoding import Encoding, encode_where_it_lies
from dnnlfuse.kernels.native.pooling import encoded_means
from dnnlfuse.selectors import Chain

_AFFINE = ("mul", "add", "mul_scalar", "add_scalar")


def with_encodings_apart(graph: Graph, chains: Sequence[Chain]) -> list[Chain]:
    """No float layer writes codes, so each node that makes them leaves its chain."""
    found = []
    for chain in chains:
        is_float = is_layer(chain.head) and not is_int8(chain.head)
        encoding = Encoding.ending(graph, chain.nodes[-1], chain.links.__contains__) if is_float else None
        apart = encoding.nodes if encoding else ()
        found += [Chain(chain.head, chain.links[: len(chain.links) - len(apart)]), *map(Chain, apart)]
    return found


def encoding_at(free: Chains, last: Chain) -> tuple[Encoding, tuple[Chain, ...]] | None:
    """With its chains, if it is all that they do."""
    members = [last]

    def may_take(node: Node) -> bool:
        earlier = None if node in members[0].nodes else free.giving(node.output)
        if earlier and all(link.op in _AFFINE for link in earlier.nodes):
            members.insert(0, earlier)
        return node in members[0].nodes

    if not (encoding := Encoding.ending(free.graph, last.nodes[-1], may_take)):
        return None
    chains = tuple(chain for chain in members if chain.nodes[-1] in encoding.nodes)
    return (encoding, chains) if chains[0].head is encoding.nodes[0] else None


def encoded(free: Chains, last: Chain) -> Group | None:
    if not (found := encoding_at(free, last)) or len(found[1]) == 1:
        return None
    encoding, chains = found
    return Group(
        "quantize",
        chains,
        lambda plan: encode_where_it_lies(plan, encoding) or one_pass(plan, encoding.nodes),
    )


def pooled(free: Chains, last: Chain) -> Group | None:
    if not (found := encoding_at(free, last)) or not (pool := free.giving(found[0].x)):
        return None
    (encoding, chains), head = found, pool.head
    is_mean = head.op == "avg_pool" and not pool.links and head.output.rank <= 4
    is_plain = (
        encoding.axis == 1 and not encoding.gates and free.graph.made_by(head.operands[0], "dequantize")
    )
    if not (is_mean and is_plain) or free.objection_to_joining(pool, chains[0].head):
        return None
    return Group("avg_pool", (pool, *chains), lambda plan: encoded_means(plan, pool, encoding))
