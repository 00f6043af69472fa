"""Quantizing one of MXNet's graphs into another."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dnnlfuse import quantization
from dnnlfuse.errors import InputError
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, as_json
from dnnlfuse.formats.mxnet.write import write_symbol
from dnnlfuse.graph import Array
from dnnlfuse.model import Model, program_of
from dnnlfuse.mxnet.exclusions import lenient
from dnnlfuse.mxnet.library import IS_VERSION_1, mx
from dnnlfuse.mxnet.selection import is_quantized_by_us
from dnnlfuse.mxnet.translation import LiveSymbol
from dnnlfuse.reports.quantization import QuantizationReport


@dataclass(frozen=True)
class Int8Symbol:
    file: SymbolFile
    params: Mapping[str, Array]
    input_dtypes: Mapping[str, Any]
    """Of the inputs that it reads, in order."""
    report: QuantizationReport | None

    def live(self, as_numpy: bool, suffix: str = "") -> Any:
        """The names of its parameters end in `suffix`."""
        nodes = tuple(
            replace(node, name=node.name + suffix) if node.is_variable and node.name in self.params else node
            for node in self.file.nodes
        )
        symbol = (mx.sym.load_json if IS_VERSION_1 else mx.sym.fromjson)(
            as_json(replace(self.file, nodes=nodes))
        )
        return symbol.as_np_ndarray() if as_numpy else symbol


class FloatSymbol:
    def __init__(self, symbol: Any, params: Mapping[str, Array], input_dtypes: Mapping[str, Any]) -> None:
        if is_quantized_by_us(symbol):
            raise InputError("this network is already quantized; quantize its float original instead")
        self._live = LiveSymbol(symbol)
        self.model, self._translation = self._live.to_reversible_model(params, input_dtypes)

    def quantized(self, options: Mapping[str, Any], *, as_mxnet: bool) -> Model:
        """The options are `quantize_net`'s. With `as_mxnet`, exclusions follow MXNet's rules."""
        if as_mxnet:
            options = {**options, **lenient(self._live, program_of(self.model).graph, options)}
        return quantization.quantize_net(self.model, **options)

    def written(self, quantized: Model, kept_states: Collection[str] = ()) -> Int8Symbol:
        graph = program_of(quantized).graph
        symbol, params = write_symbol(graph, self._translation, kept_states)
        dtypes = {item.name: item.dtype for item in graph.inputs}
        return Int8Symbol(symbol, params, dtypes, quantized.quantization_report)
