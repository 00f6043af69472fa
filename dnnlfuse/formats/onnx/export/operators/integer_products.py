"""MatMulInteger and ConvInteger, which the reader spells out as float64 products of codes."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.onnx.export.operators.layers import conv_attributes, of_filters
from dnnlfuse.formats.onnx.export.writer import Writer
from dnnlfuse.graph import Value


def integer_product(out: Writer, exact: Value) -> str | None:
    """`exact` as int32, if it is such a product."""
    product = out.made_by(exact, "matmul", "matmul_with_vectors", "conv")
    if not product or exact.dtype != np.float64 or len(product.operands) != 2:
        return None
    data, weight = (out.made_by(x, "dequantize") for x in product.operands)
    if not (data and weight) or any(node.operands[1].scalar() != 1 for node in (data, weight)):
        return None
    (x, _, x_zero), (w, _, w_zero) = data.operands, weight.operands
    axis = weight.attrs.get("axis", 1) % w.rank
    by_filter = axis == 0 if product.op == "conv" else (w.rank, axis) == (2, 1)
    if x_zero.rank or (w_zero.rank and not by_filter) or max(x.dtype.itemsize, w.dtype.itemsize) > 1:
        return None
    operands = x, w, out.cast(x_zero, x.dtype), out.cast(w_zero, w.dtype)
    if product.op == "conv":
        return of_filters(
            out, out.emit("ConvInteger", *operands, **conv_attributes(x, w, **product.attrs)), x, w
        )
    return out.emit("MatMulInteger", *operands)
