"""Seeded ONNX networks that hold the subgraphs which become one step, and some that only look like them."""

import math
from collections.abc import Callable

import numpy as np
import onnx

from testkit.graphs.exported_graphs import CHANNELS, END, MOST_GROWTH, ExportedGraph, Tensor

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


class SubgraphGraph(ExportedGraph):
    def _moves(self) -> dict[Callable[[Tensor], Tensor], int]:
        own = [
            self._spelled_attention,
            self._block,
            self._block,
            self._excitation,
            self._gated_mlp,
            self._norm,
        ]
        own += [self._grouped_norm, self._run, self._pyramid, self._shuffle, self._picked, self._joined]
        return dict.fromkeys(
            [self._conv, self._deconv, self._pool, self._pad, self._slice], 1
        ) | dict.fromkeys(own, 2)

    def _sometimes_kept(self, name: str) -> str:
        """As an output, it cannot be fused away."""
        if self._random.random() < 0.08:
            self._outputs.append(name)
        return name

    def _layer(self, x: Tensor, filters: int, kernel: int = 1, groups: int = 1, stride: int = 1) -> Tensor:
        weight = self._weight(filters, x.channels // groups, *[kernel] * self._rank)
        window = {"strides": [stride] * self._rank, "pads": [kernel // 2] * 2 * self._rank}
        y = self.net("Conv", x.name, weight, self.net.random(filters), group=groups, **window)
        if activation := self._pick([None, "Relu", "Tanh", "HardSwish"]):
            y = self.net(activation, y)
        return (x.named(y) if stride == 1 else x.resized(y, 1 / stride))._replace(channels=filters)

    # Images

    def _block(self, x: Tensor) -> Tensor:
        y = self._layer(x, self._pick(CHANNELS)) if self._random.random() < 0.7 else x
        self._sometimes_kept(y.name)
        kernel, stride = self._pick([3, 3, 5, 7]), self._pick([1, 1, 2])
        if self._random.random() < 0.25:
            window = {
                "kernel_shape": [3] * self._rank,
                "pads": [1] * 2 * self._rank,
                "strides": [stride] * self._rank,
            }
            y = y.resized(self.net(self._pick(["MaxPool", "AveragePool"]), y.name, **window), 1 / stride)
        else:
            y = self._layer(y, y.channels * self._pick([1, 1, 1, 3]), kernel, y.channels, stride)
        y = self._layer(y, self._pick([x.channels, x.channels, 2]), self._pick([1, 1, 1, 3]))
        return x.named(self.net("Add", y.name, x.name)) if (stride, y.channels) == (1, x.channels) else y

    def _excitation(self, x: Tensor) -> Tensor:
        pooled = self._layer(x.named(self.net("GlobalAveragePool", x.name)), x.channels)
        factors = self._random.sample([x.name, self.net("Sigmoid", pooled.name)], 2)
        scaled = x.named(self._sometimes_kept(self.net("Mul", *factors)))
        return self._layer(scaled, self._pick(CHANNELS), self._pick([1, 1, 1, 3]))

    def _grouped_norm(self, x: Tensor) -> Tensor:
        net, groups = self.net, self._pick([1, 2, x.channels])
        grouped = net("Reshape", x.name, [0, groups, -1])
        normal = net("InstanceNormalization", grouped, net.random(groups), net.random(groups), epsilon=0.1)
        y = net("Reshape", self._sometimes_kept(normal), net("Shape", x.name))
        gamma, beta = (net.random(x.channels, *[1] * self._rank) for _ in range(2))
        return x.named(
            net(self._pick(["Relu", "Sigmoid", "Identity"]), net("Add", net("Mul", y, gamma), beta))
        )

    def _pyramid(self, x: Tensor) -> Tensor:
        if 4 * x.growth > MOST_GROWTH:
            return x
        net, scales = self.net, [1.0, 1.0, *[2.0] * self._rank]
        parts = [self._layer(x, x.channels).name, x.name]
        first, second = (
            net("Resize", part, None, scales, mode=self._pick(["nearest", "linear"])) for part in parts
        )
        if self._random.random() < 0.4:
            return x.resized(net("Add", net("Tanh", first), second), 2**self._rank)
        joined = x.resized(
            net("Concat", first, net(self._pick(["Relu", "Identity"]), second), axis=1), 2**self._rank
        )
        return self._layer(joined._replace(channels=2 * x.channels), self._pick(CHANNELS))

    def _shuffle(self, x: Tensor) -> Tensor:
        net = self.net
        kept, used = (net("Slice", x.name, [start], [END], [1], [2]) for start in range(2))
        y = self._layer(
            x.named(used)._replace(channels=x.channels // 2), x.channels // 2 + self._pick([0, 2])
        )
        return (
            x.named(net("Concat", kept, y.name, axis=1))._replace(channels=x.channels // 2 + y.channels)
            if x.channels % 4 == 0
            else x
        )

    def _joined(self, x: Tensor) -> Tensor:
        if 2 * x.growth > MOST_GROWTH:
            return x
        parts = [self._layer(x, x.channels).name, self._sometimes_kept(self.net("Tanh", x.name))]
        y = self.net(
            "Concat", *self._random.sample(parts, 2), axis=(axis := self._random.randrange(1, 2 + self._rank))
        )
        return x.named(y)._replace(channels=2 * x.channels) if axis == 1 else x.resized(y, 2)

    def _picked(self, x: Tensor) -> Tensor:
        return x.named(
            self.net("Gather", x.name, self.net.rng.integers(-x.channels, x.channels, x.channels), axis=1)
        )

    def _run(self, x: Tensor) -> Tensor:
        """Each choice is between values that meet where it changes, so that rounding decides nothing."""
        net, values = self.net, [x.name, self.net.random(x.channels, *[1] * self._rank)]
        for _ in range(self._random.randint(2, 14)):
            a, b = values[-1 if len(values) > 2 else 0], self._pick(values)
            match self._pick(["binary", "binary", "unary", "where", "flags"]):
                case "binary":
                    y = net(self._pick(["Add", "Sub", "Max", "Min"]), *self._random.sample([a, b], 2))
                case "unary":
                    y = net(self._pick(["Tanh", "Abs", "Neg", "Sigmoid"]), a)
                case "where":
                    y = net("Where", net(self._pick(["Less", "GreaterOrEqual"]), a, b), a, b)
                case _:
                    flags = net("Cast", net("Not", net("Less", a, 0.0)), to=INT64)
                    y = net("Mul", a, net("Cast", net("Add", flags, 1), to=FLOAT))
            values.append(self._sometimes_kept(y))
        return x.named(values[-1])

    # Tokens

    def _norm(self, x: Tensor) -> Tensor:
        net, tokens = self.net, self._tokens(x)
        total = net("Add", tokens, self._pick([net("Tanh", tokens), net.random(x.channels)]))
        if self._random.random() < 0.5:
            y = net("LayerNormalization", total, net.random(x.channels), epsilon=0.1)
        else:
            squares = net("ReduceMean", net("Pow", total, 2.0), axes=[self._pick([-1, -1, -1, 1])])
            y = net("Mul", net("Div", total, net("Sqrt", net("Add", squares, 0.1))), net.random(x.channels))
        return self._from_tokens(self._pick([y, net("Add", y, total)]), like=x)

    def _gated_mlp(self, x: Tensor) -> Tensor:
        net, tokens, hidden = self.net, self._tokens(x), self._pick([5, 32, 70])
        gate, up = self._random.sample([self._linear(tokens, x.channels, hidden) for _ in range(2)], 2)
        product = net("Mul", net("Mul", gate, net("Sigmoid", gate)), self._sometimes_kept(up))
        return self._from_tokens(self._linear(product, hidden, x.channels), like=x)

    def _spelled_attention(self, x: Tensor) -> Tensor:
        if x.growth > 1:  # Its cost is the length's square.
            return x
        net, tokens, width = self.net, self._tokens(x), self._pick([4, 6, 16, 40])
        batch, length, shared, each = (
            self._size(tokens, 0),
            self._size(tokens, 1),
            self._pick([1, 2]),
            self._pick([1, 3]),
        )

        def projection(heads: int) -> str:
            y = self._reshape(self._linear(tokens, x.channels, heads * width), batch, length, heads, width)
            return net("Transpose", y, perm=[0, 2, 1, 3])

        def repeated(y: str) -> str:
            copies = net("Expand", net("Unsqueeze", y, [2]), [1, 1, each, 1, 1])
            return self._reshape(copies, batch, shared * each, length, width)

        queries, keys = net("Tanh", projection(shared * each)), projection(shared)
        if self._random.random() < 0.5:
            queries, keys = (self._turned(y, length, width) for y in (queries, keys))
        scores = net(
            "MatMul",
            net("Div", queries, math.sqrt(width)),
            net("Transpose", repeated(keys), perm=[0, 1, 3, 2]),
        )
        if self._random.random() < 0.2:
            scores = net("Mul", net("Tanh", scores), 3.0)
        scores = self._sometimes_kept(scores)
        weights = net("Softmax", self._masked(scores, length, length), axis=-1)
        weights = self._pick(
            [weights, net("Where", net("IsNaN", weights), 0.0, weights), net("Mul", weights, 0.5)]
        )
        y = net(
            "Transpose",
            net("MatMul", self._sometimes_kept(weights), repeated(projection(shared))),
            perm=[0, 2, 1, 3],
        )
        y = self._linear(
            self._reshape(y, batch, length, shared * each * width), shared * each * width, x.channels
        )
        return self._from_tokens(net("Add", tokens, y), like=x)

    def _turned(self, heads: str, length: str, width: int) -> str:
        net, cut = self.net, self._pick([width // 2] * 3 + [1])
        places = net("Unsqueeze", net("Cast", net("Range", 0, length, 1), to=FLOAT), [1])
        angles = net("Mul", places, np.float32(net.rng.uniform(0, 0.05, width)))
        first, second = (net("Slice", heads, [start], [stop], [-1]) for start, stop in ((0, cut), (cut, END)))
        partners = net("Concat", net("Neg", second), first, axis=-1)
        return net("Add", net("Mul", heads, net("Cos", angles)), net("Mul", partners, net("Sin", angles)))
