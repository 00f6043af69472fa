"""Groups of chains that a C kernel runs as one step. If it turns one down, each chain is lowered alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dnnlfuse.kernels.groups import bands, encodings, gates, runs, sums
from dnnlfuse.kernels.groups.finding import Chains, Group
from dnnlfuse.selectors import Chain, Refusal, Support
from dnnlfuse.target import Target

# Each looks back from a group's last chain. The earlier ones choose first.
_FINDERS: Sequence[Callable[[Chains, Chain], Group | Refusal | None]] = (
    sums.normalised_sum,
    gates.gated_layers,
    gates.gated_input,
    bands.bands,
    encodings.pooled,
    encodings.encoded,
    runs.run,
)


def grouped(
    support: Support, target: Target, chains: Sequence[Chain]
) -> tuple[list[Chain | Group], list[Refusal]]:
    """A group runs where its last chain stood."""
    chains = encodings.with_encodings_apart(support.graph, chains) if target.microkernels else chains
    free, groups, refusals = Chains(support, target, chains), dict[Chain, Group](), list[Refusal]()
    for find in _FINDERS if target.microkernels else ():
        for chain in reversed(chains):
            found = find(free, chain) if chain in free else None
            if isinstance(found, Group):
                free.take(found.chains)
                groups[chain], found = found, found.stopped_by
            if found:
                refusals.append(found)
    return [groups.get(chain, chain) for chain in chains if chain in groups or chain in free], refusals
