import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.graph.operators.custom import REGISTERED
from dnnlfuse.model import program_of


def pickled(model):
    return pickle.loads(pickle.dumps(model))


@pytest.fixture
def output(net):
    return net.conv(sym.relu(net.batch_norm(net.conv(net.input(2, 16, 9, 9), 16, 32), 32)), 32, 16)


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
@pytest.mark.parametrize("int8", [False, True])
def test_a_copy_of_a_used_model_gives_the_same_answers(net, output, duplicate, int8):
    model, x = net.load(output), net.feeds["data"]
    if int8:
        model = dnnlfuse.quantize_net(model, calib_data=x)
    expected, twin = model(x), duplicate(model)
    np.testing.assert_array_equal(twin(x), expected)
    assert twin.explain(net.shapes).to_dict() == model.explain(net.shapes).to_dict()
    assert twin.quantization_report == model.quantization_report
    assert (twin.quantization_report is not None) == int8


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
def test_options_travel_with_the_model(net, output, monkeypatch):
    monkeypatch.setenv("MXNET_DISABLE_ONEDNN_FUSE_CONV_RELU", "1")
    model = net.load(output, backend="NONE", threads=3, precision="bf16")
    content = pickle.dumps(model)
    monkeypatch.delenv("MXNET_DISABLE_ONEDNN_FUSE_CONV_RELU")
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert program_of(pickle.loads(content)).settings == program_of(model).settings


def test_a_default_thread_count_is_the_receivers(net, output, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    content = pickle.dumps(net.load(output).optimize_for("NONE"))
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert program_of(pickle.loads(content)).settings.threads == 5


def test_a_custom_operator_is_registered_by_the_receiver(tmp_path):
    path = tmp_path / "net-symbol.json"
    path.write_text(
        '{"nodes": [{"op": "null", "name": "x"}, {"op": "twice", "name": "y", "inputs": [[0, 0]]}],'
        '"heads": [[1, 0]]}'
    )
    with mock.patch.dict(REGISTERED):
        dnnlfuse.register_operator("twice", lambda x: 2 * x)
        content = pickle.dumps(dnnlfuse.load(path))
        assert pickle.loads(content)([1, 2]).tolist() == [2, 4]
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"pickled model.*register_operator\('twice'"):
        pickle.loads(content)
