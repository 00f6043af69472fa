"""Checkpoints that MXNet has already fused or quantized.

MXNet's int8 layers saturate on a CPU without VNNI, so whole networks are compared with their float originals.
"""

import json

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.native.library import native
from testkit.checks import assert_close, compute_steps, plan_of, relative_error, shared_folders
from testkit.mxnet.fusion import float_original, quantized_by_mxnet
from testkit.mxnet.oracle import run_unfused, seeded_params
from testkit.mxnet.shim import import_mxnet
from testkit.mxnet.symbols import load_symbol


def relu(x):
    return sym.Activation(x, act_type="relu")


def residual(net):
    x = relu(net.batch_norm(net.conv(net.input(4, 8, 12, 12), 8, 16), 16))
    x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = relu(sym.elemwise_add(net.batch_norm(net.conv(x, 16, 16, no_bias=True), 16), net.conv(x, 16, 16)))
    x = relu(sym.elemwise_add(x, net.conv(relu(net.conv(x, 16, 16, num_group=16)), 16, 16)))
    return net.fc(relu(net.fc(sym.Flatten(x), 576, 32)), 32, 10, no_bias=True)


def branches(net):
    x = net.conv(net.input(4, 8, 12, 12), 8, 16)
    left, right = sym.clip(net.conv(x, 16, 8), a_min=0, a_max=1), sym.LeakyReLU(net.conv(x, 16, 8))
    x = sym.Concat(left, right, relu(net.conv(x, 16, 16)), dim=1, num_args=3)
    x = net.batch_norm(sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg"), 32)
    return net.fc(sym.elemwise_add(net.conv(x, 32, 32), x), 1152, 16)


def gated(net):
    x = net.input(16, 32)
    x = sym.elemwise_mul(net.fc(x, 32, 32), relu(net.fc(x, 32, 32)))
    return net.fc(sym.LeakyReLU(net.fc(x, 32, 32)), 32, 16)


def layer_precisions(model, feeds):
    return [step["precision"] for step in compute_steps(model, feeds) if step["op"] in ("conv", "fc")]


def one_node(tmp_path, op, inputs, version=20000, params=None, heads=(0,), **fields):
    nodes = [{"op": "null", "name": name} for name in inputs]
    nodes.append({"op": op, "name": "node", "inputs": [[i, 0] for i in range(len(nodes))], **fields})
    document = {"nodes": nodes, "heads": [[len(inputs), head] for head in heads]}
    path = tmp_path / "net-symbol.json"
    path.write_text(json.dumps({**document, "attrs": {"mxnet_version": ["int", version]}}))
    return dnnlfuse.load(path, params)


@pytest.mark.parametrize("network", [residual, branches, gated])
def test_a_fused_file_gives_what_its_original_gives(net, network):
    original = network(net).tojson()
    fused = load_symbol(original).get_backend_symbol("MKLDNN")
    assert "_sg_mkldnn" in fused.tojson()
    assert_close(
        dnnlfuse.load(fused, net.params).run(net.feeds), run_unfused(original, net.params, net.feeds)
    )


@pytest.mark.parametrize(
    ("network", "options"),
    [
        *((network, {"fuse": fuse}) for network in (residual, branches, gated) for fuse in (True, False)),
        *((residual, {"fuse": fuse, "calib_mode": "none"}) for fuse in (True, False)),
        (residual, {"fuse": True, "quantized_dtype": "int8"}),
        (gated, {"fuse": True, "calib_mode": "none"}),
        (gated, {"fuse": True, "quantize_granularity": "channel-wise"}),
    ],
)
def test_a_quantized_file_runs_in_int8(net, tmp_path, network, options):
    original = network(net).tojson()
    model = dnnlfuse.load(*quantized_by_mxnet(original, net.params, net.feeds, **options))
    (found,), (expected,) = model.run(net.feeds), run_unfused(original, net.params, net.feeds)
    assert 0 < relative_error(found, expected) < 0.05
    layers = original.count('"Convolution"') + original.count('"FullyConnected"')
    assert layer_precisions(model, net.feeds) == ["int8"] * layers
    in_numpy = {step["op"] for step in compute_steps(model, net.feeds) if step["engine"] == "numpy"}
    # A range that is measured at each call needs extremes, and oneDNN's are wrong for infinities.
    assert in_numpy == ({"reduce"} if options.get("calib_mode") == "none" and not native() else set())
    model.save(tmp_path / "net.dnnlfuse")
    assert_close(dnnlfuse.load(tmp_path / "net.dnnlfuse").run(net.feeds), [found], 0)


@pytest.mark.parametrize("fuse", [True, False])
def test_stored_codes_give_what_mxnet_gives_where_it_cannot_saturate(net, fuse):
    original = net.fc(net.input(16, 32, positive=True), 32, 16).tojson()
    net.params["constant0"][:, ::2] = 0  # So no two products are added in 16 bits.
    symbol, params = quantized_by_mxnet(original, net.params, net.feeds, fuse=fuse)
    expected = run_unfused(symbol.tojson(), params, net.feeds)
    # Unfused, MXNet reads codes by one convention that it wrote by the other: that is up to two steps.
    assert_close(dnnlfuse.load(symbol, params).run(net.feeds), expected, 1e-3 if fuse else 2 / 127)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("ends", [None, (0, 0.7), "inputs"])
def test_codes_and_ranges_are_mxnets(dtype, ends):
    mx = import_mxnet()
    data, contrib = mx.sym.var("data"), mx.sym.contrib
    feeds = {"data": np.random.default_rng(0).uniform(-(dtype == "int8"), 1.2, (3, 50)).astype(np.float32)}
    if ends == "inputs":
        feeds |= {"low": np.zeros(1, np.float32), "high": np.ones(1, np.float32)}
        coded = contrib.quantize(data, mx.sym.var("low"), mx.sym.var("high"), out_type=dtype)
    else:
        calibration = dict(zip(("min_calib_range", "max_calib_range"), ends or (), strict=False))
        coded = contrib.quantize_v2(data, out_type=dtype, **calibration)
    found, expected = dnnlfuse.load(coded).run(feeds), run_unfused(coded.tojson(), {}, feeds)
    assert [output.dtype for output in found] == [output.dtype for output in expected]
    assert_close(found, expected, 1e-6)


def test_a_measured_range_of_zeros_gives_zeros():
    mx = import_mxnet()
    model = dnnlfuse.load(mx.sym.contrib.dequantize(*mx.sym.contrib.quantize_v2(mx.sym.var("data"))))
    assert model(np.zeros((2, 3))).tolist() == [[0, 0, 0]] * 2


def test_int32_sums_are_refused_as_an_output(net):
    symbol, params = quantized_by_mxnet(gated(net).tojson(), net.params, net.feeds, fuse=False)
    layer = next(node for node in json.loads(symbol.tojson())["nodes"] if "fully" in node["op"])
    with pytest.raises(dnnlfuse.UnsupportedError, match="_contrib_requantize"):
        dnnlfuse.load(symbol, params, outputs=layer["name"])


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda node: node.pop("subgraphs"), "one subgraph"),
        (lambda node: node["inputs"].pop(), "do not fit"),
        (lambda node: node.setdefault("attrs", {}).update(shifted="1"), "'shifted' is not understood"),
        (lambda node: node["subgraphs"][0]["nodes"][-1].update(op="Odd"), "Odd in it"),
    ],
)
def test_a_damaged_fused_node_is_refused_by_name(net, tmp_path, damage, error):
    original = load_symbol(relu(net.conv(net.input(1, 2, 4, 4), 2, 2)).tojson())
    document = json.loads(original.get_backend_symbol("MKLDNN").tojson())
    damage(document["nodes"][-1])
    (tmp_path / "net-symbol.json").write_text(json.dumps(document))
    with pytest.raises(dnnlfuse.Error, match=f"sg_mkldnn_conv.*{error}"):
        dnnlfuse.load(tmp_path / "net", net.params)


