"""The benchmarks are too slow to run here, but each must at least start."""

import pytest

from testkit.graphs.serving import run_python


@pytest.mark.parametrize(
    "name", ["accuracy", "gluon", "neighbour", "published", "race", "scaling", "soak", "startup"]
)
def test_each_prints_its_usage(name):
    assert run_python("-m", f"benchmarks.{name}", "--help").startswith(f"usage: python -m benchmarks.{name}")
