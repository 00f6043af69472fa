"""An integer that is an expression of symbols, and that notes whatever is learnt about it."""

from __future__ import annotations

import contextvars
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from dnnlfuse.sizes import polynomials
from dnnlfuse.sizes.polynomials import Polynomial

# Sizes of 0 and 1 change what operators mean, so they are never symbols.
LEAST_SYMBOL, GREATEST_SYMBOL = 2, 2**40

INFIX: dict[Any, str] = {operator.floordiv: "//", operator.mod: "%"}

_blamed: contextvars.ContextVar[Any] = contextvars.ContextVar("blamed", default=())
blame = _blamed.set
"""Name what is being planned, in case it ties a size to one value."""
blamed = _blamed.get


class Atom(NamedTuple):
    """What a polynomial cannot express: a symbol, or a function of other sizes."""

    function: Callable[..., Any] | None
    operands: tuple[Any, ...]
    """Of a symbol, its name alone."""
    example: Any
    low: float
    high: float
    part: int | None = None
    """Which of the function's results it is, if there are several."""


class Guard(NamedTuple):
    """The polynomial stands in this relation to 0."""

    polynomial: Polynomial
    relation: str


class Tie(NamedTuple):
    culprit: Any
    size: str
    value: int


class Scope:
    """The symbols of one plan, and all that has been assumed about them."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: dict[Guard, None] = {}
        """In the order in which they were met. A later one may be undefined where an earlier one fails."""
        self.ties: dict[Polynomial, Tie] = {}
        """The sizes whose values were read, and which may therefore have no other."""
        self._equations: list[Polynomial] = []
        self.narrowings = 0
        self._is_closed = False
        self._applied: dict[Hashable, Size] = {}
        self._sizes: dict[Polynomial, Size] = {}
        self._results: dict[Hashable, int] = {}

    def symbol(self, name: str, example: int) -> Size:
        assert LEAST_SYMBOL <= example <= GREATEST_SYMBOL
        return self._add(Atom(None, (name,), example, LEAST_SYMBOL, GREATEST_SYMBOL))

    def apply(
        self,
        function: Callable[..., Any],
        *operands: Any,
        low: float = -math.inf,
        high: float = math.inf,
        part: int | None = None,
    ) -> Size:
        """The result of a pure function, which each call computes again for its own sizes."""
        key = function, part, *map(_identity, operands)
        if key not in self._applied:
            found = function(*(each.example if isinstance(each, Size) else each for each in operands))
            found = found if part is None else found[part]
            self._applied[key] = self._add(Atom(function, operands, found, low, high, part))
        return self._applied[key]

    def size(self, polynomial: Polynomial) -> int:
        if polynomials.is_constant(polynomial):
            return polynomials.constant_term(polynomial)
        if polynomial not in self._sizes:
            self._sizes[polynomial] = Size(self, polynomial)
        return self._sizes[polynomial]

    def combine(self, how: Callable[[Scope, int, int], int], left: int, right: int) -> int:
        """Layers repeat, and so does nearly all of their arithmetic."""
        key = how, _identity(left), _identity(right)
        if (result := self._results.get(key)) is None:
            result = self._results[key] = how(self, left, right)
        return result

    def shows_zero(self, size: Size) -> bool:
        """Whether that follows from the guards so far. It may fail to see that it does."""
        rest = () if size.example else size.polynomial
        for equation in self._equations * (2 if rest else 0):
            _, rest = polynomials.divide(rest, equation)
        return not (size.example or rest)

    def close(self) -> None:
        """Its guards have been written out. To read a size from now on would give the example's value."""
        self._is_closed = True
        self._results.clear()

    def assume(self, size: Size, relation: str) -> None:
        if self._is_closed:
            raise RuntimeError(f"the size {size} is read outside the planning that it belongs to")
        self.guards[Guard(size.polynomial, relation)] = None
        if relation == "==" and (equation := polynomials.primitive(size.polynomial)) not in self._equations:
            self._equations.append(equation)
        varying = tuple(term for term in size.polynomial if term[0])
        match varying:
            case [((atom,), 1 | -1 as sign)]:
                self._narrow(atom, sign, relation, -sign * polynomials.constant_term(size.polynomial))

    def _narrow(self, number: int, sign: int, relation: str, root: int) -> None:
        """What a guard says of one atom spares later ones. The guard is on `sign * (atom - root)`."""
        atom = self.atoms[number]
        low, high = atom.low, atom.high
        if relation == "==":
            low = high = root
        elif relation == "!=":
            low, high = low + (low == root), high - (high == root)
        elif (relation == ">=") == (sign > 0):
            low = max(low, root + (relation == "<"))
        else:
            high = min(high, root - (relation == "<"))
        if (low, high) != (atom.low, atom.high):
            self.atoms[number] = atom._replace(low=low, high=high)
            self.narrowings += 1

    def _add(self, atom: Atom) -> Size:
        self.atoms.append(atom)
        polynomial = (((len(self.atoms) - 1,), 1),)
        size = self._sizes[polynomial] = Size(self, polynomial)
        return size


