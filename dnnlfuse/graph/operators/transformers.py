"""The parts of a transformer that some files hold as one node, spelled out so that they are fused anew.

Heads lie as (batch, heads, length, width).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.joining import broadcast
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, only_element
from dnnlfuse.graph.values import Shape, Value
from dnnlfuse.sizes import alike, larger


def turned(build: Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Each pair of features, turned by its angle. The angles are given for each pair, or for each feature.

    With an axis for the pair, the partner of each feature is a view, so this is one element-wise run.
    """
    half = x.shape[-1] // 2

    def in_pairs(value: Value) -> Value:
        members = 1 if alike(value.shape[-1], half) else 2
        return reshaped(
            build, value, (*value.shape[:-1], *((half, members) if interleaved else (members, half)))
        )

    pairs, signs = in_pairs(x), build.constant([-1, 1] if interleaved else [[-1], [1]], x.dtype)
    partners = build("mul", build("flip", pairs, axes=(-1 if interleaved else -2,)), signs)
    result = build("add", build("mul", pairs, in_pairs(cos)), build("mul", partners, in_pairs(sin)))
    return reshaped(build, result, (*result.shape[:-2], 2 * half))


def _turned_at(
    build: Builder, heads: Value, positions: Value, tables: Sequence[Value], interleaved: bool
) -> Value:
    """`positions` are (batch or 1, length). Features beyond the tables' pairs stay as they are."""
    expect_rank(2, positions, *tables)
    if (rest := heads.shape[-1] - 2 * tables[0].shape[1]) < 0:
        raise ValueError("its tables have more angles than a head has pairs")
    cos, sin = (
        build("expand_dims", build("gather", table, positions, axis=0), axes=(1,)) for table in tables
    )
    if not rest:
        return turned(build, heads, cos, sin, interleaved)
    first, last = build.add("split", [heads], {"axis": -1, "sizes": (heads.shape[-1] - rest, rest)}, 2)
    return build("concat", turned(build, first, cos, sin, interleaved), last, axis=-1)


