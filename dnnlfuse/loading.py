"""`load`: from whatever the user has to a model."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path

from dnnlfuse.backends import Backend
from dnnlfuse.errors import InputError
from dnnlfuse.formats import saved
from dnnlfuse.formats.files import read_bytes, starts_with
from dnnlfuse.formats.mxnet.checkpoint import Params, read_checkpoint, read_params
from dnnlfuse.formats.mxnet.symbol_file import parse_symbol
from dnnlfuse.formats.mxnet.translate import translate
from dnnlfuse.graph import Graph
from dnnlfuse.graph.cut import cut
from dnnlfuse.model import Model
from dnnlfuse.onednn.threads import default_thread_count
from dnnlfuse.runtime.program import Settings
from dnnlfuse.sym import Symbol

MAX_THREADS = 1024
_PRECISIONS = ("f32",)


def load(
    path: str | PathLike[str] | Symbol | Model,
    params: Params | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    backend: str | None = None,
    threads: int | None = None,
    precision: str = "f32",
) -> Model:
    """Read a model.

    Args:
        path: A `-symbol.json` file, a checkpoint prefix, a `.dnnlfuse` file, a symbol or a model.
        params: A `.params` file or a mapping of arrays. By default, the newest epoch beside the symbol.
        outputs: Names of inner nodes at which to cut the graph.
        backend: `ONEDNN`, `NONE` (nothing fused) or `REFERENCE` (NumPy alone). By default
            `MXNET_SUBGRAPH_BACKEND` decides, and without it `ONEDNN`.
        threads: How many threads a call uses. By default, one for each CPU that the process may use.
        precision: The type in which float layers compute.
    """
    if precision not in _PRECISIONS:
        raise InputError(f"precision={precision!r} is not one of {', '.join(_PRECISIONS)}")
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    settings = Settings(Backend.named(backend), int(threads or default_thread_count()))
    return Model(_read_graph(path, params, _output_names(outputs)), settings)


def _output_names(outputs: str | Sequence[str] | None) -> list[str] | None:
    if outputs is None:
        return None
    names = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs must be a node's name or a list of names, not {outputs!r}")
    return [str(name) for name in names]


def _read_graph(source: object, params: Params | None, outputs: list[str] | None) -> Graph:
    if hasattr(source, "tojson"):  # Our symbols, and MXNet's too.
        return translate(parse_symbol(source.tojson(), "the symbol"), read_params(params), outputs)
    if isinstance(source, Model):
        return _self_contained(source._graph, params, outputs)
    if not isinstance(source, str | PathLike):
        raise InputError(f"the first argument must be a path or a symbol, not {type(source).__name__}")
    path = Path(source).expanduser()
    if path.suffix == ".dnnlfuse" or starts_with(path, saved.MAGIC):
        return _self_contained(saved.deserialize(read_bytes(path), str(path)), params, outputs)
    return translate(*read_checkpoint(path, params), outputs)


def _self_contained(graph: Graph, params: Params | None, outputs: list[str] | None) -> Graph:
    if params:
        raise InputError("this model holds its own parameters; leave params= out")
    return graph if outputs is None else cut(graph, outputs)
