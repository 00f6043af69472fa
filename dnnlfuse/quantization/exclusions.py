"""The user's list of what must stay in float, in the source file's names."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dnnlfuse.errors import InputError, did_you_mean
from dnnlfuse.graph import Graph, Origin
from dnnlfuse.quantization.bodies import nodes_within

Names = str | Iterable[str] | None

# MXNet's own exclude_operators sees the names of its fused operators only.
_FUSED_NAMES = {
    f"_sg_{library}_{fused}": op
    for library in ("mkldnn", "onednn")
    for fused, op in (("conv", "conv"), ("fully_connected", "fc"))
}


def listed(given: Names) -> list[str]:
    return list(map(str, [given] if isinstance(given, str) else given or ()))


def excluded_origins(graph: Graph, layers: Names, layers_match: Names, operators: Names) -> frozenset[Origin]:
    known = {(origin, node.op) for node in nodes_within(graph) for origin in node.origins}
    names, ops = sorted(origin.name for origin, _ in known), sorted(origin.op for origin, _ in known)

    def matching(
        keyword: str, given: Names, test: Callable[[str, Origin, str], bool], hints: list[str]
    ) -> set[Origin]:
        found: set[Origin] = set()
        for text in listed(given):
            if not (matches := {origin for origin, op in known if test(text, origin, op)}):
                raise InputError(
                    f"{keyword}: {text!r} matches nothing in this model.{did_you_mean(text, hints)}"
                )
            found |= matches
        return found

    return frozenset(
        matching("exclude_layers", layers, lambda text, origin, _: text == origin.name, names)
        | matching("exclude_layers_match", layers_match, lambda text, origin, _: text in origin.name, names)
        | matching(
            "exclude_operators",
            operators,
            lambda text, origin, op: _FUSED_NAMES.get(text, text) in (origin.op, op),
            ops,
        )
    )
