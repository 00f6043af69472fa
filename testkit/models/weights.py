"""Seeded weights that keep a network's activations near 1, so that comparing outputs means something."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from testkit.mxnet.symbols import is_label, load_symbol

Node = dict[str, Any]
Shape = tuple[int, ...]

_LAYERS = {"Convolution", "Deconvolution", "FullyConnected"}
_NORMALIZATIONS = {"BatchNorm", "BatchNorm_v1", "InstanceNorm", "LayerNorm", "GroupNorm"}
_RECTIFIERS = {"Activation", "LeakyReLU", "relu", "clip"}
_SUMS = {"elemwise_add", "broadcast_add", "add_n", "_npi_add"}

# Input slots, which tell a variable's role more surely than its name does.
_WEIGHT = _GAMMA = _SLOPE = _DIVISOR = 1
_VARIANCE = 4


def seeded_params(
    symbol: str | Path, input_shapes: Mapping[str, Sequence[int]], seed: int = 0
) -> dict[str, np.ndarray]:
    """Draw a float32 array for each variable that is neither an input nor a label. Names have no prefix."""
    network = load_symbol(symbol)
    shapes = _variable_shapes(network, input_shapes)
    nodes = json.loads(network.tojson())["nodes"]
    gains = _layer_gains(nodes)
    rng = np.random.default_rng(seed)
    params = {}
    for index, node in enumerate(nodes):
        for slot, source in enumerate(_sources(node)):
            name = nodes[source]["name"]
            if nodes[source]["op"] != "null" or name in params or name in input_shapes or is_label(name):
                continue
            if not shapes[name] or 0 in shapes[name]:
                raise ValueError(
                    f"cannot infer the shape of {name!r}; is an input missing from input_shapes?"
                )
            params[name] = _draw(rng, node, slot, shapes[name], gains.get(index, 1.0)).astype(np.float32)
    return params


def _variable_shapes(network: Any, input_shapes: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
    known = {name: tuple(shape) for name, shape in input_shapes.items()}
    argument_shapes, _, state_shapes = network.infer_shape_partial(**known)
    names = network.list_arguments() + network.list_auxiliary_states()
    return dict(zip(names, argument_shapes + state_shapes, strict=True))


def _draw(rng: np.random.Generator, reader: Node, slot: int, shape: Shape, gain: float) -> np.ndarray:
    """Draw the variable that `reader` takes in `slot`."""
    op = reader["op"]
    if op in _NORMALIZATIONS and slot == _GAMMA:
        return rng.uniform(0.7, 1.25, shape)
    if op in _NORMALIZATIONS and slot == _VARIANCE:
        return rng.uniform(0.6, 1.5, shape)
    if op == "LeakyReLU" and slot == _SLOPE:
        return rng.uniform(0.05, 0.3, shape)
    if op == "broadcast_div" and slot == _DIVISOR:  # It scales pixels. One near 0 would overflow the rest.
        return rng.uniform(50, 70, shape)
    if op == "Embedding":
        deviation = 1.0
    elif op in _LAYERS and slot == _WEIGHT:
        deviation = math.sqrt(gain / _fan_in(reader, shape))
    else:  # Biases, shifts, means and packed recurrent weights.
        deviation = 0.05
    return deviation * rng.standard_normal(shape, dtype=np.float32)


def _fan_in(layer: Node, weight_shape: Shape) -> float:
    """Count the products that are summed into one output."""
    if layer["op"] != "Deconvolution":
        return math.prod(weight_shape[1:])
    # The weight is (in, out / groups, *kernel), and a stride spreads the kernel over that many outputs.
    attrs = layer["attrs"]
    stride = math.prod(int(step) for step in re.findall(r"\d+", attrs.get("stride", "")))
    return weight_shape[0] * math.prod(weight_shape[2:]) / (int(attrs.get("num_group", 1)) * stride)


def _layer_gains(nodes: list[Node]) -> dict[int, float]:
    """Choose by how much each layer multiplies the variance of its input."""
    # He's factor of 2 restores what a rectifier took; with no rectifier before it, it would compound.
    gains = {
        index: 2.0 if _nearest(nodes, _sources(node)[0], _LAYERS | _RECTIFIERS)[1] in _RECTIFIERS else 1.0
        for index, node in enumerate(nodes)
        if node["op"] in _LAYERS
    }
    # Undamped, n residual sums multiply the variance by 2^n. Damped by 1/n, by less than e.
    branch_ends = _residual_branch_ends(nodes)
    for index in branch_ends:
        gains[index] /= len(branch_ends)
    return gains


def _residual_branch_ends(nodes: list[Node]) -> set[int]:
    """Find the last layer on the deepest branch into each sum; the other branches are shortcuts."""
    depths: list[int] = []
    ends = set()
    for node in nodes:
        sources = _sources(node)
        depths.append(max((depths[source] for source in sources), default=0) + (node["op"] in _LAYERS))
        if node["op"] in _SUMS:
            index, op = _nearest(nodes, max(sources, key=depths.__getitem__), _LAYERS)
            if op in _LAYERS:
                ends.add(index)
    return ends


def _nearest(nodes: list[Node], index: int, ops: set[str]) -> tuple[int, str]:
    """Follow first inputs upstream from `index` to one of `ops`, or else to where the path begins."""
    while nodes[index]["op"] not in ops and (sources := _sources(nodes[index])):
        index = sources[0]
    return index, nodes[index]["op"]


def _sources(node: Node) -> list[int]:
    return [entry[0] for entry in node["inputs"]]
