"""Activations in plain arithmetic, and chains that differ from them a little or in a few places."""

import math
import random

from dnnlfuse import sym
from dnnlfuse.sym import Symbol

_GATES = [
    lambda x: sym.sigmoid(x),
    lambda x: sym.sigmoid(1.702 * x),
    lambda x: 1 / (1 + sym.exp(-x)),
    lambda x: sym.hard_sigmoid(x),
    lambda x: sym.clip(x + 3, a_min=0, a_max=6) / 6,
    lambda x: 0.5 * (1 + sym.erf(x / math.sqrt(2))),
    lambda x: 0.5 * (1 + sym.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    lambda x: sym.tanh(sym.Activation(x, act_type="softrelu")),
]

# Each takes a number from 0 to 1. All are continuous, so that no rounding error can pass for a fault.
_DISTORTIONS = [
    lambda x, _: x + 0.01 * sym.sin(x * (32 * math.pi)),
    lambda x, share: x + 20 * sym.relu(1 / 80 - sym.abs(x - (math.floor(share * 64) - 31.5) / 32)),
    lambda x, share: x * (1.01 + share / 20),
    lambda x, share: x + (0.01 + share / 20),
    lambda x, share: sym._minimum_scalar(x, scalar=1 + 2 * share),
]


def spelled_activation(x: Symbol, rng: random.Random) -> Symbol:
    gate, distort, share = rng.choice(_GATES), rng.choice(_DISTORTIONS), rng.random()
    match rng.choice(["exact", "exact", "inside", "inside", "outside", "height"]):
        case "inside":
            return x * gate(distort(x, share))
        case "outside":
            return distort(x, share) * gate(x)
        case "height":
            return x * (gate(x) * rng.choice([1, 0.99]) + rng.choice([0.01, -0.01]))
    return x * gate(x)
