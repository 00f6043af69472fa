import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.onednn import leak
from dnnlfuse.onednn.platform import Platform, loaded_platform
from testkit.checks import assert_matches_reference, compute_steps, plan_of, relative_error
from testkit.kernels.native import built, eager_native_kernels
from testkit.onnx.nets import OnnxNet

needs_bf16 = pytest.mark.usefixtures("_bf16")


@pytest.fixture
def _bf16(monkeypatch):
    """With AVX-512 alone, oneDNN computes bf16 by other instructions."""
    if not loaded_platform().has_avx512:
        pytest.skip("oneDNN has no bf16 on this CPU")
    monkeypatch.setattr(Platform, "has_bf16", True)


def residual_net(net):
    x = sym.relu(net.conv(net.input(2, 3, 20, 20), 3, 32))
    x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    inner = sym.relu(net.batch_norm(net.conv(x, 32, 32), 32))
    x = sym.relu(net.conv(inner, 32, 32) + x)
    return x, net.fc(sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg"), 32, 10)


def assert_near_reference(model, feeds):
    for found, expected in zip(model.run(feeds), model.optimize_for("REFERENCE").run(feeds), strict=True):
        assert found.dtype == np.float32
        assert relative_error(found, expected) < 0.02


def test_a_cpu_without_bf16_says_so_and_runs_in_f32(net, monkeypatch):
    monkeypatch.setattr(Platform, "has_bf16", False)
    with pytest.warns(UserWarning, match="no bf16 .* runs in f32"):
        model = net.load(*residual_net(net), precision="bf16")
    assert {step["precision"] for step in compute_steps(model, net.feeds)} == {"f32"}
    assert_matches_reference(model, net.feeds)


@needs_bf16
def test_a_cnn_is_narrowed_once_and_stays_in_bf16(net):
    model = net.load(residual_net(net)[1], precision="bf16")
    assert {step["precision"] for step in compute_steps(model, net.feeds)} == {"bf16"}
    assert [step["op"] for step in plan_of(model, net.feeds)["steps"]].count("reorder") == 1
    assert_near_reference(model, net.feeds)


@needs_bf16
@pytest.mark.parametrize(
    "reader",
    [
        lambda x: sym.softmax(x, axis=1),
        lambda x: sym.transpose(x, axes=(0, 3, 1, 2)) * 2,
        lambda x: sym.slice(x, begin=(0, 1), end=(2, 30), step=(1, 7)),
        lambda x: sym.Concat(x, x, dim=1),
        lambda x: sym.max(x, axis=2),
        lambda x: x + x,
        lambda x: x,
    ],
)
def test_every_kind_of_reader_gets_floats_from_a_bf16_tensor(net, reader):
    pooled = sym.Pooling(net.conv(net.input(2, 16, 8, 8), 16, 32), kernel=(2, 2), stride=(2, 2))
    assert_near_reference(net.load(reader(pooled), precision="bf16"), net.feeds)


@needs_bf16
def test_a_strided_slice_is_taken_in_bf16(net):
    x = net.conv(net.input(1, 16, 8, 8), 16, 32)
    part = sym.slice(x, begin=(0, 0, 0, 0), end=(1, 32, 8, 8), step=(1, 1, 2, 2))
    model = net.load(net.conv(part, 32, 8), net.conv(x, 32, 8), precision="bf16")
    [copy] = [step for step in plan_of(model, net.feeds)["steps"] if step["detail"].startswith("strided to")]
    assert copy["precision"] == "bf16"
    assert_near_reference(model, net.feeds)


@needs_bf16
def test_inner_outputs_are_float32_and_bf16_is_not_saved(net, tmp_path):
    model = net.load(*residual_net(net), precision="bf16")
    assert_near_reference(model, net.feeds)
    model.save(tmp_path / "net.dnnlfuse")
    assert_matches_reference(dnnlfuse.load(tmp_path / "net.dnnlfuse"), net.feeds)


@needs_bf16
@pytest.mark.parametrize(
    ("shape", "kernel", "pad", "precision"),
    [
        ((1, 1, 1, 5, 9), (3, 3, 3), 1, "f32"),
        ((3, 21, 2, 2, 20), (1, 1, 1), 0, "f32"),
        ((1, 1, 5, 9), (3, 3), 3, "f32"),
        ((1, 1, 5, 9), (3, 3), 1, "bf16"),
    ],
)
def test_convolutions_that_onednn_can_get_wrong_stay_in_f32(net, shape, kernel, pad, precision):
    y = net.conv(net.input(*shape), shape[1], 3, kernel=kernel, pad=(pad,) * len(kernel))
    model = net.load(y, precision="bf16")
    assert [step["precision"] for step in compute_steps(model, net.feeds)] == [precision]
    assert_near_reference(model, net.feeds)


@needs_bf16
@pytest.mark.parametrize("channels", [3, 17])
def test_an_odd_last_channel_is_right_on_the_older_kernels(net, monkeypatch, channels):
    monkeypatch.setattr(leak, "compilations", leak.MOST_COMPILATIONS)
    y = net.conv(net.input(1, channels, 7, 30), channels, 3, kernel=(1, 1))
    model = net.load(y, precision="bf16")
    assert [step["precision"] for step in compute_steps(model, net.feeds)] == ["bf16"]
    assert_near_reference(model, net.feeds)


@built
@needs_bf16
def test_a_transformer_needs_no_conversion_between_its_layers():
    net = OnnxNet()

    def linear(x):
        return net("MatMul", x, net.random(32, 32, scale=0.2))

    def normal(x):
        return net("LayerNormalization", x, net.random(32), net.random(32))

    def heads(x, order=(0, 2, 1, 3)):
        return net("Transpose", net("Reshape", linear(x), [0, 0, 2, 16]), perm=order)

    x = normal(net.input(2, 40, 32))
    weights = net("Softmax", net("Mul", net("MatMul", heads(x), heads(x, (0, 2, 3, 1))), 0.1))
    attended = net("Transpose", net("MatMul", weights, heads(x)), perm=(0, 2, 1, 3))
    y = linear(normal(net("Add", linear(net("Reshape", attended, [0, 0, 32])), x)))
    with eager_native_kernels():
        model = dnnlfuse.load(net.proto(y), precision="bf16")
        steps = [step for step in plan_of(model, net.feeds)["steps"] if step["engine"] != "view"]
    assert [step["op"] for step in steps] == ["layer_norm", "fc", "attention", "fc", "layer_norm", "fc"]
    assert {step["precision"] for step in steps if step["op"] == "fc"} == {"bf16"}
    assert_near_reference(model, net.feeds)
