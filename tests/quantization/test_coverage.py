"""What is quantized besides convolutions and products, and what is left in float on purpose."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import dnnlfuse
from dnnlfuse import quantize_net, sym
from testkit.checks import compute_steps
from testkit.graphs.nets import Net
from testkit.kernels.native import built
from testkit.onnx.nets import OnnxNet
from testkit.onnx.quantized import assert_same_everywhere, precisions, worst_error


@pytest.fixture
def net():
    return OnnxNet()


def body(net, name, inputs=(), before=(), after=()):
    """A layer of that name on `state`, or else on the model's first input."""
    x = "state" if inputs else "x0"
    nodes = [
        helper.make_node("MatMul", [x, net.random(16, 16, scale=0.25)], [f"{name}:0"], name),
        helper.make_node("Tanh", [f"{name}:0"], [f"{name}:1"]),
    ]
    declared = [helper.make_tensor_value_info(*item, None) for item in inputs]
    nodes += [helper.make_node("Identity", [given], [f"{given}:next"]) for given in (*before, *after)]
    outputs = [*(f"{given}:next" for given in before), f"{name}:1", *(f"{given}:next" for given in after)]
    return helper.make_graph(nodes, name, declared, list(map(helper.make_empty_tensor_value_info, outputs)))


@pytest.fixture
def branching(net):
    net.input(64, 16)
    return dnnlfuse.load(
        net.proto(
            net("If", net.fed(np.array(True)), then_branch=body(net, "yes"), else_branch=body(net, "no"))
        )
    )


def test_each_branch_is_calibrated_on_the_calls_that_reach_it(net, branching):
    calls = [net.feeds, {"x0": net.feeds["x0"] / 100, "x1": np.array(False)}]
    small = quantize_net(branching, calib_data=calls)
    assert precisions(small) == ["int8", "int8"]
    assert all(0 < layer.output_error < 0.03 for layer in small.quantization_report.layers)
    for feeds in calls:
        assert 0 < worst_error(small, branching, feeds) < 0.03
        assert_same_everywhere(small, feeds, 0.005)


def test_a_branch_that_no_call_reaches_stays_in_float_and_says_so(net, branching):
    small = quantize_net(branching, calib_data=net.feeds)
    assert "In float, 'no': it lies in a branch or a loop that no" in small.quantization_report.summary()
    assert worst_error(small, branching, {**net.feeds, "x1": np.array(False)}) < 1e-6


def test_a_layer_in_a_branch_can_be_excluded(net, branching):
    calls = [net.feeds, {**net.feeds, "x1": np.array(False)}]
    assert precisions(quantize_net(branching, calib_data=calls, exclude_layers="yes")) == ["f32", "int8"]


def test_weights_alone_are_rounded_in_every_branch(net, branching):
    small = quantize_net(branching, quantize_mode="weights")
    assert precisions(small) == ["8-bit weights"] * 2
    assert 0 < worst_error(small, branching, net.feeds) < 0.01


@pytest.mark.int8
def test_a_loop(net):
    inputs = [("round", TensorProto.INT64), ("goes_on", TensorProto.BOOL), ("state", TensorProto.FLOAT)]
    x, rounds = net.input(64, 16), net.fed(np.array(3))
    model = dnnlfuse.load(
        net.proto(net("Loop", rounds, np.array(True), x, body=body(net, "step", inputs, ["goes_on"])))
    )
    small, longer = quantize_net(model, calib_data=net.feeds), {**net.feeds, "x1": np.array(4)}
    assert precisions(small) == ["int8"]
    assert 0 < worst_error(small, model, longer) < 0.08
    assert_same_everywhere(small, longer, 0.02)


def test_a_scan(net):
    step = body(net, "step", [("count", TensorProto.FLOAT), ("state", TensorProto.FLOAT)], ["count"])
    _, stacked = net("Scan", [0.0], net.input(40, 8, 16), body=step, num_scan_inputs=1, outputs=2)
    model = dnnlfuse.load(net.proto(stacked))
    small = quantize_net(model, calib_data=net.feeds)
    assert precisions(small) == ["int8"]
    assert 0 < worst_error(small, model, net.feeds) < 0.03


@pytest.mark.int8
def test_float16(net):
    y = net(
        "Conv", net.input(4, 8, 8, 8, dtype=np.float16), net.random(16, 8, 3, 3, scale=0.1, dtype=np.float16)
    )
    model = dnnlfuse.load(
        net.proto(
            net(
                "MatMul",
                net("Flatten", net("GlobalMaxPool", net("Relu", y))),
                net.random(16, 8, dtype=np.float16),
            )
        )
    )
    small, other = quantize_net(model, calib_data=net.feeds), {"x0": net.feeds["x0"][:3, :, 1:]}
    assert [step["precision"] for step in compute_steps(small, other) if step["op"] in ("conv", "fc")] == [
        "int8"
    ] * 2
    assert small.run(other)[0].dtype == np.float16
    assert worst_error(small, model, other) < 0.03
    assert_same_everywhere(small, other, 0.01)


