"""Running one of MXNet's graphs on a model that follows its parameters, or declining to."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dnnlfuse.errors import Error, warn
from dnnlfuse.graph import Array
from dnnlfuse.graph.operators.sampling import seeded
from dnnlfuse.model import Model
from dnnlfuse.mxnet.arrays import NDArray, is_dense_on_cpu, shape_if_known, view
from dnnlfuse.mxnet.changes import Snapshot
from dnnlfuse.mxnet.library import mx
from dnnlfuse.mxnet.sharing import Build, SharedGraph
from dnnlfuse.mxnet.translation import check_outputs

_T = TypeVar("_T")
# To build a model costs many calls. If this many in a row are outdated after so few, MXNet takes a turn.
_WASTED_BUILDS_ALLOWED = 8
_CALLS_WORTH_A_BUILD = 4
_FIRST_REST, _LONGEST_REST = 16, 1024
_MAX_SHAPES_REMEMBERED = 4096


class Declined(NamedTuple):
    """Why MXNet is to run a call."""

    scope: str
    """Which calls that goes for. Each scope is said once."""
    cause: str


MONITORED = Declined("monitored calls", "a monitor or a hook wants inner results, which fusion removes")
_ELSEWHERE = Declined("some calls", "an array is sparse or not on a CPU")
_RESTING = Declined("calls for now", "the parameters change too often for building a model to pay")
_NOT_INFERRED = Declined("calls with these shapes", "MXNet does not infer the outputs' shapes and types")


def refused(cause: object) -> Declined:
    return Declined("this graph", str(cause))


class Server:
    """Its methods take all of a graph's arrays, in the order of `names`."""

    def __init__(
        self, graph: SharedGraph, names: Sequence[str], inputs: Sequence[int], objection: str | None
    ) -> None:
        """`inputs` are the positions of the arrays that are fed. With an `objection`, nothing is served."""
        self._graph, self._names, self.inputs, self.objection = graph, names, inputs, objection
        self._parameters = sorted(set(range(len(names))) - set(inputs))
        self._build: Build | None = None
        self._lock = threading.Lock()
        self._wasted_builds = self._calls_to_rest = 0
        self._said: set[str] = set()

    def run(self, arrays: Sequence[NDArray], bound: Sequence[NDArray] = ()) -> list[Array] | Declined:
        """`bound` are the outputs, if MXNet has already made them for these arrays."""
        if self.objection:
            return refused(self.objection)
        if self._calls_to_rest > 0:
            self._calls_to_rest -= 1
            return _RESTING
        inputs = [arrays[position] for position in self.inputs]
        if not all(map(is_dense_on_cpu, inputs)):
            return _ELSEWHERE
        feeds = list(map(view, inputs))
        build = self._current(arrays, [feed.dtype for feed in feeds])
        if isinstance(build, Declined):
            return build
        if not build.model:
            return refused(build.refusal)
        build.calls += 1
        if not self._graph.symbol.draws_random_numbers:
            return self._answer(build, build.model, feeds, bound)
        with seeded(int(mx.nd.random.randint(0, 2**31 - 1, (1,), ctx=mx.cpu()).asnumpy()[0])):
            return self._answer(build, build.model, feeds, bound)  # So `mx.random.seed` repeats it.

    def hand_back(self, declined: Declined, call: Callable[[], _T]) -> _T:
        """MXNet's answer. If it raises its own error instead, there is nothing to add."""
        answer = call()
        self._say(declined)
        return answer

    def model(self, arrays: Sequence[NDArray], dtypes: list[Any]) -> Model | None:
        """Only the parameters among `arrays` are read. `dtypes` are the inputs', if no call has told them."""
        if self.objection:
            return None
        self._wasted_builds = self._calls_to_rest = 0
        build = self._current(arrays, self._build.dtypes if self._build else dtypes)
        if isinstance(build, Declined) or (build.verdicts and all(build.verdicts.values())):
            return None
        if not build.model:
            self._say(refused(build.refusal))
        return build.model

    def _answer(
        self, build: Build, model: Model, feeds: Sequence[Array], bound: Sequence[NDArray]
    ) -> list[Array] | Declined:
        shapes = tuple([feed.shape for feed in feeds])
        if shapes not in build.verdicts:
            if len(build.verdicts) > _MAX_SHAPES_REMEMBERED:
                build.verdicts.clear()
            outputs = self._first_run(build, model, feeds, bound)
            build.verdicts[shapes] = outputs if isinstance(outputs, Declined) else None
            return outputs
        try:
            return build.verdicts.get(shapes) or model.run(
                {name: feeds[index] for name, index in build.reads}
            )
        except Error as error:  # It is about these values, and MXNet has its own answer to them.
            return Declined("calls with such values", str(error))

    def _current(self, arrays: Sequence[NDArray], dtypes: list[Any]) -> Build | Declined:
        parameters = [arrays[position] for position in self._parameters]
        build = self._build
        if build and build.dtypes == dtypes and (not build.model or build.snapshot.matches(parameters)):
            return build
        if not all(map(is_dense_on_cpu, parameters)):
            return _ELSEWHERE
        with self._lock:
            if self._build is build:
                if build and self._should_rest(build):
                    self._build = None
                    return _RESTING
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
            return Build(Snapshot([]), dtypes, None, [], refusal=str(error))
        build = Build(snapshot, dtypes, model, [(name, inputs.index(name)) for name in model.input_names])
        self._graph.add(build)
        return build

    def _first_run(
        self, build: Build, model: Model, feeds: Sequence[Array], bound: Sequence[NDArray]
    ) -> list[Array] | Declined:
        """Holds the model to MXNet's own rules for shapes and dtypes."""
        fed = {self._names[position]: feed for position, feed in zip(self.inputs, feeds, strict=True)}
        expected = _types_of(bound) or self._graph.symbol.expected_outputs(self._named(build.snapshot) | fed)
        if expected is None:  # The program is to get MXNet's own error.
            return _NOT_INFERRED
        try:
            outputs = model.run({name: fed[name] for name in model.input_names})
            check_outputs(outputs, expected)
        except Error as error:
            return refused(error)
        return outputs

    def _named(self, snapshot: Snapshot) -> dict[str, Array]:
        return {self._names[at]: copy for at, copy in zip(self._parameters, snapshot.copies, strict=True)}

    def _say(self, declined: Declined) -> None:
        if declined.scope not in self._said:
            self._said.add(declined.scope)
            warn(f"DNNLFUSE leaves {declined.scope} to MXNet: {declined.cause}")


def _types_of(outputs: Sequence[NDArray]) -> list[tuple[Any, Any]] | None:
    """Their shapes and dtypes, unless a shape depends on values."""
    shapes = list(map(shape_if_known, outputs))
    if not all(shape and min(shape) > 0 for shape in shapes):
        return None
    return [(shape, output.dtype) for shape, output in zip(shapes, outputs, strict=True)]
