"""What fuses and what must not. Each test checks the structure and the numbers."""

import numpy as np
import pytest

from dnnlfuse import sym
from testkit.checks import assert_close, assert_matches_reference, compute_steps, groups, plan_of, refusals
from testkit.mxnet.oracle import run_unfused


def check(net, outputs, expected_groups):
    model = net.load(*outputs)
    assert groups(model, net.feeds) == expected_groups
    assert not [step for step in plan_of(model, net.feeds)["steps"] if "ref" in step["impl"]]
    assert_matches_reference(model, net.feeds)
    assert_close(model.run(net.feeds), run_unfused(sym.Group(outputs).tojson(), net.params, net.feeds))
    return model


@pytest.mark.parametrize(
    ("size", "attrs"),
    [
        ((9,), {"kernel": (3,)}),
        ((6, 7), {}),
        ((4, 5, 6), {"kernel": (3, 3, 3)}),
        ((6, 7), {"num_group": 2}),
        ((6, 7), {"num_group": 16}),
        ((6, 7), {"dilate": (2, 2), "pad": (2, 2)}),
        ((6, 7), {"kernel": (1, 1), "no_bias": True}),
    ],
    ids=["1d", "2d", "3d", "grouped", "depthwise", "dilated", "pointwise"],
)
def test_residual_block_is_one_primitive(net, size, attrs):
    x, skip = net.input(2, 16, *size), net.input(2, 16, *size, name="skip")
    y = net.batch_norm(net.conv(x, 16, 16, name="conv", **attrs), 16, name="bn")
    check(net, [sym.relu(sym.elemwise_add(skip, y, name="add"), name="relu")], ["conv+bn+add+relu"])


@pytest.mark.parametrize("no_bias", [False, True])
@pytest.mark.parametrize("flatten", [False, True])
def test_fully_connected_takes_a_sum_and_an_activation(net, flatten, no_bias):
    y = net.fc(net.input(2, 3, 5), 15 if flatten else 5, 7, flatten=flatten, no_bias=no_bias, name="fc")
    skip = net.input(*((2, 7) if flatten else (2, 3, 7)), name="skip")
    check(net, [sym.tanh(sym.elemwise_add(y, skip, name="add"), name="tanh")], ["fc+add+tanh"])


@pytest.mark.parametrize("spelling", ["elemwise_add", "broadcast_add", "add_n", "_npi_add", "_Plus"])
def test_each_spelling_of_add_becomes_a_sum(net, spelling):
    x = net.input(1, 8, 5, 5)
    y = getattr(sym, spelling)(net.conv(x, 8, 8, name="a"), net.conv(x, 8, 8, name="b"), name="add")
    model = check(net, [y], ["b", "a+add"])
    assert compute_steps(model, net.feeds)[1]["post_ops"] == ["sum"]


def test_constant_scales_and_shifts_fold_into_the_weights(net):
    y = sym._mul_scalar(net.conv(net.input(1, 4, 5, 5), 4, 6, name="conv"), scalar=0.5, name="half")
    y = sym.broadcast_sub(net.random(1, 6, 1, 1), y, name="sub")
    y = sym.broadcast_div(net.batch_norm(y, 6, name="bn"), net.random(6, 1, 1, low=1, high=2), name="div")
    model = check(net, [y], ["conv+half+sub+bn+div"])
    assert compute_steps(model, net.feeds)[0]["post_ops"] == []


def test_links_keep_their_order(net):
    y = sym.relu(net.conv(net.input(1, 16, 5, 5), 16, 16, name="conv"), name="relu")
    y = sym.elemwise_add(net.batch_norm(y, 16, name="bn"), net.input(1, 16, 5, 5, name="skip"), name="add")
    y = sym.LeakyReLU(y, net.random(16), act_type="prelu", name="prelu")
    check(net, [sym.sigmoid(y, name="sigmoid")], ["conv+relu+bn+add+prelu+sigmoid"])


def test_a_chain_too_long_for_one_primitive_is_split(net):
    y = net.fc(net.input(2, 8), 8, 8)
    for _ in range(40):
        y = sym.LeakyReLU(y, act_type="selu")
    model = net.load(y)
    assert [step["engine"] for step in compute_steps(model, net.feeds)] == ["onednn"] * 3
    assert_matches_reference(model, net.feeds)


