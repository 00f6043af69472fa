"""An error or a warning names the real cause, and its way out works."""

import ast
import errno
import json
import re
import shlex
import tempfile
import warnings

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.cli import main
from testkit.mxnet.checkpoints import SYMBOL, write_files
from testkit.onnx.nets import OnnxNet


@pytest.fixture
def model(checkpoint, tmp_path):
    return dnnlfuse.load(write_files(tmp_path, checkpoint.files()))


@pytest.mark.parametrize(
    "line", ["explain", "bench", "run", "run --input x.npy", "quantize --calib x.npy --output q.dnnlfuse"]
)
def test_a_command_on_a_symbol_without_its_parameters(checkpoint, tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(write_files(tmp_path, {SYMBOL: checkpoint.text.encode()}))
    np.save("x.npy", checkpoint.feeds["data"])
    command, *flags = line.split()
    assert main([command, SYMBOL, *flags]) != 0
    assert "No parameter file was given or found" in capsys.readouterr().err


def test_calibrating_a_symbol_without_its_parameters(checkpoint, tmp_path):
    model = dnnlfuse.load(write_files(tmp_path, {SYMBOL: checkpoint.text.encode()}))
    with pytest.raises(dnnlfuse.InputError, match="No parameter file was given or found"):
        dnnlfuse.quantize_net(model, calib_data=checkpoint.feeds["data"])


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((2, 6, 6, 3), "looks channels-last: transpose(0, 3, 1, 2) gives (2, 3, 6, 6)"),
        ((6, 6, 3), "transpose(2, 0, 1)[None] gives (1, 3, 6, 6)"),
        ((3, 6, 6), "lack its batch axis"),
        ((1, 3, 20, 20), "accepts, for example, 'data' (1, 3, 6, 6)"),
    ],
)
def test_a_wrong_shape_gets_one_that_fits(model, shape, advice):
    for use in (model, lambda x: dnnlfuse.quantize_net(model, calib_data=x)):
        with pytest.raises(dnnlfuse.InputError, match=re.escape(advice)):
            use(np.ones(shape))


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
@pytest.mark.parametrize("token", [50, -51])
def test_a_token_outside_the_table(backend, token):
    net = OnnxNet()
    y = net("Gather", net.random(50, 8), net.fed(np.array([[3, token]])), name="words")
    with pytest.raises(dnnlfuse.InputError, match=f"'words'.*{token} is outside its table of 50.*tokenizer"):
        dnnlfuse.load(net.proto(y), backend=backend).run(net.feeds)


def advised_outputs(attempt):
    with pytest.raises(dnnlfuse.UnsupportedError) as refusal:
        attempt()
    return ast.literal_eval(re.search(r"outputs=(\[.*\])", str(refusal.value))[1])


def test_where_to_cut_a_symbol(net, tmp_path):
    scores = net.fc(net.input(2, 4), 4, 3, name="scores")
    document = json.loads(sym.exp(sym.sin(sym.relu(sym.sin(scores)))).tojson().replace('"sin"', '"Novel"'))
    (path := tmp_path / SYMBOL).write_text(json.dumps(document))
    outputs = advised_outputs(lambda: dnnlfuse.load(path, net.params))
    assert outputs == ["scores"]
    assert dnnlfuse.load(path, net.params, outputs=outputs)(**net.feeds).shape == (2, 3)


def test_the_command_gives_that_cut_as_flags(tmp_path, capsys):
    net = OnnxNet()
    left, right = (net("Relu", net.input(2, 2), name=name) for name in ("it's $HOME", "plain"))
    (path := tmp_path / "model.onnx").write_bytes(net.proto(net("Novel", left, right)).SerializeToString())
    assert main(["explain", str(path)]) == 1
    flags = shlex.split(re.search(r"before it with (.*)\.$", capsys.readouterr().err)[1])
    assert flags == ["--outputs", "it's $HOME", "--outputs", "plain"]
    assert main(["explain", str(path), *flags]) == 0


@pytest.mark.parametrize(
    "refused",
    [
        lambda net, x: net("com.example:Unknown", x),
        # This form is refused only once the shapes are known.
        lambda net, x: net(
            "AveragePool", x, kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1, count_include_pad=1
        ),
    ],
)
def test_where_to_cut_an_onnx_model(refused):
    net = OnnxNet(19)
    proto = net.proto(refused(net, net("Tanh", net("Relu", net.input(1, 6, 6)), name="features")))
    outputs = advised_outputs(lambda: dnnlfuse.load(proto).run(net.feeds))
    assert outputs == ["features"]
    assert dnnlfuse.load(proto, outputs=outputs).run(net.feeds)[0].shape == (1, 6, 6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exclude_layers": ["fc"]}, "'fc': it is excluded"),
        ({"quantize_mode": "smart"}, "'fc': it is too small"),
        ({"max_error": 0}, "max_error is met only"),
    ],
)
def test_quantizing_no_layer_warns(net, options, cause):
    model = net.load(net.fc(net.input(4, 8), 8, 8, name="fc"))
    with pytest.warns(UserWarning, match=f"no layer was quantized.*{cause}"):
        dnnlfuse.quantize_net(model, calib_data=net.feeds, **options)


def test_a_model_that_has_no_layer_for_int8_warns():
    for build, cause in [
        (lambda net: net("Relu", net.input(2, 4)), "no convolution"),
        (lambda net: net("Conv", net.input(1, 2, 4), net.input(3, 2, 1)), "weights are fed"),
        (lambda net: net("MatMul", net.input(2, 4, dtype=float), net.random(4, 4, dtype=float)), "float64"),
    ]:
        net = OnnxNet()
        with pytest.warns(UserWarning, match=f"no layer was quantized.*{cause}"):
            dnnlfuse.quantize_net(dnnlfuse.load(net.proto(build(net))), calib_data=net.feeds)


def test_batches_in_the_place_of_labels_warn(net):
    model, x = net.load(net.fc(net.input(4, 8), 8, 8)), net.feeds["data"]
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        dnnlfuse.quantize_net(model, calib_data=[(x, np.arange(4))] * 2)
        assert not told
        dnnlfuse.quantize_net(model, calib_data=[[x, x, x]] * 2)
    assert ["has 3 items, and the model takes 1" in str(each.message) for each in told] == [True]


def test_a_full_temporary_folder(net, monkeypatch):
    model = net.load(net.fc(net.input(4, 8), 8, 8))
    folder = tempfile.gettempdir()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: open("/dev/full", "w+b", **options))  # noqa: PTH123, SIM115
    with pytest.raises(dnnlfuse.InputError, match=f"{re.escape(folder)}: No space.*TMPDIR"):
        dnnlfuse.quantize_net(model, calib_data=net.feeds)


def test_an_error_of_the_callers_data_is_not_blamed_on_that_folder(net):
    def batches():
        raise OSError(errno.EIO, "the camera is off")
        yield

    with pytest.raises(OSError, match="camera"):
        dnnlfuse.quantize_net(net.load(net.fc(net.input(4, 8), 8, 8)), calib_data=batches())
