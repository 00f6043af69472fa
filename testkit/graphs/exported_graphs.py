"""Seeded ONNX networks that compute with their own sizes, as those that PyTorch exports do."""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

import dnnlfuse
from testkit.graphs.signatures import TILE_EDGES, ShapeRule, Signature, channels_first, sometimes_broadcast
from testkit.onnx.nets import OnnxNet

CHANNELS = (2, 4, 6, 8, 12, 16, 24, 32, 48)
_MOST_POSITIONS = 600
MOST_GROWTH = 4
END = np.iinfo(np.int64).max


class Tensor(NamedTuple):
    """Its axes are the batch, the channels and the graph's one or two sides."""

    name: str
    channels: int
    growth: float = 1  # About how many positions it has for each of the input's.
    has_input_sides: bool = True

    def named(self, name: str) -> "Tensor":
        return self._replace(name=name)

    def resized(self, name: str, factor: float = 1) -> "Tensor":
        return Tensor(name, self.channels, self.growth * factor, has_input_sides=False)


class ExportedGraph:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._pick = self._random.choice
        self.net = OnnxNet(seed=seed)
        self._rank = self._pick([1, 1, 2])
        self._side_axes = range(2, 2 + self._rank)
        sizes = (self._pick([1, 2]), *self._random.sample(range(12, 18), self._rank))
        channels = self._pick(CHANNELS)
        self.signature = Signature(sizes, _MOST_POSITIONS, (channels,))
        self._data = self._input(self._normal(sizes[0], channels, *sizes[1:]), channels_first(channels))
        self._outputs: list[str] = []

        x, moves = Tensor(self._data, channels), self._moves()
        for move in self._random.choices(list(moves), list(moves.values()), k=self._random.randint(2, 7)):
            x = move(x)
            if self._random.random() < 0.1:
                self._outputs.append(x.name)
        self.proto = self.net.proto(*dict.fromkeys([self.net("Identity", x.name), *self._outputs]))

    def load(self, **options: Any) -> dnnlfuse.Model:
        return dnnlfuse.load(self.proto, **options)

    def quantized(self, threads: int | None = None) -> dnnlfuse.Model:
        mode = self._pick(["mse", "naive", "naive", "none"])
        return dnnlfuse.quantize_net(self.load(threads=threads), calib_data=self.net.feeds, calib_mode=mode)

    def _moves(self) -> dict[Callable[[Tensor], Tensor], int]:
        often = [self._conv, self._attention, self._feed_forward, self._fed_operand]
        sometimes = [self._deconv, self._pool, self._resize, self._pad, self._slice, self._tile]
        sometimes += [self._gate, self._centre, self._positions]
        rarely = [self._nonzero, self._branch, self._loop]
        return dict.fromkeys(often, 5) | dict.fromkeys(sometimes, 2) | dict.fromkeys(rarely, 1)

    # Windows

    def _conv(self, x: Tensor) -> Tensor:
        groups, kernel = self._pick([1, 1, 2, x.channels]), self._pick([1, 2, 3, 3, 5])
        filters = x.channels if groups > 2 else self._pick(CHANNELS)
        stride, dilation = self._pick([(1, 1), (1, 1), (2, 1), (3, 1), (1, 3)])
        padding = self._padding(kernel // 2 * dilation, may_be_same=dilation == 1)
        weight = self._weight(filters, x.channels // groups, *[kernel] * self._rank)
        window = self._on_each_side(strides=stride, dilations=dilation)
        y = self.net("Conv", x.name, weight, self.net.random(filters), group=groups, **window, **padding)
        y = self.net(self._pick(["Relu", "Relu", "LeakyRelu", "Tanh", "Identity"]), y)
        keeps_sides = stride == 1 and kernel % 2 and (kernel == 1 or any(padding.get("pads", [True])))
        return (x.named(y) if keeps_sides else x.resized(y))._replace(channels=filters)

    def _deconv(self, x: Tensor) -> Tensor:
        kernel, stride, pad, extra = self._pick([(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (8, 4, 2, 0)])
        if x.growth * stride**self._rank > MOST_GROWTH:
            return x
        filters, window = self._pick(CHANNELS), self._on_each_side(strides=stride, output_padding=extra)
        weight = self._weight(x.channels, filters, *[kernel] * self._rank)
        y = self.net("ConvTranspose", x.name, weight, pads=[pad] * 2 * self._rank, **window)
        return x.resized(y, stride**self._rank)._replace(channels=filters)

    def _pool(self, x: Tensor) -> Tensor:
        kernel = self._pick([2, 3])
        attrs = self._padding(kernel // 2, may_be_same=True)
        attrs |= self._on_each_side(kernel_shape=kernel, strides=self._pick([1, 2, 2]))
        if "pads" in attrs:
            attrs["ceil_mode"] = self._pick([0, 1])
        return x.resized(self.net(self._pick(["MaxPool", "AveragePool"]), x.name, **attrs))

    def _padding(self, pad: int, may_be_same: bool) -> dict[str, Any]:
        if may_be_same and self._random.random() < 0.3:
            return {"auto_pad": self._pick(["SAME_UPPER", "SAME_LOWER"])}
        return {"pads": [self._pick([pad, pad, pad, 0])] * 2 * self._rank}

    def _on_each_side(self, **attrs: int) -> dict[str, list[int]]:
        return {name: [value] * self._rank for name, value in attrs.items()}

    # Changes of size

    def _resize(self, x: Tensor) -> Tensor:
        net, scale = self.net, self._pick([0.5, 2.0] if x.growth == 1 else [0.5])
        mode, coordinates = self._pick([("nearest", "asymmetric"), ("linear", "half_pixel")])
        attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        if self._random.random() < 0.5:
            y = net("Resize", x.name, None, [1.0, 1.0, *[scale] * self._rank], **attrs)
            return x.resized(y, scale**self._rank)
        # To the input's sides, as in a feature pyramid. A ratio that is not exact makes ties in `nearest`.
        sides = [self._size(self._data, axis) for axis in self._side_axes]
        sizes = self._vector(self._size(x.name, 0), x.channels, *sides)
        return Tensor(net("Resize", x.name, None, None, sizes, mode="linear"), x.channels)

    def _pad(self, x: Tensor) -> Tensor:
        """Up to a multiple, as a windowed transformer does."""
        net, multiple = self.net, self._pick([2, 4, 7])
        ends = [net("Mod", net("Neg", self._size(x.name, axis)), multiple) for axis in self._side_axes]
        pads = self._vector(0, 0, *[self._pick([0, 1])] * self._rank, 0, 0, *ends)
        return x.resized(net("Pad", x.name, pads, mode=self._pick(["constant", "constant", "edge"])))

    def _slice(self, x: Tensor) -> Tensor:
        net, axis = self.net, self._pick(self._side_axes)
        size = self._size(x.name, axis)
        half = net("Div", size, 2)
        bounds = [(half, END, 1), (net("Neg", half), END, 1), (0, net("Sub", size, 1), 1), (1, -1, 1)]
        start, end, step = self._pick([*bounds, (-5, size, 1), (0, 16, 1), (0, END, 2), (-1, -END, -1)])
        return x.resized(net("Slice", x.name, self._vector(start), self._vector(end), [axis], [step]))

    def _tile(self, x: Tensor) -> Tensor:
        if 2 * x.growth > MOST_GROWTH:
            return x
        once_or_twice = self.net("Add", self.net("Mod", self._size(x.name, 2), 2), 1)
        repeats = self._vector(*[1] * (1 + self._rank), self._pick([2, once_or_twice]))
        return x.resized(self.net("Tile", x.name, repeats), 2)

    # Elementwise arithmetic

    def _fed_operand(self, x: Tensor) -> Tensor:
        if not x.has_input_sides:
            return x
        (batch, *sides), rule = self.signature.sizes, sometimes_broadcast(channels_first(x.channels))
        operands = [x.name, self._input(self._normal(batch, x.channels, *sides), rule)]
        return x.named(self.net(self._pick(["Add", "Add", "Mul", "Sub"]), *self._random.sample(operands, 2)))

    def _gate(self, x: Tensor) -> Tensor:
        net = self.net
        if x.channels % 4 == 0:
            value, gate = net("Split", x.name, axis=1, outputs=2)
            return x.named(net("Mul", value, net("Sigmoid", gate)))._replace(channels=x.channels // 2)
        size = self._size(x.name, 2)
        third = net("Div", size, 3)
        head, tail = net("Split", x.name, self._vector(third, net("Sub", size, third)), axis=2, outputs=2)
        return x.named(net("Concat", net("Sigmoid", tail), head, axis=2))

    def _centre(self, x: Tensor) -> Tensor:
        net, axis = self.net, self._pick([1, *self._side_axes])
        count = net("Cast", net("Max", self._size(x.name, axis), 1), to=onnx.TensorProto.FLOAT)
        squashed = net("Sigmoid", x.name)
        if (op := self._pick(["ReduceSum", "ReduceMean", "ReduceMax"])) == "ReduceSum":
            centre = net("Div", net(op, squashed, [axis]), count)
        else:
            centre = net(op, squashed, axes=[axis])
        return x.named(net("Sub", x.name, self._pick([centre, net("Expand", centre, net("Shape", x.name))])))

    # Layers on tokens

    def _feed_forward(self, x: Tensor) -> Tensor:
        net, tokens, hidden = self.net, self._tokens(x), self._pick(CHANNELS)
        normal = net("LayerNormalization", tokens, *map(net.random, [x.channels] * 2), epsilon=0.1)
        y = self._linear(net("Relu", self._linear(normal, x.channels, hidden)), hidden, x.channels)
        return self._from_tokens(net("Add", tokens, y), like=x)

    def _positions(self, x: Tensor) -> Tensor:
        net, tokens, rows = self.net, self._tokens(x), 37
        positions = net("Range", 0, self._size(tokens, 1), 1)
        looked_up = net("Gather", net.random(rows, x.channels), net("Mod", positions, rows))
        column = net("Unsqueeze", net("Cast", positions, to=onnx.TensorProto.FLOAT), [1])
        waves = net("Sin", net("Mul", column, net.random(x.channels, scale=0.01)))
        return self._from_tokens(net("Add", tokens, self._pick([looked_up, waves])), like=x)

    def _attention(self, x: Tensor) -> Tensor:
        if x.growth > 1:  # Its cost is the length's square.
            return x
        net, tokens, heads, width = self.net, self._tokens(x), self._pick([1, 2, 3]), self._pick([4, 8, 16])
        batch, length = self._size(tokens, 0), self._size(tokens, 1)

        def projection() -> str:
            y = self._reshape(self._linear(tokens, x.channels, heads * width), batch, length, heads, width)
            return net("Transpose", y, perm=[0, 2, 1, 3])

        queries, keys, values = net("Tanh", projection()), projection(), projection()
        if self._random.random() < 0.5:
            keys, values = self._cached(keys, values, heads, width)
        scores = net("Mul", net("MatMul", queries, net("Transpose", keys, perm=[0, 1, 3, 2])), width**-0.5)
        weights = net("Softmax", self._masked(scores, length, self._size(keys, 2)), axis=-1)
        y = net("Transpose", net("MatMul", weights, values), perm=[0, 2, 1, 3])
        y = self._linear(self._reshape(y, batch, length, heads * width), heads * width, x.channels)
        return self._from_tokens(net("Add", tokens, y), like=x)

    def _cached(self, keys: str, values: str, heads: int, width: int) -> list[str]:
        """The cache is empty in a third of the calls. One input holds both halves, so their lengths agree."""
        past = self._input(
            self._normal(2, self.signature.sizes[0], heads, 5, width),
            lambda sizes, rng: (2, sizes[0], heads, rng.choice([0, sizes[1], rng.choice(TILE_EDGES)]), width),
        )
        present = [
            self.net("Concat", self.net("Gather", past, half), new, axis=2)
            for half, new in enumerate([keys, values])
        ]
        self._outputs += present
        return present

    def _masked(self, scores: str, length: str, total: str) -> str:
        """Every query sees the first key, so that no row of the softmax is empty."""
        net, past = self.net, self.net("Sub", total, length)
        columns = net("Range", 0, total, 1)
        match self._pick(["none", "triangle", "comparison", "padding"]):
            case "triangle":
                hidden = helper.make_tensor("value", onnx.TensorProto.FLOAT, [1], [-math.inf])
                full = net("ConstantOfShape", self._vector(length, total), value=hidden)
                return net("Add", scores, net("Trilu", full, net("Add", past, 1), upper=1))
            case "comparison":
                seen = net("LessOrEqual", columns, net("Unsqueeze", net("Range", past, total, 1), [1]))
                return net("Where", seen, scores, -math.inf)
            case "padding":
                counts = self.net.rng.integers(1, 20, self.signature.sizes[:1])
                lengths = self._input(counts, lambda sizes, _: sizes[:1])
                seen = net("Less", columns, net("Unsqueeze", lengths, [1, 2, 3]))
                seen = net("Expand", seen, self._vector(self._size(scores, 0), 1, length, total))
                return net("Add", scores, net("Where", seen, 0.0, -math.inf))
        return scores

    def _tokens(self, x: Tensor) -> str:
        flat = x.name
        if self._rank == 2:
            area = self.net("Mul", self._size(x.name, 2), self._size(x.name, 3))
            flat = self._reshape(x.name, self._size(x.name, 0), x.channels, self._pick([-1, area]))
        return self.net("Transpose", flat, perm=[0, 2, 1])

    def _from_tokens(self, tokens: str, like: Tensor) -> Tensor:
        y = self.net("Transpose", tokens, perm=[0, 2, 1])
        if self._rank == 2:
            y = self.net("Reshape", y, self.net("Shape", like.name), allowzero=1)
        return like.named(y)

    def _linear(self, tokens: str, features: int, units: int) -> str:
        product = self.net("MatMul", tokens, self.net.random(features, units, scale=features**-0.5))
        return self.net("Add", product, self.net.random(units, scale=0.2))

    # Sizes that depend on data, and control flow

    def _nonzero(self, x: Tensor) -> Tensor:
        """The indices come from a feed itself, so that no rounding error can move one."""
        net = self.net
        keep = self._input(np.arange(8) % 4, lambda sizes, _: (sizes[1],))
        indices = net("Mod", net("Squeeze", net("NonZero", keep), [0]), net("Max", self._size(x.name, 2), 1))
        return x.resized(net("Gather", x.name, indices, axis=2))

    def _branch(self, x: Tensor) -> Tensor:
        net = self.net
        is_odd = net("Equal", net("Mod", self._size(x.name, 2), 2), 1)
        is_long = net("Greater", self._size(x.name, 2), 12)
        branches = {
            "then_branch": self._body([], [("Concat", [x.name, x.name], {"axis": 2})]),
            "else_branch": self._body([], [("Tanh", [x.name], {})]),
        }
        return x.resized(net("If", self._pick([is_odd, is_long]), **branches), 2)

    def _loop(self, x: Tensor) -> Tensor:
        net, types = self.net, onnx.TensorProto
        trips = net("Mod", self._size(x.name, 2), 4)
        weight = self._weight(x.channels, x.channels, *[1] * self._rank)
        trip, going, state = (f"{role}{len(net.graph.node)}" for role in ("trip", "going", "state"))
        inputs = [
            helper.make_tensor_value_info(trip, types.INT64, []),
            helper.make_tensor_value_info(going, types.BOOL, []),
            helper.make_tensor_value_info(state, types.FLOAT, None),
        ]
        body = self._body(inputs, [("Identity", [going], {}), ("Conv", [state, weight], {})])
        return x.named(net("Loop", trips, True, x.name, body=body))

    def _body(
        self, inputs: list[onnx.ValueInfoProto], nodes: list[tuple[str, list[str], dict[str, Any]]]
    ) -> onnx.GraphProto:
        """Each node, given as an operator, its inputs and its attributes, makes one output."""
        names = [f"body{len(self.net.graph.node)}:{op}" for op, _, _ in nodes]
        made = [
            helper.make_node(op, operands, [name], **attrs)
            for name, (op, operands, attrs) in zip(names, nodes, strict=True)
        ]
        return helper.make_graph(made, "body", inputs, list(map(helper.make_empty_tensor_value_info, names)))

    # Inputs, weights and shape arithmetic

    def _input(self, feed: np.ndarray, rule: ShapeRule) -> str:
        name = self.net.fed(feed)
        self.signature.rules[name] = rule
        return name

    def _normal(self, *shape: int) -> np.ndarray:
        return self.net.rng.standard_normal(shape, np.float32)

    def _weight(self, *shape: int) -> str:
        return self.net.random(*shape, scale=math.prod(shape[1:]) ** -0.5)

    def _size(self, name: str, axis: int) -> str:
        return self.net("Gather", self.net("Shape", name), axis)

    def _vector(self, *sizes: int | str) -> str:
        parts = [self.net("Unsqueeze", size, [0]) if isinstance(size, str) else [size] for size in sizes]
        return self.net("Concat", *parts, axis=0)

    def _reshape(self, name: str, *sizes: int | str) -> str:
        return self.net("Reshape", name, self._vector(*sizes), allowzero=int(-1 not in sizes))
