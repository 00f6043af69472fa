"""The classic networks that ship in the onnx package, which fills each of their weights with one number."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
)

# A larger weight repeats this many numbers, which keeps the model small. A prime makes its rows differ.
_PERIOD = 65521
# The inputs that scale a channel, and so should be near 1.
_FACTORS = {("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)}


def light_file(name: str) -> Path:
    return FOLDER / f"light_{name}.onnx"


def seeded_logits(name: str, seed: int = 0) -> onnx.ModelProto:
    """With random weights, and without the softmax, which would hide all but the largest logit."""
    model, rng = onnx.load(light_file(name)), np.random.default_rng(seed)
    graph, nodes = model.graph, []
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    factors = {x for node in graph.node for at, x in enumerate(node.input) if (node.op_type, at) in _FACTORS}
    factors |= {node.input[0] for node in graph.node if node.output[0] in factors}
    for node in graph.node:
        result = node.output[0]
        if node.op_type == "ConstantOfShape":
            shape = stored[node.input[0]].tolist()
            numbers = _draw(rng, shape, result in factors).astype(np.float32)
            nodes += _filling(result, numbers, node.input[0], math.prod(shape))
        elif node.op_type == "Softmax":
            graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(node.input[0]))
        else:
            nodes.append(node)
    graph.CopyFrom(helper.make_graph(nodes, name, graph.input, graph.output, graph.initializer))
    return model


def _draw(rng: np.random.Generator, shape: list[int], is_factor: bool) -> np.ndarray:
    count = min(math.prod(shape), _PERIOD)
    if len(shape) == 1:
        return rng.uniform(0.7, 1.3, count) if is_factor else rng.normal(0, 0.05, count)
    fan_in = math.prod(shape) // next(size for size in shape if size > 1)
    return rng.normal(0, math.sqrt(2 / fan_in), count)


def _filling(result: str, numbers: np.ndarray, shape: str, size: int) -> list[onnx.NodeProto]:
    period, times, tiled, flat = (f"{result}/{part}" for part in ("period", "times", "tiled", "flat"))
    repeats = np.array([math.ceil(size / len(numbers))])
    return [
        helper.make_node("Constant", [], [period], value=numpy_helper.from_array(numbers)),
        helper.make_node("Constant", [], [times], value=numpy_helper.from_array(repeats)),
        helper.make_node("Tile", [period, times], [tiled]),
        helper.make_node("Slice", [tiled], [flat], starts=[0], ends=[size]),
        helper.make_node("Reshape", [flat, shape], [result]),
    ]
