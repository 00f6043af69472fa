"""Convert a checkpoint to ONNX with MXNet's own exporter."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import onnx

from testkit.mxnet.shim import import_mxnet

OPSET = 13  # The newest that the exporter has translations for.
_OPSET_OF_VARIABLES = 12  # Where it registers its translation of inputs and weights.


def export_onnx(checkpoint: Path, input_shapes: Sequence[tuple[int, ...]], target: Path) -> None:
    """Write `target` for float32 inputs of exactly these shapes, given in the symbol's order."""
    mx = import_mxnet()
    symbol, arguments, states = mx.model.load_checkpoint(str(checkpoint), 0)
    for gamma in _fixed_gammas(symbol):
        arguments[gamma][:] = 1
    with _onnx_as_the_exporter_knew_it(), _weights_as_bytes(mx):
        mx.onnx.export_model(symbol, arguments | states, list(input_shapes), np.float32, str(target))

    model = onnx.load(target)
    # The exporter stamps the file with the installed onnx's versions, which runtimes may not know yet.
    model.opset_import[0].version = OPSET
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    _make_weights_constant(model.graph)
    onnx.save(model, target)


def _fixed_gammas(symbol: Any) -> list[str]:
    """Name the gammas that MXNet reads as 1 under `fix_gamma`. The exporter would use their stored values."""
    nodes = json.loads(symbol.tojson())["nodes"]
    return [
        nodes[node["inputs"][1][0]]["name"]
        for node in nodes
        if node["op"] == "BatchNorm" and node.get("attrs", {}).get("fix_gamma", "1").lower() in ("true", "1")
    ]


@contextmanager
def _onnx_as_the_exporter_knew_it() -> Iterator[None]:
    """Bring back `onnx.mapping`, and make `OPSET` look like the newest."""
    names = ("bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64")
    codes = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in map(np.dtype, names)}
    mapping = SimpleNamespace(
        NP_TYPE_TO_TENSOR_TYPE=codes, TENSOR_TYPE_TO_NP_TYPE={code: dtype for dtype, code in codes.items()}
    )
    with (
        mock.patch.object(onnx, "mapping", mapping, create=True),
        mock.patch.object(onnx.defs, "onnx_opset_version", return_value=OPSET),
    ):
        yield


def _weights_as_bytes(mx: Any) -> AbstractContextManager[Any]:
    """The exporter would make a Python float of each weight, which takes minutes for VGG."""
    converters = mx.onnx.mx2onnx._export_onnx.MXNetGraph.registry_[_OPSET_OF_VARIABLES]
    original = converters["null"]

    def convert(node: dict[str, Any], **context: Any) -> Any:
        if context["is_input"]:
            return original(node, **context)
        array = context["weights"][node["name"]]
        context["initializer"].append(tensor := onnx.numpy_helper.from_array(array, node["name"]))
        return [onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, array.shape)], (
            array.dtype,
        )

    return mock.patch.dict(converters, null=convert)


def _make_weights_constant(graph: onnx.GraphProto) -> None:
    """The exporter lists weights as inputs too, which would forbid a runtime to fold or pack them."""
    weights = {initializer.name for initializer in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    del graph.input[:]
    graph.input.extend(inputs)
