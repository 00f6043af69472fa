"""Attention and embeddings of the domain com.microsoft, as ONNX Runtime's transformer tools write them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.normalization import layer_normalized
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _refuse(**given: object) -> None:
    if names := [name for name, value in given.items() if value]:
        raise NotImplementedError(f"{' and '.join(names)} cannot be given; export the model without")


def _settings(attrs: Attributes) -> dict[str, Any]:
    return {
        "heads": attrs.integer("num_heads"),
        "scale": attrs.number("scale", 0),
        "causal": attrs.flag("unidirectional"),
        "filler": attrs.number("mask_filter_value", -10000),
    }


@translates("com.microsoft:Attention")
def attention(
    build: Builder,
    attrs: Attributes,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
) -> list[Value]:
    attrs.ignore("rotary_embedding_dim")
    _refuse(
        do_rotary=attrs.flag("do_rotary"),
        past_present_share_buffer=attrs.flag("past_present_share_buffer"),
        past_sequence_length=past_sequence_length,
    )
    projected = build("matmul_with_vectors", x, weights)
    projected = build("add", projected, bias) if bias else projected
    parts = build.add("split_projections", [projected], {"sizes": attrs.integers("qkv_hidden_sizes", ())}, 3)
    pasts = (past and build("gather_or_slice", past, build.constant(at), axis=0) for at in range(2))
    result, *present = build.add(
        "multi_head_attention", [*parts, None, mask_index, attention_bias, *pasts], _settings(attrs), 3
    )
    return [result, build("stack", *present, axis=0)] if attrs.outputs > 1 else [result]


@translates("com.microsoft:MultiHeadAttention")
def multi_head_attention(
    build: Builder,
    attrs: Attributes,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
) -> Sequence[Value]:
    _refuse(
        past_sequence_length=past_sequence_length, cache_indirection=cache_indirection, qk=attrs.outputs > 3
    )
    operands = [query, key, value, bias, key_padding_mask, attention_bias, past_key, past_value]
    return build.add("multi_head_attention", operands, _settings(attrs), 3)


@translates("com.microsoft:GroupQueryAttention")
def group_query_attention(
    build: Builder,
    attrs: Attributes,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *others: Value | None,
) -> Sequence[Value]:
    _refuse(
        head_sink=head_sink,
        smooth_softmax=attrs.integer("smooth_softmax", 0) == 1,
        qk_output=attrs.flag("qk_output"),
        **{"inputs after head_sink": any(others)},
    )
    if not (seqlens_k and total_sequence_length):
        raise ValueError("it needs seqlens_k and total_sequence_length")
    tables = [cos_cache, sin_cache] if attrs.flag("do_rotary") else [None, None]
    if attrs.flag("do_rotary") and not all(tables):
        raise ValueError("do_rotary needs cos_cache and sin_cache")
    settings = {
        "heads": attrs.integer("num_heads"),
        "shared_heads": attrs.integer("kv_num_heads"),
        "scale": attrs.number("scale", 0),
        "cap": attrs.number("softcap", 0),
        "window": attrs.integer("local_window_size", -1),
        "interleaved": attrs.flag("rotary_interleaved"),
    }
    operands = [query, key, value, past_key, past_value, seqlens_k, total_sequence_length, *tables]
    return build.add("grouped_query_attention", [*operands, position_ids, attention_bias], settings, 3)


@translates("com.microsoft:RotaryEmbedding")
def rotary_embedding(
    build: Builder, attrs: Attributes, x: Value, position_ids: Value, cos_cache: Value, sin_cache: Value
) -> Value:
    _refuse(scale=attrs.number("scale", 1) != 1, is_packed_batching=attrs.flag("is_packed_batching"))
    return build(
        "rotary_embedding",
        x,
        position_ids,
        cos_cache,
        sin_cache,
        heads=attrs.integer("num_heads", 0),
        width=attrs.integer("rotary_embedding_dim", 0),
        interleaved=attrs.flag("interleaved"),
    )


@translates("RotaryEmbedding")
def standard_rotary_embedding(
    build: Builder,
    attrs: Attributes,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
) -> Value:
    """The standard has a body for it only where the rank of `x` can be inferred from the file."""
    if not position_ids:  # The tables then have a row for each token of each sample.
        tokens = build("gather_or_slice", cos_cache, build.constant(0, "int64"), axis=2)
        tokens = build("full_like", tokens, value=0, dtype="int64")
        position_ids = build("arange_like", tokens, axis=None, start=0, step=1)
        cos_cache, sin_cache = (build("flatten", table, axis=2) for table in (cos_cache, sin_cache))
    return rotary_embedding(build, attrs, x, position_ids, cos_cache, sin_cache)


@translates("com.microsoft:EmbedLayerNormalization")
def embed_layer_norm(
    build: Builder,
    attrs: Attributes,
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
) -> list[Value]:
    """The second result is the length of each sequence, or 0 without a mask."""
    attrs.ignore("mask_index_type")
    if not (word_embedding and position_embedding and gamma) or bool(segment_ids) != bool(segment_embedding):
        raise ValueError("it needs tables of words and positions, a gamma, and a table for any segment_ids")
    positions = position_ids or build("arange_like", input_ids, axis=1, start=0, step=1)
    total = build("gather", word_embedding, input_ids, axis=0)
    for table, ids in ((position_embedding, positions), (segment_embedding, segment_ids)):
        total = build("add", total, build("gather", table, ids, axis=0)) if table else total
    ones = (
        build("equal", mask, build("number_like", mask, value=1))
        if mask
        else build("full_like", input_ids, value=0)
    )
    lengths = build("reduce", build("cast", ones, dtype="float32"), function="sum", axes=(1,))
    result = layer_normalized(build, total, gamma, beta, -1, attrs.number("epsilon", 1e-12))
    return [result, build("cast", build("cast", lengths, dtype="int64"), dtype="int32"), total]
