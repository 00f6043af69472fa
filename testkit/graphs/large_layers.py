"""One seeded layer of a real network's size, with post-ops: a kernel's faults often lie in its blocking."""

import math
import random
from typing import Any, NamedTuple

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.sym import Symbol
from testkit.graphs.nets import Net
from testkit.graphs.random_graphs import Typed
from testkit.graphs.signatures import Shape, ShapeRule, Signature, channels_first, sometimes_broadcast

_FEW_CHANNELS = (1, 2, 3, 4, 7, 8, 16, 20, 24, 32, 48, 64)
_CHANNELS = (*_FEW_CHANNELS, 65, 96, 128, 192, 256, 320, 512, 1000, 2048)
_SIDES = (1, 2, 3, 4, 5, 6, 7, 9, 10, 13, 14, 19, 20, 28, 33, 40, 56, 64, 75, 100, 150, 500)
_DEPTHS = (*_CHANNELS, 3136, 4096, 9216)
_MOST_ELEMENTS = 200_000
_MOST_PRODUCTS = 20_000_000
_AFFORDABLE_POSITIONS = 300


class _Axis(NamedTuple):
    kernel: int
    stride: int
    dilate: int
    pad: int

    def result(self, length: int) -> int:
        return (length + 2 * self.pad - self.dilate * (self.kernel - 1) - 1) // self.stride + 1


