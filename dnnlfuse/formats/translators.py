"""How a front end declares the translation of an operator.

A translation takes a builder, the attributes, and then the inputs under the format's names for them. It
raises ValueError for a malformed node, and NotImplementedError for a valid form that we lack.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from dnnlfuse.graph import Builder, Value

Translate = Callable[..., Value | Sequence[Value]]
_Function = TypeVar("_Function", bound=Translate)


@dataclass(frozen=True)
class Translator:
    function: Translate

    @cached_property
    def slots(self) -> inspect.Signature:
        """The operator's inputs."""
        return inspect.Signature(list(inspect.signature(self.function).parameters.values())[2:])

    def __call__(self, build: Builder, attrs: object, inputs: Sequence[Value | None]) -> Sequence[Value]:
        try:
            self.slots.bind(*inputs)
        except TypeError:
            raise ValueError(
                f"it has {len(inputs)} inputs, expected ({', '.join(self.slots.parameters)})"
            ) from None
        slots = list(self.slots.parameters.values())
        for index, value in enumerate(inputs):
            if value is None and (slot := slots[min(index, len(slots) - 1)]).default is slot.empty:
                raise ValueError(f"its input {slot.name!r} is missing")
        results = self.function(build, attrs, *inputs)
        return (results,) if isinstance(results, Value) else results


class Translators(dict[str, Translator]):
    def declare(self, spellings: str) -> Callable[[_Function], _Function]:
        """Declare the translation of these operator names, given between spaces."""

        def declare(function: _Function) -> _Function:
            for spelling in spellings.split():
                assert spelling not in self, f"{spelling} is declared twice"
                self[spelling] = Translator(function)
            return function

        return declare
