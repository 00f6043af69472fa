"""Free sizes stay free in an exported file, whatever computes with them."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close, read_case, shared_folders
from testkit.mxnet.operators import normal
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized
from testkit.onnx.round_trip import assert_file_answers, assert_round_trip, input_sizes

SHAPES = (2, 4, 6, 10), (1, 4, 12, 8), (3, 4, 10, 14)
ODD_SHAPES = (2, 4, 7, 9), (1, 4, 12, 5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("folder", shared_folders("faults/export"))
def test_outside_case(folder, tmp_path):
    source, feeds, _ = read_case(folder)
    model = dnnlfuse.load(source)
    model.run(feeds)
    model.save(path := tmp_path / "model.onnx")
    assert_file_answers(model, path, [feeds])
    for recorded in folder.glob("io*.npz"):
        with np.load(recorded) as arrays:
            found = run_unoptimized(path, {name: arrays[f"in:{name}"] for name in feeds})
            assert_close(found, [arrays[f"out:{at}"] for at in range(len(found))])


def side(net, x, axis):
    """As PyTorch's dynamo exporter reads a size."""
    return net("Squeeze", net("Shape", x, start=axis, end=axis + 1))


def same(op, mode, stride, **attrs):
    return lambda net, x: net(op, x, kernel_shape=(2, 3), strides=(stride,) * 2, auto_pad=mode, **attrs)


def resized(*operands, **attrs):
    return lambda net, x: net("Resize", x, None, *operands, **attrs)


FROM_ONNX = {
    "positions": lambda net, x: net("Range", 0, side(net, x, 3), 1),
    "chunks": lambda net, x: net("Split", x, axis=3, num_outputs=3, outputs=3),
    "instance-norm": lambda net, x: net("InstanceNormalization", x, net.random(4), net.random(4)),
    "group-norm": lambda net, x: net("GroupNormalization", x, net.random(4), net.random(4), num_groups=2),
    **{
        f"{op}-{mode}-{stride}": same(op, mode, stride)
        for op in ("MaxPool", "AveragePool", "LpPool")
        for mode, stride in (("SAME_UPPER", 1), ("SAME_LOWER", 2), ("SAME_UPPER", 5))
    },
    "counted-pads": same("AveragePool", "SAME_LOWER", 5, count_include_pad=1),
    "dilated-mean": lambda net, x: net("AveragePool", x, kernel_shape=(2, 2), dilations=(2, 3)),
    "same-deconv": lambda net, x: net(
        "ConvTranspose", x, net.random(4, 2, 3, 3), strides=(2, 2), auto_pad="SAME_UPPER"
    ),
    "pad-to-multiple": lambda net, x: net(
        "Pad", x, net("Concat", [0] * 7, net("Mod", net("Neg", net("Shape", x, start=3)), [4]), axis=0)
    ),
    "wrap": lambda net, x: net("Pad", x, [0, 0, 1, 2, 0, 0, 3, -1], mode="wrap"),
    "crop-or-pad": lambda net, x: net("CenterCropPad", x, [9, 6], axes=(2, 3)),
    "half-of-top": lambda net, x: net("TopK", x, net("Div", net("Shape", x, start=3), [2]), outputs=2),
    "triangle": lambda net, x: net("Trilu", x, net("Sub", side(net, x, 3), side(net, x, 2)), upper=0),
    "one-hot": lambda net, x: net("OneHot", net("ArgMax", x, axis=3), side(net, x, 3), [0.5, 2.0], axis=1),
    "einsum": lambda net, x: net("Einsum", x, x, equation="bchw,bdhw->bcd"),
    "last-maximum": lambda net, x: net("ArgMax", net("Round", x), axis=2, select_last_index=1),
    "hardmax": lambda net, x: net("Hardmax", x, axis=2),
    "reverse-sum": lambda net, x: net("CumSum", x, 2, exclusive=1, reverse=1),
    "backwards": lambda net, x: net("Slice", x, [-6], [-100], [3], [-2]),
    "cubic": resized([1.0, 1.0, 2.0, 1.5], mode="cubic"),
    "antialias": resized(None, [4, 3], mode="linear", antialias=1, axes=(2, 3)),
    "grid": lambda net, x: net(
        "GridSample", x, net("Transpose", net("Slice", x, [0], [2], [1]), perm=(0, 2, 3, 1))
    ),
    "unpool": lambda net, x: net(
        "MaxUnpool",
        *net("MaxPool", x, kernel_shape=(2, 2), strides=(2, 2), outputs=2),
        net("Shape", x),
        kernel_shape=(2, 2),
        strides=(2, 2),
    ),
}


def loaded(net, outputs):
    return dnnlfuse.load(
        net.proto(*([outputs] if isinstance(outputs, str) else outputs)), backend="REFERENCE"
    )


@pytest.mark.parametrize("case", FROM_ONNX)
def test_onnx_operator(case):
    net = OnnxNet(opset=21)
    model = loaded(net, FROM_ONNX[case](net, net.input(*ODD_SHAPES[0])))
    assert_round_trip(model, *({"x0": normal(*shape)} for shape in ODD_SHAPES))


