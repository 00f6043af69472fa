"""Products of matrices and tensors."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_MAX_RANK = 32


def _scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build("mul_scalar", x, scalar=factor)


@translates("dot")
def dot(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    """The last axis with the first. Transposing picks the other end, and reorders nothing else."""
    attrs.ignore("forward_stype")
    left, right = 0 if attrs.flag("transpose_a") else -1, -1 if attrs.flag("transpose_b") else 0
    return build("scalar_as_vector", build("tensordot", lhs, rhs, left_axes=(left,), right_axes=(right,)))


@translates("batch_dot _npx_batch_dot")
def batch_dot(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    attrs.ignore("forward_stype")
    left = build("swap_with_rows", lhs, axis=-1) if attrs.flag("transpose_a") else lhs
    right = build("swap_with_rows", rhs, axis=-1) if attrs.flag("transpose_b") else rhs
    return build("matmul", left, right)


@translates("_linalg_gemm2 linalg_gemm2")
def gemm2(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    """`axis` is the one that runs over the rows, in both operands and in the result."""

    def swapped(x: Value) -> Value:
        return build("swap_with_rows", x, axis=attrs.integer("axis", -2))

    product = batch_dot(build, attrs, swapped(a), swapped(b))
    return swapped(_scaled(build, product, attrs.number("alpha", 1.0)))


@translates("_linalg_gemm linalg_gemm")
def gemm(build: Builder, attrs: Attributes, a: Value, b: Value, c: Value) -> Value:
    product, beta = gemm2(build, attrs, a, b), attrs.number("beta", 1.0)
    return build("add", product, _scaled(build, c, beta)) if beta else product


@translates("_linalg_syrk linalg_syrk")
def syrk(build: Builder, attrs: Attributes, a: Value) -> Value:
    transposed = build("swap_with_rows", a, axis=-1)
    operands = (transposed, a) if attrs.flag("transpose") else (a, transposed)
    return _scaled(build, build("matmul", *operands), attrs.number("alpha", 1.0))


@translates("_np_dot _npi_dot")
def numpy_dot(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    return build("dot", a, b)


@translates("_npi_matmul")
def matmul(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    return build("matmul_with_vectors", a, b)


@translates("_npi_tensordot")
def tensordot(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    left, right = attrs.integers("a_axes_summed"), attrs.integers("b_axes_summed")
    return build("tensordot", a, b, left_axes=left, right_axes=right)


@translates("_npi_tensordot_int_axes")
def tensordot_by_count(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    if not 0 <= (count := attrs.integer("axes")) <= _MAX_RANK:
        raise ValueError(f"it cannot sum over {count} axes")
    return build("tensordot", a, b, left_axes=tuple(range(-count, 0)), right_axes=tuple(range(count)))


@translates("_npi_einsum")
def einsum(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args", "optimize")
    return build("einsum", first, *rest, equation=attrs.text("subscripts"))
