"""Operators that read a shape, or arrange the same elements in another."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operands import configured, integers_or, required
from dnnlfuse.formats.onnx.operators.products import sliding
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_BLOCKS_FIRST = {"DCR": True, "CRD": False}


@translates("Shape")
def shape_of(build: Builder, attrs: Attributes, x: Value) -> Value:
    bounds = (attrs.integer("start", 0), attrs.integer("end") if "end" in attrs else None, 1)
    return build("slice", build("shape_of", x), axes=(0,), bounds=(bounds,))


@translates("Size")
def size_of(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("size_of", x)


@translates("Reshape")
def reshape(build: Builder, attrs: Attributes, x: Value, shape: Value | None = None) -> Value:
    sizes = required("shape", integers_or(attrs, "shape", shape))
    sizes = sizes if isinstance(sizes, Value) else build.constant(sizes, "int64")
    zero_keeps = not attrs.flag("allowzero")
    if sizes.constant and sizes.rank == 1:  # In this form, int8 codes pass through it.
        rules = tuple(
            ("size", size) if size or not zero_keeps else ("copy",) for size in sizes.array().tolist()
        )
        return build("reshape_by_rules", x, rules=rules)
    return build("reshape_to", x, sizes, zero_keeps=zero_keeps)


@translates("Flatten")
def flatten(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("flatten", x, axis=attrs.integer("axis", 1))


@translates("Transpose")
def transpose(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("transpose", x, axes=attrs.integers("perm", ()) or None)


@translates("Unsqueeze")
def unsqueeze(build: Builder, attrs: Attributes, x: Value, axes: Value | None = None) -> Sequence[Value]:
    axes = axes and build("reshape", axes, shape=(-1,))  # Some files give a bare number.
    return configured(build, "expand_dims", x, axes=required("axes", integers_or(attrs, "axes", axes)))


@translates("Squeeze")
def squeeze(build: Builder, attrs: Attributes, x: Value, axes: Value | None = None) -> Sequence[Value]:
    return configured(build, "squeeze", x, axes=integers_or(attrs, "axes", axes))


@translates("Concat")
def concat(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    return build("concat", first, *rest, axis=attrs.integer("axis"))


@translates("Expand")
def expand(build: Builder, attrs: Attributes, x: Value, shape: Value) -> Sequence[Value]:
    return configured(build, "expand_with", x, shape=shape)


@translates("Tile")
def tile(build: Builder, attrs: Attributes, x: Value, repeats: Value) -> Sequence[Value]:
    return configured(build, "tile", x, counts=repeats, exact=True)


@translates("DepthToSpace")
def depth_to_space(build: Builder, attrs: Attributes, x: Value) -> Value:
    blocks_first = attrs.choice("mode", _BLOCKS_FIRST, "DCR")
    return build("depth_to_space", x, block=attrs.integer("blocksize"), blocks_first=blocks_first)


@translates("SpaceToDepth")
def space_to_depth(build: Builder, attrs: Attributes, x: Value) -> Value:
    blocks_first = attrs.choice("mode", _BLOCKS_FIRST, "DCR")
    return build("space_to_depth", x, block=attrs.integer("blocksize"), blocks_first=blocks_first)


@translates("Col2Im")
def col2im(
    build: Builder, attrs: Attributes, x: Value, image_shape: Value, block_shape: Value
) -> Sequence[Value]:
    return configured(build, "sum_patches", x, image=image_shape, kernel=block_shape, **sliding(attrs))
