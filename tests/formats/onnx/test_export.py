"""Exported files pass ONNX's checker, and give our answers in ONNX Runtime and when loaded again.

`python -m fuzz.exports` exports every published model, and not only the smaller ones.
"""

from collections import Counter

import numpy as np
import onnx
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.cli.resnet import SeededResNet
from dnnlfuse.formats.onnx.export import assembly
from dnnlfuse.graph.input_shapes import propose_shapes
from dnnlfuse.model import program_of
from testkit.checks import assert_close, compute_steps, relative_error
from testkit.graphs import eltwise
from testkit.graphs.nets import Net
from testkit.models.published import published
from testkit.mxnet.operators import normal
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import onnxruntime, run_unoptimized
from testkit.onnx.round_trip import input_sizes

SMALLER = """deepfm gluon-mlp lenet-cpp lffd-head lstm-ptb mobileface-id-v1 mtcnn-lnet mtcnn-pnet
squeezenet-v1.1 three-input-dense"""
NO_ONNX_FORM = {"erfinv", "gamma", "log_gamma", "digamma"}
X = sym.Variable("x")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_exported(model, path, *all_feeds):
    onnx.checker.check_model(path, full_check=True)
    again = dnnlfuse.load(path)
    assert (again.input_names, again.output_names) == (model.input_names, model.output_names)
    for feeds in all_feeds:
        expected = model.run(feeds)
        for found in (run_unoptimized(path, feeds), again.run(feeds)):
            assert [output.dtype for output in found] == [output.dtype for output in expected]
            assert_close(found, expected)


@pytest.mark.skipif(not published(), reason="../shared/models is absent")
@pytest.mark.parametrize("name", SMALLER.split())
def test_published_model(name, path):
    entry = published()[name]
    model, feeds = dnnlfuse.load(entry.symbol, entry.params()), entry.feeds()
    if name == "gluon-mlp":  # It also takes a lower rank than it is fed.
        model.run(feeds)
    model.save(path)
    assert_exported(model, path, feeds)


@pytest.mark.parametrize(
    "row", {row.name: row for row, _ in eltwise.SPELLINGS}.values(), ids=lambda row: row.name
)
def test_eltwise_row(row, path):
    model = dnnlfuse.load(eltwise.apply(row, X, "node"), {})
    if row.name in NO_ONNX_FORM:
        with pytest.raises(dnnlfuse.UnsupportedError, match=r"node 'node'.*no ONNX form"):
            model.save(path)
    else:
        model.save(path)
        x = (
            np.linspace(0.1, 0.9, 17) + (row.name == "arccosh")
            if eltwise.needs_positive_input(row)
            else np.linspace(-3, 3, 13)
        )
        assert_exported(model, path, {"x": x.astype(np.float32)})


def pool(kind, kernel, stride, pad, **attrs):
    return sym.Pooling(X, pool_type=kind, kernel=(kernel,) * 2, stride=(stride,) * 2, pad=(pad,) * 2, **attrs)


ANY_SIZE = {
    **{
        f"{kind}-pool-{window}-{convention}-{counts}": pool(
            kind, *window, pooling_convention=convention, count_include_pad=counts
        )
        for kind, counts in (("max", True), ("sum", True), ("avg", True), ("avg", False))
        for window in ((3, 2, 1), (2, 2, 1), (2, 3, 0))
        for convention in ("valid", "full")
    },
    "merge": sym.Reshape(X, shape=(-3, -2)),
    "split": sym.Reshape(X, shape=(0, -4, -1, 2, 0, 0)),
    "reversed-rules": sym.Reshape(X, shape=(-1, 0), reverse=True),
    "flip": sym.reverse(X, axis=2),
    "slice": sym.slice(X, begin=(None, 1, 4), end=(None, -1, None), step=(1, 1, -2)),
    "crop": sym.slice_like(X, pool("max", 2, 2, 0), axes=(2, 3)),
    "repeat": sym.repeat(X, repeats=2, axis=2),
    "tile": sym.tile(X, reps=(2, 1, 3)),
    "upsample": sym.UpSampling(X, scale=3, sample_type="nearest"),
    "bilinear": sym._contrib_BilinearResize2D(X, height=5, width=13),
    "pad": sym.Pad(X, mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 3, 0)),
    "softmax-head": sym.SoftmaxOutput(X),
    "mean": sym.mean(X, axis=1, exclude=True),
    "argmax": sym.argmax(X, axis=2),
    "where": sym.where(sym._greater_scalar(X, scalar=0), X, sym.ones_like(X)),
    "take": sym.take(X, sym.sum(X, axis=(0, 1, 2)), axis=2),
    "positions": sym._contrib_arange_like(X, axis=3, start=2),
    "scaled": sym._contrib_div_sqrt_dim(X),
}


