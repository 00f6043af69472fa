"""Random networks with the rarer layers too, and with sizes that make kernels divide their work."""

import math

from dnnlfuse import sym
from testkit.graphs.random_graphs import Moves, RandomGraph, Typed
from testkit.graphs.spelled_activations import spelled_activation

_LONGEST_SIDE = 70
_MANY_CHANNELS = (65, 80, 96, 130, 144, 256)
_MOST_TO_ENLARGE = 10_000


class VariedGraph(RandomGraph):
    def _input_shape(self, large: bool) -> tuple[int, ...]:
        shape = list(super()._input_shape(large))
        axis = self._random.randrange(len(shape))
        if axis == 1:
            shape[1] = self._random.choice(_MANY_CHANNELS)
        elif len(shape) < 5:
            shape[axis] = self._random.randint(1, _LONGEST_SIDE if axis else 17)
        return tuple(shape)

    def _moves(self) -> Moves:
        return super()._moves() | {
            self._deconv: 2,
            self._attention: 2,
            self._normalize: 2,
            self._resize: 1,
            self._reduce: 1,
            self._slice: 2,
            self._pad: 1,
            self._spelled_activation: 4,
            self._recurrent: 1,
        }

    def _window_axis(self, length: int) -> tuple[int, int, int, int]:
        if self._random.random() < 0.5:
            return super()._window_axis(length)
        kernel, dilate = self._random.choice([(5, 1), (7, 1), (3, 2), (3, 6)])
        return kernel, self._random.choice([1, 1, 2, 4]), dilate, kernel // 2 * dilate

    def _deconv(self, x: Typed) -> Typed:
        pick, (batch, channels, *size) = self._random.choice, x.shape
        if not 1 <= len(size) <= 2 or math.prod(x.shape) > _MOST_TO_ENLARGE:
            return x
        groups = pick([1, 1, channels])
        filters = channels if groups > 1 else pick(self._channels)
        windows = [(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (3, 1, 1, 0), (1, 1, 0, 0), (2, 3, 0, 2)]
        axes = [pick(windows) for _ in size]
        kernel, stride, pad, adj = zip(*axes, strict=True)
        out = [(n - 1) * s - 2 * p + k + a for n, (k, s, p, a) in zip(size, axes, strict=True)]
        inputs = [x.symbol, self._weight(channels, filters // groups, *kernel), *self._bias(filters)]
        geometry = {"kernel": kernel, "stride": stride, "pad": pad, "adj": adj, "num_group": groups}
        y = sym.Deconvolution(*inputs, num_filter=filters, no_bias=len(inputs) == 2, **geometry)
        return Typed(y, (batch, filters, *out))

    def _spelled_activation(self, x: Typed) -> Typed:
        return Typed(spelled_activation(x.symbol, self._random), x.shape)

    def _recurrent(self, x: Typed) -> Typed:
        if len(x.shape) != 3:
            return x
        (steps, batch, features), units = x.shape, self._random.choice([5, 32, 128])
        mode, gates = self._random.choice([("gru", 3), ("lstm", 4), ("rnn_tanh", 1)])
        limit = 1 / math.sqrt(features + units)
        packed = self.net.random(gates * units * (features + units + 2), low=-limit, high=limit)
        states = [self.net.random(1, batch, units) for _ in range(1 + (mode == "lstm"))]
        y = sym.RNN(x.symbol, packed, *states, mode=mode, state_size=units, num_layers=1)
        return Typed(y, (steps, batch, units))

    def _attention(self, x: Typed) -> Typed:
        if not 3 <= len(x.shape) <= 4:
            return x
        alike = [value.symbol for value in self._values if value.shape == x.shape]
        keys, values = self._random.choices(alike, k=2)
        scores = sym.batch_dot(sym.tanh(x.symbol), keys, transpose_b=True) * (1 / x.shape[-1])
        if self._random.random() < 0.5:
            scores = sym.broadcast_add(scores, self.net.random(x.shape[-2]))
        return Typed(sym.batch_dot(sym.softmax(scores, axis=-1), values), x.shape)

    def _normalize(self, x: Typed) -> Typed:
        axis = self._random.choice([-1, -1, 1])
        gamma, beta = (self.net.random(x.shape[axis]) for _ in range(2))
        forms = [
            sym.LayerNorm(x.symbol, gamma, beta, axis=axis, eps=0.1),
            sym.log_softmax(x.symbol, axis=axis),
        ]
        if len(x.shape) == 4:
            forms.append(sym.LRN(x.symbol, nsize=self._random.choice([3, 5]), alpha=0.5))
        return Typed(self._random.choice(forms), x.shape)

    def _resize(self, x: Typed) -> Typed:
        if len(x.shape) != 4 or math.prod(x.shape) > _MOST_TO_ENLARGE:
            return x
        height, width = (2 * side for side in x.shape[2:])
        aligned = self._random.random() < 0.5
        nearest = sym.UpSampling(x.symbol, scale=2, sample_type="nearest")
        linear = sym._contrib_BilinearResize2D(x.symbol, height=height, width=width, align_corners=aligned)
        return Typed(self._random.choice([nearest, linear]), (*x.shape[:2], height, width))

    def _reduce(self, x: Typed) -> Typed:
        axes = self._random.sample(range(len(x.shape)), self._random.randint(1, 2))
        y = self._random.choice([sym.mean, sym.sum, sym.max])(x.symbol, axis=axes, keepdims=True)
        return Typed(y, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))

    def _slice(self, x: Typed) -> Typed:
        axis = self._random.choice([1, self._random.randrange(len(x.shape))])
        begin, end = sorted(self._random.sample(range(x.shape[axis] + 1), 2))
        y = sym.slice_axis(x.symbol, axis=axis, begin=begin, end=end)
        return Typed(y, (*x.shape[:axis], end - begin, *x.shape[axis + 1 :]))

    def _pad(self, x: Typed) -> Typed:
        if len(x.shape) != 4:
            return x
        top, bottom, left, right = widths = self._random.choices([0, 1, 2], k=4)
        y = sym.Pad(x.symbol, mode="constant", pad_width=(0, 0, 0, 0, *widths))
        return Typed(y, (*x.shape[:2], top + x.shape[2] + bottom, left + x.shape[3] + right))
