"""Attention on interleaved projections.

Such a tensor is (time, batch, heads x parts x width), where the parts are queries, keys and values, or
some of them. Scores are (batch x heads, query time, key time).
"""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_COPY, _MERGE = ("copy",), ("merge",)


def _part(build: Builder, attrs: Attributes, projections: Value, index: int, parts: int) -> Value:
    """As (time, batch x heads, width)."""
    x = build("checked", projections, role="input", shape=(None, None, None))
    x = build("reshape_by_rules", x, rules=(_COPY, _COPY, ("split", attrs.integer("heads"), -1)))
    x = build("reshape_by_rules", x, rules=(_COPY, _MERGE, ("split", parts, -1)))
    x = build("slice", x, axes=(2,), bounds=((index, index + 1, 1),))
    return build("reshape_by_rules", x, rules=(_COPY, _COPY, _MERGE))


def _scores(build: Builder, queries: Value, keys: Value) -> Value:
    left, right = build("transpose", queries, axes=(1, 0, 2)), build("transpose", keys, axes=(1, 2, 0))
    return build("div_sqrt_width", build("matmul", left, right), queries)


def _attended(build: Builder, attrs: Attributes, attention: Value, values: Value) -> Value:
    """As (time, batch, heads x width)."""
    x = build("matmul", attention, build("transpose", values, axes=(1, 0, 2)))
    x = build("transpose", x, axes=(1, 0, 2))
    x = build("reshape_by_rules", x, rules=(_COPY, ("split", -1, attrs.integer("heads")), _COPY))
    return build("reshape_by_rules", x, rules=(_COPY, _COPY, _MERGE))


@translates("_contrib_interleaved_matmul_selfatt_qk _npx_interleaved_matmul_selfatt_qk")
def self_attention_scores(build: Builder, attrs: Attributes, queries_keys_values: Value) -> Value:
    return _scores(build, *(_part(build, attrs, queries_keys_values, index, parts=3) for index in (0, 1)))


@translates("_contrib_interleaved_matmul_selfatt_valatt _npx_interleaved_matmul_selfatt_valatt")
def self_attention_values(
    build: Builder, attrs: Attributes, queries_keys_values: Value, attention: Value
) -> Value:
    return _attended(build, attrs, attention, _part(build, attrs, queries_keys_values, 2, parts=3))


@translates("_contrib_interleaved_matmul_encdec_qk _npx_interleaved_matmul_encdec_qk")
def cross_attention_scores(build: Builder, attrs: Attributes, queries: Value, keys_values: Value) -> Value:
    return _scores(
        build, _part(build, attrs, queries, 0, parts=1), _part(build, attrs, keys_values, 0, parts=2)
    )


@translates("_contrib_interleaved_matmul_encdec_valatt _npx_interleaved_matmul_encdec_valatt")
def cross_attention_values(build: Builder, attrs: Attributes, keys_values: Value, attention: Value) -> Value:
    return _attended(build, attrs, attention, _part(build, attrs, keys_values, 1, parts=2))


@translates("_contrib_div_sqrt_dim")
def div_sqrt_dim(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("div_sqrt_width", data, data)
