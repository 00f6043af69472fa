"""Polynomials with whole coefficients, in one form, so that equal ones compare equal."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

Monomial = tuple[int, ...]
"""The numbers of the atoms that are multiplied, in order."""
Polynomial = tuple[tuple[Monomial, int], ...]
"""Each monomial with its coefficient, from the highest degree down."""


def constant(number: int) -> Polynomial:
    return (((), number),) if number else ()


def constant_term(polynomial: Polynomial) -> int:
    return polynomial[-1][1] if polynomial and not polynomial[-1][0] else 0


def is_constant(polynomial: Polynomial) -> bool:
    return not (polynomial and polynomial[0][0])


def total(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return tuple(sorted((term for term in sums.items() if term[1]), key=lambda term: (-len(term[0]), term)))


def difference(left: Polynomial, right: Polynomial) -> Polynomial:
    return total([*left, *((monomial, -coefficient) for monomial, coefficient in right)])


def product(left: Polynomial, right: Polynomial) -> Polynomial:
    return total((tuple(sorted(m + n)), a * b) for m, a in left for n, b in right)


def primitive(polynomial: Polynomial) -> Polynomial:
    """With the same roots, and no common factor."""
    factor = math.gcd(*(coefficient for _, coefficient in polynomial))
    return tuple((monomial, coefficient // factor) for monomial, coefficient in polynomial)


def divide(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest, for which dividend = quotient * divisor + rest."""
    (leading, factor), quotient, rest = divisor[0], [], []
    while dividend:
        monomial, coefficient = dividend[0]
        if coefficient % factor or Counter(leading) - Counter(monomial):
            rest.append(dividend[0])
            dividend = dividend[1:]
        else:
            quotient.append((tuple((Counter(monomial) - Counter(leading)).elements()), coefficient // factor))
            dividend = difference(dividend, product((quotient[-1],), divisor))
    return total(quotient), total(rest)
