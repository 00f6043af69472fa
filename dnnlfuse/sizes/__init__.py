"""Sizes that are known only at a call, and the conditions under which what was planned with them holds.

Code that plans computes with a `Size` as with an `int`. Whatever it learns about one, by comparing or
converting it, becomes a guard of its `Scope`. So no code can be wrong for want of knowing about sizes: at
worst, it ties a plan to one of their values.
"""

from dnnlfuse.sizes.helpers import (
    alike,
    derived,
    divided_up,
    example,
    larger,
    resolved,
    settled,
    sizes_in,
    smaller,
    varies,
)
from dnnlfuse.sizes.size import Scope, Size, blame, blamed

__all__ = [
    "Scope",
    "Size",
    "alike",
    "blame",
    "blamed",
    "derived",
    "divided_up",
    "example",
    "larger",
    "resolved",
    "settled",
    "sizes_in",
    "smaller",
    "varies",
]
