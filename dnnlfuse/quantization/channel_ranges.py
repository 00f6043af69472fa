"""Choosing each channel's range for the least squared error on data that calibration has not seen.

A channel's own extremes would fit the calibration data too well. So no channel gets a range so small that
widening it would cost next to nothing, and all ranges are then stretched, or shrunk, by the factors that do
best when each fold of the data is held out in turn.
"""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.queries import channel_axis, is_depthwise, traits_of, window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.quantization.channels import Channels
from dnnlfuse.quantization.encoding import Encoding
from dnnlfuse.quantization.extents import FOLDS, Extents, Source, Tails
from dnnlfuse.quantization.placement import Group

_STEPS = 255
_FACTORS = 2 ** (np.arange(-80, 33) / 16)
# Every channel may add this share of a typical channel's rounding noise, by its root mean square.
_HEADROOM = 0.5
_TAIL_VALUES = 6
_NOISE_LEFT = 0.95  # Shifts must leave less than this share of the noise.
_LEAST_SPAN = 1e-5  # Of a channel's own magnitude: float32 resolves no less.
# About so many codes serve the largest weight of a filter, once rounding has cancelled what it can.
_WEIGHT_CODES = 200
_LIMITS = {
    **dict.fromkeys(("relu", "softrelu", "abs", "square", "sqrt", "exp"), (0, np.inf)),
    **dict.fromkeys(("sigmoid", "hard_sigmoid", "softmax"), (0, 1)),
    "tanh": (-1, 1),
    "hard_swish": (-0.375, np.inf),
    "swish": (-0.2785, np.inf),
    "mish": (-0.3089, np.inf),
    **dict.fromkeys(("gelu_erf", "gelu_tanh"), (-0.1701, np.inf)),
}


