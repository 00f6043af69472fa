"""Running one of MXNet's graphs on a model that follows its parameters, or declining to."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from dnnlfuse.errors import Error, warn
from dnnlfuse.graph import Array
from dnnlfuse.model import Model
from dnnlfuse.mxnet.arrays import NDArray, is_dense_on_cpu, view
from dnnlfuse.mxnet.changes import Snapshot
from dnnlfuse.mxnet.sharing import Build, SharedGraph
from dnnlfuse.mxnet.translation import check_outputs

# To build a model costs many calls. If this many in a row are outdated after so few, MXNet takes a turn.
_WASTED_BUILDS_ALLOWED = 8
_CALLS_WORTH_A_BUILD = 4
_FIRST_REST, _LONGEST_REST = 16, 1024
_MAX_SHAPES_REMEMBERED = 4096


class Server:
    """Its methods take all of a graph's arrays, in the order of `names`. None means: ask MXNet."""

    def __init__(self, graph: SharedGraph, names: Sequence[str], inputs: Sequence[int]) -> None:
        """`inputs` are the positions of the arrays that are fed. The rest are parameters."""
        self._graph, self._names, self.inputs = graph, names, inputs
        self._parameters = sorted(set(range(len(names))) - set(inputs))
        self._build: Build | None = None
        self._lock = threading.Lock()
        self._wasted_builds = self._calls_to_rest = 0
        self._has_warned = False

    def run(self, arrays: Sequence[NDArray], bound: Sequence[NDArray] = ()) -> list[Array] | None:
        """`bound` are the outputs, if MXNet has already made them for these arrays."""
        if self._calls_to_rest > 0:
            self._calls_to_rest -= 1
            return None
        inputs = [arrays[position] for position in self.inputs]
        if not all(map(is_dense_on_cpu, inputs)):
            return None
        feeds = list(map(view, inputs))
        build = self._current(arrays, [feed.dtype for feed in feeds])
        if not (build and build.model):
            return None
        build.calls += 1
        shapes = tuple([feed.shape for feed in feeds])
        runs = build.runs_shapes.get(shapes)
        if runs is None:
            if len(build.runs_shapes) > _MAX_SHAPES_REMEMBERED:
                build.runs_shapes.clear()
            outputs = self._first_run(build, build.model, feeds, bound)
            build.runs_shapes[shapes] = outputs is not None
            return outputs
        try:
            return build.model.run({name: feeds[index] for name, index in build.reads}) if runs else None
        except Error:  # It is about these values, and MXNet has its own answer to them.
            return None

    def model(self, arrays: Sequence[NDArray], dtypes: list[Any]) -> Model | None:
        """Only the parameters among `arrays` are read. `dtypes` are the inputs', if no call has told them."""
        self._wasted_builds = self._calls_to_rest = 0
        build = self._current(arrays, self._build.dtypes if self._build else dtypes)
        refused = not build or (build.runs_shapes and not any(build.runs_shapes.values()))
        return build.model if build and not refused else None

    def _current(self, arrays: Sequence[NDArray], dtypes: list[Any]) -> Build | None:
        parameters = [arrays[position] for position in self._parameters]
        build = self._build
        if build and build.dtypes == dtypes and (not build.model or build.snapshot.matches(parameters)):
            return build
        if not all(map(is_dense_on_cpu, parameters)):
            return None
        with self._lock:
            if self._build is build:
                if build and self._should_rest(build):
                    self._build = None
                    return None
                self._build = self._graph.find(parameters, dtypes) or self._new_build(parameters, dtypes)
                return self._build
        return self._current(arrays, dtypes)  # Another thread has built one meanwhile.

    def _should_rest(self, outdated: Build) -> bool:
        self._wasted_builds = self._wasted_builds + 1 if outdated.calls < _CALLS_WORTH_A_BUILD else 0
        if (excess := self._wasted_builds - _WASTED_BUILDS_ALLOWED) > 0:
            self._calls_to_rest = min(_FIRST_REST << excess - 1, _LONGEST_REST)
        return excess > 0

    def _new_build(self, parameters: Sequence[NDArray], dtypes: list[Any]) -> Build:
        snapshot = Snapshot(parameters)
        inputs = [self._names[position] for position in self.inputs]
        try:
            model = self._graph.symbol.to_model(self._named(snapshot), dict(zip(inputs, dtypes, strict=True)))
        except Error as error:
            self._warn(error)
            return Build(Snapshot([]), dtypes, None, [])
        build = Build(snapshot, dtypes, model, [(name, inputs.index(name)) for name in model.input_names])
        self._graph.add(build)
        return build

    def _first_run(
        self, build: Build, model: Model, feeds: Sequence[Array], bound: Sequence[NDArray]
    ) -> list[Array] | None:
        """Holds the model to MXNet's own rules for shapes and dtypes."""
        fed = {self._names[position]: feed for position, feed in zip(self.inputs, feeds, strict=True)}
        expected = _types_of(bound) or self._graph.symbol.expected_outputs(self._named(build.snapshot) | fed)
        if expected is None:  # The program is to get MXNet's own error.
            return None
        try:
            outputs = model.run({name: fed[name] for name in model.input_names})
            check_outputs(outputs, expected)
        except Error as error:
            self._warn(error)
            return None
        return outputs

    def _named(self, snapshot: Snapshot) -> dict[str, Array]:
        return {self._names[at]: copy for at, copy in zip(self._parameters, snapshot.copies, strict=True)}

    def _warn(self, error: Error) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"DNNLFUSE leaves this graph to MXNet: {error}")


def _types_of(outputs: Sequence[NDArray]) -> list[tuple[Any, Any]] | None:
    """Their shapes and dtypes, unless a shape depends on values."""
    shapes = [output.shape for output in outputs]
    if not all(shape and min(shape) > 0 for shape in shapes):
        return None
    return [(shape, output.dtype) for shape, output in zip(shapes, outputs, strict=True)]
