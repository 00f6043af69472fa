"""The model that users hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

from dnnlfuse.backends import Backend
from dnnlfuse.errors import InputError
from dnnlfuse.formats import onnx_extra, saved
from dnnlfuse.formats.files import as_path, write_atomically
from dnnlfuse.graph import Array, Graph
from dnnlfuse.graph.description import TensorInfo
from dnnlfuse.graph.output_types import described_outputs
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.reports.explanation import Explanation
from dnnlfuse.reports.quantization import QuantizationReport
from dnnlfuse.runtime.feeds import as_feed, as_shape, by_name, in_input_order
from dnnlfuse.runtime.program import Program
from dnnlfuse.runtime.settings import Settings


class Model:
    """A network that is ready to run. Get one from `load`. It never changes, and threads may share it."""

    def __init__(self, graph: Graph, settings: Settings, report: QuantizationReport | None = None) -> None:
        self._program, self._report = Program(graph, settings), report
        self._graph, self._names = graph, frozenset(item.name for item in graph.inputs)

    @property
    def input_names(self) -> list[str]:
        """The variables that have no stored value, in the file's order."""
        return [item.name for item in self._graph.inputs]

    @property
    def output_names(self) -> list[str]:
        """The outputs, in the file's order and under the source framework's names."""
        return [output.name for output in self._graph.outputs]

    @property
    def inputs(self) -> list[TensorInfo]:
        """Each input's `name`, `dtype` and `shape`. A size is a number, the file's name for it, or None."""
        return [TensorInfo(item.name, item.dtype, item.shape) for item in self._graph.inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        """As `inputs`. What the file does not declare is worked out from the graph, as far as it can be."""
        return list(self._outputs)

    @cached_property
    def _outputs(self) -> list[TensorInfo]:
        return described_outputs(self._graph)

    @property
    def backend(self) -> str:
        """The backend's name, with aliases resolved."""
        return self._program.settings.backend.name

    @property
    def quantization_report(self) -> QuantizationReport | None:
        """Each layer's scale, type and error, on a model that `quantize_net` returned."""
        return self._report

    def run(self, feeds: Mapping[str, ArrayLike]) -> list[Array]:
        """Compute every output. The feeds are never written to, and the results are the caller's to keep."""
        if type(feeds) is dict and feeds.keys() == self._names:  # The usual case, which small models feel.
            return self._program.run([as_feed(item, feeds[item.name]) for item in self._graph.inputs])
        program = self._program.taking(feeds)
        return _run(program, in_input_order(program.graph, feeds))

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """As `run`, with feeds by position or by name. A single output comes back bare."""
        if named or len(arrays) != len(self._graph.inputs):
            outputs = self.run(by_name(self._graph, arrays, named))
        else:
            outputs = _run(self._program, arrays)
        return outputs[0] if len(outputs) == 1 else outputs

    def optimize_for(self, backend: str) -> Model:
        """The same network on another backend."""
        return Model(
            self._graph, replace(self._program.settings, backend=Backend.named(backend)), self._report
        )

    def explain(self, shapes: Mapping[str, Sequence[int]]) -> Explanation:
        """The plan that runs for these input shapes: what fused, what did not, and why."""
        program = self._program.taking(shapes)
        given = in_input_order(program.graph, shapes)
        return Explanation(program.plan_for(*map(as_shape, program.graph.inputs, given)))

    def save(self, path: str | PathLike[str], *, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Write one `.dnnlfuse` file that loads on any CPU or, if `path` ends in `.onnx`, standard ONNX.

        If this fails, an older file stays whole. `shapes` is for ONNX only: it gives the inputs' ranks,
        and their sizes where some node cannot be written without them.
        """
        target = as_path(path)
        if target.suffix.lower() != onnx_extra.SUFFIX:
            if shapes is not None:
                raise InputError(
                    "a .dnnlfuse file takes any shapes; shapes= is for a path that ends in .onnx"
                )
            return write_atomically(target, saved.serialize(self._graph))
        onnx_extra.require_onnx(f"writing {target}")
        from dnnlfuse.formats.onnx import export

        inputs = self._graph.inputs
        given = () if shapes is None else map(as_shape, inputs, in_input_order(self._graph, shapes))
        named, seen = (
            dict(zip(self.input_names, some, strict=False)) for some in (given, self._program.last_shapes)
        )
        export.save(self._graph, target, named, seen)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved file and the options. Plans are made again where it is loaded."""
        return _unpickled, (b"".join(saved.serialize(self._graph)), self._program.settings, self._report)

    def __repr__(self) -> str:
        return f"<dnnlfuse.Model {self.input_names} -> {self.output_names} on {self.backend}>"


def program_of(model: Model) -> Program:
    """What the rest of the package works with. It is no method, since a model's methods are public."""
    return model._program  # noqa: SLF001


def _run(program: Program, given: Sequence[ArrayLike]) -> list[Array]:
    return program.run(list(map(as_feed, program.graph.inputs, given)))


def _unpickled(content: bytes, settings: Settings, report: QuantizationReport | None) -> Model:
    with no_fork():
        return Model(saved.deserialize(content, "the pickled model"), settings.on_this_machine(), report)
