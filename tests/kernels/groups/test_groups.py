"""Chains that join in one step: runs, sums under a norm, gates and bands. And those that must stay apart."""

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close, compute_steps, groups, plan_of, refusals
from testkit.kernels.native import built, eager_native_kernels
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

pytestmark = [built, pytest.mark.int8]  # The int8 runs also reach the other vector width.


@pytest.fixture(autouse=True)
def _eager():
    with eager_native_kernels(bands=True):
        yield


@pytest.fixture
def net():
    return OnnxNet()


def test_a_run_with_branches_comparisons_and_casts_is_one_pass(net):
    x, y, counts = net.input(3, 70, 41), net.input(41), net.fed(net.rng.integers(-3, 3, (3, 70, 41)))
    shared = net("Mul", x, y)
    is_odd = net("Not", net("Equal", net("Mul", counts, counts), 4))
    chosen = net(
        "Where", net("And", is_odd, net("Less", shared, x)), net("Tanh", shared), net("Cast", counts, to=1)
    )
    assert len(compute_steps(net.check(net("Add", chosen, shared)), net.feeds)) == 1


def test_a_value_that_is_needed_elsewhere_ends_a_run(net):
    x = net.input(9, 100)
    shared = net("Exp", x, name="shared")
    model = net.check(net("Where", net("Less", shared, x, name="less"), shared, x, name="where"), shared)
    assert groups(model, net.feeds) == ["shared", "less+where"]


def test_a_run_too_long_for_one_program_takes_several(net):
    y = x = net.input(5, 33)
    for _ in range(30):
        y = net("Where", net("Less", y, net.random(33)), net("Add", y, x), y)
    assert 1 < len(steps := compute_steps(net.check(y), net.feeds)) < 15
    assert {step["engine"] for step in steps} == {"native"}


@pytest.mark.parametrize("is_sum_read", [False, True])
@pytest.mark.parametrize("other", [(2, 5, 19), (1, 5, 19), (19,)])
def test_an_add_and_its_norm_are_one_step(net, other, is_sum_read):
    total = net("Add", net.input(2, 5, 19), net.input(*other), name="add")
    normal = net("LayerNormalization", total, net.random(19), net.random(19), name="norm")
    assert groups(net.check(normal, *[total] * is_sum_read), net.feeds) == ["add+norm"]


def test_an_add_that_broadcasts_along_a_middle_axis_stays_apart(net):
    total = net("Add", net.input(2, 5, 19), net.input(2, 1, 19), name="add")
    model = net.check(net("LayerNormalization", total, net.random(19), name="norm"))
    assert groups(model, net.feeds) == ["add", "norm"]
    assert "broadcasts" in refusals(model, net.feeds)["norm"]


def test_an_add_that_is_read_before_its_norm_stays_apart(net):
    total = net("Add", net.input(5, 19), net.input(5, 19), name="add")
    early = net("Softmax", total, name="early")
    model = net.check(early, net("LayerNormalization", total, net.random(19), name="norm"))
    assert "'early' reads it first" in refusals(model, net.feeds)["norm"]


def test_embeddings_and_their_norm_are_one_step_that_checks_its_ids(net):
    words, places = net.fed(net.rng.integers(-50, 50, (3, 7))), net.fed(np.arange(7))
    total = net(
        "Add",
        net("Gather", net.random(50, 19), words),
        net("Gather", net.random(9, 19), places, name="places"),
    )
    model = net.check(net("LayerNormalization", total, net.random(19)))
    assert len(compute_steps(model, net.feeds)) == 1
    with pytest.raises(dnnlfuse.InputError, match=r"'places'.*index 9 is outside its table of 9"):
        model.run(net.feeds | {places: np.arange(3, 10)})


@pytest.mark.parametrize("rows", [1, 50, 300])
@pytest.mark.parametrize("is_gate_first", [True, False])
def test_the_two_layers_of_a_gated_mlp_are_one_step(net, rows, is_gate_first):
    x = net.input(rows, 300)
    layers = [net("MatMul", x, net.random(300, 70, scale=0.05)) for _ in range(2)]
    gate, up = layers if is_gate_first else layers[::-1]
    model = net.check(net("Mul", net("Mul", gate, net("Sigmoid", gate)), up))
    assert [step["impl"].split(":")[0] for step in compute_steps(model, net.feeds)] == ["gated"]


