"""Which layers int8 makes faster."""

from __future__ import annotations

import math
from collections.abc import Mapping

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import depth_of, products_in

# Below these, int8 saves less time than quantizing the input costs.
_PAYING_PRODUCTS, _PAYING_REDUCTION = 100_000, 16
_SHORT_FILTER, _LARGE_IMAGE = 32, 1024
_NOTABLE_ERROR = 0.02
# Layers of so few products for each sample may be given up, while they are so small a share of the model.
_FEW_PRODUCTS, _MINOR_SHARE = 2_000_000, 0.05


def pays(layer: Node) -> bool:
    return products_in(layer) >= _PAYING_PRODUCTS and depth_of(layer) >= _PAYING_REDUCTION


def not_worth_their_harm(harms: Mapping[Node, float]) -> list[Node]:
    """The convolutions that put an output notably off, and are hardly slower in float."""
    harmful = [layer for layer in harms if harms[layer] > _NOTABLE_ERROR and layer.op == "conv"]
    harmful = [layer for layer in harmful if layer.output.known_type and layer.output.type.size]
    found, budget = list(filter(_waits_for_results, harmful)), _MINOR_SHARE * sum(map(products_in, harms))
    for layer in sorted(harmful, key=lambda layer: products_in(layer) / harms[layer] ** 2):
        cost = products_in(layer)
        if layer not in found and cost <= min(budget, _FEW_PRODUCTS * layer.output.shape[0]):
            found.append(layer)
            budget -= cost
    return found


def _waits_for_results(layer: Node) -> bool:
    """With short filters on a large image, storing those takes longer than the products do."""
    return depth_of(layer) <= _SHORT_FILTER and math.prod(layer.output.shape[2:]) >= _LARGE_IMAGE
