"""Computing with sizes in ways that need no guard. Each function takes plain integers too."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from dnnlfuse.sizes.size import Size, bounds

_T = TypeVar("_T")


def sizes_in(thing: object) -> Iterator[Size]:
    """Within tuples, lists and the values of dictionaries."""
    if isinstance(thing, Size):
        yield thing
    elif isinstance(thing, tuple | list | dict):
        for part in thing.values() if isinstance(thing, dict) else thing:
            if type(part) is not int:
                yield from sizes_in(part)


def varies(thing: object) -> bool:
    return next(sizes_in(thing), None) is not None


def resolved(thing: _T, values: Mapping[Size, int]) -> _T:
    """With these numbers in place of its sizes."""
    return _mapped(thing, values.__getitem__)  # type: ignore[no-any-return]


def example(thing: _T) -> _T:
    """As it is in the call for which the plan is made. Only a choice between right ways may rest on this."""
    return _mapped(thing, operator.attrgetter("example"))  # type: ignore[no-any-return]


def _mapped(thing: Any, value_of: Callable[[Size], int]) -> Any:
    kind = type(thing)
    if kind is Size:
        return value_of(thing)
    if kind is tuple or kind is list:
        return kind([part if type(part) is int else _mapped(part, value_of) for part in thing])
    if isinstance(thing, tuple):
        return kind._make(_mapped(part, value_of) for part in thing)
    if isinstance(thing, dict):
        return {key: _mapped(part, value_of) for key, part in thing.items()}
    return thing


def alike(first: _T, second: _T) -> bool:
    """Whether these sizes, or tuples of them, are equal in every call. It adds no guard.

    For a shortcut that equal sizes allow. With `==`, sizes that meet by chance would split a family.
    """
    if first is second:
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, Size) or isinstance(second, Size):
        gap = first - second  # type: ignore[operator]
        return gap.scope.shows_zero(gap) if isinstance(gap, Size) else not gap
    return first == second


def divided_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def larger(first: int, second: int) -> int:
    gap = first - second
    if isinstance(gap, Size) and gap.bounds[0] < 0 < gap.bounds[1]:
        low, high = map(max, bounds(first), bounds(second))
        return gap.scope.apply(max, first, second, low=low, high=high)
    return first if bounds(gap)[0] >= 0 else second


def smaller(first: int, second: int) -> int:
    gap = first - second
    if isinstance(gap, Size) and gap.bounds[0] < 0 < gap.bounds[1]:
        low, high = map(min, bounds(first), bounds(second))
        return gap.scope.apply(min, first, second, low=low, high=high)
    return first if bounds(gap)[1] <= 0 else second


def derived(function: Callable[..., tuple[int, ...]], *operands: Any) -> tuple[int, ...]:
    """The results of a pure function, however it branches. Operands that are no sizes must be hashable."""
    if (size := next((each for each in operands if isinstance(each, Size)), None)) is None:
        return function(*operands)
    count = len(function(*example(operands)))
    return tuple(size.scope.apply(function, *operands, part=index) for index in range(count))


def settled(size: int) -> int:
    """As a plain integer, if the guards leave it one value."""
    return size.example if isinstance(size, Size) and size.bounds[0] == size.bounds[1] else size
