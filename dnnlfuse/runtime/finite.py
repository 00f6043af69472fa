"""`check_finite=True`: finding where a NaN or an infinity first appears.

A fused kernel never stores what its relu or its quantization swallows, so the layers are run one by one in
NumPy, before the plan that gives the answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array, Graph, Node
from dnnlfuse.graph.graph import describe
from dnnlfuse.graph.queries import sums_products, traits_of
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.plans import InterpretedPlan, Template
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import Size


class _Around:
    """A plan for one set of shapes, and so its own template."""

    sizes: Sequence[Size] = ()
    is_slower_than_exact = False

    def __init__(self, graph: Graph, template: Template) -> None:
        plan = template.at({})
        assert plan is not None
        self._graph, self._template, self._plan, self.step_count = graph, template, plan, template.step_count

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._plan.steps

    @property
    def refusals(self) -> tuple[Refusal, ...]:
        return self._plan.refusals

    def mention(self, refusals: Iterable[Refusal]) -> None:
        self._template.mention(refusals)

    def at(self, values: Mapping[Size, int]) -> Any:
        return self


class CheckedLayers(_Around):
    def run(self, feeds: Sequence[Array]) -> list[Array]:
        InterpretedPlan(self._graph, watch=_check_layer).run(feeds)
        return self._plan.run(feeds)


class CheckedEnds(_Around):
    def run(self, feeds: Sequence[Array]) -> list[Array]:
        for item, feed in zip(self._graph.inputs, feeds, strict=True):
            if found := _first(~np.isfinite(feed), feed):
                raise InputError(f"input {item.name!r} holds {found}; replace it, as np.nan_to_num does")
        outputs = self._plan.run(feeds)
        for (name, _), output in zip(self._graph.outputs, outputs, strict=True):
            if found := _first(~np.isfinite(output), output):
                raise InputError(
                    f"output {name!r} holds {found}, from an infinity that the model stores or an overflow "
                    "inside a fused kernel. Check the weights, and the scale of the feeds."
                )
        return outputs


def _check_layer(node: Node, inputs: Sequence[Array | None], results: Sequence[Array]) -> None:
    for result in results:
        if np.isfinite(result).all():
            continue
        # An infinity that came this far is a stored one, such as the mask before a softmax.
        never_masks = sums_products(node) or traits_of(node).parameters == "weights"
        is_mask = not never_masks and any(np.isinf(x).any() for x in inputs if x is not None)
        if found := _first(np.isnan(result) if is_mask else ~np.isfinite(result), result):
            raise InputError(
                f"{describe(node.origins)} is the first to produce {found}. "
                "Check its weights, and the scale of the feeds."
            )


def _first(is_bad: Array, array: Array) -> str | None:
    if not is_bad.any():
        return None
    index = tuple(map(int, np.unravel_index(is_bad.argmax(), array.shape)))
    return f"{array[index]} at {list(index)}"
