"""The chains that MXNet's own backend fuses, through ours, in float and in int8."""

import itertools

import pytest

import dnnlfuse
from testkit.mxnet.live import (
    VERSION_1,
    Lambda,
    array,
    assert_serves,
    int8_error,
    model_of,
    nn,
    seeded,
    sequence,
    served,
)

TOLERANCE = 0.04


def _elementwise(name):
    return lambda: Lambda(lambda self, F, x: getattr(F, name)(x))


_KINDS = ["relu", "sigmoid", "tanh", "softrelu", *([] if VERSION_1 else ["log_sigmoid", "mish"])]
ACTIVATIONS = {
    **{kind: lambda kind=kind: nn.Activation(kind) for kind in _KINDS},
    **{name: _elementwise(name) for name in ("square", "exp", "abs")},
    "leaky": lambda: nn.LeakyReLU(0.25),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "relu6": lambda: Lambda(lambda self, F, x: F.clip(x, 0, 6)),
    "sqrt": lambda: sequence(nn.Activation("sigmoid"), _elementwise("sqrt")()),
}
MOVES = ("reorder", "quantize", "dequantize")
IMAGE = (4, 16, 6, 6)
# An activation and two switches: all four settings with no activation, and then each in turn.
_SETTINGS = list(itertools.product([True, False], repeat=2))
MATRIX = [(name, *setting) for name, setting in zip([None] * 4 + [*ACTIVATIONS], itertools.cycle(_SETTINGS))]


def conv(bias=True):
    return nn.Conv2D(16, 3, padding=1, use_bias=bias)


def check(build, *shapes, post_ops, layers=1):
    """`post_ops` is how many the layers carry in all. No other step may compute."""
    inputs = [array(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    plain, net = (seeded(build(), *inputs) for _ in range(2))
    assert_serves(served(net, *inputs), plain, *inputs)
    small = dnnlfuse.quantize_net(net, calib_data=[inputs], calib_mode="naive")
    assert int8_error(small(*inputs), plain(*inputs)) < TOLERANCE
    for model, precision in ((model_of(net), "f32"), (model_of(small), "int8")):
        steps = model.explain(dict(zip(model.input_names, shapes, strict=True))).to_dict()["steps"]
        steps = [step for step in steps if step["op"] not in MOVES and step["engine"] != "view"]
        assert [step["precision"] for step in steps] == [precision] * layers, steps
        assert sum(op not in MOVES for step in steps for op in step["post_ops"]) == post_ops, steps


@pytest.mark.parametrize(("activation", "flatten", "bias"), MATRIX)
def test_fully_connected(activation, flatten, bias):
    def build():
        return sequence(nn.Dense(16, use_bias=bias, flatten=flatten), *activation_layers(activation))

    check(build, (4, 3, 16), post_ops=links(activation))


@pytest.mark.parametrize(("activation", "normalized", "bias"), MATRIX)
def test_convolution(activation, bias, normalized):
    def build():
        return sequence(conv(bias), *[nn.BatchNorm()] * normalized, *activation_layers(activation))

    check(build, IMAGE, post_ops=links(activation))


@pytest.mark.parametrize("layer", ["fc", "conv", "conv and BatchNorm"])
@pytest.mark.parametrize(
    ("addend", "activation"), [("on the left", None), ("on the right", "relu"), ("the layer's input", "relu")]
)
def test_sums(layer, addend, activation):
    def add(self, F, x, y=None):
        if y is None:
            return self.after(self.layer(x) + x)
        return self.after(y + self.layer(x) if addend == "on the left" else self.layer(x) + y)

    def build():
        head = nn.Dense(16) if layer == "fc" else sequence(conv(), *[nn.BatchNorm()] * (layer != "conv"))
        return Lambda(add, layer=head, after=sequence(*activation_layers(activation)))

    shapes = [(4, 16) if layer == "fc" else IMAGE] * (1 if addend == "the layer's input" else 2)
    check(build, *shapes, post_ops=1 + links(activation))


@pytest.mark.parametrize("activation", ["relu", "leaky", "tanh"])
def test_two_layers_keep_the_sign_between_them(activation):
    check(
        lambda: sequence(nn.Dense(32), ACTIVATIONS[activation](), nn.Dense(8)), (8, 16), post_ops=1, layers=2
    )


@pytest.mark.parametrize("layer", [lambda: nn.Dense(16), conv], ids=["fc", "conv"])
def test_a_result_with_a_second_reader_is_not_fused_away(layer):
    def both(self, F, x):
        y = self.layer(x)
        return [self.relu(y), y]

    x = array(*IMAGE)
    plain, net = (seeded(Lambda(both, layer=layer(), relu=nn.Activation("relu")), x) for _ in range(2))
    assert_serves(served(net, x), plain, x)
    assert not any(
        step["post_ops"]
        for step in model_of(net).explain({"data": IMAGE}).to_dict()["steps"]
        if step["op"] in ("fc", "conv")
    )


def activation_layers(name):
    return [ACTIVATIONS[name]()] if name else []


def links(activation):
    return {None: 0, "sqrt": 2}.get(activation, 1)
