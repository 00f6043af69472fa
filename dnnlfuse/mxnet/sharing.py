"""Letting the executors of one graph share their models, so that binding again builds nothing."""

from __future__ import annotations

import copy
import json
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dnnlfuse.model import Model, program_of
from dnnlfuse.mxnet.arrays import NDArray
from dnnlfuse.mxnet.changes import Snapshot
from dnnlfuse.mxnet.translation import LiveSymbol, current_settings, text_of

_KEPT = "_dnnlfuse_graph"  # On a symbol's handle, since a symbol takes no attribute and no weak reference.


@dataclass(eq=False)
class Build:
    """A model for one state of the parameters and one set of input dtypes."""

    snapshot: Snapshot
    dtypes: list[Any]
    model: Model | None
    """None if it was refused."""
    reads: list[tuple[str, int]]
    """The name and position of each input that the model reads."""
    verdicts: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    """For the shapes that have come: why they were declined, or None."""
    refusal: str = ""
    calls: int = 0


class SharedGraph:
    """A graph and its builds: those that some server uses, and the last, which bridges a rebinding."""

    def __init__(self, symbol: LiveSymbol) -> None:
        self.symbol = symbol
        self._builds: weakref.WeakValueDictionary[int, Build] = weakref.WeakValueDictionary()
        self._last: Build | None = None

    def add(self, build: Build) -> None:
        self._builds[id(build)] = self._last = build

    def find(self, parameters: Sequence[NDArray], dtypes: list[Any]) -> Build | None:
        """A build of the caller's own, with a model whose parameters equal these bit for bit."""
        alive = [reference() for reference in self._builds.valuerefs()]  # Other threads may add to them.
        newest = {build.model: build for build in alive if build and build.dtypes == dtypes}
        for model, build in reversed(newest.items()):
            # Executors may hold equal values in different arrays, so each watches its own.
            snapshot = copy.copy(build.snapshot)
            if model and program_of(model).settings == current_settings() and snapshot.matches(parameters):
                self.add(found := replace(build, snapshot=snapshot, calls=0))
                return found
        return None


_graphs: weakref.WeakValueDictionary[str, SharedGraph] = weakref.WeakValueDictionary()


def shared_graph(symbol: Any) -> SharedGraph:
    """It lives for as long as an executor, or a symbol that was bound, has that graph."""
    text = text_of(symbol)  # A symbol can be changed in place.
    known_text, graph = getattr(symbol.handle, _KEPT, (None, None))
    if graph is None or known_text != text:
        key = _without_operator_names(text)
        # A copy of the symbol, or the graph would keep alive the handle that keeps it.
        graph = _graphs.get(key) or _graphs.setdefault(key, SharedGraph(LiveSymbol(copy.copy(symbol))))
        setattr(symbol.handle, _KEPT, (text, graph))
    return graph


def _without_operator_names(text: str) -> str:
    """MXNet numbers unnamed operators anew each time a graph is written out, as it is for each bucket."""
    document = json.loads(text)
    for node in document["nodes"]:
        if node["op"] != "null":
            del node["name"]
    return json.dumps(document)
