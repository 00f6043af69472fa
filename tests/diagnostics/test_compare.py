"""`compare` must blame the layer that is at fault, and no other."""

import math

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.cli.resnet import SeededResNet
from dnnlfuse.diagnostics import compare, comparison
from dnnlfuse.runtime import context
from testkit.onnx.nets import OnnxNet

IMAGES = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
ROUNDING = 1e-5


@pytest.fixture(scope="module")
def resnet():
    network = SeededResNet()
    network.model = dnnlfuse.load(network.symbol, network.params)
    return network


def errors(report, kind="own_error"):
    return {layer["node"]: layer[kind] for layer in report.to_dict()["layers"]}


def assert_blames_only(report, node, noise=ROUNDING):
    own = errors(report)
    assert report.to_dict()["worst"] == node
    assert own.pop(node) > 5 * noise
    assert max(own.values()) < noise


def uneven_net(net):
    """Its channels differ so much in size that quantization rescales them, in a residual stream too."""

    def uneven(x):
        gamma = net.constant(np.geomspace(0.05, 3, 16))
        zeros, ones = net.constant(np.zeros(16)), net.constant(np.ones(16))
        return sym.BatchNorm(x, gamma, zeros, zeros, ones, fix_gamma=False)

    x = sym.relu(uneven(net.conv(net.input(8, 3, 8, 8), 3, 16, name="stem")))
    y = sym.relu(uneven(net.conv(sym.relu(uneven(x)), 16, 16, name="inner")))
    x = sym.relu(x + uneven(net.conv(y, 16, 16, name="outer")))
    x = sym.relu(uneven(net.conv(x, 16, 16, name="last")))
    x = sym.relu(uneven(net.fc(sym.Pooling(x, global_pool=True, pool_type="avg"), 16, 16, name="hidden")))
    return net.fc(x, 16, 10, name="fc")


@pytest.mark.parametrize(
    ("parameter", "layer"),
    [("s2b1_weight", "s2b1"), ("s3a_skip_bn_gamma", "s3a_skip"), ("s1a2_bn_beta", "s1a2")],
)
def test_a_fault_planted_in_one_layer_of_a_resnet_is_found(resnet, parameter, layer):
    faulty = dnnlfuse.load(resnet.symbol, resnet.params | {parameter: resnet.params[parameter] * 1.2})
    report = compare(resnet.model, faulty, IMAGES)
    assert_blames_only(report, layer)
    accumulated = errors(report, "accumulated_error")
    assert len(accumulated) == 23
    assert accumulated["s1a1"] < ROUNDING < min(accumulated["s4b2"], report.output_errors["fc_output"])
    assert f"Worst layer: {layer}," in str(report)


def test_a_fault_planted_in_a_fused_kernel_is_found_against_the_reference(net, monkeypatch):
    """It strikes only while BatchNorm and ReLU are fused, so watching must not undo the fusion."""
    x = net.input(1, 8, 6, 6)
    for name in "abc":
        x = sym.relu(net.batch_norm(net.conv(x, 8, 8, name=name), 8))
    bind = context.Context.__init__

    def skipping_b(self, schedule, target):
        bind(self, schedule, target)
        self._arena[:] = 0
        names = [[origin.name for origin in step.origins] for step in schedule.steps if step.call]
        pairs = zip(names, self.step_calls, strict=True)
        self.calls = [call for nodes, call in pairs if not (len(nodes) == 3 and nodes[0] == "b")]

    assert max(errors(compare(net.load(x), feeds=net.feeds)).values()) < ROUNDING
    monkeypatch.setattr(context.Context, "__init__", skipping_b)
    assert_blames_only(compare(net.load(x), feeds=net.feeds), "b")


def test_the_errors_are_those_of_the_arithmetic(net):
    y = net.fc(net.fc(net.input(3, 4), 4, 5, name="first", no_bias=True), 5, 6, name="second", no_bias=True)
    doubled = dnnlfuse.load(y, {name: 2 * weight for name, weight in net.params.items()})
    report = compare(net.load(y), doubled, net.feeds)
    assert errors(report) == pytest.approx({"first": 1, "second": 1})
    assert errors(report, "accumulated_error") == pytest.approx({"first": 1, "second": 3})


def test_a_nan_is_blamed_on_the_layer_that_made_it(net):
    y = net.fc(net.fc(net.fc(net.input(3, 4), 4, 4), 4, 4, name="spoilt"), 4, 4)
    spoilt = dnnlfuse.load(y, net.params | {"constant3": np.float32([0, np.nan, 0, 0])}, check_finite=True)
    report = compare(net.load(y), spoilt, net.feeds)
    assert_blames_only(report, "spoilt")
    assert errors(report)["spoilt"] == math.inf