@pytest.mark.parametrize(("op", "attrs"), [("SpaceToDepth", {}), ("DepthToSpace", {"mode": "CRD"})])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_blocks_of_pixels(op, attrs, dtype):
    net = OnnxNet()
    model = loaded(net, net(op, net.input(*SHAPES[0], dtype=dtype), blocksize=2, **attrs))
    assert_round_trip(model, *({"x0": (9 * normal(*shape)).astype(dtype)} for shape in SHAPES))


def test_upsample_of_opset_9():
    net = OnnxNet(opset=9)
    model = loaded(net, net("Upsample", net.input(*SHAPES[0]), [1.0, 1.0, 2.0, 3.0]))
    assert_round_trip(model, *({"x0": normal(*shape)} for shape in ODD_SHAPES))


X = sym.Variable("x")
PIXELS = sym.transpose(X, axes=(0, 2, 3, 1))
BYTES = sym.Cast(sym._mul_scalar(sym.sigmoid(PIXELS), scalar=255), dtype="uint8")
LENGTHS = sym._plus_scalar(sym.zeros_like(sym.sum(X, axis=(1, 2, 3))), scalar=3)
FROM_MXNET = {
    "instance-norm": sym.InstanceNorm(X, sym.Variable("gamma"), sym.Variable("beta")),
    "group-norm": sym.GroupNorm(X, sym.Variable("gamma"), sym.Variable("beta"), num_groups=4),
    "adaptive-pool": sym._contrib_AdaptiveAvgPooling2D(X, output_size=(3, 6)),
    "scaled-resize": sym._contrib_BilinearResize2D(X, scale_height=1.7, scale_width=0.6),
    "shorter-side": sym._image_resize(PIXELS, size=(6,), keep_ratio=True),
    "bytes": sym._image_resize(BYTES, size=(11, 4)),
    "nearest": sym._image_resize(BYTES, size=(11, 4), interp=0),
    "area": sym._image_resize(PIXELS, size=(3, 4), interp=3),
    "priors": sym._contrib_MultiBoxPrior(X, sizes=(0.2, 0.7), ratios=(1, 2), clip=True),
    "last-steps": sym.SequenceLast(X, LENGTHS, use_sequence_length=True, axis=1),
    "masked-steps": sym.SequenceMask(X, LENGTHS, use_sequence_length=True, axis=1),
    "diagonal": sym.diag(X, k=-1, axis1=2, axis2=3),
    "dot": sym.dot(X, sym.transpose(X)),
    "flow": sym.BilinearSampler(
        X, sym.GridGenerator(sym.slice_axis(X, axis=1, begin=0, end=2), transform_type="warp")
    ),
    "repeated-positions": sym._contrib_arange_like(X, repeat=3),
    "roll": sym._np_roll(X, shift=11, axis=3),
}


@pytest.mark.parametrize("case", FROM_MXNET)
def test_mxnet_operator(case):
    params = {"gamma": normal(4), "beta": normal(4, seed=1)} if "norm" in case else {}
    model = dnnlfuse.load(FROM_MXNET[case], params, backend="REFERENCE")
    assert_round_trip(model, *({"x": normal(*shape)} for shape in ODD_SHAPES))


def test_a_recurrent_layer_takes_fed_states_of_any_batch():
    layer = sym.RNN(X, sym.Variable("packed"), sym.Variable("state"), mode="gru", state_size=3, num_layers=2)
    model = dnnlfuse.load(layer, {"packed": normal(9 * (5 + 3 + 2) + 9 * (3 + 3 + 2))})
    assert_round_trip(
        model,
        *({"x": normal(steps, batch, 5), "state": normal(2, batch, 3)} for steps, batch in ((4, 2), (7, 1))),
    )


def test_a_squeeze_without_axes_drops_just_the_units_of_each_call():
    net = OnnxNet()
    squeezed = net("Squeeze", net("ReduceMean", net.input(2, 4, 7), axes=[1]))
    model = loaded(net, [net("Softmax", net("Unsqueeze", squeezed, [-1]), axis=0), squeezed])
    assert_round_trip(
        model, *({"x0": normal(*shape)} for shape in ((2, 4, 7), (1, 4, 7), (3, 2, 1), (1, 2, 1)))
    )


def test_only_the_sizes_that_a_node_needs_are_fixed_and_that_is_said_once(tmp_path):
    net, path = OnnxNet(), tmp_path / "model.onnx"
    operands = net.input(5, 2, 3), net.input(1, 6, 3), net.input(1, 6, 6)
    model = loaded(net, net("RNN", *operands, hidden_size=6, name="cell"))
    with pytest.raises(dnnlfuse.Error, match=r"shapes="):
        model.save(path)
    assert not path.exists()
    with pytest.warns(UserWarning, match=r"node 'cell'.*takes only") as warned:
        model.save(path, shapes={name: feed.shape for name, feed in net.feeds.items()})
    assert len(warned) == 1
    assert [size for sizes in input_sizes(path) for size in sizes if isinstance(size, int)] == [6]
    assert_file_answers(model, path, [net.feeds, {**net.feeds, "x0": normal(8, 1, 3)}])
