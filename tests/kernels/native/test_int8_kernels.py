"""Our int8 C kernels on either build, wherever they are right: their exact sums, and their post-ops."""

import random

import numpy as np
import pytest

from dnnlfuse.graph.weight_scales import weight_scales
from dnnlfuse.kernels.native import costs
from dnnlfuse.native.library import native
from testkit.checks import compute_steps
from testkit.graphs.canonical import Sketch
from testkit.kernels.guard_pages import guarded_buffers
from testkit.kernels.native import eager_native_kernels

pytestmark = [pytest.mark.int8, pytest.mark.skipif(not native(), reason="the C kernels are not built")]


def linear(build, y, gain, offset):
    return build("add_scalar", build("mul_scalar", y, scalar=gain), scalar=offset)


def hard_swish(build, y):
    return build("hard_swish", y, alpha=1 / 6, beta=0.5)


def as_codes(build, x, scale=1 / 32, zero_point=120):
    parameters = build.constant(scale, "float32"), build.constant(zero_point, "int32")
    return build("dequantize", build("quantize", x, *parameters, dtype="uint8"), *parameters)


def with_gains(build, y, low=0.5):
    gains = build.rng.uniform(low, 2, (y.shape[1], 1, 1))
    return build("add", build("mul", y, build.constant(gains, "float32")), build.random(y.shape[1], 1, 1))


EPILOGUES = {
    "hard_swish": hard_swish,
    "hard_swish, gains": lambda build, y: with_gains(build, hard_swish(build, y)),
    "clip, gains": lambda build, y: with_gains(build, build("clip", y, a_min=-0.5, a_max=1.0)),
    "relu, gains of either sign": lambda build, y: with_gains(build, build("relu", y), low=-2),
    "none": lambda build, y: y,
    "relu": lambda build, y: build("relu", y),
    "gelu": lambda build, y: build("gelu_erf", y),
    "hard_sigmoid": lambda build, y: build("hard_sigmoid", y, alpha=0.2, beta=0.5),
    "hard_swish, linear": lambda build, y: linear(build, hard_swish(build, y), 1.5, -0.3),
    "relu, linear": lambda build, y: linear(build, build("relu", y), -0.7, 0.2),
    "prelu": lambda build, y: build("prelu", y, build.random(y.shape[1], 1, 1)),
    "add, relu": lambda build, y: build("relu", build("add", y, build.input(*y.shape))),
    "add codes, gelu": lambda build, y: build(
        "gelu_erf", build("add", y, as_codes(build, build.input(*y.shape)))
    ),
    "relu, add": lambda build, y: build("add", build("relu", y), build.input(*y.shape)),
}


@pytest.fixture(autouse=True)
def _always_ours(monkeypatch):
    for rule in ("onednn_int8_is_slow", "direct_int8_is_faster", "depthwise_is_faster"):
        monkeypatch.setattr(costs, rule, lambda *_: True)
    monkeypatch.setattr(costs, "is_a_draw", lambda *_: False)
    choose_tile(monkeypatch, None)
    with guarded_buffers():
        yield


def choose_tile(monkeypatch, tile):
    def chosen(plan, layer, options):
        return next((each for each in options if each.tile == tile), None)

    monkeypatch.setattr(costs, "fastest_tiling", chosen)