class ChannelRanges:
    """Of one group. Fill `extents`, then what `tails` returns, and then ask for the `encodings`."""

    def __init__(
        self, graph: Graph, group: Group, channels: Channels, importance: Array, pieces: int
    ) -> None:
        """`importance` is what a squared error costs in each channel."""
        self._graph, self._group, self._channels = graph, group, channels
        self._importance = np.maximum(importance / (importance.max() or 1), 1e-24)
        axes = {layer.operands[0]: channel_axis(layer) for layer in group.layers}
        sources = [Source(axes.get(x, 0), channels.numbers[x].ravel()) for x in group.used]
        self.extents = Extents(sources, channels.count, pieces)
        self._floor, self._ceiling = self._limits()

    def tails(self) -> Tails:
        folds = [np.delete(np.arange(FOLDS), fold) for fold in range(FOLDS)]
        reaches = np.array([self._reaches(others) for others in folds])
        self._tails = Tails(self.extents, self.extents.means, reaches, self._importance)
        return self._tails

    def encodings(self, dtype: str) -> dict[Value, Encoding]:
        low, high = self._best_bounds()
        zero_point, steps = self._about_zero(np.minimum(low, 0), np.maximum(high, 0), dtype)
        may_shift = dtype == "uint8" and len(steps) > 1 and all(map(self._takes_shifts, self._group.layers))
        if (
            may_shift
            and np.square((high - low) / _STEPS) @ self._importance
            < _NOISE_LEFT * steps**2 @ self._importance
        ):
            steps = self._balanced((high - low) / _STEPS)
            first_codes = np.rint(self._widened(low, high, steps * _STEPS)[0] / steps)  # Zero keeps its code.
            zero_point = int(np.clip(-first_codes.max(), 0, _STEPS))
            shifts = -first_codes - zero_point
        else:
            steps, shifts = self._balanced(steps), np.zeros(len(steps))
        scale = float(FLOAT32.type(steps.max()))
        gains, numbers = (scale / steps).astype(FLOAT32), self._channels.numbers
        return dict.fromkeys(self._group.values, Encoding(scale, zero_point)) | {
            x: Encoding(
                scale,
                zero_point,
                gains[at] if len(steps) > 1 and (gains[at] != 1).any() else None,
                (scale * shifts[at]).astype(FLOAT32) if shifts[at].any() else None,
            )
            for x, at in numbers.items()
        }

    def _limits(self) -> tuple[Array, Array]:
        """What the activations before the channels can give at all."""
        count = self._channels.count
        floor, ceiling = np.full(count, np.inf), np.full(count, -np.inf)
        carried = {value for node in self._group.carriers for value in node.outputs}
        for x, at in self._channels.numbers.items():
            if x not in carried:
                low, high = _limits_of(self._graph, x)
                floor[at], ceiling[at] = np.minimum(floor[at], low), np.maximum(ceiling[at], high)
        return floor, ceiling

    def _bounds(self, folds: Array) -> tuple[Array, Array]:
        means = self.extents.means
        low = np.minimum(self.extents.lows[folds].min(axis=0), means)
        high = np.maximum(self.extents.highs[folds].max(axis=0), means)
        magnitudes = np.maximum(-low, high)
        # The spread of a few values tells little, and their sizes are then the better guide.
        spans = np.maximum(
            high - low, magnitudes * np.maximum(4 / np.maximum(self.extents.counts, 2), _LEAST_SPAN)
        )
        typical = np.sqrt(np.mean(self._importance * spans**2))
        free = np.minimum(_HEADROOM * typical / np.sqrt(self._importance), spans.max())
        return self._widened(low, high, np.maximum(np.maximum(spans, free), 1e-30) if typical else spans + 1)

    def _widened(self, low: Array, high: Array, spans: Array) -> tuple[Array, Array]:
        with np.errstate(invalid="ignore"):
            start = np.maximum(np.minimum((low + high - spans) / 2, self._ceiling - spans), self._floor)
        return start, np.maximum(np.minimum(start + spans, self._ceiling), start + spans * _LEAST_SPAN)

    def _reaches(self, folds: Array) -> Array:
        (low, high), means = self._bounds(folds), self.extents.means
        return np.asarray(np.maximum([means - low, high - means], (high - low) / _STEPS))

    def _best_bounds(self) -> tuple[Array, Array]:
        """Weighs what clipping loses against what finer steps gain."""
        extents, (below, above) = self.extents, self._reaches(np.arange(FOLDS))
        clipping = np.stack([_clipping(masses) for masses in self._tails.masses], axis=1)
        weights = extents.counts * self._importance / (12 * _STEPS**2)
        down, up = _FACTORS[:, None], _FACTORS
        rounding = (
            down**2 * (weights @ below**2)
            + 2 * down * up * (weights @ (below * above))
            + up**2 * (weights @ above**2)
        )
        losses = clipping[:, :1] + clipping[:, 1] + rounding
        if np.isfinite(extents.lows).any(axis=1).sum() > 1:
            first, second = np.unravel_index(losses.argmin(), losses.shape)
            below, above = below * _FACTORS[first], above * _FACTORS[second]
        low, high = (
            np.maximum(extents.means - below, self._floor),
            np.minimum(extents.means + above, self._ceiling),
        )
        # Many values may be exactly zero.
        has_zero = (extents.lows.min(axis=0) <= 0) & (extents.highs.max(axis=0) >= 0)
        low, high = np.where(has_zero, np.minimum(low, 0), low), np.where(has_zero, np.maximum(high, 0), high)
        return low, np.maximum(high, low + np.maximum(np.abs(low) * _LEAST_SPAN, 1e-30))

    def _about_zero(self, low: Array, high: Array, dtype: str) -> tuple[int, Array]:
        """One zero point for all channels, and the steps that then cover their ranges."""
        if dtype == "int8":
            return 0, np.maximum(-low, high) / (_STEPS // 2)
        zero_points = np.arange(_STEPS + 1)[:, None]
        # Half a step lies beyond each end's code.
        steps = np.maximum(-low / np.maximum(zero_points, 0.5), high / np.maximum(_STEPS - zero_points, 0.5))
        best = int(np.argmin(steps**2 @ self._importance))
        return best, steps[best]

    def _balanced(self, steps: Array) -> Array:
        """A finer step makes a channel's weights smaller, and they are rounded too."""
        if len(steps) == 1:
            return steps
        noise, energy = np.zeros(len(steps)), np.zeros(len(steps))
        for layer in self._group.layers:
            if not is_depthwise(layer):
                at, sizes = self._channels.read_by(layer), weight_sizes(layer)
                largest = (sizes * steps[at].reshape(len(sizes), 1, -1)).max(axis=2, keepdims=True)
                shares = np.square(sizes / np.maximum(largest, 1e-300))
                np.add.at(energy, at, shares.sum(axis=1).ravel())
                np.add.at(noise, at, sizes.shape[1] / _WEIGHT_CODES**2)
        best = (noise * self.extents.variances / np.maximum(energy, 1e-300)) ** 0.25
        return np.asarray(
            np.maximum(
                steps, np.minimum(best, np.minimum(steps.max(), (self._ceiling - self._floor) / _STEPS))
            )
        )

    def _takes_shifts(self, layer: Node) -> bool:
        """Padding would have to be shifted too."""
        return layer.op == "fc" or (
            layer.op == "conv"
            and not isinstance(layer.attrs.get("pads"), str)
            and not window_of(layer).is_padded
        )


def _clipping(masses: Array) -> Array:
    """What each factor loses on one tail. New data would hold one value beyond the farthest so far."""
    seen = np.square(np.maximum(Tails.REACHES - _FACTORS[:, None], 0)) @ masses
    last = np.flatnonzero(masses)[-_TAIL_VALUES:]
    if len(last) < _TAIL_VALUES:
        return np.asarray(seen)
    # Its excess is exponential, with the mean that the last few values have.
    excess, short = (
        np.mean(Tails.REACHES[last[1:]] - Tails.REACHES[last[0]]),
        Tails.REACHES[last[-1]] - _FACTORS,
    )
    squares = np.where(
        short > 0, (short + excess) ** 2 + excess**2, 2 * excess**2 * np.exp(np.minimum(short, 0) / excess)
    )
    return np.asarray(seen + np.median(masses[last]) * squares)


def weight_sizes(layer: Node) -> Array:
    """(groups, filters, channels), each the root mean square over the kernel's taps."""
    weight = layer.operands[1].array()
    taps = weight.reshape(*weight.shape[:2], -1)
    squares = np.einsum("fct,fct->fc", taps, taps, dtype=float) / taps.shape[2]
    return np.asarray(np.sqrt(squares).reshape(layer.attrs.get("groups", 1), -1, weight.shape[1]))


def _limits_of(graph: Graph, x: Value) -> tuple[float, float]:
    node = graph.producer(x)
    if node and (node.op == "max_pool" or traits_of(node).rearranges):
        return _limits_of(graph, node.operands[0])
    match ELTWISE[node.op].stages(node.attrs) if node and node.op in ELTWISE else ():
        case [Stage("clip", low, high)] if low < high:
            return low, high
        case [Stage("linear", gain, offset)] if node and gain:
            low, high = sorted(limit * gain + offset for limit in _limits_of(graph, node.operands[0]))
            return low, high
    return _LIMITS.get(node.op if node else "", (-np.inf, np.inf))
