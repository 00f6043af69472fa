"""Measuring a float graph on the calibration data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.quantization.equalization import equalize, scalable_channels
from dnnlfuse.quantization.moments import InputMoments
from dnnlfuse.quantization.observer import Observer, tensor_name
from dnnlfuse.quantization.placement import Placement
from dnnlfuse.quantization.ranges import RANGE_RULES, Histogram, Range
from dnnlfuse.quantization.smoothing import sequence_inputs, smooth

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
    magnitudes: dict[Value, Array] = {}
    for arrays in _finite(observer, graph, list(axes), purpose) if axes else ():
        for value, array in arrays.items():
            others = tuple(np.delete(np.arange(array.ndim), axes[value]))
            largest = np.maximum(array.max(axis=others), -array.min(axis=others))
            magnitudes[value] = np.maximum(largest, magnitudes.get(value, 0))
    return magnitudes


def measure_inputs(observer: Observer, graph: Graph, layers: tuple[Node, ...]) -> dict[Node, InputMoments]:
    moments = {layer: InputMoments(layer, observer.batches.pieces) for layer in layers}
    for arrays in _finite(observer, graph, [layer.operands[0] for layer in layers], "Measuring correlations"):
        for layer in layers:
            moments[layer].add(arrays[layer.operands[0]])
    return moments


def measure_ranges(
    observer: Observer, graph: Graph, placement: Placement, mode: str, symmetric: bool
) -> dict[Value, Range]:
    values = [value for group in placement.groups for value in group]
    seen = dict.fromkeys(values, Range(0.0, 0.0))
    for arrays in _finite(observer, graph, values, "Measuring ranges"):
        for value, array in arrays.items():
            seen[value] = _union([seen[value], Range(float(array.min()), float(array.max()))])
    extremes = _by_group(placement, seen)
    if mode not in RANGE_RULES:
        return extremes
    histograms = {group: Histogram(extremes[group[0]]) for group in placement.groups}
    for _, arrays in observer.watch(graph, values, "Measuring distributions"):
        for group, histogram in histograms.items():
            for value in group:
                histogram.add(arrays[value])
    chosen = {group: RANGE_RULES[mode](histogram, symmetric) for group, histogram in histograms.items()}
    return {value: chosen[group] for group in placement.groups for value in group}


def collect_ranges(
    observer: Observer, graph: Graph, placement: Placement, collector: Any
) -> dict[Value, Range]:
    """Let the user's collector choose, by the protocol of MXNet 2's `CalibrationCollector`."""
    values: dict[str, Value] = {}
    for value in (value for group in placement.groups for value in group):
        name = tensor_name(graph, value)
        values[name if name not in values else f"{name}#{len(values)}"] = value
    collector.include_layers = list(values)
    for arrays in _finite(observer, graph, list(values.values()), "Collecting ranges"):
        for name, value in values.items():
            producer = graph.producer(value)
            collector.collect(
                name, producer.origins[-1].op if producer and producer.origins else "", arrays[value]
            )
    given = collector.post_collect() if hasattr(collector, "post_collect") else collector.min_max_dict
    ranges = {}
    for name, value in values.items():
        bounds = np.ravel(np.asarray(given.get(name, ()), float))
        if bounds.size != 2 or not np.isfinite(bounds).all() or bounds[0] > bounds[1]:
            raise InputError(
                f"the collector must give a finite (min, max) for {name!r}, not {given.get(name)!r}"
            )
        ranges[value] = Range(*bounds)
    return _by_group(placement, ranges)


def _finite(
    observer: Observer, graph: Graph, values: list[Value], purpose: str
) -> Iterator[dict[Value, Array]]:
    for number, arrays in observer.watch(graph, values, purpose):
        for value, array in arrays.items():
            if not np.isfinite(array).all():
                raise InputError(
                    f"calibration batch {number}: tensor {tensor_name(graph, value)!r} holds NaN or Inf. "
                    "Check the data's scale, or keep the layers that read it in float with exclude_layers=."
                )
        yield arrays


def _by_group(placement: Placement, ranges: Mapping[Value, Range]) -> dict[Value, Range]:
    unions = {group: _union([ranges[value] for value in group]) for group in placement.groups}
    return {value: union for group, union in unions.items() for value in group}


def _union(ranges: list[Range]) -> Range:
    return Range(min(0.0, *(low for low, _ in ranges)), max(0.0, *(high for _, high in ranges)))
