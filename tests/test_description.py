"""A model's inputs and outputs, and loading one that is in memory."""

import gzip
import io
import pickle

import numpy as np
import onnx
import onnx.parser
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.graph.output_types import refined_outputs
from dnnlfuse.model import program_of
from testkit.checks import assert_close
from testkit.onnx.described import described_feeds, described_model
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized


def listed(items):
    return [(item.name, item.dtype, item.shape) for item in items]


def test_an_onnx_model_gives_what_its_file_declares_after_saving_and_pickling_too(tmp_path):
    model = dnnlfuse.load(described_model())
    model.save(tmp_path / "saved.dnnlfuse")
    for each in (model, dnnlfuse.load(tmp_path / "saved.dnnlfuse"), pickle.loads(pickle.dumps(model))):
        assert listed(each.inputs) == [("x", "f4", ("batch", 3)), ("ids", "i8", (None,)), ("gain", "f4", ())]
        assert listed(each.outputs) == [
            ("y", "f4", ("batch", 3)),
            ("z", "f4", ("rows", "columns")),
            ("doubled", "i8", (None,)),
        ]


def test_an_inner_tensor_is_worked_out():
    assert listed(dnnlfuse.load(described_model(), outputs="scaled").outputs) == [
        ("scaled", "f4", ("batch", 3))
    ]


def test_only_sizes_that_hold_in_every_call_are_numbers():
    net = OnnxNet()
    x = net.input(2, 3, 20, 20)
    features = net("Conv", x, net.random(7, 3, 3, 3))
    clipped = net("Slice", features, [0], [4], [2])
    proto = net.proto(features, clipped, net("ArgMax", features, axis=1), net("NonZero", x))
    found = [(item.dtype, item.shape) for item in dnnlfuse.load(proto).outputs]
    free = (None, 7, None, None)
    assert found[:3] == [("f4", free), ("f4", free), ("i8", (None, 1, None, None))]
    assert found[3][1] is None


def test_a_size_that_a_branch_picks_is_no_number():
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        halved (float[n] x) => (float[m] y) <int64 long = {3}, float[1] one = {0}, float[2] two = {0, 0}> {
            is_long = Greater(length, long)
            length = Size(x)
            y = If(is_long) <
                then_branch = a () => (float[2] p) { p = Identity(two) },
                else_branch = b () => (float[1] q) { q = Identity(one) }>
        }""")
    assert refined_outputs(program_of(dnnlfuse.load(proto)).graph)[0].shape == ("m",)


def test_a_checkpoint_has_types_and_no_ranks(net):
    scores = net.fc(net.input(2, 4), 4, 3)
    model = net.load(sym.Group([scores, sym.Cast(scores, dtype="int32")]))
    assert listed(model.inputs) == [("data", "f4", None)]
    assert listed(model.outputs) == list(zip(model.output_names, ["f4", "i4"], [None, None], strict=True))


@pytest.fixture(params=[".onnx", ".dnnlfuse"])
def content(request, tmp_path):
    if request.param == ".onnx":
        return described_model().SerializeToString()
    dnnlfuse.load(described_model()).save(tmp_path / "saved.dnnlfuse")
    return (tmp_path / "saved.dnnlfuse").read_bytes()


def after_a_header(content):
    stream = io.BytesIO(b"header" + content)
    stream.seek(len(b"header"))
    return stream


def unzipping(content):
    return gzip.open(io.BytesIO(gzip.compress(content)))


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, io.BytesIO, after_a_header, unzipping])
def test_a_model_in_memory_loads(content, form):
    feeds = described_feeds()
    assert_close(dnnlfuse.load(form(content)).run(feeds), run_unoptimized(described_model(), feeds))


def test_an_open_file_finds_its_external_data_and_bytes_say_why_they_cannot(tmp_path):
    net, path = OnnxNet(), tmp_path / "model.onnx"
    output = net("MatMul", net.input(2, 40), net.random(40, 30))
    onnx.save(net.proto(output), path, save_as_external_data=True)
    with path.open("rb") as file:
        assert_close(dnnlfuse.load(file).run(net.feeds), run_unoptimized(net.proto(output), net.feeds))
        assert not file.closed
    with pytest.raises(dnnlfuse.FormatError, match="external; load the model by its path"):
        dnnlfuse.load(path.read_bytes())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty"),
        (b"model.onnx", "neither an ONNX nor a .dnnlfuse file"),
        (described_model().SerializeToString()[:60], "cut short"),
        (b"\x14\0\0\0ORTM" + bytes(20), "ONNX Runtime's own format"),
        (io.StringIO("text"), "mode 'rb'"),
        (io.BytesIO(), r"seek\(0\)"),
    ],
)
def test_what_is_no_model_is_refused_with_the_cause(source, message):
    with pytest.raises(dnnlfuse.Error, match=message):
        dnnlfuse.load(source)


def test_a_scalar_may_be_fed_as_one_element():
    feeds = described_feeds() | {"gain": np.float32([2])}
    assert_close(dnnlfuse.load(described_model()).run(feeds), run_unoptimized(described_model(), feeds))