class LargeLayer:
    def __init__(self, seed: int) -> None:
        self._pick = random.Random(seed).choice
        self.net = Net(seed)
        self.outputs: list[Symbol] = []
        make = self._pick([self._conv] * 6 + [self._fc, self._matmul])
        while not (y := make()):
            pass
        for _ in range(self._pick([0, 1, 1, 2, 3])):
            y = Typed(self._post_op(y), y.shape)
        self.outputs.append(self._pick([y.symbol, self._narrow_layer(y)]))

    def load(self, **options: Any) -> dnnlfuse.Model:
        return self.net.load(*self.outputs, **options)

    def quantized(self, threads: int | None = None) -> dnnlfuse.Model:
        model, mode = self.load(threads=threads), self._pick(["naive"] * 4 + ["none"])
        return dnnlfuse.quantize_net(model, calib_data=self.net.feeds, calib_mode=mode, quantize_mode="full")

    def _conv(self) -> Typed | None:
        pick = self._pick
        batch, size = pick([1, 1, 1, 2, 3, 8]), [pick(_SIDES) for _ in range(pick([1, 2, 2, 2, 2, 3]))]
        groups, inputs, outputs = pick(
            [(1, pick(_CHANNELS), pick(_CHANNELS))] * 4
            + [(pick(_CHANNELS), 1, 1), (pick([2, 3, 8, 32]), pick(_FEW_CHANNELS), pick(_FEW_CHANNELS))]
        )
        axes = self._window(len(size))
        source = (batch, groups * inputs, *size)
        result = (batch, groups * outputs, *map(_Axis.result, axes, size))
        weight = (result[1], inputs, *(axis.kernel for axis in axes))
        if not _is_affordable(source, weight, result, depth=math.prod(weight[1:])):
            return None
        geometry = dict(zip(_Axis._fields, zip(*axes, strict=True), strict=True))
        x = self.net.input(*source, positive=pick([False, False, True]))

        def result_rule(sizes: Shape, _: random.Random) -> Shape:
            return (sizes[0], result[1], *(max(side, 0) for side in map(_Axis.result, axes, sizes[1:])))

        self._declare((batch, *size), (source[1], result[1]), result_rule, data=channels_first(source[1]))
        return Typed(self.net.conv(x, source[1], result[1], num_group=groups, **geometry), result)

    def _window(self, rank: int) -> list[_Axis]:
        pick = self._pick
        side, patch = pick([1, 3, 3, 3, 5, 7, 9]), pick([2, 4, 8, 14, 16])
        same = [_Axis(side, pick([1, 1, 2]), 1, side // 2)] * rank
        patches = [_Axis(patch, pick([patch, patch // 2]), 1, 0)] * rank
        choices = ([1, 2, 3, 4, 7, 11], [1, 1, 2, 3, 5], [1, 1, 2, 4, 12], [0, 1, 2, 3, 5, 9, 12])
        return pick([same, same, same, patches, [_Axis(*map(pick, choices)) for _ in range(rank)]])

    def _fc(self) -> Typed | None:
        rows, depth, units = map(self._pick, (_SIDES, _DEPTHS, _CHANNELS))
        if not _is_affordable((rows, depth), (units, depth), (rows, units), depth=depth):
            return None
        self._declare((rows,), (depth, units), channels_first(units), data=channels_first(depth))
        return Typed(self.net.fc(self.net.input(rows, depth), depth, units), (rows, units))

    def _matmul(self) -> Typed | None:
        batch, rows, depth, columns = map(self._pick, ([1, 2, 3, 12], _SIDES, _DEPTHS, _SIDES))
        flips = {"transpose_a": self._pick([False, True]), "transpose_b": self._pick([False, True])}
        left = (batch, depth, rows) if flips["transpose_a"] else (batch, rows, depth)
        right = (batch, columns, depth) if flips["transpose_b"] else (batch, depth, columns)
        if not _is_affordable(left, right, (batch, rows, columns), depth=depth):
            return None

        def rule(*axes: int, flipped: bool = False) -> ShapeRule:
            return lambda sizes, _: tuple(sizes[axis] for axis in (0, *(axes[::-1] if flipped else axes)))

        operands = {
            "data": rule(1, 2, flipped=flips["transpose_a"]),
            "right": rule(2, 3, flipped=flips["transpose_b"]),
        }
        self._declare((batch, rows, depth, columns), (depth,), rule(1, 3), **operands)
        y = sym.batch_dot(self.net.input(*left), self.net.input(*right, name="right"), **flips)
        return Typed(y * depth**-0.5, (batch, rows, columns))

    def _declare(self, sizes: Shape, channels: Shape, result: ShapeRule, **inputs: ShapeRule) -> None:
        self.signature = Signature(sizes, max(math.prod(sizes), _AFFORDABLE_POSITIONS), channels, inputs)
        self._result_rule = result

    def _post_op(self, y: Typed) -> Symbol:
        match self._pick(["relu", "relu", "add", "add", "gelu", "prelu"]):
            case "relu":
                return sym.relu(y.symbol)
            case "gelu":
                return sym.LeakyReLU(y.symbol, act_type="gelu")
            case "prelu":
                return sym.LeakyReLU(y.symbol, self.net.random(y.shape[1]), act_type="prelu")
        name = f"addend{len(self.net.feeds)}"
        addend = Typed(self.net.input(*y.shape, name=name), y.shape)
        if self._pick([False, True]):  # In int8, a layer that reads it makes it codes.
            self.outputs.append(self._narrow_layer(addend))
            self.signature.rules[name] = self._result_rule
            return y.symbol + addend.symbol
        self.signature.rules[name] = sometimes_broadcast(self._result_rule)
        return sym.broadcast_add(y.symbol, addend.symbol)

    def _narrow_layer(self, x: Typed) -> Symbol:
        if len(x.shape) == 2:
            return self.net.fc(x.symbol, x.shape[1], 8)
        return self.net.conv(x.symbol, x.shape[1], 8, kernel=(1,) * (len(x.shape) - 2))


def _is_affordable(*shapes: tuple[int, ...], depth: int) -> bool:
    """The last shape is the result's, each of whose elements sums `depth` products."""
    sizes = list(map(math.prod, shapes))
    return min(shapes[-1]) > 0 and max(sizes) <= _MOST_ELEMENTS and sizes[-1] * depth <= _MOST_PRODUCTS