def test_batch_norm_takes_a_relu(net):
    check(net, [sym.relu(net.batch_norm(net.input(2, 5, 4, 4), 5, name="bn"), name="relu")], ["bn+relu"])


def test_dropout_and_copies_vanish(net):
    y = sym._copy(sym.Dropout(net.fc(net.input(2, 4), 4, 4, name="fc")))
    model = check(net, [sym.relu(y, name="relu")], ["fc+relu"])
    assert len(plan_of(model, net.feeds)["steps"]) == 1


def test_an_output_is_not_fused_away(net):
    y = net.conv(net.input(1, 4, 5, 5), 4, 4, name="conv")
    model = check(net, [y, sym.relu(y, name="relu")], ["conv", "relu"])
    assert "graph output" in refusals(model, net.feeds)["relu"]


def test_a_value_with_two_readers_is_not_fused_away(net):
    y = net.conv(net.input(1, 4, 5, 5), 4, 4, name="conv")
    model = check(net, [net.batch_norm(y, 4, name="bn"), sym.tanh(y, name="tanh")], ["conv", "bn", "tanh"])
    assert "also read by 'tanh'" in refusals(model, net.feeds)["bn"]


def test_an_add_that_grows_the_result_is_not_a_post_op(net):
    y = sym.broadcast_add(net.fc(net.input(1, 4), 4, 4, name="fc"), net.input(3, 4, name="wide"), name="add")
    model = check(net, [y], ["fc", "add"])
    assert "broadcasts" in refusals(model, net.feeds)["add"]


def test_an_addend_that_is_still_needed_is_not_overwritten(net):
    skip = net.conv(net.input(1, 16, 5, 5), 16, 16, name="first")
    y = sym.elemwise_add(net.conv(skip, 16, 16, name="second"), skip, name="add")
    model = check(net, [y], ["first", "second+add"])
    assert compute_steps(model, net.feeds)[1]["post_ops"] == ["add"]


def test_a_link_that_only_a_ref_kernel_carries_is_split_off(net):
    y = net.conv(net.input(2, 16, 5, 6), 16, 16, name="conv")
    y = sym.relu(sym.broadcast_mul(y, net.input(2, 1, 5, 1, name="mask"), name="mul"), name="relu")
    model = net.load(y)
    assert groups(model, net.feeds)[0] == "conv"
    assert "no fast conv kernel" in refusals(model, net.feeds)["mul"]
    assert not [step for step in plan_of(model, net.feeds)["steps"] if "ref" in step["impl"]]
    assert_matches_reference(model, net.feeds)


def test_an_infinite_scale_is_not_folded(net):
    y = net.fc(net.input(2, 4), 4, 3) / 0.0
    expected = net.load(y, backend="REFERENCE").run(net.feeds)
    assert np.isinf(expected[0]).all()
    assert_close(net.load(y).run(net.feeds), expected)


def test_the_other_layers_run_on_onednn_in_one_layout(net, monkeypatch):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    x = net.conv(net.input(2, 16, 8, 8), 16, 16)
    pooled = sym.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="avg")
    y = sym.softmax(sym.Concat(net.batch_norm(pooled, 16), sym.tanh(x) + pooled), axis=1)
    model = net.load(y)
    steps = plan_of(model, net.feeds)["steps"]
    assert {step["engine"] for step in steps} == {"onednn"}
    assert "reorder" not in [step["op"] for step in steps[1:-1]]
    assert_matches_reference(model, net.feeds)


@pytest.mark.parametrize("shape", [(3, 17, 1), (3, 48, 1, 1), (1, 49, 2, 4)])
def test_arithmetic_carries_no_post_op_with_an_operand(net, monkeypatch, shape):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    y = sym.elemwise_add(net.input(*shape), net.input(*shape, name="other"), name="add")
    check(net, [net.batch_norm(y, shape[1], name="bn")], ["add", "bn"])


def test_a_transposed_tensor_is_reordered_before_a_primitive_reads_it(net):
    y = sym.transpose(net.input(3, 16, 3, 3, 2), axes=(1, 2, 3, 4, 0))
    check(net, [sym.LeakyReLU(y, net.random(3), act_type="prelu", name="prelu")], ["prelu"])
