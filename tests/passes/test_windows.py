"""Pads that become padding, pools that move, and pixels that are never computed."""

import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.backends import Backend
from dnnlfuse.onednn.platform import ANY_PLATFORM
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.strides import skip_discarded_pixels
from testkit.checks import assert_matches_reference, compute_steps, relative_error
from testkit.graphs.canonical import Sketch
from testkit.onnx.nets import OnnxNet


def ops(model, feeds):
    return [step["op"] for step in compute_steps(model, feeds)]


def conv(net, x, kernel=(3, 3), **attrs):
    weight = net.random(8, 8 // attrs.get("group", 1), *kernel, scale=0.2)
    return net("Conv", x, weight, net.random(8), **attrs)


@pytest.mark.parametrize("value", [None, -0.0])
@pytest.mark.parametrize("widths", [(0, 1, 2, 0), (1, 1, 0, 1)])
@pytest.mark.parametrize(
    "attrs",
    [{}, {"pads": (1, 0, 0, 1), "strides": (2, 3)}, {"dilations": (2, 1)}, {"group": 8}, {"kernel": (5, 2)}],
    ids=str,
)
def test_zeros_around_an_image_become_padding(attrs, widths, value):
    net = OnnxNet()
    padded = net("Pad", net.input(2, 8, 7, 9), [0, 0, *widths[:2], 0, 0, *widths[2:]], value)
    assert ops(net.check(conv(net, padded, **attrs)), net.feeds) == ["conv"]


@pytest.mark.parametrize(
    ("channels", "widths", "value", "mode", "attrs"),
    [
        (8, [0, 0, 1, 1] * 2, 0.5, "constant", {}),
        (8, [0, 0, 1, 1] * 2, None, "reflect", {}),
        (8, [0, 0, 1, 1] * 2, None, "edge", {}),
        (8, [0, 0, -1, 1] * 2, None, "constant", {}),
        (8, [0, 0, 0, 0, 0, 0, 0, 3], None, "constant", {}),
        (8, [1, 0, 1, 1] * 2, None, "constant", {}),
        (6, [0, 1, 1, 1] * 2, None, "constant", {}),
        (8, [0, 0, 1, 0, 0, 0, 0, 1], None, "constant", {"auto_pad": "SAME_UPPER", "strides": (2, 2)}),
    ],
)
def test_any_other_pad_stays(channels, widths, value, mode, attrs):
    net = OnnxNet()
    padded = net("Pad", net.input(1, channels, 7, 8), widths, value, mode=mode)
    assert len(ops(net.check(conv(net, padded, **attrs)), net.feeds)) > 1


def test_a_padded_image_that_is_an_output_survives(net):
    padded = sym.pad(net.input(1, 8, 5, 6), mode="constant", pad_width=(0, 0, 0, 0, 1, 2, 0, 1))
    assert_matches_reference(net.load(net.conv(padded, 8, 8), padded), net.feeds)


HALVING = {"kernel_shape": (2, 2), "strides": (2, 2)}


@pytest.mark.parametrize(
    ("layer", "op", "pool", "moves"),
    [
        ({}, "AveragePool", HALVING, True),
        ({"group": 2}, "AveragePool", {"kernel_shape": (3, 2), "strides": (2, 3), "dilations": (1, 2)}, True),
        ({}, "GlobalAveragePool", {}, True),
        ({}, "MaxPool", HALVING, False),
        ({}, "AveragePool", {**HALVING, "pads": (1,) * 4, "count_include_pad": 1}, False),
        ({}, "AveragePool", {**HALVING, "ceil_mode": 1}, False),
        ({}, "AveragePool", {"kernel_shape": (2, 2)}, False),
        ({"kernel": (1, 3)}, "AveragePool", HALVING, False),
        ({"pads": (1,) * 4}, "AveragePool", HALVING, False),
        ({"strides": (2, 2)}, "AveragePool", HALVING, False),
    ],
)
def test_an_average_goes_before_a_pointwise_convolution(layer, op, pool, moves):
    net = OnnxNet(19)
    result = net(op, conv(net, net.input(2, 8, 13, 11), **{"kernel": (1, 1), **layer}), **pool)
    assert (ops(net.check(result), net.feeds)[-1] == "conv") == moves


def test_a_convolution_with_another_reader_stays_before_its_pool(net):
    inner = net.conv(net.input(1, 8, 8, 8), 8, 8, (1, 1))
    model = net.load(sym.Pooling(inner, kernel=(2, 2), stride=(2, 2), pool_type="avg"), inner)
    assert_matches_reference(model, net.feeds)
    assert ops(model, net.feeds) == ["conv", "pool"]


def residual_block(size=(17, 20), first=(), last=(), kernel=(1, 1), between="relu", addend=None):
    """A block whose result a strided convolution reads. Returns the sketch, its result and the block's."""
    build = Sketch()
    x = build.input(2, 8, *size)
    wide = build("conv", x, build.random(8, 8, 3, 3, scale=0.2), **{"pads": ((1, 1),) * 2, **dict(first)})
    block = build("conv", build("relu", wide), build.random(8, 8, 1, 1), build.random(8))
    block = build("add", block, build.input(*(block.shape if addend is None else addend)))
    block = build(between, block, **({"axis": -1} if between == "softmax" else {}))
    return (
        build,
        build("conv", block, build.random(8, 8, *kernel), **{"strides": (2, 2), **dict(last)}),
        block,
    )


def first_size(build, *outputs):
    """Of the first convolution's result after the pass, with the model's numbers checked."""
    model = build.model(*outputs)
    assert_matches_reference(model, build.feeds)
    graph = skip_discarded_pixels(build.graph(*outputs), PassContext(Backend("ONEDNN"), ANY_PLATFORM))
    return next(node for node in graph.nodes if node.op == "conv").output.shape[2:]


@pytest.mark.parametrize(
    ("form", "size"),
    [
        ({}, (9, 10)),
        ({"last": {"strides": (1, 3)}}, (17, 7)),
        ({"first": {"pads": ((0, 2), (3, 0)), "dilations": (2, 3)}}, (8, 9)),
        ({"first": {"pads": "same_lower", "strides": (2, 1)}}, (5, 10)),
        *(({"addend": shape}, (9, 10)) for shape in [(), (20,), (17, 1), (8, 1, 1), (2, 1, 17, 20)]),
        ({"size": (1, 65)}, (1, 33)),
    ],
    ids=str,
)
def test_pixels_that_a_stride_discards_are_not_computed(form, size):
    build, result, _ = residual_block(**form)
    assert first_size(build, result) == size


@pytest.mark.parametrize(
    "form", [{"kernel": (1, 2)}, {"last": {"pads": ((1, 0), (0, 0))}}, {"between": "softmax"}], ids=str
)
def test_pixels_that_matter_are_computed(form):
    build, result, _ = residual_block(**form)
    assert first_size(build, result) == (17, 20)


@pytest.mark.parametrize(("strides", "size"), [(None, (17, 20)), ((3, 3), (17, 20)), ((2, 2), (9, 10))])
def test_every_reader_must_discard_the_same_pixels(strides, size):
    build, result, block = residual_block()
    other = build("conv", block, build.random(4, 8, 1, 1), strides=strides) if strides else block
    assert first_size(build, result, other) == size


@pytest.mark.int8
@pytest.mark.parametrize("size", [(16, 16), (17, 23), (9, 40)])
@pytest.mark.parametrize("first", [{}, {"num_group": 16}, {"dilate": (2, 2), "pad": (2, 2)}], ids=str)
def test_int8_layers_skip_pixels_too(net, first, size):
    x = net.conv(net.input(2, 16, *size), 16, 16)
    block = sym.elemwise_add(net.conv(sym.relu(net.conv(x, 16, 16, **first)), 16, 16, (1, 1)), x)
    model = net.load(net.conv(sym.relu(block), 16, 16, (1, 1), stride=(2, 2)))
    small = dnnlfuse.quantize_net(model, calib_data=net.feeds, quantize_mode="full")
    assert {step["precision"] for step in compute_steps(small, net.feeds) if step["op"] == "conv"} == {"int8"}
    [found], [expected] = small.run(net.feeds), small.optimize_for("REFERENCE").run(net.feeds)
    assert relative_error(found, expected) < 0.003


@pytest.mark.int8
def test_codes_pass_through_added_removed_and_swapped_axes(net):
    x = sym.squeeze(net.conv(net.input(2, 16, 1, 40), 16, 16), axis=2)
    x = sym.expand_dims(sym.swapaxes(x, dim1=1, dim2=2), axis=3)
    model = net.load(net.conv(x, 40, 16))
    small = dnnlfuse.quantize_net(model, calib_data=net.feeds, quantize_mode="full")
    assert ops(small, net.feeds) == ["quantize", "conv", "conv"]
    assert relative_error(small(**net.feeds), model(**net.feeds)) < 0.03


@pytest.mark.parametrize(
    ("attrs", "folds"),
    [
        ({}, True),
        ({"strides": (2, 3)}, True),
        ({"pads": (1, 0, 0, 1), "count_include_pad": 1}, True),
        ({"pads": (1, 0, 0, 1)}, False),
        ({"strides": (2, 3), "ceil_mode": 1}, False),
    ],
    ids=str,
)
def test_zeros_around_an_image_count_in_an_average(attrs, folds):
    net = OnnxNet()
    padded = net("Pad", net.input(2, 8, 7, 9), [0, 0, 1, 1, 0, 0, 1, 0])
    model = net.check(net("AveragePool", padded, kernel_shape=(3, 3), **attrs))
    assert ("pad" not in ops(model, net.feeds)) == folds
