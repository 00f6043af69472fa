"""Following a call through the stages, branches and loops of a plan, to list or to time their steps."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Protocol, runtime_checkable

from dnnlfuse.errors import Error
from dnnlfuse.graph import Array, Node, Origin
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.plans import Plan
from dnnlfuse.selectors import Refusal

_MOST_MADE_UP_ROUNDS = 64


class Guide:
    """What a plan with stages tells of its call. This one only runs each part."""

    most_rounds: int | None = None

    def run(self, plan: Plan, feeds: Sequence[Array]) -> list[Array]:
        return plan.run(feeds)

    def inside(self, loop: Node) -> Guide:
        return self

    def branch(self, nodes: Sequence[Node], run_otherwise: Callable[[Guide], object]) -> None:
        """The call got past these nodes. `run_otherwise` would do so again, with every condition reversed."""

    def mention(self, refusals: Iterable[Refusal]) -> None:
        pass


@runtime_checkable
class _Staged(Protocol):
    def run_with(self, guide: Guide, feeds: Sequence[Array]) -> list[Array]: ...


class Tour(Guide):
    """It lists each part's steps once, in the order in which they first run."""

    def __init__(
        self, explores: bool = False, stand_in: Callable[[Plan, int], Plan] = lambda plan, _: plan
    ) -> None:
        """`stand_in` gives what runs in place of a part, whose first step has that position."""
        self.steps: list[Step] = []
        self.refusals: list[Refusal] = []
        self.most_rounds = _MOST_MADE_UP_ROUNDS if explores else None
        self._explores, self._stand_in, self.where = explores, stand_in, ""
        self._starts: dict[Hashable, int] = {}
        self._parts: dict[Plan, Plan] = {}
        self.explored: set[Origin] = set()

    def run(self, plan: Plan, feeds: Sequence[Array]) -> list[Array]:
        if plan not in self._parts:
            if isinstance(plan, _Staged):
                return plan.run_with(self, feeds)
            self._parts[plan] = self._stand_in(plan, self._list(plan))
        return self._parts[plan].run(feeds)

    def inside(self, loop: Node) -> Guide:
        within = copy.copy(self)  # It shares the lists.
        within.where = f"in the loop {loop.name!r}"
        return within

    def branch(self, nodes: Sequence[Node], run_otherwise: Callable[[Guide], object]) -> None:
        fresh = {origin for node in nodes if node.op == "if" for origin in node.origins} - self.explored
        if not (self._explores and fresh):
            return
        self.explored |= fresh
        other = Tour(explores=True)
        other.explored = self.explored
        with contextlib.suppress(Error):  # A branch that is not taken need not fit.
            run_otherwise(other)
        shown = {origin for step in self.steps for origin in step.origins}
        self.steps += (
            step.noted("in another branch") for step in other.steps if not shown.issuperset(step.origins)
        )
        self.mention(other.refusals)

    def mention(self, refusals: Iterable[Refusal]) -> None:
        self.refusals += (refusal for refusal in refusals if refusal not in self.refusals)

    def _list(self, plan: Plan) -> int:
        steps = plan.steps
        key = self.where, *((step.op, step.origins) for step in steps)
        if key not in self._starts:
            self._starts[key] = len(self.steps)
            self.steps += (step.noted(self.where) for step in steps)
            self.mention(plan.refusals)
        return self._starts[key]
