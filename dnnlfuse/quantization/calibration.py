"""Measuring a float graph on the calibration data."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import numpy as np

from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.graph.queries import channel_axis
from dnnlfuse.quantization.channel_ranges import ChannelRanges, weight_sizes
from dnnlfuse.quantization.channels import Channels, Tracer
from dnnlfuse.quantization.encoding import Encoding
from dnnlfuse.quantization.equalization import equalize, scalable_channels
from dnnlfuse.quantization.moments import InputMoments
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.placement import Group, Placement, Placer
from dnnlfuse.quantization.ranges import Histogram, Range, least_divergence
from dnnlfuse.quantization.smoothing import sequence_inputs, smooth
from dnnlfuse.quantization.statistics import Extremes, Magnitudes

# With fewer, a channel may stand out by chance.
_FEWEST_TOKENS = 64
# One scale for all channels may make the rounding noise this many times larger.
_MOST_UNEVEN = 3


def equalized(observer: Observer, graph: Graph, placement: Placement, among: Collection[Value]) -> Graph:
    """For those of the tensors `among` which it can reach."""
    groups = scalable_channels(graph, set(placement.layers))
    axes = {value: channels.axis for channels in groups for value in channels.values if value in among}
    return equalize(graph, groups, _magnitudes(observer, graph, axes, "Equalizing channels"))


def smoothed(observer: Observer, graph: Graph, placement: Placement) -> Graph:
    readers = sequence_inputs(placement)
    if (
        observer.batches.samples * min((math.prod(x.shape[1:-1]) for x in readers), default=0)
        < _FEWEST_TOKENS
    ):
        return graph
    return smooth(
        graph, readers, _magnitudes(observer, graph, dict.fromkeys(readers, -1), "Finding outliers")
    )


def uneven_streams(observer: Observer, graph: Graph, placement: Placement) -> set[Value]:
    """Tensors that would be stored with one scale for all channels, which would serve them badly."""
    readers = {group: layer for group in placement.groups for layer in group.layers if group.otherwise_read}
    axes = {layer.operands[0]: channel_axis(layer) for layer in readers.values()}
    magnitudes, found = _magnitudes(observer, graph, axes, "Comparing channels"), set[Value]()
    for group, layer in readers.items():
        largest, importance = magnitudes[layer.operands[0]].astype(float), _importance(layer, None)
        if largest.max() ** 2 * importance.sum() > _MOST_UNEVEN**2 * (largest**2 * importance).sum():
            found.update(group.otherwise_read)
    return found


def _magnitudes(
    observer: Observer, graph: Graph, axes: Mapping[Value, int], purpose: str
) -> dict[Value, Array]:
    """The largest of each channel along each tensor's axis."""
    statistics = {Magnitudes(axis): [value] for value, axis in axes.items()}
    observer.watch(graph, statistics, purpose, finite=True)
    return {value: magnitudes.largest for magnitudes, (value,) in statistics.items()}


def measure_inputs(observer: Observer, graph: Graph, layers: Collection[Node]) -> dict[Node, InputMoments]:
    """A transposed convolution has none."""
    found = {layer: InputMoments(layer, observer.batches.pieces) for layer in layers if layer.op != "deconv"}
    statistics = {moments: layer.operands[:1] for layer, moments in found.items()}
    observer.watch(graph, statistics, "Measuring correlations", finite=True)
    return {layer: moments for layer, moments in found.items() if moments.has_rows}


def measure_ranges(
    observer: Observer, graph: Graph, placement: Placement, mode: str, symmetric: bool
) -> dict[Group, Range]:
    """One for all channels."""
    extremes = {group: Extremes() for group in placement.groups}
    observer.watch(
        graph, {seen: group.used for group, seen in extremes.items()}, "Measuring ranges", finite=True
    )
    ranges = {group: Range(seen.low, seen.high) for group, seen in extremes.items()}
    if mode == "naive":
        return ranges
    histograms = {group: Histogram(seen) for group, seen in ranges.items()}
    observer.watch(graph, {seen: group.used for group, seen in histograms.items()}, "Measuring distributions")
    return {group: least_divergence(histogram, symmetric) for group, histogram in histograms.items()}


def encode_channels(
    observer: Observer, placer: Placer, placement: Placement, dtype: str
) -> dict[Value, Encoding]:
    graph, tracer = placer.graph, Tracer(placer)
    channels = {group: tracer.channels(group) for group in placement.groups}
    ranges = {
        group: ChannelRanges(graph, group, channels[group], importance, observer.batches.pieces)
        for group, importance in _importances(placer, channels).items()
    }
    in_order = [(ranges[group], group.used) for group in placement.groups]
    observer.watch(graph, {each.extents: used for each, used in in_order}, "Measuring ranges", finite=True)
    observer.watch(graph, {each.tails(): used for each, used in in_order}, "Measuring distributions")
    return {x: encoding for each in ranges.values() for x, encoding in each.encodings(dtype).items()}


def _importances(placer: Placer, groups: Mapping[Group, Channels]) -> dict[Group, Array]:
    """What a squared error in each channel costs further on, as far as the weights tell."""
    found, of_results = {}, dict[Value, Array]()
    for group, channels in reversed(list(groups.items())):
        found[group] = total = np.zeros(channels.count) + bool(group.otherwise_read)
        for layer in group.layers:
            own = _importance(layer, of_results.get(placer.chain_of[layer].output))
            np.add.at(total, channels.read_by(layer), own)
        if channels.count > 1:
            of_results |= {x: total[at].ravel() / (total.max() or 1) for x, at in channels.numbers.items()}
    return found


def _importance(layer: Node, of_filters: Array | None) -> Array:
    squares = np.square(weight_sizes(layer))
    if of_filters is not None and len(of_filters) == layer.operands[1].shape[0]:
        squares *= of_filters.reshape(len(squares), -1, 1)
    return np.asarray(squares.sum(axis=1).ravel())
