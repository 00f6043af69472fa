"""Rewriting wherever a pattern matches, and saying why not where it only just fails."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.patterns import Match, Pattern
from dnnlfuse.selectors import Refusal


@dataclass(frozen=True)
class Rule:
    """A pass. Every node is tried as the pattern's last, so a longer match supersedes one inside it."""

    pattern: Pattern
    rewrite: Callable[[Editor, Match], Value]
    """Gives what replaces the last node's result. By default, new nodes cover all of the match."""
    objection: Callable[[Match], str | None] = lambda _: None
    """Why a subgraph of the right form cannot be rewritten. `explain` shows it."""

    def __call__(self, graph: Graph, context: PassContext) -> Graph:
        editor, rewritten, reasons = Editor(graph), set[Node](), dict[Node, str]()
        for node in editor.walk():
            if not (match := self.pattern.first_match(graph, node.output)):
                continue
            for inner in match.nodes:
                reasons.pop(inner, None)
            if not (reason := self.objection(match)):
                editor.origins = origins_of(match.nodes)
                editor.replace(node.output, self.rewrite(editor, match))
                rewritten.add(node)
            elif rewritten.isdisjoint(match.nodes):
                reasons[node] = reason
        context.refusals.extend(Refusal(*item) for item in reasons.items())
        return editor.finish()
