"""Letting the user's collector choose the ranges, by the protocol of MXNet 2's `CalibrationCollector`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array, Graph, Value
from dnnlfuse.quantization.observer import Observer, tensor_name
from dnnlfuse.quantization.placement import Group, Placement
from dnnlfuse.quantization.ranges import Range

CANNOT_MERGE = (
    "a LayerOutputCollector keeps a state of its own, which cannot be merged from several workers. "
    "Use another calib_mode, or calibrate in one process with dnnlfuse.quantize_net."
)


def collect_ranges(
    observer: Observer, graph: Graph, placement: Placement, collector: Any
) -> dict[Group, Range]:
    values: dict[str, Value] = {}
    for value in (value for group in placement.groups for value in group.used):
        name = tensor_name(graph, value)
        values[name if name not in values else f"{name}#{len(values)}"] = value
    collector.include_layers = list(values)
    statistics = {
        _Collection(collector, name, _op_name(graph, value)): [value] for name, value in values.items()
    }
    observer.watch(graph, statistics, "Collecting ranges", finite=True)
    given = collector.post_collect() if hasattr(collector, "post_collect") else collector.min_max_dict
    ranges = {value: _checked_range(given, name) for name, value in values.items()}
    return {group: _union([ranges[value] for value in group.used]) for group in placement.groups}


class _Collection:
    """The statistic that hands one tensor to the collector."""

    def __init__(self, collector: Any, name: str, op_name: str) -> None:
        self._collector, self._name, self._op_name = collector, name, op_name

    def add(self, arrays: Sequence[Array], position: int) -> None:
        self._collector.collect(self._name, self._op_name, arrays[0])

    def merge(self, other: _Collection) -> None:
        raise InputError(CANNOT_MERGE)


def _op_name(graph: Graph, value: Value) -> str:
    producer = graph.producer(value)
    return producer.origins[-1].op if producer and producer.origins else ""


def _checked_range(given: Mapping[str, Any], name: str) -> Range:
    bounds = np.ravel(np.asarray(given.get(name, ()), float))
    if bounds.size != 2 or not np.isfinite(bounds).all() or bounds[0] > bounds[1]:
        raise InputError(f"the collector must give a finite (min, max) for {name!r}, not {given.get(name)!r}")
    return Range(*bounds)


def _union(ranges: list[Range]) -> Range:
    return Range(min(0.0, *(low for low, _ in ranges)), max(0.0, *(high for _, high in ranges)))
