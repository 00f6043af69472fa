"""Our C kernels, against NumPy, over their geometry and their post-ops."""

import random
import shutil

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.native.library import NATIVE_VARIABLE, native
from dnnlfuse.onednn.platform import Isa, loaded_platform
from testkit.checks import assert_close, assert_matches_reference, compute_steps, plan_of
from testkit.graphs.canonical import Sketch
from testkit.graphs.nets import Net
from testkit.graphs.random_graphs import RandomGraph
from testkit.kernels.native import built, eager_native_kernels

ISA = native() and native().isa
without_vnni = pytest.mark.skipif(
    ISA != "avx2" or loaded_platform().has_vnni, reason="needs AVX2 without VNNI"
)
# The int8 runs hold the CPU to AVX2, which is also the only way to reach those kernels on a newer one.
pytestmark = pytest.mark.int8

EPILOGUES = [
    lambda net, y, other: y,
    lambda net, y, other: sym.relu(y),
    lambda net, y, other: sym.clip(y + other(), a_min=-0.5, a_max=1),
    lambda net, y, other: sym.relu(y) + other(),
    lambda net, y, other: sym.LeakyReLU(y + other(), slope=0.1) + other(),
    lambda net, y, other: sym.LeakyReLU(y, act_type="gelu"),
    lambda net, y, other: sym.LeakyReLU(y, act_type="gelu_tanh"),
    lambda net, y, other: y * sym.sigmoid(y),
    lambda net, y, other: sym.sigmoid(y),
]


@pytest.fixture(autouse=True)
def _eager():
    with eager_native_kernels():
        yield


def kernels(model, feeds):
    steps = (step for step in compute_steps(model, feeds) if step["op"] != "quantize")
    return [step["impl"].split(":")[0] for step in steps if step["engine"] == "native"]


def random_conv(seed, channels, filters, epilogues=EPILOGUES, size=None, **fixed):
    """Any epilogue, after a convolution whose geometry is seeded where it is not fixed."""
    pick, net = random.Random(seed).choice, Net(seed)
    channels, filters = pick(channels), pick(filters) if filters else None
    choices = {"kernel": (1, 1, 2, 3, 3, 5), "stride": (1, 1, 2, 3), "dilate": (1, 1, 1, 2), "pad": (0, 1, 2)}
    attrs = {name: (pick(options), pick(options)) for name, options in choices.items()} | fixed
    attrs["pad"] = tuple(min(pad, side - 1) for pad, side in zip(attrs["pad"], attrs["kernel"], strict=True))
    x = net.input(pick((1, 2, 3)), channels, *(pick(size or (9, 10, 13, 23)) for _ in range(2)))

    def conv():
        return net.conv(x, channels, filters or channels, num_group=1 if filters else channels, **attrs)

    return (
        net,
        epilogues[seed % len(epilogues)](net, conv(), lambda: sym.Activation(conv(), act_type="softrelu")),
        pick((1, 2, 3, 5)),
    )


@pytest.mark.skipif(
    not shutil.which("gcc") or not loaded_platform().has(Isa.AVX2), reason="needs gcc and AVX2"
)
def test_the_kernels_are_built_where_there_is_a_compiler():
    assert ISA


@built
@pytest.mark.parametrize("seed", range(54))
def test_winograd(seed):
    geometry = {"kernel": (3, 3), "stride": (1, 1), "dilate": (1, 1)}
    net, y, threads = random_conv(seed, (32, 45, 64), (32, 61, 96), size=(14, 15, 17, 30), **geometry)
    model = net.load(y, threads=threads)
    assert kernels(model, net.feeds) == ["winograd"]
    assert_matches_reference(model, net.feeds, tolerance=2e-5)


@built
@pytest.mark.parametrize(("side", "tile"), [(8, 2), (15, 3), (28, 4)])
def test_the_tile_suits_the_image(net, side, tile):
    model = net.load(net.conv(net.input(1, 128, side, side), 128, 128))
    assert f"{tile} x {tile} tiles" in compute_steps(model, net.feeds)[0]["detail"]
    assert_matches_reference(model, net.feeds, tolerance=2e-5)


@built
@pytest.mark.parametrize("seed", range(72))
def test_direct_convolution(seed):
    channels = (1, 3, 7, 16, 40, 300)
    net, y, threads = random_conv(seed, channels, (1, 8, 17, 32, 70))
    model = net.load(y, threads=threads)
    assert kernels(model, net.feeds) in (["direct"], ["winograd"], ["planar"], ["dots"])
    assert_matches_reference(model, net.feeds, tolerance=1e-5)


