"""Operators that the user supplies as NumPy functions."""

from __future__ import annotations

import functools
import itertools
import operator as builtin
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.registry import composite, operator
from dnnlfuse.graph.values import FLOAT32, Array, Shape, TensorType, Value
from dnnlfuse.sizes import derived, example, resolved, sizes_in

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Attributes = Sequence[tuple[str, Any]]
_Types = Sequence[tuple[Shape, str]]


@dataclass(frozen=True)
class Registration:
    function: Callable[..., Any]
    shapes: Callable[..., Any] | None


REGISTERED: dict[str, Registration] = {}


@overload
def register_operator(
    name: str, function: _Function, *, shapes: Callable[..., Any] | None = None
) -> _Function: ...
@overload
def register_operator(
    name: str, *, shapes: Callable[..., Any] | None = None
) -> Callable[[_Function], _Function]: ...
def register_operator(
    name: str, function: Callable[..., Any] | None = None, *, shapes: Callable[..., Any] | None = None
) -> Any:
    """Supply an operator that dnnlfuse lacks, before loading a model that uses it. Also a decorator.

    Args:
        name: The operator's name in the file, or the `op_type` of MXNet's `Custom`. An ONNX domain
            goes in front, as in `com.example:Op`. An operator that dnnlfuse has is not replaced,
            unless it draws random numbers.
            A second registration of a name replaces the first.
        function: Called as `function(*arrays, **attributes)`, with copies of the node's inputs, and None
            for one that is left out. MXNet's attributes are strings. It returns an array, or a tuple or
            list of arrays.
        shapes: Called as `shapes(*input_shapes, **attributes)`. It returns a shape or a list of shapes, and
            the results then have the element type of the first input. By default, a trial call of
            `function` on zeros shows the results' shapes and types.
    """
    if not isinstance(name, str) or not name:
        raise InputError(f'the first argument is a name, as in register_operator("my_op"), not {name!r}')
    for role, given in (("function", function), ("shapes", shapes)):
        if given is not None and not callable(given):
            raise InputError(f"{role} must be callable, not {type(given).__name__}")

    def register(function: _Function) -> _Function:
        REGISTERED[name] = Registration(function, shapes)
        return function

    return register if function is None else register(function)


def unregistered(name: str) -> str:
    return f"no function is registered for {name!r}: call dnnlfuse.register_operator({name!r}, function)"


@composite
def custom(
    build: Builder, *inputs: Value | None, name: str, attributes: _Attributes, outputs: int
) -> Sequence[Value]:
    """The first `outputs` results of the function that is registered as `name`."""
    if name not in REGISTERED:
        raise NotImplementedError(unregistered(name))
    types = _types_at_any_size(name, inputs, attributes)
    if len(types) < outputs:
        raise ValueError(f"{name!r} gives {len(types)} result(s), and the graph reads {outputs}")
    attrs = {"name": name, "attributes": attributes, "types": tuple(types)}
    return build.add("custom_call", inputs, attrs, outputs)


def _types(name: str, inputs: Sequence[Value | None], attributes: _Attributes) -> list[tuple[Shape, str]]:
    if rule := REGISTERED[name].shapes:
        dtype = next((value.dtype for value in inputs if value), FLOAT32)
        return [(shape, dtype.name) for shape in _declared_shapes(rule, name, inputs, attributes)]
    return _tried_types(name, inputs, attributes)


def _types_at_any_size(
    name: str, inputs: Sequence[Value | None], attributes: _Attributes
) -> list[tuple[Shape, str]]:
    """The user's code gets plain integers, so it is asked again for each call's sizes."""
    sizes = [size for value in inputs if value for size in value.shape]
    if not (symbols := list(dict.fromkeys(sizes_in(sizes)))):
        return _types(name, inputs, attributes)

    @functools.lru_cache(1)
    def types_at(*numbers: int) -> list[tuple[Shape, str]]:
        values = dict(zip(symbols, numbers, strict=True))
        sized = [v and Value(v.type.with_shape(resolved(v.shape, values)), v.constant) for v in inputs]
        return _types(name, sized, attributes)

    kinds = [(len(shape), dtype) for shape, dtype in types_at(*example(symbols))]

    def all_sizes(*numbers: int) -> Shape:
        if [(len(shape), dtype) for shape, dtype in types_at(*numbers)] != kinds:
            raise ValueError("its results have other ranks or types")
        return tuple(size for shape, _ in types_at(*numbers) for size in shape)

    # Most results have sizes of the operands, and then they are known by those.
    found = (
        next((own for own in sizes if example(own) == example(size) and own == size), size)
        for size in derived(all_sizes, *symbols)
    )
    return [(tuple(itertools.islice(found, rank)), dtype) for rank, dtype in kinds]


def _call_types(*_: TensorType | None, types: _Types, **__: Any) -> list[TensorType]:
    return [TensorType(shape, np.dtype(dtype)) for shape, dtype in types]


# Not folded: the function need not give the same results each time.
@operator(_call_types, foldable=False)
def custom_call(*inputs: Array | None, name: str, attributes: _Attributes, types: _Types) -> list[Array]:
    results = _results(name, inputs, attributes)
    if len(results) != len(types):
        raise ValueError(f"{name!r} returned {len(results)} result(s), where {len(types)} were planned")
    for result, (shape, dtype) in zip(results, types, strict=True):
        if result.shape != shape or not np.can_cast(result.dtype, dtype, "same_kind"):
            raise ValueError(
                f"{name!r} returned {TensorType.of(result)}, where {dtype}{list(shape)} was planned; "
                "the shapes and types of its results must follow from those of its inputs"
            )
    return results


def _declared_shapes(
    rule: Callable[..., Any], name: str, inputs: Sequence[Value | None], attributes: _Attributes
) -> list[Shape]:
    try:
        found = rule(*(value and value.shape for value in inputs), **dict(attributes))
        several = any(isinstance(item, Sequence) for item in found)
        shapes = [tuple(map(builtin.index, shape)) for shape in (found if several else [found])]
    except Exception as error:
        raise ValueError(f"the shapes= rule of {name!r} failed with {error!r}") from error
    if any(size < 0 for shape in shapes for size in shape):
        raise ValueError(f"the shapes= rule of {name!r} gave a negative size: {found}")
    return shapes


def _tried_types(
    name: str, inputs: Sequence[Value | None], attributes: _Attributes
) -> list[tuple[Shape, str]]:
    samples = [v and (v.array() if v.constant else np.zeros(v.shape, v.dtype)) for v in inputs]
    results = _results(name, samples, attributes, " in a trial on zeros, which shapes= would avoid")
    # NumPy widens to float64 at a touch, and oneDNN has no kernel for it.
    wide = any(value.dtype == np.float64 for value in inputs if value)
    return [
        (result.shape, "float32" if result.dtype == np.float64 and not wide else result.dtype.name)
        for result in results
    ]


def _results(
    name: str, inputs: Sequence[Array | None], attributes: _Attributes, occasion: str = ""
) -> list[Array]:
    """Arrays are copied both ways, so the function may overwrite or keep any of them."""
    copies = [None if array is None else np.array(array, order="C") for array in inputs]
    try:
        with np.errstate(all="ignore"):
            found = REGISTERED[name].function(*copies, **dict(attributes))
    except Exception as error:
        raise ValueError(f"the function registered as {name!r} raised {error!r}{occasion}") from error
    results = [np.array(result) for result in (found if isinstance(found, tuple | list) else [found])]
    if any(result.dtype.kind not in "biuf" for result in results):
        raise ValueError(f"{name!r} must return arrays of real numbers, not {found!r:.60}")
    return results
