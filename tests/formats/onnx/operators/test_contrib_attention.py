"""Attention and embeddings of the domain com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.native.library import native
from testkit.checks import assert_close, compute_steps
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

BATCH, LENGTH, HEADS, WIDTH = 2, 5, 4, 16


def check(net, outputs, op="attention"):
    model = net.check(*([outputs] if isinstance(outputs, str) else outputs))
    steps = compute_steps(model, net.feeds)
    if native():
        assert [step["op"] for step in steps].count(op) == 1
        assert [step["op"] for step in steps if step["engine"] == "numpy"] == []
    return model


def mask_of(net, kind, keys):
    flags = np.int32(np.arange(keys) < np.c_[[keys, 2]])
    given = {
        "ends": [keys - 1, 3],
        "ends and starts": [keys, 4, 0, 1],
        "keys": flags,
        "left": flags[:, ::-1],
        "pairs": (net.rng.random((BATCH, LENGTH, keys)) < 0.6) | (np.arange(keys) == 0),
    }
    return net.fed(np.array(given[kind], np.int32)) if kind else None


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("past", [0, 3])
@pytest.mark.parametrize("mask", [None, "ends", "ends and starts", "keys", "pairs"])
def test_attention(mask, past, causal):
    net, features = OnnxNet(), 3 * HEADS * WIDTH
    operands = [net.input(BATCH, LENGTH, 24), net.random(24, features, scale=0.2), net.random(features)]
    operands += [mask_of(net, mask, LENGTH + past), net.input(2, BATCH, HEADS, past, WIDTH) if past else None]
    check(
        net,
        net(
            "com.microsoft:Attention",
            *operands,
            num_heads=HEADS,
            unidirectional=causal,
            outputs=1 + bool(past),
        ),
    )


def test_attention_with_narrower_values_a_bias_a_scale_and_a_weak_mask():
    net = OnnxNet()
    operands = [
        net.input(BATCH, LENGTH, 24),
        net.random(24, 80, scale=0.2),
        net.random(80),
        mask_of(net, "left", LENGTH),
    ]
    attrs = {"num_heads": HEADS, "qkv_hidden_sizes": (32, 32, 16), "scale": 0.1, "mask_filter_value": -2.0}
    check(net, net("com.microsoft:Attention", *operands, None, net.input(1, HEADS, LENGTH, LENGTH), **attrs))


@pytest.mark.parametrize("mask", [None, "ends", "keys", "pairs"])
@pytest.mark.parametrize("form", ["self", "causal", "cross", "heads", "cached", "causal and cached"])
def test_multi_head_attention(form, mask):
    net, keys, past = OnnxNet(), 7 if form in ("cross", "heads") else LENGTH, 3 * ("cached" in form)
    shape = (BATCH, HEADS, keys, WIDTH) if form == "heads" else (BATCH, keys, HEADS * WIDTH)
    operands = [
        net.input(BATCH, LENGTH, HEADS * WIDTH),
        net.input(*shape),
        net.input(*shape),
        net.random(3 * HEADS * WIDTH),
    ]
    operands += [mask_of(net, mask, keys + past), net.input(BATCH, HEADS, LENGTH, keys + past)]
    operands += [net.input(BATCH, HEADS, past, WIDTH) for _ in range(2) if past]
    attrs = {"num_heads": HEADS, "unidirectional": int("causal" in form), "outputs": 3 if past else 1}
    check(net, net("com.microsoft:MultiHeadAttention", *operands, **attrs))


def grouped(net, length, room, ends, packed=False, rotary=0, feeds_total=False, **attrs):
    batch, widths = len(ends), [HEADS * WIDTH, 2 * WIDTH, 2 * WIDTH]
    parts = (
        [net.input(batch, length, sum(widths)), None, None]
        if packed
        else [net.input(batch, length, n) for n in widths]
    )
    pasts = [net.input(batch, 2, room, WIDTH) for _ in range(2)]
    lengths = [
        net.fed(np.int32(ends) - 1),
        (net.fed if feeds_total else net.constant)(np.array(max(ends), np.int32)),
    ]
    tables = [net.random(32, rotary) for _ in range(2) if rotary]
    attrs |= {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": int(bool(rotary)), "outputs": 3}
    return net("com.microsoft:GroupQueryAttention", *parts, *pasts, *lengths, *tables, **attrs)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"packed": True, "scale": 0.4},
        {"rotary": 8},
        {"rotary": 8, "rotary_interleaved": 1},
        {"softcap": 1.5, "local_window_size": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("length", "room", "ends"),
    [(5, 0, [5, 5]), (5, 9, [5]), (1, 6, [7, 4]), (1, 12, [7, 1]), (3, 4, [7])],
    ids=["prompt", "prompt with room", "token", "token with room", "later prompt"],
)
def test_group_query_attention(length, room, ends, attrs):
    net = OnnxNet()
    check(net, grouped(net, length, room, ends, **attrs))


def test_group_query_attention_decodes_token_after_token():
    net = OnnxNet()
    proto = net.proto(*grouped(net, 4, 0, [4], packed=True, rotary=8, feeds_total=True))
    model, feeds = dnnlfuse.load(proto), net.feeds
    for total in range(5, 11):
        found = model.run(feeds)
        assert_close(found, run_unoptimized(proto, feeds))
        given = [
            net.rng.standard_normal((1, 1, 8 * WIDTH), "f4"),
            *found[1:],
            np.int32([total - 1]),
            np.array(total, "i4"),
        ]
        feeds = dict(zip(feeds, given, strict=True))


@pytest.mark.parametrize("ends", [[9], [2]])
def test_a_length_that_does_not_fit_the_cache_is_refused(ends):
    net = OnnxNet()
    model = dnnlfuse.load(net.proto(*grouped(net, 3, 4, [7])))
    with pytest.raises(dnnlfuse.InputError, match="groupqueryattention"):
        model.run(net.feeds | {"x5": np.int32(ends) - 1})


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[3], [[0, 1, 2, 3, 4], [9, 9, 2, 1, 0]]])
@pytest.mark.parametrize(("shape", "pairs"), [((2, 5, 32), 4), ((2, 3, 5, 8), 4), ((2, 4, 5, 8), 2)])
def test_rotary_embedding(shape, pairs, positions, interleaved):
    net, attrs = OnnxNet(), {"rotary_embedding_dim": 4, "num_heads": 4} if pairs == 2 else {}
    operands = [net.input(*shape), net.fed(np.array(positions)), net.random(10, pairs), net.random(10, pairs)]
    net.check(net("com.microsoft:RotaryEmbedding", *operands, interleaved=interleaved, **attrs))


@pytest.mark.parametrize("outputs", [2, 3])
@pytest.mark.parametrize("is_plain", [True, False])
def test_embed_layer_normalization(is_plain, outputs):
    net = OnnxNet()

    def ids(limit, batch=BATCH):
        return net.fed(net.rng.integers(0, limit, (batch, LENGTH), np.int32))

    tables = [net.random(30, 20), net.random(9, 20), None if is_plain else net.random(2, 20)]
    operands = [ids(30), None if is_plain else ids(2), *tables, net.random(20), net.random(20)]
    operands += [] if is_plain else [mask_of(net, "keys", LENGTH), ids(9, batch=1)]
    model = check(net, net("com.microsoft:EmbedLayerNormalization", *operands, outputs=outputs), "layer_norm")
    assert not native() or {"gather", "add"}.isdisjoint(
        step["op"] for step in compute_steps(model, net.feeds)
    )


@pytest.mark.parametrize("attrs", [{"do_rotary": 1}, {"past_present_share_buffer": 1}], ids=str)
def test_a_form_that_we_lack_is_refused_by_name(attrs):
    net = OnnxNet()
    y = net(
        "com.microsoft:Attention", net.input(1, 2, 8), net.random(8, 24), num_heads=2, name="layer", **attrs
    )
    with pytest.raises(dnnlfuse.UnsupportedError, match=f"'layer'.*{next(iter(attrs))}"):
        dnnlfuse.load(net.proto(y))
