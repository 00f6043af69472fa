"""The Gluon block that `quantize_net` returns."""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from dnnlfuse.errors import UnsupportedError
from dnnlfuse.model import Model, program_of
from dnnlfuse.mxnet import _unpickled_int8_block, gluon
from dnnlfuse.mxnet.arrays import NDArray, device_of, new_array
from dnnlfuse.mxnet.int8_symbol import Int8Symbol
from dnnlfuse.mxnet.library import IS_VERSION_1, c_api, check, is_tracing_by_arrays, mx
from dnnlfuse.mxnet.tracing import Interface

_SymbolBlock: Any = mx.gluon.SymbolBlock
_renamed: WeakKeyDictionary[Model, Model] = WeakKeyDictionary()


class Int8Block(_SymbolBlock):  # type: ignore[misc]
    """Takes and returns what the float block does. It runs the very symbol that it exports."""

    def __init__(self, int8: Int8Symbol, interface: Interface) -> None:
        as_numpy = interface.output_kind is mx.np.ndarray
        variables = [mx.sym.var(name, dtype=dtype) for name, dtype in int8.input_dtypes.items()]
        # MXNet 2 takes any two variables of one name for one, even those of two blocks.
        suffix = "" if IS_VERSION_1 else f"_{uuid.uuid4().hex}"
        super().__init__(
            int8.live(as_numpy, suffix), [v.as_np_ndarray() if as_numpy else v for v in variables]
        )
        # Under their whole names, or MXNet 1 could not load the parameters that it saves.
        self._reg_params = {name.removesuffix(suffix): each for name, each in self.collect_params().items()}
        self._int8, self._interface = replace(int8, params={}), interface
        self.quantization_report = int8.report
        for name, parameter in self.collect_params().items():
            parameter.grad_req = "null"
            values = new_array(int8.params[name], interface.output_kind, mx.cpu())
            parameter._load_init(values, [mx.cpu()], cast_dtype=True, dtype_source="saved")

    @property
    def model(self) -> Model | None:
        self._build_if_needed()
        model = gluon.model_of(self)
        # The export calls a lone input `data`. Version 0.1.0's model has it as the first of several.
        if model and self._interface.ignored and model.input_names == ["data"]:
            return _with_numbered_input(model)
        return model

    def forward(self, *args: Any) -> Any:
        given, dtypes = self._interface.named(args), self._int8.input_dtypes
        inputs = [_converted(given[name], dtype) for name, dtype in dtypes.items()]
        if is_tracing_by_arrays():
            outputs = self._replayed(dict(zip(dtypes, inputs, strict=True)))
        else:
            outputs = gluon.flattened(super().forward(*inputs))
        return self._interface.structured(outputs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        self._build_if_needed()  # Or MXNet would write no parameters.
        return super().export(*args, **kwargs)

    def _build_if_needed(self) -> None:
        if self._cached_op is None:
            self._build_cache(*(mx.nd.empty(1, dtype=dtype) for dtype in self._int8.input_dtypes.values()))

    def _replayed(self, inputs: Mapping[str, NDArray]) -> list[NDArray]:
        """MXNet 2 traces a parent by the operators that it calls, and lets no SymbolBlock be a child."""
        symbol, parameters = self._int8.file, self.collect_params()
        device, results = device_of(next(iter(inputs.values()))), list[Sequence[NDArray]]()
        for node in symbol.nodes:
            if node.subgraphs:
                raise UnsupportedError(
                    f"node {node.name!r} ({node.op}) holds a graph, so MXNet 2 cannot trace this block as a "
                    "child. Quantize the parent instead, or do not hybridize it."
                )
            if node.is_variable:
                results.append(
                    [inputs[node.name] if node.name in inputs else parameters[node.name].data(device)]
                )
            else:
                results.append(
                    _invoked(node.op, [results[at][output] for at, output in node.inputs], node.attrs)
                )
        return [results[at][output] for at, output in symbol.heads]

    def __reduce__(self) -> tuple[Any, ...]:
        params = {name: parameter.data().asnumpy() for name, parameter in self.collect_params().items()}
        return _unpickled_int8_block, (), (replace(self._int8, params=params), self._interface)

    def __setstate__(self, state: tuple[Int8Symbol, Interface]) -> None:
        Int8Block.__init__(self, *state)

    def __repr__(self) -> str:
        return f"Int8Block({list(self._int8.input_dtypes)} -> {self._cached_graph[1].list_outputs()})"


def _with_numbered_input(model: Model) -> Model:
    """Made once, since each new model plans and packs its weights again."""
    if model not in _renamed:
        program = program_of(model)
        graph = replace(program.graph, inputs=(replace(program.graph.inputs[0], name="data0"),))
        _renamed[model] = Model(graph, program.settings, model.quantization_report)
    return _renamed[model]


def _converted(x: Any, dtype: Any) -> Any:
    return x.astype(dtype) if isinstance(x, mx.nd.NDArray) and x.dtype != dtype else x


def _invoked(op: str, inputs: Sequence[NDArray], attrs: Mapping[str, str]) -> Sequence[NDArray]:
    handle = ctypes.c_void_p()
    check(c_api.NNGetOpHandle(op.encode(), ctypes.byref(handle)))
    invoke = mx._ctypes.ndarray._imperative_invoke
    results: list[NDArray] = invoke(handle.value, inputs, list(attrs), list(attrs.values()), None, True, True)
    return results
