import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.onednn import leak
from dnnlfuse.onednn.platform import Platform, loaded_platform
from testkit.checks import assert_matches_reference, compute_steps, plan_of, relative_error

needs_bf16 = pytest.mark.skipif(not loaded_platform().has_bf16, reason="this CPU has no bf16 instructions")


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