def _identity(operand: Any) -> Hashable:
    """A key that compares without a guard. A scope makes each size once."""
    return (Size, id(operand)) if isinstance(operand, Size) else operand


def _terms(number: int) -> Polynomial:
    return number.polynomial if isinstance(number, Size) else polynomials.constant(number)


def bounds(number: int) -> tuple[float, float]:
    return number.bounds if isinstance(number, Size) else (number, number)


def _add(scope: Scope, left: int, right: int) -> int:
    return scope.size(polynomials.total(_terms(left) + _terms(right)))


def _subtract(scope: Scope, left: int, right: int) -> int:
    return scope.size(polynomials.difference(_terms(left), _terms(right)))


def _multiply(scope: Scope, left: int, right: int) -> int:
    return scope.size(polynomials.product(_terms(left), _terms(right)))


def _floor_divide(scope: Scope, left: int, right: int) -> int:
    if not right:
        raise ZeroDivisionError("integer division by zero")
    quotient, rest = map(scope.size, polynomials.divide(_terms(left), _terms(right)))
    if isinstance(right, Size) or right < 0:
        return quotient if bounds(rest) == (0, 0) else scope.apply(operator.floordiv, left, right)
    whole = polynomials.constant_term(_terms(rest)) // right
    rest -= whole * right
    low, high = (bound if math.isinf(bound) else bound // right for bound in bounds(rest))
    if low == high:
        return quotient + whole + int(low)
    offset = polynomials.constant_term(_terms(rest))
    match _terms(rest - offset):  # Halving twice is written as quartering, however it came about.
        case [((number,), 1)] if (inner := scope.atoms[number]).function is operator.floordiv:
            dividend, divisor = cast("tuple[int, int]", inner.operands)
            if not isinstance(divisor, Size) and divisor > 0:
                rest, right = dividend + offset * divisor, divisor * right
    remaining: int = scope.apply(operator.floordiv, rest, right, low=low, high=high)
    return quotient + whole + remaining


def _modulo(scope: Scope, left: int, right: int) -> int:
    rest = left - left // right * right
    if not isinstance(rest, Size) or bounds(right)[0] <= 0:
        return rest
    return scope.apply(operator.mod, left, right, low=0, high=bounds(right)[1] - 1)


def _is_equal(scope: Scope, left: int, right: int) -> bool:
    gap = left - right
    if not isinstance(gap, Size):
        return gap == 0
    if gap.bounds[0] <= 0 <= gap.bounds[1] and gap.bounds != (0, 0):
        scope.assume(gap, "!=" if gap.example else "==")
    return not gap.example


def _is_less(scope: Scope, left: int, right: int) -> bool:
    gap = left - right
    if not isinstance(gap, Size):
        return gap < 0
    if gap.bounds[0] < 0 <= gap.bounds[1]:
        scope.assume(gap, "<" if gap.example < 0 else ">=")
    return gap.example < 0


def _whole(
    how: Callable[[Scope, int, int], int], plain: Callable[[Any, Any], Any], swapped: bool = False
) -> Callable[[Size, Any], Any]:
    """An operator that stays symbolic with an integer. Any other number needs the value."""
    order = -1 if swapped else 1

    def method(size: Size, other: Any) -> Any:
        if type(other) is not int and type(other) is not Size:
            if not isinstance(other, Integral):
                is_number = isinstance(other, float | np.generic | np.ndarray) or hasattr(other, "numerator")
                return plain(*(int(size), other)[::order]) if is_number else NotImplemented
            other = int(other)
        return size.scope.combine(how, *(size, other)[::order])

    return method


def _by_value(plain: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[Size, Any], Any]:
    def method(size: Size, other: Any) -> Any:
        operands = int(size), int(other) if isinstance(other, Size) else other
        return plain(*operands[:: -1 if swapped else 1])

    return method


def _is_at_least(scope: Scope, left: int, right: int) -> bool:
    return not _is_less(scope, left, right)


if TYPE_CHECKING:
    _Integer = int
else:  # C code would read the value of a true int unseen.
    _Integer = object


class Size(_Integer):
    __slots__ = ("_bounds", "_narrowings", "example", "polynomial", "scope")
    __array_priority__ = 1  # NumPy's scalars leave the arithmetic to it.

    def __init__(self, scope: Scope, polynomial: Polynomial) -> None:
        self.scope, self.polynomial = scope, polynomial
        self.example: int = sum(
            factor * math.prod(scope.atoms[number].example for number in atoms)
            for atoms, factor in polynomial
        )
        """Its value in the call for which the plan is made."""
        self._bounds, self._narrowings = (-math.inf, math.inf), -1

    @property
    def bounds(self) -> tuple[float, float]:
        """Under the guards so far."""
        if self._narrowings != self.scope.narrowings:
            low, high = list[float](), list[float]()
            for atoms, factor in self.polynomial:
                ends: list[float] = [factor]
                for atom in map(self.scope.atoms.__getitem__, atoms):
                    ends = [a and b and a * b for a in (min(ends), max(ends)) for b in (atom.low, atom.high)]
                low.append(min(ends))
                high.append(max(ends))
            self._bounds, self._narrowings = (sum(low), sum(high)), self.scope.narrowings
        return self._bounds

    __add__ = __radd__ = _whole(_add, operator.add)
    __mul__ = __rmul__ = _whole(_multiply, operator.mul)
    __sub__, __rsub__ = (_whole(_subtract, operator.sub, swapped) for swapped in (False, True))
    __floordiv__, __rfloordiv__ = (_whole(_floor_divide, operator.floordiv, each) for each in (False, True))
    __mod__, __rmod__ = (_whole(_modulo, operator.mod, swapped) for swapped in (False, True))
    __lt__, __gt__ = (_whole(_is_less, operator.lt, swapped) for swapped in (False, True))
    __ge__, __le__ = (_whole(_is_at_least, operator.ge, swapped) for swapped in (False, True))
    __eq__ = _whole(_is_equal, operator.eq)
    __truediv__, __rtruediv__ = (_by_value(operator.truediv, swapped) for swapped in (False, True))
    __pow__ = _by_value(operator.pow)  # type: ignore[assignment]

    def __hash__(self) -> int:
        """A set takes sizes that are written differently to differ, so let none decide what is right."""
        return id(self)

    def __neg__(self) -> int:
        return self.scope.combine(_subtract, 0, self)

    def __abs__(self) -> int:
        return -self if self < 0 else self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        if self.bounds[0] != self.bounds[1]:
            self.scope.ties.setdefault(self.polynomial, Tie(_blamed.get(), repr(self), self.example))
        self.scope.combine(_is_equal, self, self.example)
        return self.example

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(int(self), dtype)

    @property
    def symbols(self) -> Iterator[str]:
        """The names of those that it depends on."""
        for atom in (self.scope.atoms[number] for numbers, _ in self.polynomial for number in numbers):
            for operand in atom.operands:
                yield from operand.symbols if isinstance(operand, Size) else [operand] * (not atom.function)

    def __repr__(self) -> str:
        def name(atom: Atom) -> str:
            if atom.function is None:
                return str(atom.operands[0])
            if atom.function in INFIX:
                dividend, divisor = (
                    f"({text})" if " " in text else text for text in map(repr, atom.operands)
                )
                return f"({dividend} {INFIX[atom.function]} {divisor})"
            return f"f({', '.join(repr(each) for each in atom.operands if isinstance(each, Size))})"

        terms = (
            [
                *([str(factor)] if factor != 1 or not atoms else []),
                *(name(self.scope.atoms[n]) for n in atoms),
            ]
            for atoms, factor in self.polynomial
        )
        return " + ".join(map(" * ".join, terms)).replace("+ -", "- ")
