"""Seeded random networks, with branches, shared weights, odd channels, broadcasts and inner outputs."""

import math
import random
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.sym import Symbol
from testkit.graphs import eltwise
from testkit.graphs.nets import Net
from testkit.graphs.signatures import Signature, channels_first

_CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 48)
_WIDE_CHANNELS = (3, 16, 32, 40, 48, 64)
_MOST_POSITIONS = 1000
_MOST_ELEMENTS = 30_000
# Functions that amplify rounding without bound would make any tolerance wrong.
_TAME_ROWS = [
    row
    for row in eltwise.FUSIBLE
    if not eltwise.needs_positive_input(row) and row.name not in ("exp", "square", "degrees")
]


class Typed(NamedTuple):
    symbol: Symbol
    shape: tuple[int, ...]


Moves = dict[Callable[[Typed], Typed], int]
"""Each way to add a node, with its relative frequency."""


class RandomGraph:
    def __init__(self, seed: int, large: bool = False) -> None:
        self._random = random.Random(seed)
        self.net = Net(seed)
        self._weights: dict[tuple[int, ...], Symbol] = {}
        self._channels = _WIDE_CHANNELS if large else _CHANNELS
        shape, moves = self._input_shape(large), self._moves()
        batch, channels, *sides = shape
        most = max(batch * math.prod(sides), min(_MOST_POSITIONS, _MOST_ELEMENTS // channels))
        self.signature = Signature((batch, *sides), most, (channels,), {"data": channels_first(channels)})
        self._values = [Typed(self.net.input(*shape), shape)]
        for move in self._random.choices(list(moves), list(moves.values()), k=self._random.randint(2, 16)):
            source = self._values[-1] if self._random.random() < 0.75 else self._random.choice(self._values)
            self._values.append(move(source))
        inner = self._random.choices(self._values, k=self._random.choice([0, 0, 1, 2]))
        self.outputs = [value.symbol for value in (self._values[-1], *inner)]

    def load(self, **options: Any) -> dnnlfuse.Model:
        return self.net.load(*self.outputs, **options)

    def quantized(self, threads: int | None = None) -> dnnlfuse.Model:
        """With seeded options, calibrated on its own feeds."""
        mode = self._random.choice(["mse", "mse", "naive", "entropy", "none"])
        dtype = self._random.choice(["auto", "auto", "int8"])
        model = self.load(threads=threads)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "no layer was quantized")
            return dnnlfuse.quantize_net(model, dtype, calib_data=self.net.feeds, calib_mode=mode)

    def _input_shape(self, large: bool) -> tuple[int, ...]:
        spatial = [self._random.randint(1, 9) for _ in range(self._random.choice([0, 1, 2, 2, 2, 2, 2, 3]))]
        spatial = [side + 6 for side in spatial[:2]] if large else spatial
        return (self._random.choice([1, 1, 2, 3]), self._random.choice(self._channels), *spatial)

    def _moves(self) -> Moves:
        return {
            self._conv: 8,
            self._fc: 2,
            self._eltwise: 6,
            self._batch_norm: 3,
            self._combine: 6,
            self._broadcast: 3,
            self._prelu: 1,
            self._pool: 2,
            self._concat: 2,
            self._move: 2,
            self._softmax: 1,
        }

    def _conv(self, x: Typed) -> Typed:
        pick, (batch, channels, *size) = self._random.choice, x.shape
        if not size:
            return self._fc(x)
        groups = pick([1, 1, 1, channels, pick([g for g in range(1, channels + 1) if channels % g == 0])])
        filters = pick(
            [channels, channels, groups * pick([1, 2, 3, 8]) if groups > 1 else pick(self._channels)]
        )
        same = pick([1, 3, 3]) if self._random.random() < 0.6 else None
        axes = [(same, 1, 1, same // 2) if same else self._window_axis(length) for length in size]
        kernel, stride, dilate, pad = zip(*axes, strict=True)
        out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, (k, s, d, p) in zip(size, axes, strict=True)]
        inputs = [x.symbol, self._weight(filters, channels // groups, *kernel), *self._bias(filters)]
        geometry = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "num_group": groups}
        y = sym.Convolution(*inputs, num_filter=filters, no_bias=len(inputs) == 2, **geometry)
        return Typed(y, (batch, filters, *out))

    def _window_axis(self, length: int) -> tuple[int, int, int, int]:
        pad, dilate = self._random.choice([0, 0, 1, 2]), self._random.choice([1, 1, 2])
        widest = (length + 2 * pad - 1) // dilate + 1
        return self._random.randint(1, min(widest, 4)), self._random.choice([1, 1, 2, 3]), dilate, pad

    def _fc(self, x: Typed) -> Typed:
        flatten = self._random.random() < 0.5
        rows, features = (x.shape[:1], math.prod(x.shape[1:])) if flatten else (x.shape[:-1], x.shape[-1])
        units = self._random.choice([min(features, 64), self._random.choice(_CHANNELS[:8])])
        inputs = [x.symbol, self._weight(units, features), *self._bias(units)]
        y = sym.FullyConnected(*inputs, num_hidden=units, flatten=flatten, no_bias=len(inputs) == 2)
        return Typed(y, (*rows, units))

    def _weight(self, *shape: int) -> Symbol:
        if shape not in self._weights or self._random.random() < 0.5:
            limit = math.sqrt(3 / math.prod(shape[1:]))
            self._weights[shape] = self.net.random(*shape, low=-limit, high=limit)
        return self._weights[shape]

    def _bias(self, size: int) -> list[Symbol]:
        return [self.net.random(size)] if self._random.random() < 0.7 else []

    def _eltwise(self, x: Typed) -> Typed:
        if self._random.random() < 0.4:
            return Typed(sym.relu(x.symbol), x.shape)
        return Typed(eltwise.apply(self._random.choice(_TAME_ROWS), x.symbol), x.shape)

    def _batch_norm(self, x: Typed) -> Typed:
        axis = self._random.choice([1, 1, 1, self._random.randrange(len(x.shape))])
        return Typed(self.net.batch_norm(x.symbol, x.shape[axis], axis=axis), x.shape)

    def _combine(self, x: Typed) -> Typed:
        other = self._random.choice([value for value in self._values if value.shape == x.shape])
        op = self._random.choice([sym.broadcast_add] * 4 + [sym.broadcast_maximum, sym.broadcast_mul])
        return Typed(op(*self._random.sample([x.symbol, other.symbol], 2)), x.shape)

    def _broadcast(self, x: Typed) -> Typed:
        shape = [self._random.choice([1, size]) for size in x.shape][self._random.choice([0, 0, 1]) :]
        if len(x.shape) > 2 and self._random.random() < 0.3:
            other = sym.Pooling(sym.sigmoid(x.symbol), global_pool=True, pool_type="avg")
        else:
            other = self.net.random(*shape, low=0.5, high=1.5)
        op = self._random.choice(
            [sym.broadcast_add, sym.broadcast_sub, sym.broadcast_mul, sym.broadcast_minimum]
        )
        return Typed(op(*self._random.sample([x.symbol, other], 2)), x.shape)

    def _prelu(self, x: Typed) -> Typed:
        slopes = self.net.random(self._random.choice([1, x.shape[1], x.shape[1]]))
        return Typed(sym.LeakyReLU(x.symbol, slopes, act_type="prelu"), x.shape)

    def _pool(self, x: Typed) -> Typed:
        pick, size = self._random.choice, x.shape[2:]
        if not size:
            return x
        kernel = [self._random.randint(1, min(length, 3)) for length in size]
        pad, stride = [pick([0, k // 2]) for k in kernel], [self._random.randint(1, k) for k in kernel]
        spans = [(n + 2 * p - k) / s for n, p, k, s in zip(size, pad, kernel, stride, strict=True)]
        overshoots = any(
            math.ceil(n) * s >= m + p for n, s, m, p in zip(spans, stride, size, pad, strict=True)
        )
        convention, rounded = pick([("valid", math.floor), *([] if overshoots else [("full", math.ceil)])])
        attrs = {"pool_type": pick(["max", "avg"]), "count_include_pad": pick([True, False])}
        y = sym.Pooling(
            x.symbol, kernel=kernel, stride=stride, pad=pad, pooling_convention=convention, **attrs
        )
        return Typed(y, (*x.shape[:2], *(rounded(span) + 1 for span in spans)))

    def _concat(self, x: Typed) -> Typed:
        axis = self._random.choice([1, 1, self._random.randrange(len(x.shape))])

        def others(shape: tuple[int, ...]) -> tuple[int, ...]:
            return (len(shape), *shape[:axis], *shape[axis + 1 :])

        fitting = [value for value in self._values if others(value.shape) == others(x.shape)]
        parts = [x, *self._random.choices(fitting, k=self._random.randint(1, 2))]
        shape = (*x.shape[:axis], sum(part.shape[axis] for part in parts), *x.shape[axis + 1 :])
        return Typed(sym.Concat(*(part.symbol for part in parts), dim=axis), shape)

    def _move(self, x: Typed) -> Typed:
        axes = self._random.sample(range(len(x.shape)), len(x.shape))
        permuted = tuple(x.shape[axis] for axis in axes)
        return self._random.choice(
            [
                Typed(sym.transpose(x.symbol, axes=axes), permuted),
                Typed(sym.Reshape(x.symbol, shape=permuted), permuted),
                Typed(sym.Flatten(x.symbol), (x.shape[0], math.prod(x.shape[1:]))),
                Typed(sym.Dropout(x.symbol), x.shape),
            ]
        )

    def _softmax(self, x: Typed) -> Typed:
        return Typed(sym.softmax(x.symbol, axis=self._random.randrange(len(x.shape))), x.shape)
