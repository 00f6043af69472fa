"""Measuring a float graph on the calibration data."""

from __future__ import annotations

import math
from collections.abc import Mapping

from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.quantization.equalization import equalize, scalable_channels
from dnnlfuse.quantization.moments import InputMoments
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.placement import Placement
from dnnlfuse.quantization.ranges import RANGE_RULES, Histogram, Range
from dnnlfuse.quantization.smoothing import sequence_inputs, smooth
from dnnlfuse.quantization.statistics import Extremes, Magnitudes

# With fewer, a channel may stand out by chance.
_FEWEST_TOKENS = 64


def equalized(observer: Observer, graph: Graph, placement: Placement) -> Graph:
    groups = scalable_channels(graph, set(placement.layers))
    quantized = {value for group in placement.groups for value in group}
    axes = {value: channels.axis for channels in groups for value in channels.values if value in quantized}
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


def _magnitudes(
    observer: Observer, graph: Graph, axes: Mapping[Value, int], purpose: str
) -> dict[Value, Array]:
    """The largest of each channel along each tensor's axis."""
    statistics = {Magnitudes(axis): [value] for value, axis in axes.items()}
    observer.watch(graph, statistics, purpose, finite=True)
    return {value: magnitudes.largest for magnitudes, (value,) in statistics.items()}


def measure_inputs(observer: Observer, graph: Graph, layers: tuple[Node, ...]) -> dict[Node, InputMoments]:
    statistics = {InputMoments(layer, observer.batches.pieces): layer.operands[:1] for layer in layers}
    observer.watch(graph, statistics, "Measuring correlations", finite=True)
    return dict(zip(layers, statistics, strict=True))


def measure_ranges(
    observer: Observer, graph: Graph, placement: Placement, mode: str, symmetric: bool
) -> dict[Value, Range]:
    extremes = {Extremes(): group for group in placement.groups}
    observer.watch(graph, extremes, "Measuring ranges", finite=True)
    ranges = {group: Range(seen.low, seen.high) for seen, group in extremes.items()}
    if mode in RANGE_RULES:
        histograms = {Histogram(seen): group for group, seen in ranges.items()}
        observer.watch(graph, histograms, "Measuring distributions")
        ranges = {group: RANGE_RULES[mode](histogram, symmetric) for histogram, group in histograms.items()}
    return {value: chosen for group, chosen in ranges.items() for value in group}
