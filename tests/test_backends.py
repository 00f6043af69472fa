import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_matches_reference, compute_steps, groups, refusals

FUSED = ["conv+bn+add+relu", "fc+sum+tanh", "bn2+relu2"]
UNFUSED = ["conv", "bn", "add", "relu", "fc", "sum", "tanh", "bn2", "relu2"]


@pytest.fixture
def network(net):
    x = net.input(2, 8, 4, 4)
    y = net.batch_norm(net.conv(x, 8, 8, name="conv"), 8, name="bn")
    y = net.fc(sym.relu(sym.elemwise_add(y, x, name="add"), name="relu"), 128, 8, name="fc")
    y = sym.tanh(sym.elemwise_add(y, net.input(2, 8, name="skip"), name="sum"), name="tanh")
    return y, sym.relu(net.batch_norm(y, 8, name="bn2"), name="relu2")


@pytest.mark.parametrize("name", ["ONEDNN", "MKLDNN", "DNNLFUSE", "ONEDNN_QUANTIZE", "MKLDNN_QUANTIZE", None])
def test_these_backends_fuse(net, network, name):
    assert groups(net.load(*network, backend=name), net.feeds) == FUSED


@pytest.mark.parametrize(("name", "engine"), [("NONE", "onednn"), ("REFERENCE", "numpy")])
def test_these_backends_do_not(net, network, name, engine):
    fused = net.load(*network)
    steps = [step for step in compute_steps(fused.optimize_for(name), net.feeds) if step["op"] != "reshape"]
    assert [(step["nodes"], step["engine"]) for step in steps] == [([node], engine) for node in UNFUSED]
    assert groups(fused, net.feeds) == FUSED


def test_the_environment_decides_unless_a_backend_is_given(net, network, monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
    assert groups(net.load(*network), net.feeds) == UNFUSED
    assert groups(net.load(*network, backend="ONEDNN"), net.feeds) == FUSED
    monkeypatch.setenv("MXNET_MKLDNN_ENABLED", "0")
    assert net.load(*network).backend == "REFERENCE"


def test_a_mistyped_backend_lists_the_valid_names(net, network, monkeypatch):
    with pytest.raises(dnnlfuse.InputError, match=r"ONEDN'.*ONEDNN, MKLDNN.*REFERENCE"):
        net.load(*network).optimize_for("ONEDN")
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "MKL")
    with pytest.raises(dnnlfuse.InputError, match="MXNET_SUBGRAPH_BACKEND='MKL'"):
        net.load(*network)


@pytest.mark.parametrize("library", ["ONEDNN", "MKLDNN"])
@pytest.mark.parametrize(
    ("switch", "group", "refused"),
    [
        ("CONV_OPT", "conv", "bn"),
        ("FUSE_CONV_BN", "conv", "bn"),
        ("FUSE_CONV_SUM", "conv+bn", "add"),
        ("FUSE_CONV_RELU", "conv+bn+add", "relu"),
        ("FC_OPT", "fc", "sum"),
        ("FC_SUM", "fc", "sum"),
        ("FUSE_FC_ELTWISE", "fc+sum", "tanh"),
        ("BN_RELU_OPT", "bn2", "relu2"),
        ("FUSE_BN_RELU", "bn2", "relu2"),
    ],
)
def test_a_switch_cuts_its_link(net, network, monkeypatch, library, switch, group, refused):
    variable = f"MXNET_DISABLE_{library}_{switch}"
    monkeypatch.setenv(variable, "0")
    assert groups(net.load(*network), net.feeds) == FUSED
    monkeypatch.setenv(variable, "1")
    model = net.load(*network)
    assert group in groups(model, net.feeds)
    assert variable in refusals(model, net.feeds)[refused]
    assert_matches_reference(model, net.feeds)
