"""LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close, compute_steps
from testkit.onnx.nets import OnnxNet

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, UNITS = 5, 3, 4, 6


def layer(net, op, optional=True, lengths=None, peepholes=False, **attrs):
    sides, gated = 1 + (attrs.get("direction") == "bidirectional"), GATES[op] * UNITS
    states = 1 + (op == "LSTM")
    inputs = [
        net.input(STEPS, BATCH, FEATURES),
        *(net.random(sides, gated, size, scale=0.5) for size in (FEATURES, UNITS)),
    ]
    if optional:
        inputs += [
            net.random(sides, 2 * gated),
            lengths,
            *(net.input(sides, BATCH, UNITS) for _ in range(states)),
        ]
    if peepholes:
        inputs.append(net.random(sides, 3 * UNITS))
    return net(op, *inputs, outputs=1 + states, hidden_size=UNITS, **attrs)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attrs"), [("RNN", {}), ("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
)
def test_usual_cells_run_on_onednn(op, attrs, direction):
    net = OnnxNet(7)
    results = [
        each for optional in (False, True) for each in layer(net, op, optional, direction=direction, **attrs)
    ]
    steps = compute_steps(net.check(*results), net.feeds)
    assert [step["engine"] for step in steps if step["op"] == "rnn"] == ["onednn"] * 2


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *((op, {"lengths": np.array([5, 1, 3], np.int32)}) for op in GATES),
        *((op, {"lengths": np.array([0, 4, 0], np.int32)}) for op in GATES),
        *((op, {"clip": 0.4}) for op in GATES),
        ("LSTM", {"peepholes": True}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Softsign", "Sigmoid", "Tanh", "Relu"]}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Sigmoid", "Elu"],
                "activation_alpha": [0.3, 0.1, 0.7],
                "activation_beta": [0.4],
            },
        ),
        ("RNN", {"activations": ["Relu", "Relu"]}),
        ("RNN", {"activations": ["Relu", "Tanh"]}),
    ],
    ids=str,
)
def test_variants(op, attrs):
    net = OnnxNet(14)
    net.check(*layer(net, op, direction="bidirectional", **attrs))


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout_is_a_transposition(op):
    """ONNX Runtime lacks this layout."""
    usual, swapped = OnnxNet(14), OnnxNet(14)
    steps, *states = usual.check(*layer(usual, op, direction="bidirectional")).run(usual.feeds)
    model = dnnlfuse.load(swapped.proto(*layer(swapped, op, direction="bidirectional", layout=1)))
    found = model.run({name: feed.swapaxes(0, 1) for name, feed in swapped.feeds.items()})
    assert_close(found, [steps.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])
