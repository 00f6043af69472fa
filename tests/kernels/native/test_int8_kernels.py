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

pytestmark = [pytest.mark.int8, pytest.mark.skipif(not native(), reason="the C kernels are not built")]


def linear(build, y, gain, offset):
    return build("add_scalar", build("mul_scalar", y, scalar=gain), scalar=offset)


def hard_swish(build, y):
    return build("hard_swish", y, alpha=1 / 6, beta=0.5)


def as_codes(build, x, scale=1 / 32, zero_point=120):
    parameters = build.constant(scale, "float32"), build.constant(zero_point, "int32")
    return build("dequantize", build("quantize", x, *parameters, dtype="uint8"), *parameters)


EPILOGUES = {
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
    choose_tile(monkeypatch, None)
    with guarded_buffers():
        yield


def choose_tile(monkeypatch, tile):
    def chosen(plan, layer, options):
        return next((each for each in options if each.tile == tile), None)

    monkeypatch.setattr(costs, "fastest_tiling", chosen)


def conv(build, shape, filters, kernel, **attrs):
    """Depthwise, if no filters are given."""
    channels = shape[1]
    weight = build.rng.standard_normal((filters or channels, channels if filters else 1, *kernel))
    weight /= np.sqrt(weight[0].size)
    scales = weight_scales(weight, per_channel=True, paired=bool(filters))
    stored = (
        build.constant(np.round(weight / scales[:, None, None, None]), "int8"),
        build.constant(scales, "float32"),
        build.constant(np.zeros(len(scales)), "int32"),
    )
    operands = as_codes(build, build.input(*shape)), build("dequantize", *stored, axis=0)
    return build("conv", *operands, build.random(len(scales)), groups=1 if filters else channels, **attrs)


def check(build, y, kernel, writes_codes=False, threads=2):
    """Returns the layer's step. Its sums are exact, so only a rounding tie can give another code."""
    for feed in build.feeds.values():
        feed[...] = np.round(feed * 32) / 32  # So that no input is a tie.
    model = build.model(as_codes(build, y) if writes_codes else y, threads=threads)
    (step,) = (each for each in compute_steps(model, build.feeds) if each["op"] in ("conv", "fc"))
    if step["precision"] != "int8":
        pytest.skip("a fault of oneDNN keeps this layer in float")
    assert step["impl"] == f"{kernel}:{native().isa}" or f"{kernel} on bands" in step["detail"]
    (found,), (expected,) = model.run(build.feeds), model.optimize_for("REFERENCE").run(build.feeds)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=0.032 if writes_codes else 2e-5)
    assert np.mean(np.abs(found - expected) > 1e-3) < 0.01
    return step


@pytest.mark.parametrize("writes_codes", [False, True])
@pytest.mark.parametrize("filters", [8, 48, 56])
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
        size, strides, dilations = two_of(1, 2, 3, 5), two_of(1, 1, 2, 3), two_of(1, 1, 2)
    pads = tuple(two_of(*range(side)) for side in size)
    shape = pick((1, 2)), pick((2, 3, 8, 16, 24, 42, 64)), *two_of(9, 10, 33, 70)
    filters = pick((1, 8, 16, 17, 24, 48, 70)) if kernel == "direct_int8" else None
    y = conv(build, shape, filters, size, strides=strides, dilations=dilations, pads=pads)
    check(build, y, kernel, writes_codes=pick((False, True)), threads=pick((1, 2, 5)))


@pytest.mark.parametrize("channels", [16, 48, 64])
@pytest.mark.parametrize("tile", [2, 3, 4])
def test_each_winograd_tile(monkeypatch, tile, channels):
    choose_tile(monkeypatch, tile)
    build = Sketch()
    check(build, conv(build, (2, channels, 14, 17), 40, (3, 3), pads=((1, 1), (1, 1))), "winograd_int8")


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