def test_the_attention_of_mxnet_2(tmp_path):
    packed = np.random.default_rng(0).standard_normal((2, 5, 3 * 12)).astype(np.float32)
    queries, keys, values = (part.reshape(2, 5, 4, 3) for part in np.split(packed, 3, axis=-1))
    scores = np.einsum("bqhd,bkhd->bhqk", queries, keys)
    for op, feeds, expected in [
        ("qk", [packed], scores),
        ("qk_split", [packed], scores),
        ("qk", [packed[:, :3, :12], packed[..., 12:24]], scores[:, :, :3]),
        ("valatt", [scores, packed], np.einsum("bhqk,bkhd->bqhd", scores, values).reshape(2, 5, 12)),
    ]:
        model = one_node(tmp_path, f"_sg_onednn_selfatt_{op}", "ab"[: len(feeds)], attrs={"heads": "4"})
        assert_close([model(*feeds)], [expected])


def fused_layer(op, reads, attrs, *followers):
    """A subgraph: `op` on `reads` variables, then operators that each add one more."""
    nodes = [{"op": "null", "name": f"v{index}"} for index in range(reads + len(followers))]
    nodes.append({"op": op, "name": op, "attrs": attrs, "inputs": [[index, 0] for index in range(reads)]})
    for index, follower in enumerate(followers, reads):
        nodes.append({"op": follower, "name": follower, "inputs": [[index, 0], [len(nodes) - 1, 0]]})
    return [{"nodes": nodes, "heads": [[len(nodes) - 1, 0]]}]


