"""Whatever is computed with symbols must be what plain integers give, wherever the guards hold."""

import itertools
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from dnnlfuse.sizes import Scope, alike, derived, divided_up, larger, smaller, varies
from dnnlfuse.sizes.evaluation import evaluator

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, larger, smaller]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def program(seed, *inputs):
    """Seeded arithmetic that branches on its own results."""
    pick, numbers = random.Random(seed).choice, [*inputs, -3, 1, 2, 4]
    for _ in range(10):
        first, second, function, test = pick(numbers), pick(numbers), pick(ARITHMETIC), pick(COMPARISONS)
        branches = pick((False, False, False, True))
        if function in (operator.floordiv, operator.mod) and not second:
            second = 3
        numbers.append(
            (first if test(first, second) else second + 1) if branches else function(first, second)
        )
    return numbers


def test_random_programs_agree_with_integers_wherever_their_guards_hold():
    admitted = 0
    for seed in range(300):
        scope, examples = Scope(), random.Random(seed).choices(range(2, 14), k=2)
        symbols = tuple(map(scope.symbol, "ab", examples))
        evaluate = evaluator(scope, (symbols,), program(seed, *symbols))
        assert evaluate((tuple(examples),)) == program(seed, *examples)
        for numbers in itertools.product(range(14), repeat=2):
            if (found := evaluate((numbers,))) is not None:
                assert found == program(seed, *numbers), (seed, numbers)
                admitted += 1
    assert admitted > 300 * 50


@pytest.mark.parametrize(
    "read",
    [
        int,
        float,
        lambda size: size / 2,
        lambda size: size * 0.5,
        lambda size: size * Fraction(1, 2),
        lambda size: range(size),
        lambda size: [0] * size,
        lambda size: np.zeros((2, size)),
        lambda size: np.array([size, 3]),
        lambda size: np.sqrt(size),
        lambda size: np.arange(3) * size,
        lambda size: np.float32(size),
    ],
)
def test_reading_a_value_ties_the_plan_to_it(read):
    scope = Scope()
    length = scope.symbol("length", 6)
    assert np.array_equal(read(length), read(6))
    evaluate = evaluator(scope, ((length,),), [length])
    assert (evaluate(((6,),)), evaluate(((7,),))) == ([6], None)
    assert [tie[1:] for tie in scope.ties.values()] == [("length", 6)]


def test_the_usual_arithmetic_of_shapes_needs_no_guard():
    scope = Scope()
    past, length = scope.symbol("past", 5), scope.symbol("length", 64)
    total = past + length
    assert total * 768 // (total * 12) == 64
    assert not varies(total * 768 % total)
    assert np.int64(2) * length is length + length
    assert divided_up(divided_up(length, 2), 2) is divided_up(length, 4)
    assert total > 1
    assert not alike(length, 64)
    assert not scope.guards


def test_sizes_are_alike_once_a_guard_makes_them_so():
    scope = Scope()
    past, length, total = map(scope.symbol, ("past", "length", "total"), (5, 3, 8))
    assert not alike((2, total * 64), (2, (past + length) * 64))
    assert total == past + length
    assert alike((2, total * 64), (2, (past + length) * 64))


def test_a_derived_size_follows_its_function_across_branches():
    scope = Scope()
    rows = scope.symbol("rows", 10)
    parts = derived(lambda rows, most: (1, rows) if rows < most else divmod(rows, most), rows, 16)
    evaluate = evaluator(scope, ((rows,),), parts)
    assert [evaluate(((count,),)) for count in (3, 35)] == [[1, 3], [2, 3]]


def test_a_size_that_outlives_its_planning_cannot_be_read():
    scope = Scope()
    length = scope.symbol("length", 6)
    evaluator(scope, ((length,),), [])
    with pytest.raises(RuntimeError, match="outside the planning"):
        int(length)


def test_a_name_is_never_code():
    scope = Scope()
    size = scope.symbol("1/0)\nraise SystemExit", 6)
    assert evaluator(scope, ((size,),), [size // 4])(((9,),)) == [2]
