"""Layer norms, attention and smoothing, in both front ends: what is rewritten, and what only looks alike."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.model import program_of
from testkit.checks import assert_close, assert_matches_reference, compute_steps, groups, relative_error
from testkit.onnx.nets import OnnxNet

BATCH, TOKENS, HEADS, DEPTH = 2, 5, 3, 8
WIDTH = HEADS * DEPTH


def ops(model, feeds):
    return [step["op"] for step in compute_steps(model, feeds)]


def spelled_norm(net, x, *, axes=(-1,), power=2.0, centre=None, gamma=(WIDTH,), ending="divide"):
    """The result, and each value on the way to it."""
    mean = net("ReduceMean", centre or x, axes=axes)
    centred = net("Sub", x, mean)
    variance = net(
        "ReduceMean", net("Pow", centred, power) if power else net("Mul", centred, centred), axes=axes
    )
    padded = net("Add", variance, 0.1)
    normal = {
        "divide": lambda: net("Div", centred, net("Sqrt", padded)),
        "reciprocal": lambda: net("Mul", net("Reciprocal", net("Sqrt", padded)), centred),
        "power": lambda: net("Mul", centred, net("Pow", padded, -0.5)),
        "no root": lambda: net("Div", centred, padded),
        "multiply": lambda: net("Mul", centred, net("Sqrt", padded)),
        "upside down": lambda: net("Div", net("Sqrt", padded), centred),
        "epsilon outside": lambda: net("Div", centred, net("Add", net("Sqrt", variance), 0.1)),
        "uncentred": lambda: net("Div", x, net("Sqrt", padded)),
    }[ending]()
    scaled = net("Mul", net.random(*gamma), normal)
    return net("Add", scaled, net.random(WIDTH)), [mean, centred, variance, normal, scaled]


@pytest.mark.parametrize("shape", [(WIDTH,), (7, WIDTH), (2, 5, WIDTH), (2, 3, 5, WIDTH)])
@pytest.mark.parametrize(
    "form", [{}, {"power": None}, {"ending": "reciprocal"}, {"ending": "power"}], ids=str
)
def test_a_spelled_out_layer_norm_is_one_step(form, shape):
    net = OnnxNet(13)
    assert ops(net.check(spelled_norm(net, net.input(*shape), **form)[0]), net.feeds) == ["layer_norm"]


@pytest.mark.parametrize("needed", range(5))
def test_a_value_inside_a_layer_norm_survives(needed):
    net = OnnxNet(13)
    result, inner = spelled_norm(net, net.input(2, 5, WIDTH))
    for reader in (inner[needed], net("Neg", inner[needed])):
        assert "layer_norm" in ops(net.check(result, reader), net.feeds)


@pytest.mark.parametrize("gamma", [(WIDTH, 1), (WIDTH, WIDTH), (1, 1, WIDTH), (1,)])
def test_a_factor_of_another_shape_is_applied_as_it_is(gamma):
    net = OnnxNet(13)
    net.check(spelled_norm(net, net.input(WIDTH, WIDTH), gamma=gamma)[0])


@pytest.mark.parametrize(
    "form",
    [
        *({"axes": axes} for axes in [(1,), (1, 2)]),
        {"power": 4.0},
        {"centre": "x1"},
        *({"ending": end} for end in ["no root", "multiply", "upside down", "epsilon outside", "uncentred"]),
    ],
    ids=str,
)
def test_a_look_alike_is_not_taken_for_a_layer_norm(form):
    net = OnnxNet(13)
    x, _ = net.input(2, WIDTH, WIDTH), net.input(2, WIDTH, WIDTH)
    assert "layer_norm" not in ops(net.check(spelled_norm(net, x, **form)[0], tolerance=1e-3), net.feeds)


@pytest.mark.parametrize("keep", [True, False])
def test_mxnet_layer_norm_needs_means_that_keep_their_axis(net, keep):
    x = net.input(WIDTH, WIDTH)
    centred = sym.broadcast_sub(x, sym.mean(x, axis=-1, keepdims=keep))
    variance = sym.mean(sym.square(centred), axis=-1, keepdims=keep)
    model = net.load(sym.broadcast_mul(centred, sym.rsqrt(sym._plus_scalar(variance, scalar=0.1))))
    assert_matches_reference(model, net.feeds)
    assert ("layer_norm" in ops(model, net.feeds)) == keep


def projection(net, x, name, width=WIDTH, bias=True):
    product = net("MatMul", x, net.random(WIDTH, width, scale=0.2), name=name)
    return net("Add", product, net.random(width)) if bias else product


def heads(net, x, order=(0, 2, 1, 3)):
    return net("Transpose", net("Reshape", x, [0, 0, HEADS, -1]), perm=order)


def eager(net, q, k, v, mask):
    scores = net("Div", net("MatMul", heads(net, q), heads(net, k, (0, 2, 3, 1))), DEPTH**0.5)
    return net("MatMul", net("Softmax", net("Add", scores, mask)), heads(net, v))


def split_scale(net, q, k, v, mask):
    """As PyTorch writes scaled_dot_product_attention."""
    q, k = heads(net, q), heads(net, k, (0, 2, 3, 1))
    depth = net("Cast", net("Slice", net("Shape", q), [-1], [4]), to=1)
    root = net("Sqrt", net("Div", [1.0], net("Sqrt", depth)))
    scores = net("MatMul", net("Mul", q, root), net("Mul", k, root))
    return net("MatMul", net("Softmax", net("Add", scores, mask)), heads(net, v))


def guarded(net, q, k, v, mask):
    """Newer exports also zero the rows that are wholly masked."""
    weights = net("Softmax", net("Add", net("MatMul", heads(net, q), heads(net, k, (0, 2, 3, 1))), mask))
    return net("MatMul", net("Where", net("IsNaN", weights), 0.0, weights), heads(net, v))


def standard(net, q, k, v, mask):
    return net("Attention", heads(net, q), heads(net, k), heads(net, v), mask)


def attention_block(form, lowest=-1e4, value_width=WIDTH, bias=True):
    net = OnnxNet(23)
    x = net.input(BATCH, TOKENS, WIDTH)
    seen = np.tril(np.ones((BATCH, 1, TOKENS, TOKENS), bool))
    parts = [
        projection(net, x, "q"),
        projection(net, x, "k", bias=bias),
        projection(net, x, "v", value_width),
    ]
    attended = form(net, *parts, net("Where", net.fed(seen), 0.0, lowest))
    merged = net("Reshape", net("Transpose", attended, perm=(0, 2, 1, 3)), [0, 0, -1])
    total = net("Add", net("MatMul", merged, net.random(value_width, WIDTH, scale=0.2)), x)
    return net, net("LayerNormalization", total, net.random(WIDTH), net.random(WIDTH)), parts


@pytest.mark.parametrize("lowest", [float(np.finfo(np.float32).min), -np.inf])
@pytest.mark.parametrize("form", [eager, split_scale, guarded, standard])
def test_attention_is_one_step_between_two_projections(form, lowest):
    net, result, _ = attention_block(form, lowest)
    assert [op for op in ops(net.check(result), net.feeds) if op != "where"] == [
        "fc",
        "attention",
        "fc",
        "layer_norm",
    ]


@pytest.mark.parametrize("form", [eager, split_scale, guarded, standard])
def test_on_onednn_alone_the_scale_and_the_mask_of_attention_are_post_ops(monkeypatch, form):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    net, result, _ = attention_block(form, -np.inf)
    steps = compute_steps(net.check(result), net.feeds)
    projections, output = [step for step in steps if step["op"] == "fc"]
    scores, _ = [step for step in steps if step["op"] == "matmul"]
    assert {"q", "k", "v"} <= set(projections["nodes"])
    assert scores["post_ops"][-1] in ("add", "sum")
    assert len(scores["post_ops"]) == (1 if form is guarded else 2)
    assert len(output["post_ops"]) == 1


def test_projections_of_unequal_widths_and_without_a_bias_merge():
    net, result, _ = attention_block(eager, value_width=15, bias=False)
    assert ops(net.check(result), net.feeds).count("fc") == 2


@pytest.mark.parametrize("needed", range(3))
def test_a_projection_that_is_an_output_stays_apart(needed):
    net, result, parts = attention_block(split_scale)
    assert ops(net.check(result, parts[needed]), net.feeds).count("fc") == 3


def test_layers_with_activations_of_their_own_stay_apart():
    net = OnnxNet()
    x = net.input(WIDTH, WIDTH)
    result = net("MatMul", *(net(op, projection(net, x, op), name=op.lower()) for op in ("Relu", "Tanh")))
    assert ops(net.check(result), net.feeds) == ["fc", "fc", "matmul"]


@pytest.mark.parametrize(
    ("op", "factor", "moves"),
    [
        ("Mul", 0.3, True),
        ("Div", -3.0, True),
        ("Mul", 0.0, False),
        ("Mul", 1e-30, False),
        ("Add", 0.3, False),
    ],
)
def test_a_scale_moves_through_views_to_the_product(op, factor, moves):
    net = OnnxNet()
    scaled = net(op, net.input(4, 6), factor, name="scale")
    viewed = net("Transpose", net("Unsqueeze", scaled, [0]), perm=(0, 2, 1))
    model = net.check(net("MatMul", viewed, net.input(2, 4, 5), name="product"))
    assert (ops(model, net.feeds) == ["matmul"]) == moves


def test_a_scale_that_prevents_overflow_stays():
    net = OnnxNet()
    q, k = (net.fed(np.full((4, 4), 1e20, np.float32)) for _ in range(2))
    net.check(net("MatMul", net("Mul", q, 1e-20), k))


def test_a_scaled_value_with_other_readers_is_scaled_once():
    net = OnnxNet()
    scaled = net("Mul", net.input(4, 4), 0.3, name="scale")
    for outputs in ([net("MatMul", scaled, scaled)], [net("MatMul", scaled, net.input(4, 4)), scaled]):
        assert groups(net.check(*outputs), net.feeds)[0] == "scale"


def test_mxnet_interleaved_self_attention(net):
    x = net.input(TOKENS, BATCH, HEADS * 3 * DEPTH)
    scores = sym._contrib_interleaved_matmul_selfatt_qk(x, heads=HEADS)
    masked = sym.broadcast_add(scores, net.input(BATCH * HEADS, TOKENS, TOKENS, name="mask"))
    model = net.load(sym._contrib_interleaved_matmul_selfatt_valatt(x, sym.softmax(masked), heads=HEADS))
    assert_matches_reference(model, net.feeds)
    steps = [(step["op"], len(step["post_ops"])) for step in compute_steps(model, net.feeds)]
    assert steps == [("attention", 1)]


@pytest.mark.parametrize("scaled", ["queries", "scores"])
def test_mxnet_batch_dot_takes_the_scale_and_shares_a_projection(net, scaled):
    x = net.input(BATCH, TOKENS, WIDTH)
    q, k = (net.fc(x, WIDTH, DEPTH, flatten=False) for _ in range(2))
    scores = sym.batch_dot(sym._contrib_div_sqrt_dim(q) if scaled == "queries" else q, k, transpose_b=True)
    model = net.load(sym._mul_scalar(scores, scalar=0.3) if scaled == "scores" else scores)
    assert_matches_reference(model, net.feeds)
    assert ops(model, net.feeds) == ["fc", "matmul"]


def test_mxnet_power_and_scale_are_one_step(net):
    model = net.load(sym._mul_scalar(sym._power_scalar(net.input(4, 9), scalar=3), scalar=0.5))
    assert_close(model.run(net.feeds), [net.feeds["data"] ** 3 * 0.5])
    assert len(ops(model, net.feeds)) == 1


def quantized_readers(gain, also_returned=False, mode="naive"):
    """Two layers read tokens in which one channel is `gain` times the rest, and carries no more meaning."""
    net = OnnxNet()
    gains = np.where(np.arange(64) == 5, gain, 1).astype(np.float32)
    x = net("LayerNormalization", net.input(16, 64, 64), gains)
    weights = [(net.rng.standard_normal((64, 32)) / gains[:, None]).astype(np.float32) for _ in range(2)]
    model = dnnlfuse.load(net.proto(*(net("MatMul", x, w) for w in weights), *[x][:also_returned]))
    return (
        model,
        dnnlfuse.quantize_net(model, calib_data=net.feeds, calib_mode=mode),
        net.rng.standard_normal((3, 7, 64)),
    )


@pytest.mark.int8
@pytest.mark.parametrize("mode", ["naive", "mse"])
@pytest.mark.parametrize("also_returned", [False, True])
def test_an_outlier_channel_is_smoothed_for_the_layers_alone(also_returned, mode):
    model, small, x = quantized_readers(30, also_returned, mode)
    found, expected = small(x), model(x)
    assert max(map(relative_error, found[:2], expected[:2])) < 0.02
    assert_close(found[2:], expected[2:])
    steps = compute_steps(small, {"x0": x})
    assert [step["precision"] for step in steps if step["op"] == "fc"] == ["int8"] * 2
    assert "mul" in {node.op for node in program_of(small).graph.nodes}


@pytest.mark.int8
def test_even_channels_are_not_smoothed():
    model, small, x = quantized_readers(1)
    assert max(map(relative_error, small(x), model(x))) < 0.02
    assert "mul" not in {node.op for node in program_of(small).graph.nodes}