@pytest.mark.parametrize("case", ANY_SIZE)
def test_one_file_takes_other_sizes(case, path):
    model = dnnlfuse.load(ANY_SIZE[case], {})
    model.save(path, shapes={"x": (1, 4, 8, 8)})
    assert_exported(model, path, {"x": normal(2, 4, 7, 9)}, {"x": normal(1, 6, 12, 10)})


def test_ranks_and_channels_come_from_the_graph(path):
    net = Net()
    x = net.batch_norm(net.conv(net.input(2, 5, 9, 11), 5, 8), 8)
    model = net.load(net.fc(sym.Pooling(x, global_pool=True, pool_type="avg"), 8, 3))
    model.save(path)
    assert input_sizes(path) == [["data_0", 5, "data_2", "data_3"]]
    assert_exported(model, path, net.feeds, {"data": normal(3, 5, 4, 6)})


def test_proposal_finds_the_side_that_a_dense_layer_needs():
    net = Net()
    model = net.load(net.fc(net.conv(net.input(1, 2, 37, 37), 2, 1), 37 * 37, 3))
    assert propose_shapes(program_of(model).graph) == {"data": ((1, 2, 37, 37), (False, True, False, False))}


def test_a_refusal_leaves_the_older_file(path):
    path.write_bytes(b"older")
    with pytest.raises(dnnlfuse.UnsupportedError, match="node 'odd'"):
        dnnlfuse.load(sym.gamma(X, name="odd"), {}).save(path)
    with pytest.raises(dnnlfuse.InputError, match="no input 'y'"):
        dnnlfuse.load(sym.relu(X), {}).save(path, shapes={"y": (1,)})
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"older"]


@pytest.mark.parametrize("name", ["same", "a b/:\n'é\0", "x"])
def test_any_names(name, path):
    model = dnnlfuse.load(sym.Group([sym.tanh(sym.relu(X, name=name), name=name), X]), {})
    model.save(path)
    assert_exported(model, path, {"x": normal(5)})


def test_large_weights_go_beside_the_file(path, monkeypatch):
    monkeypatch.setattr(assembly, "LARGEST_FILE", 4000)
    net = Net()
    model = net.load(net.fc(net.fc(net.input(2, 33), 33, 50), 50, 70))
    model.save(path)
    assert path.stat().st_size < 4000 < next(path.parent.glob("model.onnx.*.data")).stat().st_size
    assert_exported(model, path, net.feeds)


