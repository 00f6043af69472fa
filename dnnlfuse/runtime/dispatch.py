"""Finding the plan for a call: one for just its sizes, one for a family of them, or a new one."""

from __future__ import annotations

import ctypes
import threading
from collections import Counter
from collections.abc import Callable, Hashable

from dnnlfuse.errors import Error
from dnnlfuse.graph import Node, Origin
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.runtime.plan_cache import Budget, PlanCache
from dnnlfuse.runtime.plans import Plan, Template
from dnnlfuse.runtime.variation import Variation
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import Scope, blamed, varies
from dnnlfuse.sizes.evaluation import Numbers, evaluator

MAX_PLANS = 32
"""Of each kind. A call may have to try the guards of all families."""
# A shape that so many of the last calls had gets a plan of its own, where that would be faster.
FREQUENT, RECENT = 32, 128
_SIZES_REMEMBERED = 16
_MOST_FAILURES = 3
_FAILURES = (Error, *COMPLAINTS, RuntimeError, MemoryError, ctypes.ArgumentError)

Request = tuple[int, Numbers, Hashable]
"""The threads, the numbers, and whatever else a plan depends on."""
Make = Callable[[int, Numbers, Hashable], Template]
"""Takes a request, whose numbers may be symbols."""


class Family:
    """A template, for the calls that meet the guards under which it was made."""

    def __init__(self, scope: Scope, given: Numbers, template: Template) -> None:
        self._template, self._sizes = template, tuple(dict.fromkeys(template.sizes))
        self._evaluate = evaluator(scope, given, self._sizes)
        self._plans: dict[Numbers, Plan] = {}
        self.is_slower_than_exact = template.is_slower_than_exact
        template.mention(
            _tie(origins, f"{size} = {value}, so each other value gets a plan of its own")
            for origins, size, value in scope.ties.values()
        )

    def plan_for(self, numbers: Numbers) -> Plan | None:
        if plan := self._plans.get(numbers):
            return plan
        try:
            values = self._evaluate(numbers)
            plan = None if values is None else self._template.at(dict(zip(self._sizes, values, strict=True)))
        except (ValueError, ArithmeticError):  # Planning for these numbers will say what is wrong with them.
            return None
        if plan:
            self._plans = {numbers: plan, **(self._plans if len(self._plans) < _SIZES_REMEMBERED else {})}
        return plan


class Dispatcher:
    def __init__(self, make: Make, variation: Variation | None, budget: Budget) -> None:
        """Without a variation, every plan is for one shape."""
        self._make, self._variation = make, variation
        self._exact = PlanCache[Plan](budget, MAX_PLANS)
        self._families = PlanCache[Family](budget, MAX_PLANS)
        self._planning = threading.RLock()
        self._recent = Counter[Request]()
        self._failures: list[Refusal] = []

    def plan_for(self, request: Request) -> Plan:
        return self._exact.get(request) or self._in_a_family(request) or self._new_plan(request)

    def _in_a_family(self, request: Request) -> Plan | None:
        """The oldest that fits, so that a later one changes no answer."""
        kind = _kind(request)
        for key, family in self._families:
            if key[0] == kind and (plan := family.plan_for(request[1])):  # type: ignore[index]
                self._families.get(key)
                if family.is_slower_than_exact and self._is_frequent(request):
                    return self._new_plan(request, for_family=False)
                return plan
        return None

    def _is_frequent(self, request: Request) -> bool:
        recent = self._recent
        recent[request] += 1
        if recent[request] >= FREQUENT or len(recent) > RECENT or sum(recent.copy().values()) >= RECENT:
            self._recent = Counter()
        return recent[request] >= FREQUENT

    def _new_plan(self, request: Request, for_family: bool = True) -> Plan:
        """One at a time, so that threads which race neither plan nor pack anything twice."""
        with no_fork(), self._planning:
            if plan := self._exact.get(request) or (for_family and self._in_a_family(request)):
                return plan
            failure = self._failures[-1:] if len(self._failures) >= _MOST_FAILURES else []
            try:
                plan = self._new_family(request) if for_family and not failure else None
            except _FAILURES as error:
                failure = [_tie(blamed(), f"these very shapes ({error!r:.200})")]
            if not plan:
                plan = self._exact.add(request, lambda: self._exact_plan(request, failure))
                self._failures += failure[: _MOST_FAILURES - len(self._failures)]
            if self._variation:
                self._variation.note(request[1])
            return plan

    def _new_family(self, request: Request) -> Plan | None:
        (threads, numbers, fixed), scope = request, Scope()
        if not (self._variation and varies(given := self._variation.with_symbols(numbers, scope))):
            return None

        def make() -> tuple[Family, int]:
            family = Family(scope, given, template := self._make(threads, given, fixed))
            if not family.plan_for(numbers):
                raise MemoryError("a plan for any size would not fit in memory")
            return family, template.step_count

        return self._families.add((_kind(request), object()), make).plan_for(numbers)

    def _exact_plan(self, request: Request, refusals: list[Refusal]) -> tuple[Plan, int]:
        template = self._make(*request)
        template.mention(refusals)
        plan = template.at({})
        assert plan is not None
        return plan, template.step_count


def _tie(origins: tuple[Origin, ...], to: str) -> Refusal:
    return Refusal(Node("", (), (), origins=origins), f"it ties the plan to {to}")


def _kind(request: Request) -> Hashable:
    """What all calls of a family have in common."""
    threads, numbers, fixed = request
    return threads, tuple(map(len, numbers)), fixed
