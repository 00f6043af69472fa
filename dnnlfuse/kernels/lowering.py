"""Finding the fastest way to run each chain."""

from __future__ import annotations

from dnnlfuse.graph import Node
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.queries import is_int8
from dnnlfuse.kernels import any_size, native, onednn, views
from dnnlfuse.kernels.concats import add_concat
from dnnlfuse.kernels.groups.finding import Group
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.reference import add_reference
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.selectors import Chain, Refusal, Support
from dnnlfuse.sizes import blame, example

_FEW_ELEMENTS = 1 << 14


def lower(plan: PlanBuilder, support: Support, chain: Chain) -> list[Refusal]:
    """Add the chain's steps. Links that only a `ref` kernel would carry are split off, and reported."""
    blame(chain.head.origins)
    kept, refusals = chain, []
    while not _add_kernel(plan, support, kept):
        if kept.links:
            kept = kept.without_last()
            continue
        if _is_late(plan, support, chain):
            any_size.add_late(plan, kept := chain)
        else:
            refusals += _add_without_onednn(plan, support, kept)
        break
    if is_int8(chain.head) and plan.steps[-1].precision != "int8":
        objection = support.runs_in_int8(chain.head).objection or "oneDNN has no fast int8 kernel for it"
        refusals.append(Refusal(chain.head, f"{objection}, so it computes in float"))
    for node in kept.nodes:
        plan.note_lowered(node)
    if rest := chain.links[len(kept.links) :]:
        lack = (
            f"no {chain.head.op} kernel for any size"
            if plan.target.any_size
            else f"oneDNN has no fast {chain.head.op} kernel that"
        )
        refusals.append(Refusal(rest[0], f"{lack} carries it"))
        for part in _regrouped(support, rest):
            refusals += lower(plan, support, part)
    return refusals


def lower_group(plan: PlanBuilder, support: Support, group: Group) -> list[Refusal]:
    blame(group.chains[-1].head.origins)
    if not (proposal := group.propose(plan)):
        return [refusal for chain in group.chains for refusal in lower(plan, support, chain)]
    plan.accept_native(proposal, group.nodes, group.op)
    for node in group.nodes:
        plan.note_lowered(node)
    return []


def _add_kernel(plan: PlanBuilder, support: Support, chain: Chain) -> bool:
    head = chain.head
    if head.op == "concat" and add_concat(plan, head):
        return True
    on_onednn = support.on_onednn(head)
    if on_onednn and head.op in ("quantize", "dequantize") and (codes := views.existing_codes(plan, head)):
        plan.place(head.output, codes)
        return True
    ways = [_add_native, _add_primitive] if on_onednn and not plan.target.any_size else [_add_native]
    return any(add(plan, chain) for add in ways[:: -1 if costs.is_a_draw(plan, chain) else 1])


def _add_native(plan: PlanBuilder, chain: Chain) -> bool:
    if proposal := native.propose(plan, chain):
        plan.accept_native(proposal, chain.nodes)
    return proposal is not None


def _add_primitive(plan: PlanBuilder, chain: Chain) -> bool:
    proposal = onednn.propose(plan, chain)
    falls_back = proposal and is_int8(chain.head) and proposal.precision != "int8"
    if falls_back and (own := native.propose_in_int8(plan, chain)):
        plan.accept_native(own, chain.nodes)
    elif proposal:
        plan.accept(proposal, chain.nodes)
    return proposal is not None


def _is_late(plan: PlanBuilder, support: Support, chain: Chain) -> bool:
    """On a few elements, NumPy is done sooner than oneDNN has compiled for them."""
    head = chain.head
    is_cheap = (
        head.op in ELTWISE
        and example(head.output.type.size) <= _FEW_ELEMENTS
        and bool(plan.target.microkernels)
    )
    return plan.target.any_size and onednn.may_run(head) and bool(support.on_onednn(head)) and not is_cheap


def _add_without_onednn(plan: PlanBuilder, support: Support, chain: Chain) -> list[Refusal]:
    node = chain.head
    if views.is_view(node):
        views.add_view(plan, node)
        return []
    add_reference(plan, node)
    if node.op not in onednn.KERNELS:
        return []
    lack = (
        "no kernel for any size computes it"
        if plan.target.any_size
        else "oneDNN has no fast kernel for these shapes and attributes"
    )
    objection = support.on_onednn(node).objection or lack
    return [Refusal(node, f"{objection}, so it runs in NumPy")]


def _regrouped(support: Support, nodes: tuple[Node, ...]) -> list[Chain]:
    chains = [Chain(nodes[0])]
    for node in nodes[1:]:
        if support.may_grow(chains[-1]) and support.can_absorb(chains[-1], node):
            chains[-1] = chains[-1].followed_by(node)
        else:
            chains.append(Chain(node))
    return chains
