"""How an operator is declared.

Tensors are positional and attributes are keywords, alike in an operator's type rule and its reference.
Either raises ValueError for operands that do not fit, or NotImplementedError for a valid form that we
lack; the builder adds the node's name.

Saved files hold the names of operators and of their attributes, so a released name never changes.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dnnlfuse.graph.strides import View
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Array, TensorType, Value

Infer = Callable[..., TensorType | Sequence[TensorType]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_NO_TRAITS = Traits()


@dataclass(frozen=True)
class Operator:
    name: str
    infer: Infer
    reference: Callable[..., Any]
    traits: Traits = _NO_TRAITS
    foldable: bool = True
    views: Callable[..., View | list[View]] | None = None
    """Where its results lie in its one operand, if it only makes views."""

    def output_types(
        self, inputs: Sequence[TensorType | None], attrs: Mapping[str, Any]
    ) -> tuple[TensorType, ...]:
        types = self.infer(*inputs, **attrs)
        return (types,) if isinstance(types, TensorType) else tuple(types)

    def working_bytes(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> int:
        count = self.traits.working_bytes
        return count(*(value and value.type for value in inputs), **attrs) if count else 0

    def run(self, inputs: Sequence[Array | None], attrs: Mapping[str, Any]) -> Sequence[Array]:
        """The results may be views of the inputs, and may be wider than their inferred types."""
        results = self.reference(*inputs, **attrs)
        return results if isinstance(results, tuple | list) else (results,)


@dataclass(frozen=True)
class Composite:
    """An operator that is spelled out in others as soon as its inputs' types are known."""

    name: str
    expand: Callable[..., Value | Sequence[Value]]
    """Takes a builder, then the input values."""
    traits: Traits = _NO_TRAITS


OPERATORS: dict[str, Operator | Composite] = {}


def register(entry: Operator | Composite) -> None:
    assert entry.name not in OPERATORS, f"{entry.name} is declared twice"
    OPERATORS[entry.name] = entry


def import_declarations(package: str, folders: Iterable[str]) -> None:
    """Import every module of a package, so that none can be left out of its registry."""
    for module in pkgutil.iter_modules(folders):
        importlib.import_module(f"{package}.{module.name}")


def primitive(op: str) -> Operator:
    """The operator of a node in a typed graph."""
    found = OPERATORS[op]
    assert isinstance(found, Operator), f"{op} should have been spelled out"
    return found


def operator(
    infer: Infer, traits: Traits = _NO_TRAITS, *, foldable: bool = True
) -> Callable[[_Function], _Function]:
    """Declare the decorated NumPy function as the operator of the same name."""

    def declare(reference: _Function) -> _Function:
        register(Operator(reference.__name__.rstrip("_"), infer, reference, traits, foldable))
        return reference

    return declare


def view_operator(
    views: Callable[..., View | list[View]], traits: Traits = _NO_TRAITS
) -> Callable[[_Function], _Function]:
    """Declare a function that only makes views. `views` takes its attributes too, and gives its types."""

    def declare(reference: _Function) -> _Function:
        def infer(x: TensorType, **attrs: Any) -> list[TensorType]:
            found = views(View(x.shape, (0,) * x.rank), **attrs)
            return [x.with_shape(view.shape) for view in (found if isinstance(found, list) else [found])]

        register(Operator(reference.__name__.rstrip("_"), infer, reference, traits, views=views))
        return reference

    return declare


def composite(expand: _Function, traits: Traits = _NO_TRAITS) -> _Function:
    register(Composite(expand.__name__.rstrip("_"), expand, traits))
    return expand


def composite_with(traits: Traits) -> Callable[[_Function], _Function]:
    """Its traits count in a graph whose types are not yet known, and in the quantizer."""
    return lambda expand: composite(expand, traits)


class OutOfRangeError(Exception):
    """The fault lies in the values that were fed, and not in their shapes."""


class ContentsNeeded(Exception):
    """A composite cannot be spelled out until these values have been computed."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values


def contents(*values: Value | None) -> list[Any]:
    """For a composite whose form depends on these operands: each as a number or a nested list.

    If one is known only during a call, the composite and what follows it become a later stage.
    """
    if computed := [value for value in values if value and not (value.constant or value.sizes)]:
        raise ContentsNeeded(computed)
    return [value and _nested(value) for value in values]


def only_element(*values: Value | None) -> list[Any]:
    """As `contents`, for operands that hold one number each, whatever their rank."""
    contents(*values)
    if any(value and value.type.size != 1 for value in values):
        raise ValueError("expected a single number")
    return [value and (value.sizes[0] if value.sizes else value.array().item()) for value in values]


def _nested(value: Value) -> Any:
    if value.constant:
        return value.array().tolist()
    elements = np.empty(len(value.sizes), object)
    for index, size in enumerate(value.sizes):  # NumPy would convert a whole sequence.
        elements[index] = size
    return elements.reshape(value.shape).tolist()


def like_first(x: TensorType, *_: TensorType | None, **__: Any) -> TensorType:
    return x


def expect_shape(role: str, found: TensorType | None, shape: Sequence[int]) -> None:
    if found is not None and found.shape != tuple(shape):
        raise ValueError(f"its {role} has shape {found.shape}, expected {tuple(shape)}")


def expect_rank(rank: int, *operands: TensorType | Value) -> None:
    for operand in operands:
        if operand.rank != rank:
            raise ValueError(f"expected data of rank {rank}, got the shape {operand.shape}")


def widened(x: Array) -> Array:
    """float16 as float32: it is too coarse to accumulate in, and NumPy emulates it slowly."""
    return x.astype(np.float32) if x.dtype == np.float16 else x