def test_a_layer_whose_result_is_returned_is_no_part_of_a_gate(net):
    x = net.input(5, 30)
    gate, up = (net("MatMul", x, net.random(30, 70)) for _ in range(2))
    model = net.check(net("Mul", net("Relu", gate), up, name="product"), up)
    assert "is a graph output" in refusals(model, net.feeds)["product"]


def excited(net, kernel=1, gates=(3, 300, 1, 1)):
    scaled = net("Mul", net.input(*gates), net.input(3, 300, 5, 7), name="scale")
    return net("Conv", scaled, net.random(20, 300, kernel, kernel), name="conv")


def test_a_pointwise_layer_scales_its_own_channels(net):
    assert groups(net.check(excited(net)), net.feeds) == ["scale+conv"]


@pytest.mark.parametrize("form", [{"kernel": 3}, {"gates": (3, 1, 5, 7)}, {"gates": (300, 1, 1)}], ids=str)
def test_other_scalings_stay_apart(net, form):
    model = net.check(excited(net, **form))
    assert groups(model, net.feeds) == ["scale", "conv"]
    assert "kernel" not in form or "it is not pointwise" in refusals(model, net.feeds)["conv"]


def block(net, x, middle, stride=1, pads=(1, 1, 1, 1), **window):
    wide = net("Relu", net("Conv", x, net.random(200, 16, 1, 1, scale=0.2), net.random(200)))
    window |= {"strides": (stride, stride), "pads": pads}
    if middle == "Conv":
        y = net("Conv", wide, net.random(200, 1, 3, 3), group=200, **window)
    else:
        y = net(middle, wide, kernel_shape=(3, 3), **window)
    return net("Conv", net("Tanh", y) if middle == "Conv" else y, net.random(16, 200, 1, 1, scale=0.1)), wide


@pytest.mark.parametrize("threads", [1, 3, 64])
@pytest.mark.parametrize(
    "form",
    [
        {"middle": "Conv"},
        {"middle": "Conv", "stride": 2, "pads": (0, 0, 1, 1)},
        {"middle": "Conv", "stride": 4, "pads": (7, 0, 9, 2)},
        {"middle": "Conv", "dilations": (3, 1)},
        {"middle": "MaxPool", "stride": 2},
        {"middle": "AveragePool"},
    ],
    ids=str,
)
def test_expand_slide_and_project_run_on_bands(net, form, threads):
    proto = net.proto(block(net, net.input(2, 16, 29, 60), **form)[0])
    model = dnnlfuse.load(proto, threads=threads)
    for shape in [(2, 16, 29, 60), (1, 16, 40, 33), (3, 16, 8, 90)]:
        feeds = {"x0": net.rng.standard_normal(shape, "f4")}
        assert_close(model.run(feeds), run_unoptimized(proto, feeds), 1e-5)
        assert [step["impl"].split(":")[0] for step in compute_steps(model, feeds)] == ["bands"]


def test_a_stem_and_blocks_with_a_residual_run_on_bands_and_write_the_output(net):
    x = net("Relu", net("Conv", net.input(1, 3, 70, 80), net.random(16, 3, 3, 3), strides=(2, 2)))
    x = net("MaxPool", x, kernel_shape=(2, 2))
    y = block(net, net("Add", block(net, x, "Conv")[0], x), "Conv", stride=2)[0]
    steps = plan_of(net.check(y), net.feeds)["steps"]
    assert [step["detail"].split(" on ")[0].count(",") for step in steps] == [2, 6]


def test_a_band_that_is_needed_whole_stays_apart(net):
    model = net.check(*block(net, net.input(1, 16, 20, 20), "Conv"))
    assert len(compute_steps(model, net.feeds)) == 2
    assert "is a graph output" in refusals(model, net.feeds)["conv2"]


@pytest.mark.parametrize("switch", ["CONV_OPT", "NONE"])
def test_the_switches_keep_layers_apart(net, monkeypatch, switch):
    monkeypatch.setenv(f"MXNET_DISABLE_ONEDNN_{switch}", "1")
    proto = net.proto(block(net, net.input(1, 16, 20, 20), "Conv")[0], excited(net))
    model = dnnlfuse.load(proto, backend="NONE" if switch == "NONE" else None)
    assert all("+" not in group for group in groups(model, net.feeds))
