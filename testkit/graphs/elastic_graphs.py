"""Random networks that take any batch and any sides: only axis 1 ever meets a constant's size."""

import math

from dnnlfuse import sym
from dnnlfuse.sym import Symbol
from testkit.graphs.random_graphs import Moves, Typed
from testkit.graphs.signatures import channels_first, sometimes_broadcast
from testkit.graphs.varied_graphs import VariedGraph

_MOST_GROWTH = 4


class ElasticGraph(VariedGraph):
    def __init__(self, seed: int, large: bool = False) -> None:
        super().__init__(seed, large)
        read = sym.Group(self.outputs).list_inputs()  # An operand may lie on a branch that leads nowhere.
        self.net.feeds = {name: feed for name, feed in self.net.feeds.items() if name in read}

    def _input_shape(self, large: bool) -> tuple[int, ...]:
        """Its free sizes differ, so that two values of equal shapes mostly stay so at other sizes."""
        sides = self._random.sample(range(7, 14), self._random.choice([0, 1, 1, 2, 2, 2, 2]))
        return (self._random.choice([2, 3]), super()._input_shape(large)[1], *sides)

    def _moves(self) -> Moves:
        return super()._moves() | {self._fed_operand: 5, self._own_operand: 2}

    def _fed_operand(self, x: Typed) -> Typed:
        data = self._values[0].shape
        if len(x.shape) != len(data) or (x.shape[0], *x.shape[2:]) != self.signature.sizes:
            return x
        name = f"operand{len(self.net.feeds)}"
        self.signature.rules[name] = sometimes_broadcast(channels_first(x.shape[1]))
        return self._binary(x, self.net.input(*x.shape, name=name))

    def _own_operand(self, x: Typed) -> Typed:
        axis = self._random.randrange(len(x.shape))
        return self._binary(x, sym.mean(sym.sigmoid(x.symbol), axis=axis, keepdims=True))

    def _broadcast(self, x: Typed) -> Typed:
        shape = (self._random.choice([1, x.shape[1], x.shape[1]]), *(1 for _ in x.shape[2:]))
        return self._binary(x, self.net.random(*shape, low=0.5, high=1.5))

    def _binary(self, x: Typed, other: Symbol) -> Typed:
        ops = [*[sym.broadcast_add] * 3, sym.broadcast_sub, sym.broadcast_mul, sym.broadcast_minimum]
        return Typed(self._random.choice(ops)(*self._random.sample([x.symbol, other], 2)), x.shape)

    def _fc(self, x: Typed) -> Typed:
        (batch, channels, *sides), units = x.shape, self._random.choice(self._channels)
        if sides and self._random.random() < 0.3:
            pooled = sym.Pooling(x.symbol, global_pool=True, pool_type="avg")
            return Typed(self.net.fc(pooled, channels, units), (batch, units))
        y = self.net.fc(_swap_channels_and_last(x.symbol, x), channels, units, flatten=False)
        return Typed(_swap_channels_and_last(y, x), (batch, units, *sides))

    def _batch_norm(self, x: Typed) -> Typed:
        return Typed(self.net.batch_norm(x.symbol, x.shape[1]), x.shape)

    def _normalize(self, x: Typed) -> Typed:
        gamma, beta = (self.net.random(x.shape[1]) for _ in range(2))
        last = sym.LayerNorm(_swap_channels_and_last(x.symbol, x), gamma, beta, axis=-1, eps=0.1)
        forms = [
            _swap_channels_and_last(last, x),
            sym.LayerNorm(x.symbol, gamma, beta, axis=1, eps=0.1),
            sym.log_softmax(x.symbol, axis=self._random.choice([1, -1])),
        ]
        return Typed(self._random.choice(forms), x.shape)

    def _move(self, x: Typed) -> Typed:
        batch, channels, *sides = x.shape
        groups = self._random.choice([count for count in (1, 2, 3, 4) if channels % count == 0])
        grouped = sym.SwapAxis(sym.Reshape(x.symbol, shape=(0, -4, groups, -1, -2)), dim1=1, dim2=2)
        forms = [Typed(sym.Reshape(grouped, shape=(0, -3, -2)), x.shape)]
        if len(sides) == 1:
            forms.append(Typed(sym.Reshape(x.symbol, shape=(0, 0, -4, 1, -1)), (batch, channels, 1, *sides)))
            rows = sym.Reshape(sym.SwapAxis(x.symbol, dim1=1, dim2=2), shape=(-3, 0))
            forms.append(Typed(rows, (batch * sides[0], channels)))
        if len(sides) == 2:
            merged = sym.Reshape(x.symbol, shape=(0, 0, self._random.choice([-1, -3])))
            forms.append(Typed(merged, (batch, channels, math.prod(sides))))
            forms.append(Typed(sym.SwapAxis(x.symbol, dim1=2, dim2=3), (batch, channels, *sides[::-1])))
        return self._random.choice(forms)

    def _attention(self, x: Typed) -> Typed:
        if len(x.shape) != 3 or x.shape[2] > max(self.signature.sizes):  # Its cost is the length's square.
            return x
        alike = [value.symbol for value in self._values if value.shape == x.shape]
        queries, keys, values = (
            sym.SwapAxis(each, dim1=1, dim2=2) for each in (x.symbol, *self._random.choices(alike, k=2))
        )
        scores = sym.batch_dot(sym.tanh(queries), keys, transpose_b=True) * (1 / x.shape[1])
        y = sym.batch_dot(sym.softmax(scores, axis=-1), values)
        return Typed(sym.SwapAxis(y, dim1=1, dim2=2), x.shape)

    def _recurrent(self, x: Typed) -> Typed:
        if len(x.shape) != 3:
            return x
        (batch, channels, steps), units = x.shape, self._random.choice([5, 32])
        mode, gates = self._random.choice([("gru", 3), ("lstm", 4), ("rnn_tanh", 1)])
        limit = 1 / math.sqrt(channels + units)
        packed = self.net.random(gates * units * (channels + units + 2), low=-limit, high=limit)
        sequence = sym.transpose(x.symbol, axes=(2, 0, 1))
        first_step = sym.slice_axis(sequence, axis=0, begin=0, end=1)
        states = [sym.tanh(self.net.fc(first_step, channels, units, flatten=False))] * (1 + (mode == "lstm"))
        y = sym.RNN(sequence, packed, *states, mode=mode, state_size=units, num_layers=1)
        return Typed(sym.transpose(y, axes=(1, 2, 0)), (batch, units, steps))

    def _slice(self, x: Typed) -> Typed:
        axis = self._random.randrange(len(x.shape))
        begin, end = self._random.choice([(1, None), (0, -1), (1, -1), (-1, None), (0, 1)])
        if not (size := len(range(x.shape[axis])[begin:end])):
            return x
        y = sym.slice_axis(x.symbol, axis=axis, begin=begin, end=end)
        return Typed(y, (*x.shape[:axis], size, *x.shape[axis + 1 :]))

    def _resize(self, x: Typed) -> Typed:
        if len(x.shape) != 4 or not self._may_grow(x):
            return x
        nearest = sym.UpSampling(x.symbol, scale=2, sample_type="nearest")
        aligned = self._random.random() < 0.5
        linear = sym._contrib_BilinearResize2D(x.symbol, scale_height=2, scale_width=2, align_corners=aligned)
        return Typed(self._random.choice([nearest, linear]), (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]))

    def _deconv(self, x: Typed) -> Typed:
        return super()._deconv(x) if self._may_grow(x) else x

    def _may_grow(self, x: Typed) -> bool:
        return math.prod(x.shape) < _MOST_GROWTH * math.prod(self.signature.sizes) * x.shape[1]


def _swap_channels_and_last(symbol: Symbol, like: Typed) -> Symbol:
    return sym.SwapAxis(symbol, dim1=1, dim2=len(like.shape) - 1) if len(like.shape) > 2 else symbol
