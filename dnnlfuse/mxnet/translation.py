"""From a live symbol and its arrays to a model."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.errors import UnsupportedError
from dnnlfuse.formats.mxnet.operators.sampling import SAMPLERS
from dnnlfuse.formats.mxnet.reversible import ReversibleTranslation
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, parse_symbol
from dnnlfuse.formats.mxnet.translate import Translation
from dnnlfuse.graph import Array, Builder, TensorType
from dnnlfuse.graph.cut import WAYS_OUT
from dnnlfuse.model import Model
from dnnlfuse.mxnet.library import IS_VERSION_1, mx
from dnnlfuse.mxnet.selection import NAME
from dnnlfuse.onednn.threads import default_thread_count
from dnnlfuse.reports.quantization import QuantizationReport
from dnnlfuse.runtime.settings import Settings

_ADVICE_FOR_FILES = re.compile("|".join(WAYS_OUT))
_LAYERS = (
    "Convolution",
    "Deconvolution",
    "FullyConnected",
    "BatchNorm",
    "LayerNorm",
    "Embedding",
    "LeakyReLU",
)
# The endings by which MXNet's own initializers and quantizer know a parameter.
_PARAMETER_ENDINGS = ("weight", "bias", "gamma", "beta", "parameters", "_quantize", "_min", "_max")


def text_of(symbol: Any) -> str:
    # The text records whether shapes follow NumPy's rules now. A block may switch that on for its calls.
    with mx.util.np_shape(mx.util.is_np_shape() or isinstance(symbol, mx.sym.np._Symbol)):
        text: str = symbol.tojson(remove_amp_cast=False) if IS_VERSION_1 else symbol.tojson()
    return text


def current_settings() -> Settings:
    """Those that the environment asks for now."""
    return Settings(Backend.named(NAME), default_thread_count())


class LiveSymbol:
    def __init__(self, symbol: Any, report: QuantizationReport | None = None) -> None:
        self.symbol, self._text, self._report = symbol, text_of(symbol), report

    @functools.cached_property
    def file(self) -> SymbolFile:
        return parse_symbol(self._text, "the graph")

    @functools.cached_property
    def likely_parameters(self) -> frozenset[str]:
        """An executor does not say which arguments are data. A wrong guess costs speed, and nothing else."""
        nodes = self.file.nodes
        weights = [
            nodes[entry.node].name for node in nodes if node.op in _LAYERS for entry in node.inputs[1:]
        ]
        named = [name for name in self.symbol.list_inputs() if name.endswith(_PARAMETER_ENDINGS)]
        initialized = [node.name for node in nodes if node.is_variable and "__init__" in node.attrs]
        return frozenset([*weights, *named, *initialized, *self.symbol.list_auxiliary_states()])

    @functools.cached_property
    def draws_random_numbers(self) -> bool:
        return _draws(self.file)

    def to_model(self, parameters: Mapping[str, Array], inputs: Mapping[str, Any]) -> Model:
        """`inputs` gives the dtypes and the order of the model's inputs. The parameters are not copied."""
        return self._model(Translation(self._typed(parameters, inputs), parameters, Builder()), list(inputs))

    def to_reversible_model(
        self, parameters: Mapping[str, Array], inputs: Mapping[str, Any]
    ) -> tuple[Model, ReversibleTranslation]:
        translation = ReversibleTranslation(self._typed(parameters, inputs), parameters)
        return self._model(translation, list(inputs)), translation

    def _typed(self, parameters: Mapping[str, Array], inputs: Mapping[str, Any]) -> SymbolFile:
        for name, array in parameters.items():
            if array.dtype.kind not in "biu" and array.dtype != np.float32:
                raise UnsupportedError(f"parameter {name!r} is {array.dtype}, and only float32 is fused")
        for node in self.file.nodes:
            if node.op == "cast_storage":
                raise UnsupportedError(f"node {node.name!r} (cast_storage) may make a sparse array")
        codes = {name: {"__dtype__": str(_code(name, dtype))} for name, dtype in inputs.items()}
        nodes = tuple(
            replace(node, attrs={**node.attrs, **codes.get(node.name, {})}) if node.is_variable else node
            for node in self.file.nodes
        )
        return replace(self.file, nodes=nodes)

    def _model(self, translation: Translation, order: Sequence[str]) -> Model:
        try:
            graph = translation.graph(self.file.heads)
        except UnsupportedError as error:
            raise UnsupportedError(_ADVICE_FOR_FILES.split(str(error))[0].strip()) from error
        places = {name: at for at, name in enumerate(order)}
        inputs = sorted(graph.inputs, key=lambda item: places.get(item.name, len(order)))
        return Model(replace(graph, inputs=tuple(inputs)), current_settings(), self._report)

    def expected_outputs(self, arrays: Mapping[str, Array]) -> list[tuple[Any, Any]] | None:
        """Each output's shape and dtype as far as MXNet knows them, or None if it rejects these arrays."""
        try:  # The public forms print as they fail.
            shapes = self.symbol._infer_shape_impl(True, **{name: a.shape for name, a in arrays.items()})[1]
            dtypes = self.symbol._infer_type_impl(True, **{name: a.dtype for name, a in arrays.items()})[1]
        except (mx.MXNetError, ValueError, TypeError):
            return None
        unknown = [None] * len(self.file.heads)
        return list(zip(shapes or unknown, dtypes or unknown, strict=True))


def _draws(symbol: SymbolFile) -> bool:
    return any(
        node.op in SAMPLERS or node.attrs.get("mode") == "always" or any(map(_draws, node.subgraphs))
        for node in symbol.nodes
    )


def check_outputs(outputs: Sequence[Array], expected: Sequence[tuple[Any, Any]]) -> None:
    for number, (output, (shape, dtype)) in enumerate(zip(outputs, expected, strict=True)):
        is_known = shape and min(shape) > 0
        if (is_known and shape != output.shape) or (dtype is not None and dtype != output.dtype):
            raise UnsupportedError(
                f"output {number} would be {TensorType.of(output)}, "
                f"where MXNet's is {np.dtype(dtype)} of shape {shape}"
            )


def _code(name: str, dtype: Any) -> int:
    code: int | None = mx.nd.ndarray._DTYPE_NP_TO_MX.get(np.dtype(dtype).type)
    if code is None:
        raise UnsupportedError(f"input {name!r} is {dtype}")
    return code