@pytest.mark.int8
@pytest.mark.parametrize("suffix", [".dnnlfuse", ".onnx"])
def test_a_rescaled_channel_is_no_error(net, tmp_path, monkeypatch, suffix):
    model = net.load(uneven_net(net))
    dnnlfuse.quantize_net(model, calib_data=net.feeds).save(tmp_path / f"int8{suffix}")
    int8 = dnnlfuse.load(tmp_path / f"int8{suffix}")
    for report in (compare(model, int8, net.feeds), compare(int8, model, net.feeds)):
        names = {name for layer in report.layers for name in (layer.node, layer.counterpart)}
        assert names >= {"stem", "inner", "outer", "last", "hidden", "fc"}
        assert not report.notes
        assert 1e-3 < max(errors(report).values()) < 0.03
        assert max(errors(report, "accumulated_error").values()) < 0.05
    monkeypatch.setattr(comparison, "channel_gains", lambda *_: ({}, []))
    assert max(errors(compare(model, int8, net.feeds)).values()) > 0.2


@pytest.mark.int8
def test_a_smoothed_channel_is_no_error(net):
    x = net.input(4, 12, 32)
    x = sym.LayerNorm(x, net.constant([30, *[1] * 31]), net.constant(np.zeros(32)))
    x = sym.relu(net.fc(x, 32, 48, flatten=False, name="up"))
    model = net.load(net.fc(x, 48, 32, flatten=False, name="down"))
    own = errors(compare(model, dnnlfuse.quantize_net(model, calib_data=net.feeds), net.feeds))
    assert 1e-3 < own["up"] < 0.04
    assert 1e-3 < own["down"] < 0.04


@pytest.mark.int8
def test_a_fault_stands_out_from_the_noise_of_int8(net):
    y = uneven_net(net)
    weight = next(name for name, array in reversed(net.params.items()) if array.ndim == 4)
    faulty = dnnlfuse.load(y, net.params | {weight: net.params[weight].transpose(1, 0, 2, 3)})
    int8 = dnnlfuse.quantize_net(faulty, calib_data=net.feeds)
    assert compare(net.load(y), int8, net.feeds).worst == "last"


def test_a_saved_model_is_its_source(net, tmp_path):
    model = net.load(uneven_net(net))
    model.save(tmp_path / "same.dnnlfuse")
    report = compare(model, dnnlfuse.load(tmp_path / "same.dnnlfuse"), shapes=net.shapes)
    assert set(errors(report, "accumulated_error").values()) == {0}
    assert "Every layer gives the same result." in str(report)


def test_an_export_with_other_names_is_paired_by_structure(net, tmp_path):
    import onnx

    model = net.load(uneven_net(net))
    model.save(tmp_path / "net.onnx")
    proto = onnx.load(tmp_path / "net.onnx")
    outer = next(node for node in proto.graph.node if node.name == "outer")
    weight = next(tensor for tensor in proto.graph.initializer if tensor.name == outer.input[1])
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.5, weight.name))
    for index, node in enumerate(proto.graph.node):
        node.name = f"{node.op_type}_{index}"
        node.input[:] = ["pixels" if name == "data" else name for name in node.input]
    proto.graph.input[0].name = "pixels"
    report = compare(model, dnnlfuse.load(proto), net.feeds)
    assert_blames_only(report, outer.name)
    assert [layer.counterpart for layer in report.layers] == list(errors(compare(model, feeds=net.feeds)))


def test_layers_that_are_planned_during_the_call_are_compared():
    def staged(factor):
        net = OnnxNet()
        early = net("MatMul", net.input(2, 12), net.random(12, 12))
        folded = net("Reshape", early, net.fed(np.array([4, 6])))
        late = net("Tanh", net("MatMul", folded, net.random(6, 3, scale=factor), name="late"))
        return dnnlfuse.load(net.proto(late)), net.feeds

    assert_blames_only(compare(staged(0.1)[0], *staged(0.2)), "late")


@pytest.mark.parametrize("fill", [-1e4, np.finfo(np.float32).min])
def test_a_mask_does_not_hide_a_fault_in_the_scores(fill):
    def attention(scale):
        net = OnnxNet()
        scores = net("MatMul", net.input(3, 4), net.random(4, 3, scale=scale), name="scores")
        weights = net("Softmax", net("Add", scores, net.fed(np.float32([0, 0, fill]))))
        return dnnlfuse.load(net.proto(weights)), net.feeds

    assert max(errors(compare(attention(1)[0], *attention(2))).values()) == pytest.approx(1)


def test_codes_are_not_held_against_the_values_whose_name_they_keep():
    plain, coded = OnnxNet(), OnnxNet()
    codes, ids = np.arange(12, dtype=np.uint8).reshape(4, 3), np.array([3, 1])
    rows = plain("Gather", codes * np.float32(0.5), plain.fed(ids), name="rows")
    coded_rows = coded("DequantizeLinear", coded("Gather", codes, coded.fed(ids), name="rows"), 0.5)
    models = [dnnlfuse.load(net.proto(net("Tanh", x))) for net, x in ((plain, rows), (coded, coded_rows))]
    assert max(errors(compare(*models, plain.feeds)).values()) < ROUNDING


def test_models_with_different_inputs_are_refused(net):
    one = net.load(sym.relu(net.input(2, name="a")))
    with pytest.raises(dnnlfuse.InputError, match="different inputs"):
        compare(one, net.load(net.input(2, name="b") + net.input(2, name="c")), {"a": [1, 2]})
    with pytest.raises(dnnlfuse.InputError, match="feeds="):
        compare(one, {"a": [1, 2]})
