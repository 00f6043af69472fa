"""`load`: from whatever the user has to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from os.path import exists, isdir
from pathlib import Path
from typing import Any, BinaryIO, cast

from dnnlfuse.backends import Backend
from dnnlfuse.errors import FormatError, InputError, UnsupportedError, warn, within_memory
from dnnlfuse.formats import onnx_extra, saved
from dnnlfuse.formats.archives import is_archive
from dnnlfuse.formats.files import as_path
from dnnlfuse.formats.folders import File, in_archive, in_folder, in_memory, on_disk, only
from dnnlfuse.formats.mxnet import checkpoint
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, parse_symbol
from dnnlfuse.formats.mxnet.translate import translate
from dnnlfuse.formats.mxnet.weight_types import typed_for
from dnnlfuse.formats.mxnet.weights import Params, read_weights
from dnnlfuse.graph import Graph
from dnnlfuse.graph.cut import cut
from dnnlfuse.mapping import Snapshot
from dnnlfuse.model import Model, program_of
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.onednn.platform import loaded_platform
from dnnlfuse.onednn.threads import default_thread_count
from dnnlfuse.runtime.settings import Settings
from dnnlfuse.sym import Symbol

MAX_THREADS = 1024
_PRECISIONS = ("f32", "bf16")
_SUFFIXES = (onnx_extra.SUFFIX, saved.SUFFIX)


def load(
    path: str | PathLike[str] | bytes | BinaryIO | Symbol | Model,
    params: Params | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    backend: str | None = None,
    threads: int | None = None,
    precision: str = "f32",
    check_finite: bool = False,
) -> Model:
    """Read a model.

    Args:
        path: A `-symbol.json` file, a checkpoint prefix, a `.params`, `.onnx` or `.dnnlfuse` file, a
            folder or an archive that holds one model, a symbol, an `onnx.ModelProto` or a model. Or
            the content of an `.onnx` or `.dnnlfuse` file, as bytes or as a binary file object.
        params: A `.params` file or a mapping of arrays. By default, the newest epoch beside the symbol.
        outputs: Names of inner nodes at which to cut the graph.
        backend: `ONEDNN`, `NONE` (nothing fused) or `REFERENCE` (NumPy alone). By default
            `MXNET_SUBGRAPH_BACKEND` decides, and without it `ONEDNN`.
        threads: How many threads a call uses. By default `OMP_NUM_THREADS` decides, and without it
            there is one for each CPU that the process may use.
        precision: `bf16` makes float layers multiply with 8 bits of precision, on a CPU that can do so
            natively. Any other warns, and stays in `f32`.
        check_finite: Refuse a call in which a NaN or an infinity appears, naming the feed or the first
            layer that produces it. Each call then also runs layer by layer in NumPy, which is slow.
    """
    if precision not in _PRECISIONS:
        raise InputError(
            f"precision={precision!r} is not one of {', '.join(_PRECISIONS)}; int8 comes from quantize_net"
        )
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    settings = Settings(
        Backend.named(backend),
        int(threads or default_thread_count()),
        precision,
        threads_are_default=threads is None,
        check_finite=bool(check_finite),
    )
    if precision == "bf16" and settings.backend.name != "REFERENCE" and not loaded_platform().has_bf16:
        warn("this CPU has no bf16 instructions, so the model runs in f32")
    with no_fork(), within_memory("loading", "Allow the process more memory"):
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
        return _from_symbol(parse_symbol(source.tojson(), "the symbol"), params, outputs)
    if hasattr(source, "opset_import"):  # An onnx.ModelProto.
        return _from_onnx(source, params, outputs)
    if isinstance(source, Model):
        return _self_contained(program_of(source).graph, params, outputs)
    if isinstance(source, str | PathLike):
        return _from_file(_model_file(as_path(source)), params, outputs)
    if isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "read"):
        return _from_file(_unpacked(in_memory(cast("BinaryIO", source))), params, outputs)
    raise InputError(
        f"the first argument must be a path, bytes, a binary file or a symbol, not {type(source).__name__}"
    )


def _model_file(path: Path) -> File:
    """The file that a path, a prefix, a folder or an archive stands for."""
    candidates = [path, *checkpoint.completions(path)]
    # Unlike Path's methods, these do not raise for a name that is too long or a folder that is closed.
    found = next((each for each in candidates if exists(each) and not isdir(each)), None)  # noqa: PTH110, PTH112
    if found is None:
        if not exists(path):  # noqa: PTH110
            raise InputError(f"there is no file or folder {path}, and no checkpoint {candidates[1]}")
        return _only_model(in_folder(path), path)
    return _unpacked(on_disk(found))


def _unpacked(file: File) -> File:
    if not _starts_as_a_model(file) and is_archive(file.name, file.content):
        return _only_model(in_archive(file), file)
    return file


def _starts_as_a_model(file: File) -> bool:
    """That outweighs an archive's suffix, and the bytes of a zip's end, which weights may hold by chance."""
    is_graph = file.head.startswith((saved.MAGIC, b"{")) or onnx_extra.is_onnx("", file.head)
    return is_graph or checkpoint.is_params(file)


def _only_model(files: list[File], owner: object) -> File:
    models = checkpoint.symbols_among(files) + [
        file for file in files if file.name.lower().endswith(_SUFFIXES)
    ]
    what = f"symbol file, {' or '.join(_SUFFIXES)} file"
    return only(models, owner, what, "name the one to load, unpacking it first if it is in an archive")


def _from_file(file: File, params: Params | File | None, outputs: list[str] | None) -> Graph:
    if file.name.lower().endswith(saved.SUFFIX) or file.head.startswith(saved.MAGIC):
        with file.open() as stream:
            graph = saved.read(stream, str(file))
        return _self_contained(graph, params, outputs)
    if onnx_extra.is_onnx(file.name, file.head):
        return _from_onnx(file, params, outputs)
    if onnx_extra.is_ort_format(file.head):
        raise UnsupportedError(
            f"{file} is in ONNX Runtime's own format; load the .onnx file that it was made from"
        )
    if not file.has_folder and not file.head.lstrip().startswith(b"{"):
        raise FormatError(
            f"{file} is neither an ONNX nor a .dnnlfuse file; if it is a path, pass it as a str"
        )
    if checkpoint.is_params(file):
        if params is not None:
            raise InputError(f"{file} holds parameters; pass the symbol file first, and this one as params=")
        file, params = checkpoint.symbol_for(file), file
    symbol = parse_symbol(file.content, str(file))
    return _from_symbol(symbol, checkpoint.params_for(file) if params is None else params, outputs)


def _from_symbol(symbol: SymbolFile, params: Params | File | None, outputs: list[str] | None) -> Graph:
    weights = read_weights(params)
    return replace(
        translate(symbol, typed_for(symbol, weights.arrays), outputs), weights_note=weights.note_on(symbol)
    )


def _from_onnx(source: Any, params: Params | File | None, outputs: list[str] | None) -> Graph:
    onnx_extra.require_onnx(str(source) if isinstance(source, File) else "this model")
    from dnnlfuse.formats.onnx import translate
    from dnnlfuse.formats.onnx.model_file import ModelFile

    with Snapshot() as snapshot:
        file = ModelFile.parse(source, snapshot) if isinstance(source, File) else ModelFile(source, snapshot)
        return translate.translate(file, read_weights(params).arrays, outputs)


def _self_contained(graph: Graph, params: object, outputs: list[str] | None) -> Graph:
    if params is not None and (not isinstance(params, Mapping) or params):
        raise InputError("this model holds its own parameters; leave params= out")
    return graph if outputs is None else cut(graph, outputs)
