"""Spatial transformers and deformable convolutions."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.layers import conv_geometry, declared_filters, used_bias
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value


@translates("GridGenerator")
def grid_generator(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.ignore("target_shape")
    if attrs.choice("transform_type", {"affine": False, "warp": True}):
        return build("flow_grid", data)
    return build("affine_grid", data, size=attrs.integers("target_shape"))


@translates("BilinearSampler")
def bilinear_sampler(build: Builder, attrs: Attributes, data: Value, grid: Value) -> Value:
    return build("sample_grid", data, grid)


@translates("SpatialTransformer")
def spatial_transformer(build: Builder, attrs: Attributes, data: Value, loc: Value) -> Value:
    attrs.choice("transform_type", {"affine": None})
    attrs.choice("sampler_type", {"bilinear": None})
    return build("sample_grid", data, grid_generator(build, attrs, loc))


@translates("_contrib_ModulatedDeformableConvolution _npx_modulated_deformable_convolution")
def modulated_deformable_convolution(
    build: Builder,
    attrs: Attributes,
    data: Value,
    offset: Value,
    mask: Value | None,
    weight: Value,
    bias: Value | None = None,
) -> Value:
    attrs.ignore("im2col_step")
    attrs.choice("layout", {"NCHW": None}, "NCHW")
    operands = (data, offset, mask, declared_filters(build, attrs, weight), used_bias(attrs, bias))
    return build(
        "deformable_conv",
        *operands,
        offset_groups=attrs.integer("num_deformable_group", 1),
        hard_edges=mask is None,
        **conv_geometry(attrs),
    )


@translates("_contrib_DeformableConvolution _npx_deformable_convolution")
def deformable_convolution(
    build: Builder, attrs: Attributes, data: Value, offset: Value, weight: Value, bias: Value | None = None
) -> Value:
    return modulated_deformable_convolution(build, attrs, data, offset, None, weight, bias)
