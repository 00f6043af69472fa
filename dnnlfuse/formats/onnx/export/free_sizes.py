"""Sizes that the exported file leaves free.

They are the planner's symbols, so composites compute with them. But a file has no guards: whatever would
become one raises instead, and so no size can be baked in by mistake.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from dnnlfuse.sizes import Scope, Size
from dnnlfuse.sizes.size import GREATEST_SYMBOL, Atom

_NEVER_READ = 64  # A symbol needs an example.


class SizesNeeded(Exception):
    """The node at hand can only be written for fixed sizes."""


class FreeSizes(Scope):
    def fresh(self, signed: bool = False) -> Size:
        """Unlike the planner's symbols, it may be 0 or 1."""
        low = -GREATEST_SYMBOL if signed else 0
        return self._add(Atom(None, (f"size{len(self.atoms)}",), _NEVER_READ, low, GREATEST_SYMBOL))

    def apply(self, function: Callable[..., Any], *operands: Any, **known: Any) -> Size:
        if function not in (operator.floordiv, operator.mod, max, min):
            raise SizesNeeded
        return super().apply(function, *operands, **known)

    def assume(self, size: Size, relation: str) -> NoReturn:
        raise SizesNeeded
