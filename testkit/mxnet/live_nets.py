"""Small blocks that between them need every way of writing a quantized graph as a symbol."""

import numpy as np

from testkit.mxnet.live import VERSION_1, Lambda, array, mx, nn, seeded, sequence, xp


def _images(channels=4):
    return array(16, channels, 12, 12)


def _conv(*args, **options):
    return nn.Conv2D(16, *args, **options)


def _concat(F, *parts):
    return F.concat(*parts, dim=1) if VERSION_1 else F.concatenate(parts, axis=1)


def _x(F):
    """Where the operators of neural networks are."""
    return F if VERSION_1 else mx.npx


def _padded(F, x):
    if VERSION_1:
        return F.pad(x, "constant", (0, 0, 0, 0, 0, 1, 2, 1))
    return F.pad(x, ((0, 0), (0, 0), (0, 1), (2, 1)))


def residual():
    def function(self, F, x):
        x = self.stem(x)
        return self.head(_x(F).relu(self.branch(x) + x))

    stem = sequence(_conv(3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    branch = sequence(_conv(3, padding=1, groups=16), nn.BatchNorm(scale=False), nn.LeakyReLU(0.1), _conv(1))
    head = sequence(nn.GlobalAvgPool2D(), nn.Dropout(0.5), nn.Dense(10))
    return Lambda(function, stem=stem, branch=branch, head=head), [_images()]


def dense_connections():
    def function(self, F, x):
        x = self.stem(x)
        return self.transition(_concat(F, x, self.grow(x)))

    def unit(*last):
        return sequence(nn.BatchNorm(), nn.Activation("relu"), *last)

    children = {
        "stem": _conv(3, use_bias=False),
        "grow": unit(_conv(3, padding=1, use_bias=False)),
        "transition": unit(_conv(1), nn.AvgPool2D()),
    }
    return Lambda(function, **children), [_images()]


def spelled_activations():
    def function(self, F, x):
        x = self.first(_padded(F, x))
        x = self.second(x * F.clip(x + 3, 0, 6) / 6)
        x = self.third(x * _x(F).sigmoid(x))
        x = self.fourth(0.5 * x * (1 + F.tanh(0.7978845608 * (x + 0.044715 * x**3))))
        return self.last(F.minimum(_x(F).relu(x), 6) if VERSION_1 else F.clip(x, 0, 6))

    layers = {name: _conv(1) for name in ("second", "third", "fourth")}
    return Lambda(function, first=_conv(3), last=sequence(_conv(1), nn.PReLU(), _conv(1)), **layers), [
        _images()
    ]


def decoder():
    up = nn.Conv2DTranspose(
        16, 3, 2, padding=1, output_padding=1, groups=2, in_channels=16, activation="relu"
    )
    return sequence(_conv(3, strides=2, dilation=2, activation="relu"), up, _conv(1)), [_images()]


def transformer():
    def function(self, F, tokens, mask):
        x = self.embed(tokens)
        query = self.query(x := self.norm(x))
        scores = _x(F).softmax(_x(F).batch_dot(query, x, transpose_b=True) / 6, axis=-1)
        x = x + self.mlp(_x(F).batch_dot(scores, x))
        weighted = F.broadcast_mul(x, mask) if VERSION_1 else x * mask
        return x, weighted.sum(axis=1)

    mlp = sequence(nn.Dense(64, flatten=False), nn.GELU(), nn.Dense(32, flatten=False))
    net = Lambda(
        function, embed=nn.Embedding(600, 32), norm=nn.LayerNorm(), query=nn.Dense(32, flatten=False), mlp=mlp
    )
    tokens = np.random.default_rng(0).integers(0, 600, (16, 7))
    return net, [xp.array(tokens, dtype="int32"), array(16, 7, 1)]


def recurrent():
    rnn = mx.gluon.rnn
    layers = rnn.LSTM(16, 2, bidirectional=True, layout="NTC"), rnn.GRU(16, layout="NTC")
    return sequence(*layers, nn.Dense(8, flatten=False)), [array(16, 5, 24)]


def given_states():
    def function(self, F, x, state):
        y, (last,) = self.rnn(x, [state])
        return self.dense(y), last

    net = Lambda(function, rnn=mx.gluon.rnn.GRU(16, 2), dense=nn.Dense(8, flatten=False))
    return net, [array(2, 16, 24), array(2, 16, 16, seed=1)]


def shared_heads():
    def function(self, F, x):
        y = self.conv(x)
        return y, self.drop(y), self.dense(y)

    return Lambda(function, conv=_conv(3), drop=nn.Dropout(0.5), dense=nn.Dense(4)), [_images()]


def around_a_loop():
    """For MXNet 1."""

    def function(self, F, x):
        x = self.before(x)
        sums, _ = F.contrib.foreach(lambda row, total: [F.tanh(row + total)] * 2, x, F.sum(x, axis=0) * 0)
        return self.after(sums)

    dense = {name: nn.Dense(16, flatten=False) for name in ("before", "after")}
    return Lambda(function, **dense), [array(5, 16, 24)]


NETS = (
    *(residual, dense_connections, spelled_activations, decoder),
    *(transformer, recurrent, given_states, shared_heads),
)


def built(make):
    net, inputs = make()
    return seeded(net, *inputs), inputs
