import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.mxnet.operators import assert_gives, check_operator, normal
from testkit.mxnet.oracle import run_unfused

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
X, UNITS = normal(5, 3, 6), 4


def operands(mode, layers=2, sides=2):
    widths = [X.shape[2]] + [sides * UNITS] * (layers - 1)
    packed = normal(sum(sides * GATES[mode] * UNITS * (width + UNITS + 2) for width in widths)) / 3
    states = normal(1 + (mode == "lstm"), layers * sides, X.shape[1], UNITS)
    attrs = {"mode": mode, "num_layers": layers, "bidirectional": sides == 2, "state_size": UNITS}
    return packed, dict(zip("hc", states, strict=False)), attrs


def network(states, attrs, *further, **more):
    inputs = map(sym.Variable, ["x", "packed", *states, *further])
    node = sym.RNN(*inputs, state_outputs=True, **attrs, **more)
    return sym.Group(node[index] for index in range(1 + len(states)))


@pytest.mark.parametrize("mode", GATES)
@pytest.mark.parametrize(("layers", "sides"), [(1, 1), (3, 1), (1, 2), (2, 2)])
def test_outputs_and_states(mode, layers, sides):
    packed, states, attrs = operands(mode, layers, sides)
    symbol, feeds = network(states, attrs, p=0.5), {"x": X, **states}
    assert_gives(symbol, {"packed": packed}, feeds, run_unfused(symbol.tojson(), {"packed": packed}, feeds))


def test_weights_may_be_fed():
    packed, states, attrs = operands("gru")
    check_operator("RNN", X, packed, *states.values(), **attrs)


@pytest.mark.parametrize("scale", [0, 1])
def test_one_stored_state_serves_the_whole_batch(scale):
    packed, states, attrs = operands("lstm")
    single = {name: state[:, :1] * scale for name, state in states.items()}
    repeated = {name: state.repeat(X.shape[1], axis=1) for name, state in single.items()}
    symbol = network(states, attrs)
    expected = run_unfused(symbol.tojson(), {"packed": packed, **repeated}, {"x": X})
    assert_gives(symbol, {"packed": packed, **single}, {"x": X}, expected)


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_each_sequence_ends_at_its_length(mode):
    # MXNet has lengths on a GPU only, so it runs each sequence alone.
    packed, states, attrs = operands(mode)
    lengths, alone = np.array([2, 5, 1], np.float32), []
    for index, length in enumerate(lengths.astype(int)):
        feeds = {name: array[:, [index]] for name, array in {"x": X[:length], **states}.items()}
        output, *final = run_unfused(network(states, attrs).tojson(), {"packed": packed}, feeds)
        alone.append([np.pad(output, [(0, len(X) - length), (0, 0), (0, 0)]), *final])
    expected = [np.concatenate(parts, axis=1) for parts in zip(*alone, strict=True)]
    symbol = network(states, attrs, "lengths", use_sequence_length=True)
    assert_gives(symbol, {"packed": packed}, {"x": X, "lengths": lengths, **states}, expected)


def test_a_parameter_vector_of_another_size_is_refused():
    packed, states, attrs = operands("lstm")
    with pytest.raises(dnnlfuse.Error, match="parameter vector has shape"):
        dnnlfuse.load(network(states, attrs), {"packed": packed[1:]}).run({"x": X, **states})


def test_gluon_joins_the_parameter_vector_in_the_graph():
    packed, states, attrs = operands("gru", layers=1, sides=1)
    params = dict(zip("abcd", np.split(packed, [72, 120, 132]), strict=True))
    joined = sym._rnn_param_concat(*map(sym.Variable, params), dim=0, num_args=4)
    symbol, feeds = sym.RNN(sym.Variable("x"), joined, sym.Variable("h"), **attrs), {"x": X, **states}
    assert_gives(symbol, params, feeds, run_unfused(symbol.tojson(), params, feeds))
