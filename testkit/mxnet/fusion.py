"""Checkpoints as real MXNet 1.9.1 fuses and quantizes them, and the float graphs that they came from."""

import json
import logging
import os
from collections.abc import Mapping
from typing import Any
from unittest import mock

import numpy as np

from testkit.mxnet.shim import import_mxnet
from testkit.mxnet.symbols import load_symbol

Arrays = Mapping[str, np.ndarray]


@mock.patch.dict(
    os.environ, MXNET_SUBGRAPH_BACKEND="NONE"
)  # Or calibration misses the layers that bind fuses.
def quantized_by_mxnet(
    symbol: str, params: Arrays, feeds: Arrays, *, fuse: bool, **options: Any
) -> tuple[Any, dict[str, Any]]:
    """A symbol and its parameters. `options` are those of MXNet's `quantize_model`."""
    for name in params:  # MXNet stores codes only for parameters that are named so.
        symbol = symbol.replace(f'"{name}"', f'"{name}_weight"')
    params = {f"{name}_weight": array for name, array in params.items()}
    mx, network = import_mxnet(), load_symbol(symbol)
    arguments, states = (
        {name: mx.nd.array(params[name]) for name in names if name in params}
        for names in (network.list_arguments(), network.list_auxiliary_states())
    )
    api = mx.contrib.quantization
    quantized, arguments, states = (api.quantize_model_mkldnn if fuse else api.quantize_model)(
        network,
        arguments,
        states,
        data_names=list(feeds),
        label_names=[],
        calib_data=mx.io.NDArrayIter(dict(feeds), batch_size=len(next(iter(feeds.values())))),
        logger=logging.getLogger(__name__),
        **{"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full", **options},
    )
    return quantized, {name: array.asnumpy() for name, array in (arguments | states).items()}


def float_original(symbol: str, *, rounded: bool = False) -> str:
    """A chain of quantized convolutions with ReLU, as it was before fusion and quantization.

    With `rounded`, float operators round each result to its calibrated uint8 codes.
    """
    document, nodes = json.loads(symbol), []
    moved: list[int] = []

    def append(node: dict[str, Any], inputs: list[int]) -> int:
        nodes.append({**node, "inputs": [[index, 0, 0] for index in inputs]})
        return len(nodes) - 1

    for node in document["nodes"]:
        inputs = [moved[entry[0]] for entry in node["inputs"]]
        if "subgraphs" in node:
            inner: list[int] = []
            for part in node["subgraphs"][0]["nodes"]:
                sources = [inner[entry[0]] for entry in part["inputs"]]
                inner.append(inputs.pop(0) if part["op"] == "null" else append(part, sources))
            for step in _rounding(node) if rounded else ():
                inner.append(append(step, inner[-1:]))
            moved.append(inner[-1])
        else:
            moved.append(inputs[0] if "quantize" in node["op"] else append(node, inputs))
    variables = [index for index, node in enumerate(nodes) if node["op"] == "null"]
    heads = [[moved[head[0]], 0, 0] for head in document["heads"]]
    return json.dumps({"nodes": nodes, "arg_nodes": variables, "heads": heads, "attrs": document["attrs"]})


def _rounding(node: dict[str, Any]) -> list[dict[str, Any]]:
    gain = str(255.5 / float(node["attrs"]["max_calib_range"]))
    steps = {
        "_mul_scalar": {"scalar": gain},
        "rint": {},
        "clip": {"a_min": "0", "a_max": "255"},
        "_div_scalar": {"scalar": gain},
    }
    return [{"op": op, "name": node["name"] + op, "attrs": attrs} for op, attrs in steps.items()]