@pytest.mark.int8
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (4, 2, 1), (3, 1, 1), (3, 2, 0)])
def test_a_transposed_convolution(net, kernel, stride, pad):
    y = net(
        "ConvTranspose",
        net.input(4, 16, 6, 6),
        net.random(16, 8, kernel, kernel, scale=0.1),
        net.random(8, scale=0.1),
        strides=[stride] * 2,
        pads=[pad] * 4,
    )
    model = dnnlfuse.load(net.proto(net("Conv", net("HardSwish", y), net.random(4, 8, 1, 1))))
    small = quantize_net(model, calib_data=net.feeds)
    steps = compute_steps(small, net.feeds)
    assert [step["precision"] for step in steps if step["op"] in ("conv", "deconv")] == ["int8"] * 2
    assert [step["op"] for step in steps].count("quantize") == 1
    assert worst_error(small, model, net.feeds) < 0.04
    assert_same_everywhere(small, net.feeds, 0.01)


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_keeps_its_weights_in_8_bits(net, op, gates, batch):
    weights = net.random(2, gates * 20, 150, scale=0.1), net.random(2, gates * 20, 20, scale=0.2)
    settings = {"hidden_size": 20, "direction": "bidirectional"} | (
        {"linear_before_reset": 1} if op == "GRU" else {}
    )
    model = dnnlfuse.load(net.proto(net(op, net.input(5, batch, 150), *weights, **settings)))
    small = quantize_net(model, calib_data=net.feeds)
    assert precisions(small) == ["8-bit weights"]
    assert 0 < worst_error(small, model, net.feeds) < 0.02
    assert_same_everywhere(small, net.feeds, 1e-5)


def test_mxnets_stacked_layers_still_take_any_batch():
    net = Net()
    packed = net.constant(net.rng.standard_normal(2 * (4 * 32 * 64 + 8 * 32)) / 6)
    state = net.constant(net.rng.standard_normal((2, 1, 32)))
    model = net.load(
        sym.RNN(net.input(5, 1, 32), packed, state, state, mode="lstm", num_layers=2, state_size=32)
    )
    small = quantize_net(model, calib_data=net.feeds)
    assert precisions(small) == ["8-bit weights"] * 2
    assert 0 < worst_error(small, model, {"data": net.rng.standard_normal((4, 3, 32), "f")}) < 0.02


@built
def test_a_table_is_looked_up_as_codes(net, tmp_path):
    ids = net.fed(net.rng.integers(-1000, 1000, (4, 30)))
    model = dnnlfuse.load(
        net.proto(net("MatMul", net("Gather", net.random(1000, 64), ids), net.random(64, 8)))
    )
    small = quantize_net(model, calib_data=net.feeds)
    assert precisions(small) == ["8-bit weights", "int8"]
    assert worst_error(small, model, net.feeds) < 0.03
    assert "numpy" not in {step["engine"] for step in compute_steps(small, net.feeds)}
    small.save(tmp_path / "small.dnnlfuse")
    assert (tmp_path / "small.dnnlfuse").stat().st_size < 1000 * 64 * 1.2
    assert_same_everywhere(small, net.feeds, 0.005)
    with pytest.raises(dnnlfuse.InputError, match="index 1000 is outside its table"):
        small(np.full((1, 3), 1000))


@pytest.mark.parametrize("function", ["Log", "Reciprocal"])
@pytest.mark.parametrize(("floor", "expected"), [(1e-6, "f32"), (1e3, "int8")])
def test_a_layer_whose_quiet_results_are_magnified_stays_in_float(net, function, floor, expected):
    y = net("MatMul", net.input(64, 32), net.random(32, 16), name="spectrum")
    y = net(function, net("Add", net("Mul", y, y), floor), name="magnifier")
    with_layer = net("MatMul", net("Tanh", y), net.random(16, 4))
    small = quantize_net(dnnlfuse.load(net.proto(with_layer)), calib_data=net.feeds)
    assert precisions(small) == [expected, "int8"]
    assert ("'spectrum': it feeds 'magnifier'" in small.quantization_report.summary()) == (expected == "f32")


def test_a_norm_is_no_reason_to_stay_in_float(net):
    y = net(
        "MatMul",
        net.fed(net.rng.standard_normal((64, 32), "f") * np.geomspace(0.3, 1, 64, dtype="f")[:, None]),
        net.random(32, 16),
    )
    y = net("Div", y, net("Sqrt", net("ReduceMean", net("Mul", y, y), axes=[1])))
    assert precisions(
        quantize_net(dnnlfuse.load(net.proto(net("Log", net("Softmax", y)))), calib_data=net.feeds)
    ) == ["int8"]


def test_a_first_call_may_have_an_empty_cache(net):
    weight, x, past = net.random(16, 16), net.input(1, 40, 16), net.input(1, 0, 16)
    y = net("Concat", net("MatMul", past, weight), net("MatMul", x, weight), axis=1)
    model, later = dnnlfuse.load(net.proto(y)), {"x0": net.feeds["x0"], "x1": net.feeds["x0"]}
    small = quantize_net(model, calib_data=[net.feeds, later])
    assert precisions(small) == ["int8"] * 2
    assert max(worst_error(small, model, feeds) for feeds in (net.feeds, later)) < 0.03


@pytest.mark.int8
def test_a_pad_still_folds_into_its_reader(net):
    y = net(
        "Pad",
        net("HardSwish", net("Conv", net.input(2, 16, 12, 12), net.random(16, 16, 1, 1))),
        [0, 0, 0, 0, 0, 0, 1, 1],
    )
    model = dnnlfuse.load(net.proto(net("Conv", y, net.random(16, 1, 3, 3), group=16, strides=[2, 2])))
    small = quantize_net(model, calib_data=net.feeds)
    assert [step["op"] for step in compute_steps(small, net.feeds)] == ["quantize", "conv", "conv"]
    assert worst_error(small, model, net.feeds) < 0.03


def test_layers_that_are_one_in_float_are_one_in_int8(net):
    y = net("MatMul", net("MatMul", net.input(512, 32), net.random(32, 512)), net.random(512, 32))
    model = dnnlfuse.load(net.proto(y))
    assert precisions(small := quantize_net(model, calib_data=net.feeds)) == ["int8"]
    assert worst_error(small, model, net.feeds) < 0.03