def optimized_by_onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session, Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def test_int8_resnet(path):
    net, feeds = SeededResNet(), {"data": normal(2, 3, 64, 64)}
    model = dnnlfuse.quantize_net(dnnlfuse.load(net.symbol, net.params), calib_data=normal(8, 3, 64, 64))
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    again, (session, ops) = dnnlfuse.load(path), optimized_by_onnx_runtime(path)
    expected = model.run(feeds)
    assert_close(again.run(feeds), expected)
    # One sum that rounds the other way changes a code, and that spreads through the later layers.
    for found in (run_unoptimized(path, feeds), session.run(None, feeds)):
        assert relative_error(found[0], expected[0]) < 0.02
    # ONNX Runtime has no int8 kernel for the 8 convolutions that take a residual sum in float.
    assert (ops["QLinearConv"], ops["QGemm"]) == (12, 1)
    ours, theirs = (
        [(step["op"], step["precision"]) for step in compute_steps(m, feeds)] for m in (model, again)
    )
    assert ours == theirs


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("calib_mode", ["naive", "none"])
def test_int8_layer_gives_the_same_numbers(dtype, calib_mode, path):
    net = Net()
    model = net.load(net.fc(net.input(2, 5, 64), 64, 48, flatten=False))
    model = dnnlfuse.quantize_net(
        model,
        calib_data=net.feeds["data"],
        calib_mode=calib_mode,
        quantized_dtype=dtype,
        quantize_mode="full",
    )
    model.save(path, shapes=net.shapes)
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    assert_exported(model, path, net.feeds)


@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
def test_integer_products_stay_whole(op, path):
    net = OnnxNet()
    x = net.fed(net.rng.integers(0, 255, (1, 2, 5, 4), np.uint8))
    weight = net.rng.integers(0, 60, (4, 3) if op == "MatMulInteger" else (3, 2, 2, 2), np.uint8)
    model = dnnlfuse.load(net.proto(net(op, x, weight, np.uint8(7), np.uint8(30))))
    model.save(path)
    assert op in {node.op_type for node in onnx.load(path).graph.node}
    assert_exported(model, path, net.feeds)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"id_index": 0, "background_id": 1, "topk": 20},
        {"id_index": 0, "in_format": "center", "out_format": "center"},
    ],
)
def test_suppression(attrs, path):
    model = dnnlfuse.load(sym._contrib_box_nms(X, overlap_thresh=0.1, valid_thresh=-0.6, **attrs), {})
    model.save(path, shapes={"x": (1, 5, 6)})
    tables = [normal(*shape, 6) * 0.7 + (0, 0, 0, 0, 1, 1) for shape in ((3, 60), (1, 9))]
    for table in tables:
        table[..., :2] = np.round(table[..., :2] * (2, 10)) / (1, 10)  # Whole classes, and tied scores.
    assert_exported(
        model, path, *({"x": table.astype(np.float32)} for table in [*tables, np.full((1, 4, 6), -1)])
    )


def test_onnx_shape_arithmetic_stays_symbolic(path):
    net = OnnxNet()
    x = net(
        "MaxPool", net.input(2, 4, 7, 9), kernel_shape=(2, 2), strides=(2, 2), pads=(1, 1, 1, 1), ceil_mode=1
    )
    x = net("Resize", x, None, [1.0, 1.0, 2.0, 1.5], mode="linear")
    shape = net("Shape", x)
    batch = net("Unsqueeze", net("Gather", shape, 0), [0])
    flat = net(
        "Reshape",
        net("Slice", x, [1], net("Sub", net("Slice", shape, [3], [4]), [1]), [3]),
        net("Concat", batch, [-1], axis=0),
    )
    model = dnnlfuse.load(
        net.proto(
            flat, net("ConstantOfShape", shape), net("Expand", [1.0, 2.0], net("Concat", batch, [1], axis=0))
        )
    )
    model.save(path)
    assert_exported(model, path, net.feeds, {"x0": normal(3, 2, 10, 6)})


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 4), (2, 5), (2, 3), (3, 2)])
def test_same_padding_with_a_stride_that_skips_pixels(mode, kernel, stride, path):
    net = OnnxNet()
    weight = net.random(2, 3, kernel, kernel)
    y = net("Conv", net.input(1, 3, 20, 19), weight, strides=[stride] * 2, auto_pad=mode)
    model = dnnlfuse.load(net.proto(y))
    model.save(path)
    assert_exported(model, path, net.feeds, {"x0": normal(2, 3, 13, 22)})
