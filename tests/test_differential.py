"""A slice of `python -m fuzz.differential`."""

import pytest

from dnnlfuse.kernels import post_ops
from testkit import differential

pytestmark = pytest.mark.int8


@pytest.mark.parametrize("seed", range(5000, 5120))
def test_random_graph(seed):
    differential.check(seed)


@pytest.mark.parametrize("first", [5000, 5001], ids=["f32", "int8"])
def test_a_small_planted_fault_is_found(monkeypatch, first):
    right = post_ops.eltwise_post_ops
    monkeypatch.setattr(post_ops, "eltwise_post_ops", lambda node: [*right(node), post_ops.linear(1.01)])
    with pytest.raises(AssertionError, match="off by"):
        for seed in range(first, first + 40, 2):
            differential.check(seed)
