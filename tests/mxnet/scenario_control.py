"""Loops, branches and random numbers, in live blocks."""

import warnings

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet.live import (
    VERSION_1,
    Lambda,
    array,
    assert_same,
    assert_serves,
    bound,
    int8_error,
    model_of,
    mx,
    nn,
    only_version_1,
    runs_in_dnnlfuse,
    runs_in_mxnet,
    seeded,
    served,
    xp,
)


def flow(F):
    return F.contrib if VERSION_1 else mx.npx


def step(self, F, items, states):
    new = F.tanh(states[1] * items[1] + self.cell(items[0]))
    return [new, new * states[0]], [states[0] + 1, new]


def stepping(self, F, x, h):
    """MXNet 2 lets a body read parameters only if it is a block."""
    stacked, states = flow(F).foreach(self.step, [x, 2 * x], [h + 1, h])
    return [*stacked, *states]


def cell(self, F, x):
    return self.step.cell(x) if VERSION_1 else F.tanh(x)


def growing(self, F, x, limit):
    def grow(left, total):
        return [cell(self, F, total)], [left - 1, total + cell(self, F, total)]

    rows, (left, total) = flow(F).while_loop(lambda left, _: left > 0, grow, [limit, x], max_iterations=4)
    return [total, left, rows[0]]


def choosing(self, F, x, flag):
    if VERSION_1:
        return F.contrib.cond(flag > 0, lambda: cell(self, F, x), lambda: x * 2)
    return mx.npx.cond(lambda _, flag: flag > 0, lambda x, _: cell(self, F, x), lambda x, _: x * 2, [x, flag])


def pair(function, *inputs):
    """Served, and hybridized in MXNet."""
    nets = [Lambda(function, step=Lambda(step, cell=seeded(nn.Dense(4), array(1, 4)))) for _ in range(2)]
    nets[1].hybridize()
    return served(nets[0], *inputs), nets[1]


def test_foreach_at_any_length_and_batch():
    net, plain = pair(stepping, array(3, 2, 4), array(2, 4))
    for steps, batch in ((3, 2), (1, 2), (6, 2)):
        assert_serves(net, plain, array(steps, batch, 4), array(batch, 4, seed=1))


@pytest.mark.parametrize("rounds", [1, 3, 4, 9])
def test_a_while_loop_stops_on_data_or_at_its_limit(rounds):
    inputs = array(2, 4), xp.array([float(rounds)])
    net, plain = pair(growing, *inputs)
    with runs_in_dnnlfuse():
        *states, rows = net(*inputs)
    *expected, expected_rows = plain(*inputs)
    assert_same([*states, rows[: min(rounds, 4)]], [*expected, expected_rows[: min(rounds, 4)]])
    assert rows.shape == expected_rows.shape and not rows.asnumpy()[rounds:].any()


def test_a_while_loop_that_never_starts():
    net, _ = pair(growing, x := array(2, 4), xp.zeros(1))
    assert_same(net(x, xp.zeros(1)), [x, xp.zeros(1), xp.zeros((4, 2, 4))])


def test_cond_takes_either_branch():
    net, plain = pair(choosing, array(2, 4), xp.ones(1))
    for flag in (1, -1, 0.5):
        assert_serves(net, plain, array(2, 4), xp.array([flag]))


@only_version_1
def test_an_executor_whose_outputs_have_no_shape_yet():
    symbol = mx.sym.contrib.while_loop(
        lambda count: count < 3, lambda count: ([count * 2], [count + 1]), [mx.sym.var("start")], 3
    )[0][0]
    executor = bound(symbol.optimize_for("DNNLFUSE"), {"start": xp.zeros(1)})
    with runs_in_dnnlfuse():
        assert_same(executor.forward(), [xp.array([[0], [2], [4]])])


def test_the_layers_around_a_loop_are_quantized_and_those_inside_are_reported(tmp_path):
    def function(self, F, x):
        y = self.before(x)
        return flow(F).foreach(self.step, y, (y * 0).sum(axis=0))[0]

    x = array(8, 16, 8)
    body = Lambda(
        lambda self, F, item, h: (F.tanh(self.cell(item) + h), h + item), cell=nn.Dense(8, in_units=8)
    )
    net = seeded(Lambda(function, before=nn.Dense(8, flatten=False), step=body), x)
    block = dnnlfuse.quantize_net(net, calib_data=x)
    assert int8_error(block(x), net(x)) < 0.03
    before, inside = model_of(block).quantization_report.layers
    assert before.precision == "int8" and "only as a whole" in inside.reason
    block.export(str(tmp_path / "net"))
    assert_same(xp.array(dnnlfuse.load(tmp_path / "net")(x)), block(x))


def noisy(self, F, x):
    mean = self.dense(x)
    noise = F.random.normal(0, 1, (2, 4)) if VERSION_1 else F.random.normal(size=(2, 4))
    return [F.sample_normal(mean, mean * 0 + 1) if VERSION_1 else F.random.normal(mean, 1), noise + mean]


def test_mxnets_seed_repeats_the_draws_and_numpys_sequence_is_untouched():
    x = array(2, 3)
    net = served(seeded(Lambda(noisy, dense=nn.Dense(4)), x), x)

    def two_calls(seed):
        mx.random.seed(seed)
        with runs_in_dnnlfuse(2):
            return np.array([[y.asnumpy() for y in net(x)] for _ in range(2)])

    state = np.random.get_state()[1:3]
    first = two_calls(0)
    np.testing.assert_array_equal(two_calls(0), first)
    assert (first[0] != first[1]).all() and (two_calls(1) != first).all()
    np.testing.assert_equal(np.random.get_state()[1:3], state)


def test_random_numbers_are_no_error_of_quantization():
    x = array(2, 3)
    net = seeded(Lambda(noisy, dense=nn.Dense(4)), x)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "once quantized|this int8 block")
        block = dnnlfuse.quantize_net(net, calib_data=x)
    assert all((a != b).asnumpy().all() for a, b in zip(block(x), block(x), strict=True))


def test_an_executor_with_gradients_keeps_its_random_numbers():
    x = mx.sym.var("x")
    symbol = (x * mx.sym.random.normal(shape=(3,))).optimize_for("DNNLFUSE")
    executor = bound(symbol, {"x": mx.nd.ones(3)}, args_grad={"x": mx.nd.zeros(3)})
    with pytest.warns(UserWarning, match="same random numbers"), runs_in_mxnet():
        drawn = executor.forward()[0].copy()
    executor.backward([mx.nd.ones(3)])
    assert_same(executor.grad_dict["x"], drawn)
