"""The parts of a transformer. At free sizes, ONNX Runtime's attention operators are written as they came."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.traced import counting, traced
from dnnlfuse.formats.onnx.export.writer import Writer, writes_if_needed
from dnnlfuse.graph import Value
from dnnlfuse.sizes import alike, larger

_DOMAIN = "com.microsoft"


@writes_if_needed("rotary_embedding")
def rotary_embedding(
    out: Writer,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    heads: int,
    width: int,
    interleaved: bool,
) -> Value:
    features, places = traced(out, x, positions)
    if x.rank == 3:
        count = heads or x.shape[2] // larger(2 * cos.shape[1], 1)
        features = features.reshape(*x.shape[:2], count, x.shape[2] // larger(count, 1))
    time_axis, depth = (1 if x.rank == 3 else 2), features.value.shape[3]
    if positions.rank < 2:
        places = places.reshape(1, 1) + counting(out, x.shape[time_axis], positions.dtype)
    pairs = (width or depth) // 2
    cosines, sines = (
        table[:, :pairs].through("gather", places, axis=0).through("expand_dims", axes=(3 - time_axis,))
        for table in traced(out, cos, sin)
    )
    members = (
        (np.s_[0 : 2 * pairs : 2], np.s_[1 : 2 * pairs : 2])
        if interleaved
        else (np.s_[:pairs], np.s_[pairs : 2 * pairs])
    )
    first, second = (features[:, :, :, member] for member in members)
    turned: Any = np.stack(
        [first * cosines - second * sines, second * cosines + first * sines], axis=-1 if interleaved else -2
    )
    result: Any = turned.reshape(*features.value.shape[:3], 2 * pairs)
    if not alike(depth, 2 * pairs):
        result = np.concatenate([result, features[:, :, :, 2 * pairs :]], axis=3)
    return out("reshape", result.value, shape=x.shape)


def _unpacked(out: Writer, *given: Value | None) -> list[Value]:
    """ONNX Runtime's CPU kernel takes no tensor of (batch, length, heads, parts, width)."""
    parts = []
    for x in filter(None, given):
        if x.rank != 5:
            parts.append(x)
            continue
        picked = (out("gather", x, out.constant(at), axis=3) for at in range(x.shape[3]))
        parts += (out("reshape", part, shape=(*x.shape[:2], x.shape[2] * x.shape[4])) for part in picked)
    return parts


def _flags(out: Writer, padding: Value, batch: int, keys: int) -> Value:
    """For each key, whether it is data. A vector has each sequence's end and then, perhaps, the starts."""
    if padding.rank == 3:
        return padding
    if padding.rank == 2:
        return out("expand_with", padding, shape=(batch, keys))
    [bounds] = traced(out, out("pad", padding, pads=((0, batch),)), dtype=np.int64)
    places = counting(out, keys)
    return out.value(((places < bounds[:batch, None]) & (places >= bounds[batch : 2 * batch, None])).value)


@writes_if_needed("multi_head_attention")
def multi_head_attention(
    out: Writer,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    padding: Value | None,
    addend: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    *,
    heads: int,
    scale: float,
    causal: bool,
    filler: float,
) -> list[Value]:
    query, key, value = _unpacked(out, query, key, value)
    batch, length = query.shape[:2]
    keys = key.shape[-2] + (past_key.shape[2] if past_key else 0)
    mask = padding and out.cast(_flags(out, padding, batch, keys), np.int32)
    attrs = {
        "num_heads": heads,
        "scale": float(scale),
        "unidirectional": int(causal),
        "mask_filter_value": float(filler),
    }
    operands = query, key, value, bias, mask, addend, past_key, past_value
    are_heads = key.rank == 4 and not past_key  # Then they are their own caches.
    result, *caches = out.emit_many(
        "MultiHeadAttention", 1 if are_heads else 3, *operands, domain=_DOMAIN, **attrs
    )
    widths = [x.shape[-1] // (1 if x.rank == 4 else heads) for x in (key, value)]
    kept = [
        out.value(name, (batch, heads, keys, width), query.dtype)
        for name, width in zip(caches, widths, strict=False)
    ]
    return [out.value(result, (batch, length, heads * widths[1]), query.dtype), *(kept or (key, value))]


@writes_if_needed("grouped_query_attention")
def grouped_query_attention(
    out: Writer,
    query: Value,
    key: Value | None,
    value: Value | None,
    *others: Value | None,
    heads: int,
    shared_heads: int,
    scale: float,
    cap: float,
    window: int,
    interleaved: bool,
) -> list[Value]:
    result, *caches = out.emit_many(
        "GroupQueryAttention",
        3,
        query,
        key,
        value,
        *others,
        domain=_DOMAIN,
        num_heads=heads,
        kv_num_heads=shared_heads,
        scale=float(scale),
        softcap=float(cap),
        local_window_size=window,
        do_rotary=int(others[4] is not None),  # The table of cosines.
        rotary_interleaved=int(interleaved),
    )
    batch, length, features = query.shape
    width = features // (heads if key and value else heads + 2 * shared_heads)
    kept = (out.value(cache, (batch, shared_heads, None, width), query.dtype) for cache in caches)
    return [out.value(result, (batch, length, heads * width), query.dtype), *kept]