def test_a_fused_batch_norm_takes_its_attributes_from_its_subgraph(tmp_path):
    subgraphs = fused_layer("BatchNorm", 5, {"eps": "3", "fix_gamma": "0"})
    params = {"g": [6.0], "b": [1.0], "m": [0.0], "v": [1.0]}
    params = {name: np.float32(values) for name, values in params.items()}
    model = one_node(tmp_path, "_contrib_BatchNormWithReLU", "xgbmv", params=params, subgraphs=subgraphs)
    assert_close([model([[2], [-2]])], [np.array([[7], [0]])])


def test_a_sum_that_is_the_layers_own_input(tmp_path):
    attrs = {"kernel": "(1, 1)", "num_filter": "1", "no_bias": "1"}
    model = one_node(
        tmp_path,
        "_sg_onednn_conv",
        "xw",
        params={"w": np.full((1, 1, 1, 1), 2, np.float32)},
        attrs={"with_sum": "true", "dedup_sum": "true"},
        subgraphs=fused_layer("Convolution", 2, attrs, "_npi_add"),
    )
    assert model([[[[1, 2]]]]).tolist() == [[[[3, 6]]]]


def test_a_sum_is_not_clipped_to_the_range_of_its_layer_alone(tmp_path):
    params = {"x": np.int8([[100, -100]]), "w": np.eye(2, dtype=np.float32), "s": np.int8([[120, -120]])}
    params |= {name: np.float32([end]) for name, end in zip("abcd", (-1, 1, -4, 4), strict=True)}
    attrs = dict.fromkeys(("quantized", "with_sum", "channel_wise_quantize"), "True")
    codes, _, high = one_node(
        tmp_path,
        "_sg_onednn_fully_connected",
        "xwsabcd",
        params=params,
        heads=(0, 1, 2),
        attrs={**attrs, "min_calib_range": "-1", "max_calib_range": "1"},
        subgraphs=fused_layer("FullyConnected", 2, {"num_hidden": "2", "no_bias": "1"}, "elemwise_add"),
    )()
    assert_close([codes * high], [np.array([[580, -580]])], 0.01)


