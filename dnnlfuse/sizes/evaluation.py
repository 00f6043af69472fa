"""Checking a scope's guards and computing its sizes, for the numbers of one call.

Both are written out as one function without loops, since they run before each call with a new shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dnnlfuse.sizes.polynomials import Polynomial
from dnnlfuse.sizes.size import GREATEST_SYMBOL, INFIX, LEAST_SYMBOL, Scope, Size

Numbers = tuple[tuple[int, ...], ...]
"""What a plan depends on: a shape for each input, and then any other rows of integers."""
Evaluate = Callable[[Numbers], list[int] | None]


def evaluator(scope: Scope, given: Numbers, wanted: Sequence[int]) -> Evaluate:
    """It gives the `wanted` sizes, or None for numbers that do not fit `given` or that fail a guard.

    Each of `given` is a plain integer, a symbol or a negated symbol. The rows must have their lengths.
    """
    writer = _Writer(scope)
    for row, sizes in enumerate(given):
        if sizes:
            writer.add(f"{''.join(f'n{row}_{at}, ' for at in range(len(sizes)))}= numbers[{row}]")
        for at, size in enumerate(sizes):
            writer.take(f"n{row}_{at}", size)
    for polynomial, relation in scope.guards:
        writer.require(f"{writer.polynomial(polynomial)} {relation} 0")
    writer.add(f"return [{', '.join(map(writer.operand, wanted))}]")
    scope.close()
    return writer.function()


class _Writer:
    """Nothing of the user's is written, only integers and names of its own."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._lines = scope, list[str]()
        self._atoms: dict[int, str] = {}
        self._polynomials: dict[Polynomial, str] = {}
        self._variables: dict[str, str] = {}
        self._objects: dict[str, Any] = {}

    def add(self, line: str) -> None:
        self._lines.append(line)

    def require(self, condition: str) -> None:
        self.add(f"if not {condition}: return None")

    def take(self, name: str, size: int) -> None:
        if isinstance(size, Size):
            [((atom,), sign)] = size.polynomial
            if atom not in self._atoms:
                self._atoms[atom] = name if sign > 0 else self._assign(f"-{name}")
                return self.require(f"{LEAST_SYMBOL} <= {self._atoms[atom]} <= {GREATEST_SYMBOL}")
        self.require(f"{name} == {self.operand(size)}")

    def operand(self, thing: Any) -> str:
        if isinstance(thing, Size):
            return self.polynomial(thing.polynomial)
        if type(thing) is int:
            return str(thing)
        self._objects[name := f"o{id(thing)}"] = thing
        return name

    def polynomial(self, polynomial: Polynomial) -> str:
        if polynomial not in self._polynomials:
            terms = (" * ".join([str(factor), *map(self._atom, atoms)]) for atoms, factor in polynomial)
            self._polynomials[polynomial] = self._assign(" + ".join(t.removeprefix("1 * ") for t in terms))
        return self._polynomials[polynomial]

    def function(self) -> Evaluate:
        exec("\n    ".join(["def evaluate(numbers):", *self._lines]), self._objects)
        return self._objects.pop("evaluate")  # type: ignore[no-any-return]

    def _atom(self, number: int) -> str:
        if number not in self._atoms:
            atom = self._scope.atoms[number]
            names = list(map(self.operand, atom.operands))
            if atom.function in INFIX:
                name = self._assign(f" {INFIX[atom.function]} ".join(names))
            else:
                name = self._assign(f"{self.operand(atom.function)}({', '.join(names)})")
            self._atoms[number] = name if atom.part is None else f"{name}[{atom.part}]"
        return self._atoms[number]

    def _assign(self, expression: str) -> str:
        if not expression.isidentifier() and expression not in self._variables:
            self._variables[expression] = f"s{len(self._variables)}"
            self.add(f"{self._variables[expression]} = {expression}")
        return self._variables.get(expression, expression)