@built
@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize(("groups", "channels", "filters"), [(2, 5, 32), (8, 4, 4), (6, 40, 24), (16, 2, 4)])
def test_grouped_convolution(net, threads, groups, channels, filters):
    x, other = net.input(2, groups * channels, 9, 11), net.input(2, groups * filters, 9, 11, name="other")
    y = net.conv(x, groups * channels, groups * filters, num_group=groups)
    model = net.load(
        sym.LeakyReLU(y + other, net.random(groups * filters), act_type="prelu"), threads=threads
    )
    assert kernels(model, net.feeds) == ["direct"]
    assert_matches_reference(model, net.feeds, tolerance=1e-5)


@built
@pytest.mark.parametrize("rows", [(1,), (2,), (3,), (2, 5), (140,)])
@pytest.mark.parametrize("features", [1, 31, 257, 1000])
def test_fully_connected(net, rows, features):
    model = net.load(sym.relu(net.fc(net.input(*rows, features), features, 41, flatten=False)))
    assert kernels(model, net.feeds) == ["direct"]
    assert_matches_reference(model, net.feeds, tolerance=1e-5)


@built
@pytest.mark.parametrize("seed", range(42))
def test_depthwise(seed):
    net, y, threads = random_conv(seed, (8, 24, 64), None, [*EPILOGUES[:2], EPILOGUES[3], *EPILOGUES[5:]])
    model = net.load(y, threads=threads)
    assert kernels(model, net.feeds) == ["depthwise"]
    assert_matches_reference(model, net.feeds, tolerance=1e-5)


@built
@pytest.mark.parametrize("seed", range(30))
def test_batched_products(seed):
    pick, build = random.Random(seed).choice, Sketch(seed)
    batch, heads, rows, depth, columns = (
        pick((1, 2)),
        3,
        pick((2, 7, 150)),
        pick((5, 32, 300)),
        pick((2, 16, 45)),
    )
    left = build("transpose", build.input(batch, rows, heads, depth), axes=(0, 2, 1, 3))
    right = pick(
        [
            build.input(heads, depth, columns),
            build("transpose", build.input(batch, columns, 1, depth), axes=(0, 2, 3, 1)),
        ]
    )
    y = build("mul", build("matmul", left, right), build.constant(0.3, "float32"))
    mask = pick([None, (batch, 1, 1, columns), (rows, columns)])
    y = build("add", y, build.input(*mask)) if mask else y
    model = build.model(pick([y, build("transpose", y, axes=(0, 2, 1, 3))]), threads=pick((1, 2, 8)))
    assert kernels(model, build.feeds) == ["matmul"]
    assert_matches_reference(model, build.feeds, tolerance=1e-5)


@built
@pytest.mark.parametrize("kernel", [(1, 1), (3, 3)])
def test_equal_filters_give_equal_bits(net, kernel):
    weight = net.constant(np.repeat(net.rng.standard_normal((1, 64, *kernel)), 40, axis=0))
    y = sym.Convolution(net.input(1, 64, 13, 13), weight, kernel=kernel, num_filter=40, no_bias=True)
    found = net.load(y)(**net.feeds)
    assert (found == found[:, :1]).all()


@built
def test_concatenations_are_written_in_place(net):
    x = sym.relu(net.conv(net.input(2, 3, 16, 16), 3, 32))
    for channels in (32, 64, 96):
        x = sym.Concat(x, net.conv(sym.relu(net.batch_norm(x, channels)), channels, 32))
    model = net.load(x)
    steps = plan_of(model, net.feeds)["steps"]
    assert [step["engine"] for step in steps if step["op"] == "concat"] == ["view"] * 3
    assert_matches_reference(model, net.feeds)


def assert_codes_match(model, feeds):
    """The sums are exact, so only a rounding tie can differ from NumPy's run of the same int8 graph."""
    reference = model.optimize_for("REFERENCE")
    nudged = ({name: x + np.float32(step) for name, x in feeds.items()} for step in (0, -1e-6, 1e-6))
    (found,), expected = model.run(feeds), np.concatenate([reference.run(each) for each in nudged])
    assert_close([found], expected[:1], tolerance=0.02)
    # A tie in the input moves every result of its window, so it may go either way.
    assert np.mean(np.abs(found - expected).min(axis=0) > 1e-4 * np.abs(expected).max()) < 0.02


def with_a_reader(net, y, threads):
    """So that the layer writes codes, and each output shows one of them."""
    model = net.load(sym.Pooling(y, kernel=(1, 1)), threads=threads)
    filters = model(**net.feeds).shape[1]
    reader = sym.Convolution(
        y, net.constant(np.eye(filters)[..., None, None]), kernel=(1, 1), num_filter=filters, no_bias=True
    )
    return dnnlfuse.quantize_net(
        net.load(reader, threads=threads), calib_data=net.feeds, quantize_mode="full"
    )