def conv(build, x, filters, kernel, groups=1, **attrs):
    """On a tensor, or an input of that shape. Depthwise, if no filters are given."""
    x = build.input(*x) if isinstance(x, tuple) else x
    channels = x.shape[1]
    filters, groups = (filters, groups) if filters else (channels, channels)
    weight = build.rng.standard_normal((filters, channels // groups, *kernel))
    weight /= np.sqrt(weight[0].size)
    scales = weight_scales(weight, per_channel=True, paired=groups != channels or filters != channels)
    stored = (
        build.constant(np.round(weight / scales[:, None, None, None]), "int8"),
        build.constant(scales, "float32"),
        build.constant(np.zeros(len(scales)), "int32"),
    )
    operands = as_codes(build, x), build("dequantize", *stored, axis=0)
    return build("conv", *operands, build.random(len(scales)), groups=groups, **attrs)


def matching_model(build, y, writes_codes, threads=2):
    """Sums are exact, so only a rounding tie can give another code than NumPy's."""
    for feed in build.feeds.values():
        feed[...] = np.round(feed * 32) / 32  # So that no input is a tie.
    model = build.model(as_codes(build, y) if writes_codes else y, threads=threads)
    (found,), (expected,) = model.run(build.feeds), model.optimize_for("REFERENCE").run(build.feeds)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=0.032 if writes_codes else 2e-5)
    assert np.mean(np.abs(found - expected) > 1e-3) < 0.01
    return model


def kernels_of(model, build):
    steps = compute_steps(model, build.feeds)
    return [step["impl"].split(":")[0] for step in steps if step["op"] != "dequantize"]


def check(build, y, kernel, writes_codes=False, threads=2):
    """Returns the layer's step."""
    model = matching_model(build, y, writes_codes, threads)
    (step,) = (each for each in compute_steps(model, build.feeds) if each["op"] in ("conv", "fc"))
    if step["precision"] != "int8":
        pytest.skip("a fault of oneDNN keeps this layer in float")
    assert step["impl"] == f"{kernel}:{native().isa}" or f"{kernel} on bands" in step["detail"]
    return step


@pytest.mark.parametrize("writes_codes", [False, True])
@pytest.mark.parametrize("filters", [8, 56, 112])
@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("kernel", ["direct_int8", "winograd_int8", "depthwise_int8"])
def test_each_kernel_carries_each_epilogue(monkeypatch, kernel, epilogue, filters, writes_codes):
    choose_tile(monkeypatch, 4 if kernel == "winograd_int8" else None)
    build = Sketch()
    channels, filters = (filters, None) if kernel == "depthwise_int8" else (16, filters)
    layer = conv(build, (2, channels, 7, 9), filters, (3, 3))
    step = check(build, EPILOGUES[epilogue](build, layer), kernel, writes_codes)
    assert ("quantize" in step["post_ops"]) == writes_codes
    assert bool(step["post_ops"]) == (writes_codes or epilogue != "none")


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kernel", ["direct_int8", "depthwise_int8"])
def test_any_geometry(kernel, seed):
    pick, build = random.Random(seed).choice, Sketch(seed)

    def two_of(*options):
        return pick(options), pick(options)

    if seed % 2:
        side, stride = pick((1, 3, 5)), pick((1, 2))
        size, strides, dilations = (side, side), (stride, stride), (1, 1)
    else:
        size, strides, dilations = two_of(1, 2, 3, 4, 5, 9), two_of(1, 1, 2, 3), two_of(1, 1, 2)
    pads = tuple(two_of(*range(side)) for side in size)
    shape = pick((1, 2)), pick((2, 3, 8, 16, 24, 42, 64)), *two_of(17, 18, 33, 70)
    filters = pick((1, 8, 16, 17, 24, 48, 70, 128)) if kernel == "direct_int8" else None
    y = conv(build, shape, filters, size, strides=strides, dilations=dilations, pads=pads)
    check(build, y, kernel, writes_codes=pick((False, True)), threads=pick((1, 2, 5)))


@pytest.mark.parametrize(("groups", "filters"), [(2, 64), (2, 160), (4, 16), (8, 96), (3, 30)])
@pytest.mark.parametrize("side", [1, 3])
def test_groups(groups, filters, side):
    build = Sketch()
    y = conv(build, (2, 48, 9, 10), filters, (side, side), groups)
    check(build, build("relu", y), "direct_int8", writes_codes=True)


@pytest.mark.parametrize(("channels", "each"), [(3, 2), (8, 4), (13, 3), (24, 2)])
def test_several_filters_for_each_channel(channels, each):
    build = Sketch()
    y = conv(build, (2, channels, 9, 21), channels * each, (3, 3), channels, pads=((1, 1), (1, 1)))
    check(build, y, "depthwise_int8", writes_codes=True)


@pytest.mark.parametrize("width", [70, 451])
@pytest.mark.parametrize(("channels", "side", "stride"), [(3, 3, 2), (3, 7, 2), (4, 4, 4), (3, 5, 1)])
def test_a_first_layer_reads_planes(channels, side, stride, width):
    build = Sketch()
    x, pads = build.input(2, channels, 11, 2 * width), ((side // 2, side // 2),) * 2
    y = conv(build, x, 72, (side, side), strides=(stride, stride), pads=pads)
    model = matching_model(build, y, writes_codes=False)
    assert kernels_of(model, build) == ["encode", "direct_int8"]
    assert compute_steps(model, build.feeds)[0]["detail"].startswith("abcd")


@pytest.mark.parametrize("channels", [5, 32, 600])
@pytest.mark.parametrize("source", ["whole", "gated", "every other"])
def test_gains_and_gates_are_applied_as_codes_are_made(source, channels):
    build = Sketch()
    wide = channels * (2 if source == "every other" else 1)
    x = build("conv", build.input(2, 8, 6, 7), build.random(wide, 8, 1, 1))
    if source == "gated":
        x = build("mul", x, build.input(2, channels, 1, 1))
    elif source == "every other":
        x = build("slice", x, axes=(1,), bounds=((1, wide, 2),))
    model = matching_model(build, conv(build, with_gains(build, x), None, (1, 1)), writes_codes=True)
    assert kernels_of(model, build)[1:] == ["encode", "depthwise_int8"]


@pytest.mark.parametrize("channels", [5, 40, 100])
@pytest.mark.parametrize("pool", ["max_pool", "avg_pool"])
def test_pooling_goes_from_codes_to_codes(pool, channels):
    build = Sketch()
    x = as_codes(build, conv(build, (2, 8, 9, 10), channels, (1, 1)))
    y = build(pool, x, kernel=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1)))
    model = matching_model(build, with_gains(build, y) if pool == "avg_pool" else y, writes_codes=True)
    assert kernels_of(model, build)[1:] == ["direct_int8", "pooling"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_a_block_runs_on_bands(side, stride, threads):
    build, pads = Sketch(), ((side // 2, side // 2),) * 2
    wide = build("relu", conv(build, (2, 16, 29, 70), 112, (1, 1)))
    y = conv(build, wide, None, (side, side), strides=(stride, stride), pads=pads)
    with eager_native_kernels(bands=True):
        model = matching_model(build, conv(build, hard_swish(build, y), 24, (1, 1)), True, threads)
        details = [step["detail"] for step in compute_steps(model, build.feeds)]
    assert any("direct_int8, depthwise_int8, direct_int8 on bands" in detail for detail in details)


def test_a_sum_too_large_for_32_bits_gives_the_last_code():
    build = Sketch()
    y = build("mul_scalar", conv(build, (1, 16, 8, 9), 64, (1, 1)), scalar=1e12)
    check(build, y, "direct_int8", writes_codes=True)


@pytest.mark.parametrize("channels", [16, 48, 64])
@pytest.mark.parametrize("tile", [2, 3, 4])
def test_each_winograd_tile(monkeypatch, tile, channels):
    choose_tile(monkeypatch, tile)
    build = Sketch()
    check(build, conv(build, (2, channels, 14, 17), 104, (3, 3), pads=((1, 1), (1, 1))), "winograd_int8")


@pytest.mark.parametrize("rows", [1, 5, 13, 80])
@pytest.mark.parametrize("largest", [0, 1, 5, 20, 64, 127])
def test_products_are_exact_with_runs_and_without(largest, rows):
    """Small weights have runs. The rows are the inputs that drive each product of a filter one way."""
    build = Sketch()
    weight = build.rng.integers(-largest, largest + 1, (40, 2052))
    weight[32:34] = [[min(largest, 64)], [-min(largest, 64)]]
    weight[:, 1::2] *= np.where(np.abs(weight[:, ::2] + weight[:, 1::2]) > 128, -1, 1)
    codes = 255 * np.concatenate([weight > 0, weight < 0])[:rows]
    stored = build.constant(weight, "int8"), build.constant(1, "float32"), build.constant(0, "int32")
    x = as_codes(build, build.input(*codes.shape), scale=1, zero_point=7)
    model = build.model(build("fc", x, build("dequantize", *stored)))
    assert compute_steps(model, build.feeds)[-1]["impl"].startswith("direct_int8")
    np.testing.assert_array_equal(model(codes - 7), ((codes - 7) @ weight.T).astype(np.float32))
