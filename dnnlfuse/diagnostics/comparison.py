"""Where two models part ways.

A layer's accumulated error is the distance between the two models' results. Its own error is the distance
between the second model's result and what the first computes from the second's inputs to that layer. So the
model under suspicion runs whole, as it always does, and only the trusted one is taken apart.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from dnnlfuse.diagnostics.gains import channel_gains, is_quantized
from dnnlfuse.diagnostics.probes import Probes
from dnnlfuse.diagnostics.workload import Feeds, Shapes, Workload
from dnnlfuse.errors import InputError, some_of
from dnnlfuse.graph import Array, Value
from dnnlfuse.model import Model, program_of
from dnnlfuse.reports.comparison import Comparison, LayerError

# Results of different operators, in the same place, are taken for the same if they are this close.
_ALIKE = 0.1
# Less than this is float32's rounding.
_NOISE = 1e-4
# Attention adds -10,000 or less to the scores that it masks, which leaves them far below the others.
_MASKED, _GAP = -5000, 10


def compare(a: Model, b: Model | None = None, feeds: Feeds = None, *, shapes: Shapes = None) -> Comparison:
    """The relative L2 error of `b` against `a`, layer by layer: both accumulated and each layer's own.

    Args:
        a: The model that is trusted. Without `b`, it is compared against itself on `REFERENCE`.
        b: The model under suspicion. Layers are paired by name, or else by their place in the network.
        feeds: Arrays by `a`'s input names, or one array for the first input. The other inputs are made up.
        shapes: Of the inputs that are made up. By default, shapes that `a` accepts.
    """
    first = Workload.of(a, feeds, shapes).unchecked()
    if b is None:
        first, second = Workload(first.model.optimize_for("REFERENCE"), first.feeds), first
    else:
        second = _with_same_feeds(b, first).unchecked()
    expected_outputs, found_outputs = (
        dict(zip(side.model.output_names, side.model.run(side.feeds), strict=True))
        for side in (first, second)
    )
    trusted, suspect = Probes(first), Probes(second)
    notes = _allow_for_gains(trusted, suspect)
    pairs = _paired(trusted, suspect)
    found, expected = suspect.watch(pairs), trusted.watch(pairs.values())
    pairs = {ours: theirs for ours, theirs in pairs.items() if _are_akin(found[ours], expected[theirs])}
    notes += _notes(suspect, pairs, found, found_outputs)
    given = {theirs: _like(found[ours], expected[theirs]) for ours, theirs in pairs.items()}
    recomputed = trusted.watch(pairs.values(), given)
    layers = []
    for ours, theirs in pairs.items():
        nodes = suspect.covered(ours, pairs)
        head = suspect.head(nodes)
        names = list(dict.fromkeys(origin.name for node in nodes for origin in node.origins))
        errors = _error(found[ours], expected[theirs]), _error(found[ours], recomputed[theirs])
        counterpart = trusted.head(trusted.covered(theirs, given)).name
        layers.append(LayerError(head.name, head.origins[0].op, names, counterpart, *errors))
    outputs = _output_errors(found_outputs, expected_outputs)
    if not layers and not outputs:
        raise InputError("these models have no layer and no output in common, by name or by structure")
    return Comparison({name: list(shape) for name, shape in first.shapes.items()}, layers, outputs, notes)


def _with_same_feeds(model: Model, first: Workload) -> Workload:
    """By name or, where the names differ, by position."""
    if not isinstance(model, Model):
        raise InputError(
            f"b must be a model from dnnlfuse.load, not {type(model).__name__}; pass arrays as feeds="
        )
    names = model.input_names
    if first.feeds.keys() >= set(names):
        taken = {*names, *program_of(model).graph.overridable}
        return Workload.of(model, {name: feed for name, feed in first.feeds.items() if name in taken}, None)
    if len(names) != len(first.feeds):
        raise InputError(f"the models take different inputs: {some_of([*first.feeds])} and {some_of(names)}")
    others = iter(feed for name, feed in first.feeds.items() if name not in names)
    return Workload.of(model, {n: first.feeds[n] if n in first.feeds else next(others) for n in names}, None)


def _paired(trusted: Probes, suspect: Probes) -> dict[Value, Value]:
    """Each of the suspect's results that has a counterpart, in order."""
    shared = suspect.results.keys() & trusted.results.keys()
    pairs = {suspect.results[name]: trusted.results[name] for name in shared}
    ours, theirs = (
        [value for name, value in side.results.items() if name not in shared] for side in (suspect, trusted)
    )
    if ours and theirs:
        pairs |= _paired_by_place(trusted, suspect, ours, theirs)
    return {value: pairs[value] for value in suspect.results.values() if value in pairs}


