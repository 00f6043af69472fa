"""Copies between layouts on our C kernel. A plan for any size has no other way but NumPy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Value
from dnnlfuse.graph.graph import Origin
from dnnlfuse.graph.operators.quantized import dequantize
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.elementwise import copy_fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import NumpyCall, Step, Tensor, precision_of


class CopyingBuilder(PlanBuilder):
    def copy(self, value: Value, layout: Layout) -> Tensor:
        source = self.tensor(value)
        if not costs.copy_is_faster(self.target, source.layout, layout):
            return super().copy(value, layout)
        result = Tensor.fresh(layout, source.quantization if source.layout.dtype == layout.dtype else None)
        self._add_copy(source, result, f"{source.layout.name} to {layout.name}")
        return result

    def copy_into(self, value: Value, place: Tensor, origins: tuple[Origin, ...]) -> None:
        if not costs.copy_is_faster(self.target, self.layout_of(value), place.layout):
            return super().copy_into(value, place, origins)
        self._add_copy(self.tensor(value), place, "one part")
        self.steps[-1] = replace(self.steps[-1], op="concat", origins=origins)
        return None

    def _add_copy(self, source: Tensor, result: Tensor, detail: str) -> None:
        retypes, kernel = (
            source.layout.dtype != result.layout.dtype,
            self.target.microkernels.get("elementwise"),
        )
        if kernel and source.layout.type.size and (fields := copy_fields(self.target, source, result.layout)):
            op, precision = (
                "dequantize" if retypes and source.quantization else "reorder",
                precision_of(source.layout.dtype),
            )
            call = self.native_call(kernel, fields, lambda: result)
            self.steps.append(Step(op, "native", kernel.label, precision, detail=detail, call=call))
        elif retypes:
            assert source.quantization
            parameters = map(self.tensor, (source.quantization.scale, source.quantization.zero_point))
            in_numpy = NumpyCall(_dequantize, (source, *parameters, result), {})
            self.steps.append(Step("dequantize", "numpy", "numpy", "int8", detail=detail, call=in_numpy))
        else:
            self._add_numpy_copy(source, result, detail)


def _dequantize(attrs: object, codes: Array, scale: Array, zero_point: Array, result: Array) -> None:
    np.copyto(result, dequantize(codes, scale, zero_point))