def test_interleaved_attention(net):
    mx = import_mxnet()
    packed, contrib = load_symbol(net.input(5, 2, 36).tojson()), mx.sym.contrib
    weights = mx.sym.softmax(contrib.interleaved_matmul_selfatt_qk(packed, heads=4))
    original = contrib.interleaved_matmul_selfatt_valatt(packed, weights, heads=4)
    expected = run_unfused(original.tojson(), {}, net.feeds)
    fused = original.get_backend_symbol("MKLDNN")
    quantized, _ = quantized_by_mxnet(original.tojson(), {}, net.feeds, fuse=True)
    assert fused.tojson().count('"op": "_sg_mkldnn_selfatt') == quantized.tojson().count('"quantized"') == 2
    assert_close(dnnlfuse.load(fused).run(net.feeds), expected)
    assert 0 < relative_error(*dnnlfuse.load(quantized).run(net.feeds), *expected) < 0.05


def test_a_quantized_embedding(net):
    net.feeds["data"] = net.rng.integers(0, 20, (4, 3)).astype(np.float32)
    rows = sym.Embedding(sym.Variable("data"), net.random(20, 8), input_dim=20, output_dim=8)
    original = net.fc(rows, 24, 8).tojson()
    symbol, params = quantized_by_mxnet(original, net.params, net.feeds, fuse=False)
    assert "_contrib_quantized_embedding" in symbol.tojson()
    model = dnnlfuse.load(symbol, params)
    assert relative_error(*model.run(net.feeds), *run_unfused(original, net.params, net.feeds)) < 0.03
    assert layer_precisions(model, net.feeds) == ["int8"]


def test_a_quantized_lstm_computes_in_float(net):
    mx = import_mxnet()
    net.input(5, 2, 8)
    variables = [net.random(4 * 4 * (8 + 4 + 2)), net.random(1, 2, 4), net.random(1, 2, 4)]
    data, variables = mx.sym.var("data"), [load_symbol(variable.tojson()) for variable in variables]
    attrs = {"state_size": 4, "num_layers": 1, "mode": "lstm"}
    codes, scale, shift = mx.sym.contrib.quantize_asym(data)
    quantized = mx.sym.contrib.quantized_rnn(codes, *variables, min_data=scale, max_data=shift, **attrs)
    model = dnnlfuse.load(quantized, net.params)
    original = mx.sym.RNN(data, *variables, **attrs).tojson()
    assert_close(model.run(net.feeds), run_unfused(original, net.params, net.feeds))


def test_a_scaled_power(tmp_path):
    model = one_node(tmp_path, "_sg_pow_mul_scalar", "x", attrs={"exponent": "3.0", "multiplier": "0.5"})
    assert_close([model([1, -2])], [np.array([0.5, -4])])


@pytest.mark.parametrize("folder", shared_folders("models", "gluon-mobilenet-int8"))
def test_the_published_int8_mobilenet(folder):
    path = folder / "model-symbol.json"
    original = float_original(path.read_text())
    feeds = {"data": np.random.default_rng(0).uniform(-1, 1, (1, 3, 224, 224)).astype(np.float32)}
    params = seeded_params(original, {"data": feeds["data"].shape})
    model = dnnlfuse.load(path, params)
    # The file's ranges are far too wide for seeded weights, so measure what that alone costs.
    (exact,) = run_unfused(original, params, feeds)
    (simulated,) = run_unfused(float_original(path.read_text(), rounded=True), params, feeds)
    assert relative_error(*model.run(feeds), exact) < 1.25 * relative_error(simulated, exact) < 0.15
    steps = plan_of(model, feeds)["steps"]
    in_int8 = {name for step in steps if step["precision"] == "int8" for name in step["nodes"]}
    assert sum("conv" in name for name in in_int8) == 27
    assert layer_precisions(model, feeds)[-1] == "f32"
    # The file has no range for its input, so each call finds the two extremes.
    in_numpy = [(step["op"], step["nodes"]) for step in steps if step["engine"] == "numpy"]
    assert in_numpy == [("reduce", ["data_quantize"])] * (0 if native() else 2)
    conversions = [step["op"] for step in steps if "quantize" in step["op"]]
    assert conversions == ["quantize", *["dequantize"] * (not native())]  # Our pooling reads codes.
