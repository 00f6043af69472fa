"""Which of a call's numbers become the symbols of a plan."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dnnlfuse.sizes import Scope
from dnnlfuse.sizes.evaluation import Numbers
from dnnlfuse.sizes.size import GREATEST_SYMBOL, LEAST_SYMBOL

Place = tuple[int, int]
"""A row of the numbers, and a position in it."""
_FIRST_SPATIAL_AXIS = 2


class Row(NamedTuple):
    """What is known beforehand about one row of the numbers."""

    name: str
    declared: Sequence[int | str | None] | None
    """As an input's shape is declared: whatever is no integer is expected to vary."""


class Variation:
    """A number varies if it is declared to, or has been seen to. Nothing but speed depends on this."""

    def __init__(self, rows: Sequence[Row], first_telling_axis: int) -> None:
        self._rows, self._first_telling_axis = rows, first_telling_axis
        self._first: dict[tuple[int, ...], Numbers] = {}
        """The first numbers that were planned for, by the lengths of their rows."""
        self._seen: set[Place] = set()

    def note(self, numbers: Numbers) -> None:
        """These were planned for, so they are no mistake."""
        self._seen |= self._changed(numbers)
        self._first.setdefault(tuple(map(len, numbers)), numbers)

    def with_symbols(self, numbers: Numbers, scope: Scope) -> Numbers:
        """The same numbers, with a symbol for each that varies. There are none until that is expected."""
        declared = {
            (row, axis)
            for row, sizes in enumerate(numbers)
            for axis in range(len(sizes))
            if not isinstance(self._declared(row, axis, unknown=0), int)
        }
        varying = self._seen | self._changed(numbers)
        if varying or any(axis >= self._first_telling_axis for _, axis in declared):
            varying |= declared
        shared: dict[Hashable, tuple[int, int]] = {}

        def symbol(row: int, axis: int, number: int) -> int:
            if (row, axis) not in varying or not LEAST_SYMBOL <= abs(number) <= GREATEST_SYMBOL:
                return number
            # Inputs that name a size alike share it. Within one input, a name may only mean "any".
            name = self._declared(row, axis, unknown=None)
            key = name if isinstance(name, str) else f"{self._rows[row].name}[{axis}]", abs(number)
            if not isinstance(name, str) or shared.get(key, (row, 0))[0] == row:
                shared[key] = row, scope.symbol(*key)
            return shared[key][1] * (1 if number > 0 else -1)

        return tuple(
            tuple(symbol(row, axis, number) for axis, number in enumerate(sizes))
            for row, sizes in enumerate(numbers)
        )

    def _declared(self, row: int, axis: int, unknown: int | None) -> int | str | None:
        declared = self._rows[row].declared
        return declared[axis] if declared and axis < len(declared) else unknown

    def _changed(self, numbers: Numbers) -> set[Place]:
        """If one side of an image changes, the others are likely to."""
        changed = set()
        for row, (old, new) in enumerate(
            zip(self._first.get(tuple(map(len, numbers)), ()), numbers, strict=False)
        ):
            axes = {axis for axis, size in enumerate(new) if size != old[axis]}
            if (
                self._rows[row].declared is None
                and max(axes, default=0) >= _FIRST_SPATIAL_AXIS
                and len(new) > 3
            ):
                axes.update(range(_FIRST_SPATIAL_AXIS, len(new)))
            changed |= {(row, axis) for axis in axes}
        return changed
