"""A norm together with the sum that it reads, and with any embeddings in that sum."""

from __future__ import annotations

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.groups.finding import Chains, Group
from dnnlfuse.kernels.native.indexing import takes_indices
from dnnlfuse.kernels.native.norms import Term, norm_of_sum
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import NativeProposal
from dnnlfuse.selectors import Chain, Refusal
from dnnlfuse.sizes import alike

_MOST_CHAINS = 6


def normalised_sum(free: Chains, last: Chain) -> Group | Refusal | None:
    """An add that a layer carries costs nothing, and stays there."""
    norm, graph = last.head, free.graph
    if norm.op not in ("layer_norm", "rms_norm") or not free.support.on_onednn(norm):
        return None
    x, members = norm.operands[0], [last]
    if not (source := free.giving(x)) or not (_only_adds(source) or _looks_up(source.head)):
        return None
    keeps_sum = not graph.sole_reader(x)
    if keeps_sum and not _only_adds(source):
        return None
    if early := next(
        (node for node in graph.readers(x) if graph.position(node) < graph.position(norm)), None
    ):
        return Refusal(norm, f"its sum is a step of its own: {early.name!r} reads it first")
    terms = _terms(free, source, members)
    if x in norm.inputs[1:] or not all(_repeats_by_lines(term.value, x) for term in terms):
        return Refusal(
            norm, "its sum is a step of its own: a term broadcasts along other axes than the first"
        )
    if len(terms) > (most := free.target.microkernels["norm"].tile.taps):
        return Refusal(norm, f"its sum is a step of its own: it has more than {most} terms")

    def propose(plan: PlanBuilder) -> NativeProposal | None:
        has_codes = any(
            not (lookup or value.constant) and plan.tensor(value).quantization for value, lookup in terms
        )
        return None if has_codes else norm_of_sum(plan, norm, terms, keeps_sum)

    return Group(norm.op, free.in_order(members), propose)


def _terms(free: Chains, chain: Chain, members: list[Chain]) -> list[Term]:
    """In the order in which they are added. The chains that give them join `members`."""
    members.append(chain)
    if _looks_up(chain.head):
        return [Term(chain.output, chain.head)]
    terms = []
    for value in (*chain.head.operands, *(link.other_operand(value) for value, link in chain.flow())):
        source = free.giving(value) if free.graph.sole_reader(value) else None
        is_inner = source and (_looks_up(source.head) or (_only_adds(source) and len(members) < _MOST_CHAINS))
        terms += _terms(free, source, members) if source and is_inner else [Term(value)]
    return terms


def _only_adds(chain: Chain) -> bool:
    return all(node.op == "add" and {x.dtype for x in node.operands} == {FLOAT32} for node in chain.nodes)


def _looks_up(node: Node) -> bool:
    if node.op != "gather" or not takes_indices(node):
        return False
    table = node.operands[0]
    return table.rank == 2 and node.attrs["axis"] % 2 == 0 and bool(table.constant and table.type.size)


def _repeats_by_lines(term: Value, total: Value) -> bool:
    shape = term.shape
    while len(shape) > 1 and alike(shape[0], 1):
        shape = shape[1:]
    return bool(shape) and alike(shape, total.shape[-len(shape) :])
