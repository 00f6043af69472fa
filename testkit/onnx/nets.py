"""Small ONNX models for tests, and checking them against ONNX Runtime."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import dnnlfuse
from testkit.checks import assert_close
from testkit.onnx.oracle import run_unoptimized
from testkit.onnx.round_trip import assert_round_trip


class OnnxNet:
    """`net("Relu", net("Add", x, 1.0))` adds nodes. A string names a tensor; the rest become initializers."""

    def __init__(self, opset: int = 17, seed: int = 0) -> None:
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.feeds: dict[str, np.ndarray] = {}
        self.graph = onnx.GraphProto(name="test")
        self.functions: list[onnx.FunctionProto] = []

    def input(self, *shape: int, dtype: Any = np.float32) -> str:
        return self.fed(self.rng.standard_normal(shape).astype(dtype))

    def fed(self, array: np.ndarray) -> str:
        """An input whose sizes are all symbolic."""
        name, code = f"x{len(self.feeds)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        self.feeds[name] = array
        self.graph.input.append(helper.make_tensor_value_info(name, code, [None] * array.ndim))
        return name

    def constant(self, values: Any) -> str:
        """Python's floats become float32."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.graph.initializer.append(numpy_helper.from_array(array, f"c{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def random(self, *shape: int, scale: float = 1.0, dtype: Any = np.float32) -> str:
        return self.constant(np.asarray(scale * self.rng.standard_normal(shape), dtype))

    def __call__(self, op: str, *inputs: Any, outputs: int = 1, name: str = "", **attrs: Any) -> Any:
        """`op` may have a domain, as in `com.microsoft:FastGelu`. None is an absent input."""
        domain, _, op = op.rpartition(":")
        name = name or f"{op.lower()}{len(self.graph.node)}"
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{name}:{index}" for index in range(outputs)]
        self.graph.node.append(helper.make_node(op, names, results, name, domain=domain, **attrs))
        return results[0] if outputs == 1 else results

    def proto(self, *outputs: str) -> onnx.ModelProto:
        domains = {node.domain: 1 for node in self.graph.node} | {"": self.opset}
        opsets = [helper.make_opsetid(*entry) for entry in domains.items()]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10, functions=self.functions)
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return model

    def check(self, *outputs: str, tolerance: float = 1e-4) -> dnnlfuse.Model:
        """As ONNX Runtime in shape, type and value: fused, and in NumPy alone after saving and loading."""
        expected, model = (
            run_unoptimized(self.proto(*outputs), self.feeds),
            dnnlfuse.load(self.proto(*outputs)),
        )
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.dnnlfuse"))
            reloaded = dnnlfuse.load(path, backend="REFERENCE")
        for found in (model.run(self.feeds), reloaded.run(self.feeds)):
            assert [output.dtype for output in found] == [output.dtype for output in expected]
            assert_close(found, expected, tolerance)
        return model

    def check_with_export(self, *outputs: str, tolerance: float = 1e-4) -> dnnlfuse.Model:
        """As `check`, and the model is written back as ONNX with its sizes free."""
        assert_round_trip(model := self.check(*outputs, tolerance=tolerance), self.feeds)
        return model