@without_vnni
@pytest.mark.parametrize("writes_codes", [False, True])
@pytest.mark.parametrize("seed", range(36))
def test_int8_convolution(seed, writes_codes):
    fixed = {"kernel": (1, 1), "stride": (1, 1)} if seed % 4 == 0 else {}
    net, y, threads = random_conv(seed, (1, 3, 6, 16, 44), (8, 17, 32, 40), **fixed)
    if writes_codes:
        model = with_a_reader(net, y, threads)
    else:
        model = dnnlfuse.quantize_net(
            net.load(y, threads=threads), calib_data=net.feeds, quantize_mode="full"
        )
    assert kernels(model, net.feeds)[:1] in (["direct_int8"], ["winograd_int8"])
    assert_codes_match(model, net.feeds)


@without_vnni
@pytest.mark.parametrize("seed", range(18))
def test_int8_winograd(seed):
    geometry = {"kernel": (3, 3), "stride": (1, 1), "dilate": (1, 1)}
    net, y, threads = random_conv(seed, (64, 80), (61, 64), size=(14, 15, 17, 22), **geometry)
    model = with_a_reader(net, y, threads)
    assert kernels(model, net.feeds) in (["winograd_int8", "direct_int8"], ["winograd_int8", "bands"])
    assert_codes_match(model, net.feeds)


def on_codes(build, op, inputs, weight, **attrs):
    """A layer whose scales are all 1, so that its results are its sums."""
    x, one, zero = build.input(*inputs.shape), build.constant(1, "float32"), build.constant(0, "int32")
    build.feeds["x0"] = inputs.astype(np.float32)
    x = build("dequantize", build("quantize", x, one, zero, dtype="uint8"), one, zero)
    return build.model(build(op, x, build("dequantize", build.constant(weight, "int8"), one, zero), **attrs))


@without_vnni
@pytest.mark.parametrize(("channels", "side", "tile"), [(224, 30, 4), (240, 30, 3), (256, 10, 2)])
def test_int8_winograd_is_exact_at_the_extremes(channels, side, tile):
    """Beyond 228 channels, the largest tile could overflow."""
    build = Sketch()
    weight = build.rng.integers(-64, 65, (64, channels, 3, 3))
    weight[0], weight[1], weight[2, 0::2], weight[2, 1::2], weight[2, channels // 2 :] = 64, -64, 127, -128, 0
    codes = 255 * build.rng.integers(0, 2, (1, channels, side, side))
    codes[:, :, :6] = 255
    model = on_codes(build, "conv", codes, weight)
    assert f"{tile} x {tile} tiles" in compute_steps(model, build.feeds)[-1]["detail"]
    windows = np.lib.stride_tricks.sliding_window_view(codes[0], (3, 3), axis=(1, 2))
    expected = np.tensordot(weight.astype(np.float64), windows, ([1, 2, 3], [0, 3, 4]))
    np.testing.assert_array_equal(model(codes)[0], expected.astype(np.float32))


@without_vnni
@pytest.mark.parametrize("seed", range(20))
def test_int8_depthwise(seed):
    net, y, threads = random_conv(seed, (16, 48), None, EPILOGUES[:2])
    model = with_a_reader(net, y, threads)
    assert kernels(model, net.feeds) == ["depthwise_int8", "direct_int8"]
    assert_codes_match(model, net.feeds)


@without_vnni
@pytest.mark.parametrize("largest", [0, 1, 5, 64, 127])
def test_sums_in_16_bits_cannot_overflow(largest):
    """For each filter, the two inputs that drive every product one way."""
    build = Sketch()
    weight = build.rng.integers(-largest, largest + 1, (20, 2052))
    weight[:2] = [[min(largest, 64)], [-min(largest, 64)]]
    weight[:, 1::2] *= np.where(np.abs(weight[:, ::2] + weight[:, 1::2]) > 128, -1, 1)
    codes = 255 * np.concatenate([weight > 0, weight < 0])
    model = on_codes(build, "fc", codes, weight)
    assert kernels(model, build.feeds) == ["direct_int8"]
    np.testing.assert_array_equal(model(codes), (codes.astype(np.int64) @ weight.T).astype(np.float32))


@built
@pytest.mark.parametrize("seed", range(2000, 2200))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    assert_matches_reference(graph.net.load(*graph.outputs), graph.net.feeds)


@built
def test_without_them_the_answers_are_the_same(net, monkeypatch):
    y = sym.relu(net.conv(sym.relu(net.conv(net.input(1, 3, 30, 30), 3, 32)), 32, 32))
    fast = net.load(y)
    monkeypatch.setenv(NATIVE_VARIABLE, "0")
    plain = net.load(y)
    assert (kernels(fast, net.feeds), kernels(plain, net.feeds)) == (["direct", "winograd"], [])
    assert_close(fast.run(net.feeds), plain.run(net.feeds), tolerance=1e-5)