def _paired_by_place(
    trusted: Probes, suspect: Probes, ours: list[Value], theirs: list[Value]
) -> dict[Value, Value]:
    """Among results of one shape that follow equally many layers, the closest go together."""
    found, expected = suspect.watch(ours), trusted.watch(theirs)
    our_depths, their_depths = suspect.depths(), trusted.depths()
    places = defaultdict(list)
    for other in theirs:
        places[their_depths[other], expected[other].shape].append(other)
    offers = [
        (_error(found[value], expected[other]), value, other)
        for value in ours
        for other in places[our_depths[value], found[value].shape]
    ]
    pairs: dict[Value, Value] = {}
    for error, value, other in sorted(offers, key=lambda offer: offer[0]):
        is_alike = error < _ALIKE or suspect.kind(value) == trusted.kind(other)
        if is_alike and value not in pairs and other not in pairs.values():
            pairs[value] = other
    return pairs


def _allow_for_gains(trusted: Probes, suspect: Probes) -> list[str]:
    """Brings the quantized model's results to the other's scale. Returns a note if some cannot be."""
    quantized, other = (suspect, trusted) if is_quantized(suspect) else (trusted, suspect)
    if not is_quantized(quantized) or trusted.workload.program.graph is suspect.workload.program.graph:
        return []
    quantized.gains, unknown = channel_gains(quantized, other)
    note = f"If quantization rescaled the channels of {some_of(unknown)}, that shows as an error."
    return [note] if unknown else []


def _notes(
    suspect: Probes, pairs: Mapping[Value, Value], found: Mapping[Value, Array], outputs: Mapping[str, Array]
) -> list[str]:
    notes = []
    if unpaired := [origin.name for (origin, _), value in suspect.results.items() if value not in pairs]:
        notes.append(f"No counterpart for {some_of(unpaired)}; each counts towards the layer after it.")
    drifts = [_error(found[value], outputs[name]) for name, value in suspect.graph.outputs if value in found]
    if max(drifts, default=0) > _NOISE:
        notes.append(
            f"Watching the layers moved an output by {max(drifts):.1e}. The outputs' errors are unwatched."
        )
    return notes


def _output_errors(found: Mapping[str, Array], expected: Mapping[str, Array]) -> dict[str, float]:
    if found.keys().isdisjoint(expected) and len(found) == len(expected):
        expected = dict(zip(found, expected.values(), strict=True))
    return {name: _error(array, expected[name]) for name, array in found.items() if name in expected}


def _are_akin(found: Array, expected: Array) -> bool:
    """Another tool's int8 model may keep a node's name for its codes, which are not its values."""
    return found.shape == expected.shape and (found.dtype.kind == "f") == (expected.dtype.kind == "f")


def _like(array: Array, model: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(model.dtype, copy=False)


def _error(found: Array, expected: Array) -> float:
    """Relative, in L2. Infinite if the shapes differ, or if a NaN or an infinity is in just one of them."""
    if found.shape != expected.shape:
        return math.inf
    found, expected = found.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(found) & np.isfinite(expected)
    if not finite.all():
        if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
            return math.inf
        found, expected = found[finite], expected[finite]
    found, expected = _without_masked(found, expected)
    distance, size = (math.sqrt(np.square(array).sum()) for array in (found - expected, expected))
    return distance / size if size else math.inf if distance else 0.0


def _without_masked(found: Array, expected: Array) -> tuple[Array, Array]:
    """Scores that both sides have masked would dwarf any error in the rest."""
    masked = (found < _MASKED) & (expected < _MASKED)
    if not masked.any() or masked.all() or _GAP * np.abs(expected[~masked]).max() > -expected[masked].max():
        return found, expected
    return found[~masked], expected[~masked]
