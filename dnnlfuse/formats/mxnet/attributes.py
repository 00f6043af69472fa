"""A node's attributes. MXNet stores each as a string, in any of several styles."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from dnnlfuse.formats.mxnet.params_file import DTYPES

_T = TypeVar("_T")
_REQUIRED: Any = object()

# These steer training, placement or a GPU kernel's choice, and never change a result.
_HINTS = re.compile(
    r"__.*__|cudnn_.*|workspace|.*(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage|profiler_scope)"
    r"|ctx|device|mkldnn_off"
)
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Attributes:
    """Typed access that remembers what was asked for, so that no attribute is ignored by accident.

    A getter raises ValueError for a malformed or missing value. `None` in the file means the default.
    """

    def __init__(self, texts: Mapping[str, str], version: int = 0, numpy_shapes: bool = False) -> None:
        self._texts = texts
        self._understood: set[str] = set()
        self.version, self.numpy_shapes = version, numpy_shapes

    def __contains__(self, key: str) -> bool:
        self._understood.add(key)
        return self._texts.get(key, "None").strip() != "None"

    def ignore(self, *keys: str) -> None:
        """For attributes that play no part in inference."""
        self._understood.update(keys)

    def ignore_the_rest(self) -> None:
        self.ignore(*self._texts)

    def not_understood(self) -> list[str]:
        """Empty if nothing was asked for: MXNet never parses those of an operator without parameters."""
        if not self._understood:
            return []
        return [key for key in self._texts if key not in self._understood and not _HINTS.fullmatch(key)]

    def text(self, key: str, default: str = _REQUIRED) -> str:
        return self._parsed(key, str, default)

    def choice(self, key: str, options: Mapping[str, _T], default: str = _REQUIRED) -> _T:
        text = self.text(key, default)
        if text not in options:
            raise NotImplementedError(f"{key}={text!r} is not one of {', '.join(options)}")
        return options[text]

    def flag(self, key: str, default: bool = False) -> bool:
        return self._parsed(key, lambda text: _FLAGS[text.lower()], default)

    def integer(self, key: str, default: int = _REQUIRED) -> int:
        return self._parsed(key, _integer, default)

    def optional_integer(self, key: str) -> int | None:
        return self.integer(key) if key in self else None

    def integer_or_none(self, key: str, default: int | None) -> int | None:
        """For an attribute whose `None` differs from its default."""
        return self.optional_integer(key) if key in self._texts else default

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return self._parsed(key, lambda text: float(_FLAGS.get(text.lower(), text)), default)

    def integers(self, key: str, default: tuple[int, ...] = _REQUIRED) -> tuple[int, ...]:
        return self._parsed(key, lambda text: tuple(map(_integer, _items(text))), default)

    def numbers(self, key: str, default: tuple[float, ...] = _REQUIRED) -> tuple[float, ...]:
        return self._parsed(key, lambda text: tuple(map(float, _items(text))), default)

    def bounds(self, key: str) -> tuple[int | None, ...]:
        """Integers, of which any may be `None`."""
        return self._parsed(
            key, lambda text: tuple(None if item == "None" else _integer(item) for item in _items(text)), ()
        )

    def dtype(self, key: str, default: str | None = _REQUIRED) -> str | None:
        """NumPy's name for a type that is given by name or by code."""
        return self._parsed(key, lambda text: _dtype(text) if text != "-1" else default, default)

    def _parsed(self, key: str, parse: Callable[[str], _T], default: _T) -> _T:
        if key not in self:
            if default is _REQUIRED:
                raise ValueError(f"the attribute {key!r} is missing")
            return default
        try:
            return parse(self._texts[key].strip())
        except (ValueError, TypeError, LookupError, OverflowError):
            raise ValueError(f"the attribute {key}={self._texts[key]!r:.60} is malformed") from None


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.strip("()[] ").split(",") if item.strip()]


def _integer(text: str) -> int:
    number = int(text.removesuffix("L").removesuffix(".0"))
    if abs(number) >= 2**63:
        raise OverflowError
    return number


def _dtype(text: str) -> str:
    known = {np.dtype(code).name: np.dtype(code).name for code in DTYPES} | {"bfloat16": "float32"}
    return known[list(known)[int(text)] if text.isdecimal() else text]
