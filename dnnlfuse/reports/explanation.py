"""What fused, what did not, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.plan.steps import Step
from dnnlfuse.reports.table import render_table
from dnnlfuse.runtime.plans import Plan

_STEP_COLUMNS = ("op", "engine", "impl", "precision", "post_ops", "nodes", "detail")


class Explanation:
    """The plan that runs for some input shapes. Print it, or call `to_dict`."""

    def __init__(self, plan: Plan) -> None:
        self._steps = list(shown_steps(plan.steps).values())
        self._refusals = list(
            dict.fromkeys((node.name, reason) for node, reason in plan.refusals if node.origins)
        )

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        """`steps` in the order in which they run, and `refusals`."""
        return {
            "steps": [step_record(step) for step in self._steps],
            "refusals": [{"node": node, "reason": reason} for node, reason in self._refusals],
        }

    def __str__(self) -> str:
        steps = self.to_dict()["steps"]
        rows = [[_cell(step[column]) for column in _STEP_COLUMNS] for step in steps]
        engines = Counter(step["engine"] for step in steps)
        parts = [
            render_table([column.replace("_", "-") for column in _STEP_COLUMNS], rows),
            f"{len(steps)} steps: "
            + ", ".join(f"{count} {engine}" for engine, count in engines.most_common()),
        ]
        if self._refusals:
            parts.append(render_table(["refused", "reason"], self._refusals))
        return "\n\n".join(parts)

    __repr__ = __str__


def shown_steps(steps: Sequence[Step]) -> dict[int, Step]:
    """By position. A view that is only part of a layer, such as a FullyConnected's flatten, is left out."""
    computed = {origin for step in steps if step.engine != "view" for origin in step.origins}
    return {
        position: step
        for position, step in enumerate(steps)
        if step.engine != "view" or step.op == "deferred" or not computed.issuperset(step.origins)
    }


def step_record(step: Step) -> dict[str, Any]:
    family, function = ("eltwise", step.op) if step.op in ELTWISE else (step.op, "")
    if step.op.endswith("_pool"):
        family, function = "pool", step.op.removesuffix("_pool")
    return {
        "op": family,
        "engine": step.engine,
        "impl": step.impl,
        "precision": step.precision,
        "nodes": [origin.name for origin in step.origins],
        "post_ops": list(step.post_ops),
        "detail": ", ".join(filter(None, [function, step.detail])),
    }


def _cell(value: str | list[str]) -> str:
    return value if isinstance(value, str) else ", ".join(value)
