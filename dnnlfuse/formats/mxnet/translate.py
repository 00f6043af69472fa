"""From a symbol file and its parameters to a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.errors import Error, FormatError, InputError, did_you_mean
from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.codes import Codes
from dnnlfuse.formats.mxnet.control import CONTROL
from dnnlfuse.formats.mxnet.fused import FUSED
from dnnlfuse.formats.mxnet.marks import Recognition, origins_in
from dnnlfuse.formats.mxnet.operators import TRANSLATORS
from dnnlfuse.formats.mxnet.operators.sampling import SAMPLERS
from dnnlfuse.formats.mxnet.quantized import QUANTIZED
from dnnlfuse.formats.mxnet.site import Site
from dnnlfuse.formats.mxnet.symbol_file import Entry, SymbolFile, SymbolNode
from dnnlfuse.formats.translation import placeholder, refuse_placeholders, registered_call
from dnnlfuse.graph import Array, Builder, Graph, Input, Output, Value
from dnnlfuse.graph.operators.custom import REGISTERED

_WRAPPERS = FUSED | QUANTIZED | CONTROL


def translate(symbol: SymbolFile, params: Mapping[str, Array], outputs: Sequence[str] | None = None) -> Graph:
    """`outputs` names inner nodes to end at, instead of the file's heads."""
    heads = symbol.heads if outputs is None else [_find(symbol, name) for name in outputs]
    return Translation(symbol, params, Builder()).graph(heads)


class Translation:
    def __init__(self, symbol: SymbolFile, params: Mapping[str, Array], build: Builder) -> None:
        self.symbol, self.params, self.build = symbol, params, build
        self.inputs: list[Input] = []
        self.results: dict[int, Sequence[Value]] = {}
        """By the position of the node."""
        self._codes = Codes(build, self.inputs)
        self._variables: dict[str, Value] = {}
        self._recognition = Recognition(symbol, self.results, build)

    def graph(self, heads: Sequence[Entry]) -> Graph:
        self._run(heads)
        named = tuple(_output(self.symbol.nodes[at], self.results[at], index) for at, index in heads)
        graph = Graph(tuple(self.inputs), tuple(self.build.nodes), named).pruned()
        refuse_placeholders(
            graph, self.symbol.label, " That is also the way to drop a head that is only for training."
        )
        return graph.without_unread_inputs()

    def _run(self, heads: Sequence[Entry]) -> None:
        wanted, results = _outputs_wanted(self.symbol, heads), self.results
        for index, node in enumerate(self.symbol.nodes):
            try:
                if node.is_variable and index not in results:
                    results[index] = [self.variable(node.name, node.attrs)] * max(1, wanted[index])
                elif wanted[index] and not node.is_variable:
                    inputs = [results[entry.node][entry.output] for entry in node.inputs]
                    results[index] = self._recognition.of(index, self.operator(index, inputs, wanted[index]))
            except Error:
                raise
            except (ValueError, LookupError, ArithmeticError) as error:
                raise FormatError(f"{self.symbol.label}: node {node.name!r} ({node.op}): {error}") from error

    def _inline(self, build: Builder, subgraph: SymbolFile, values: Sequence[Value]) -> list[Value]:
        variables = [index for index, node in enumerate(subgraph.nodes) if node.is_variable]
        if len(variables) != len(values):
            raise ValueError(f"a subgraph of it has {len(variables)} variables, and is given {len(values)}")
        subgraph = replace(subgraph, version=self.symbol.version, numpy_shapes=self.symbol.numpy_shapes)
        inner, origins = Translation(subgraph, {}, build), build.origins
        inner.results.update((index, [value]) for index, value in zip(variables, values, strict=True))
        inner._run(subgraph.heads)
        build.origins = origins
        return [inner.results[at][output] for at, output in subgraph.heads]

    def variable(self, name: str, attrs: Mapping[str, str]) -> Value:
        if name not in self._variables:
            if name in self.params:
                self._variables[name] = self.build.constant(self.params[name])
            else:
                self._variables[name] = Value()
                dtype = np.dtype(Attributes(attrs).dtype("__dtype__", "float32"))
                self.inputs.append(Input(name, self._variables[name], dtype))
        return self._variables[name]

    def operator(self, index: int, inputs: list[Value], wanted: int) -> Sequence[Value]:
        """At least `wanted` results of the node at this position."""
        node = self.symbol.nodes[index]
        self.build.origins = origins_in(node)
        if node.op.startswith("BatchNorm") and len(inputs) == 3:  # Before 0.9 the statistics were implied.
            inputs += [self.variable(f"{node.name}_moving_{name}", {}) for name in ("mean", "var")]
        attrs = Attributes(node.attrs, self.symbol.version, self.symbol.numpy_shapes)
        site = Site(node, attrs, inputs, self._codes, self._inline)
        try:
            if node.op in _WRAPPERS:
                results = _WRAPPERS[node.op](site)
            elif node.op in TRANSLATORS and not (node.op in SAMPLERS and node.op in REGISTERED):
                results = site.plain(node.op, inputs)
            else:
                return _custom(site, wanted)
            site.refuse_unread_attributes()
        except NotImplementedError as refusal:
            return placeholder(self.build, inputs, wanted, str(refusal))
        if len(results) >= wanted:
            return results
        reason = f"only its first {len(results)} output(s) exist in inference"
        return [*results, *placeholder(self.build, inputs, wanted - len(results), reason)]


def _custom(site: Site, wanted: int) -> Sequence[Value]:
    node = site.node
    is_custom = node.op in ("Custom", "_npi_Custom")
    name = site.attrs.text("op_type") if is_custom else node.op
    own = [key for key in node.attrs if not key.startswith("__") and not (is_custom and key == "op_type")]
    return registered_call(site.build, name, site.inputs, lambda: {k: node.attrs[k] for k in own}, wanted)


def _outputs_wanted(symbol: SymbolFile, heads: Sequence[Entry]) -> dict[int, int]:
    """For each node, one more than its highest output that `heads` depend on."""
    wanted: dict[int, int] = defaultdict(int)

    def want(entries: Sequence[Entry]) -> None:
        for node, output in entries:
            wanted[node] = max(wanted[node], output + 1)

    want(heads)
    for index in reversed(range(len(symbol.nodes))):
        if wanted[index]:
            want(symbol.nodes[index].inputs)
    return wanted


def _output(node: SymbolNode, results: Sequence[Value], index: int) -> Output:
    suffix = "" if node.is_variable else f"_output{index if len(results) > 1 else ''}"
    return Output(node.name + suffix, results[index])


def _find(symbol: SymbolFile, name: str) -> Entry:
    """The output meant by `fc1`, or by MXNet's `fc1_output` and `split_output2`."""
    stem, suffix, number = name.rpartition("_output")
    readings = [(name, 0), *([(stem, int(number or 0))] if suffix and (number or "0").isdecimal() else [])]
    for node_name, output in readings:
        found = [Entry(index, output) for index, node in enumerate(symbol.nodes) if node.name == node_name]
        if len(found) > 1:
            raise InputError(
                f"outputs: {len(found)} nodes of {symbol.label} are named {node_name!r}; rename one"
            )
        if found:
            return found[0]
    hint = did_you_mean(name, (node.name for node in symbol.nodes if not node.is_variable))
    raise InputError(f"outputs: {symbol.label} has no node named {name!r}.{hint}")