def _as_heads(build: Builder, x: Value, heads: int) -> Value:
    expect_rank(3, x)
    if heads < 1 or x.shape[2] % heads:
        raise ValueError(f"{x.shape[2]} features do not divide into {heads} heads")
    return build(
        "transpose", build("reshape", x, shape=(*x.shape[:2], heads, x.shape[2] // heads)), axes=(0, 2, 1, 3)
    )


def _as_features(build: Builder, heads: Value) -> Value:
    batch, count, length, width = heads.shape
    return build(
        "reshape", build("transpose", heads, axes=(0, 2, 1, 3)), shape=(batch, length, count * width)
    )


def _counting(build: Builder, count: int, axis: int) -> Value:
    """0, 1, 2 and so on, along an axis that is counted from the end."""
    return build("reshape", build("arange", count=count, dtype="int64"), shape=(count, *[1] * (-1 - axis)))


def _for_each_sample(build: Builder, numbers: Value) -> Value:
    return build("reshape", build("cast", numbers, dtype="int64"), shape=(numbers.type.size, 1, 1, 1))


def _scores(build: Builder, query: Value, key: Value, scale: float) -> Value:
    product = build("matmul", query, build("transpose_matrices", key))
    return build("mul_scalar", product, scalar=scale or 1 / math.sqrt(query.shape[-1]))


def _attended(build: Builder, scores: Value, value: Value) -> Value:
    return _as_features(build, build("matmul", build("softmax", scores, axis=-1), value))


def _unless(build: Builder, visible: Value, shown: Value, filler: float) -> Value:
    return build("where", visible, shown, build("number_like", shown, value=filler))


@composite
def rotary_embedding(
    build: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    heads: int,
    width: int,
    interleaved: bool,
) -> Value:
    """`x` is heads, or (batch, length, features). A single position is that of the first token.

    `width` features of each head turn. If that or `heads` is 0, the tables tell it.
    """
    expect_rank(2, cos, sin)
    split = x if x.rank == 4 else _as_heads(build, x, heads or x.shape[-1] // (2 * cos.shape[1]))
    if positions.rank < 2:
        positions = build(
            "add", build("reshape", positions, shape=(1, 1)), _counting(build, split.shape[2], -1)
        )
    pairs = (width or split.shape[3]) // 2
    tables = [build("slice_within", table, axis=1, start=0, stop=pairs) for table in (cos, sin)]
    result = _turned_at(build, split, positions, tables, interleaved)
    return result if x.rank == 4 else _as_features(build, result)


@composite
def split_projections(build: Builder, x: Value, *, sizes: Shape) -> Sequence[Value]:
    """Queries, keys and values. Without `sizes`, they are equally wide."""
    return build.add("split", [x], {"axis": -1, "sizes": sizes or (x.shape[-1] // 3,) * 3}, 3)


@composite
def multi_head_attention(
    build: Builder,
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
    """Gives the result, and all keys and values so far. `filler` is added to the scores of padding."""
    query, key, value = _unpacked(build, query, key, value, bias, heads)
    if past_key and past_value:
        key, value = build("concat", past_key, key, axis=2), build("concat", past_value, value, axis=2)
    scores, (batch, _, queries, _), keys = _scores(build, query, key, scale), query.shape, key.shape[2]
    if addend:
        scores = build("add", scores, addend)
    if padding and (is_data := _unpadded(build, padding, batch, keys)):
        scores = build("add", scores, _unless(build, is_data, build("number_like", scores, value=0), filler))
    if causal and queries > 1:
        earlier = past_key.shape[2] if past_key else 0
        visible = build("diagonal_mask", shape=(queries, keys), offset=earlier, part="lower")
        scores = _unless(build, visible, scores, float(np.finfo(scores.dtype).min))
    return [_attended(build, scores, value), key, value]


def _unpacked(
    build: Builder, query: Value, key: Value | None, value: Value | None, bias: Value | None, heads: int
) -> list[Value]:
    """A tensor may hold several: (batch, length, heads, parts, width). Keys and values may be heads."""
    parts: list[Value] = []
    for x in filter(None, (query, key, value)):
        if x.rank == 5:
            picked = (build("gather_or_slice", x, build.constant(at), axis=3) for at in range(x.shape[3]))
            parts += (
                build("reshape", part, shape=(*x.shape[:2], x.shape[2] * x.shape[4])) for part in picked
            )
        else:
            parts.append(x)
    if len(parts) != 3:
        raise ValueError("expected queries, keys and values")
    if bias:
        sizes = tuple(x.shape[-1] * (heads if x.rank == 4 else 1) for x in parts)
        biases = build.add("split", [bias], {"axis": 0, "sizes": sizes}, 3)
        parts = [x if x.rank == 4 else build("add", x, own) for x, own in zip(parts, biases, strict=True)]
    return [x if x.rank == 4 else _as_heads(build, x, heads) for x in parts]


def _unpadded(build: Builder, padding: Value, batch: int, keys: int) -> Value | None:
    """From flags for each key, or from each sequence's end and then, if they are given, the starts."""
    if padding.rank in (2, 3):
        if padding.rank == 2 and padding.shape[1] == 1:  # It hides all keys alike, which changes nothing.
            return None
        flags = build("reshape", padding, shape=(padding.shape[0], 1, *(1, *padding.shape[1:])[-2:]))
        return build("greater", flags, build("number_like", flags, value=0))
    if padding.shape not in ((batch,), (2 * batch,)):
        raise NotImplementedError(f"a mask of shape {padding.shape} is not supported")
    places, bounds = _counting(build, keys, -1), _for_each_sample(build, padding)
    ends, starts = build.add("split", [bounds], {"axis": 0, "sizes": (batch, padding.shape[0] - batch)}, 2)
    is_data = build("less", places, ends)
    return (
        build("logical_and", is_data, build("greater_equal", places, starts)) if starts.shape[0] else is_data
    )


@composite
def grouped_query_attention(
    build: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cos: Value | None,
    sin: Value | None,
    positions: Value | None,
    addend: Value | None,
    *,
    heads: int,
    shared_heads: int,
    scale: float,
    cap: float,
    window: int,
    interleaved: bool,
) -> list[Value]:
    """Causal, with a cache that may have room to spare. Gives the result, and the caches.

    Each sequence ends at its own last place, and `total` is the longest's length. A token sees the latest
    `window` tokens, if that is not negative. Scores approach `cap` at most, if that is not 0.
    """
    if shared_heads < 1 or heads % shared_heads:
        raise ValueError(f"{heads} heads cannot share {shared_heads} evenly")
    if not (key and value):
        width = query.shape[-1] // (heads + 2 * shared_heads)
        sizes = tuple(count * width for count in (heads, shared_heads, shared_heads))
        query, key, value = split_projections(build, query, sizes=sizes)
    query, key, value = (
        _as_heads(build, query, heads),
        *(_as_heads(build, x, shared_heads) for x in (key, value)),
    )
    (batch, _, length, _), [longest] = query.shape, only_element(total)
    if longest < length:
        raise ValueError(f"its total length {longest} is less than its {length} new tokens")
    room = larger(longest, past_key.shape[2] if past_key else 0)
    ends = _for_each_sample(build, last_places)
    expect_shape("tensor of lengths", ends.type, (batch, 1, 1, 1))

    # A first prompt starts at 0, and is padded at its end. A start below 0 moves past the cache, and fails.
    starts = (
        build.constant([[[[0]]]])
        if longest == length
        else build("sub", ends, build.holding_sizes([length - 1], ends.type.with_shape(())))
    )
    starts = _unless(build, build("greater_equal", starts, build.constant(0)), starts, 2**31)
    places, slots = build("add", starts, _counting(build, length, -2)), _counting(build, room, -1)
    if cos and sin:
        own = positions if positions and longest != length else build("reshape", places, shape=(-1, length))
        query, key = (_turned_at(build, x, own, (cos, sin), interleaved) for x in (query, key))
    caches = [
        _cached(build, past, new, starts, places, room)
        for past, new in ((past_key, key), (past_value, value))
    ]

    key, value = (build("repeat", cache, axis=1, counts=(heads // shared_heads,)) for cache in caches)
    scores = _scores(build, query, key, scale)
    if cap:
        scores = build("mul_scalar", build("tanh", build("div_scalar", scores, scalar=cap)), scalar=cap)
    if addend:
        scores = build(
            "add", scores, build("pad", addend, pads=((0, 0),) * 3 + ((0, room - addend.shape[3]),))
        )
    visible = build("less_equal", slots, places)
    if window >= 0:
        visible = build(
            "logical_and", visible, build("greater", slots, build("sub", places, build.constant(window)))
        )
    return [_attended(build, _unless(build, visible, scores, -math.inf), value), *caches]


def _cached(build: Builder, past: Value | None, new: Value, starts: Value, places: Value, room: int) -> Value:
    """What came before each start, then the new tokens, then zeros."""
    if past and past.shape[2]:
        grown = build("pad_axes", past, None, widths=(0, room - past.shape[2]), axes=(2,), mode="constant")
        kept = _unless(build, build("less", _counting(build, room, -2), starts), grown, 0)
    else:
        kept = build("full", shape=(*new.shape[:2], room, new.shape[3]), value=0, dtype=new.dtype.name)
    return build("scatter_elements", kept, broadcast(build, places, new.shape), new, axis=2)
