import pytest

from testkit.checks import assert_matches_reference, plan_of
from testkit.graphs.random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(400))
def test_fused_matches_reference(seed):
    graph = RandomGraph(seed)
    model = graph.net.load(*graph.outputs)
    assert_matches_reference(model, graph.net.feeds)
    assert not [step for step in plan_of(model, graph.net.feeds)["steps"] if "ref" in step["impl"]]


@pytest.mark.parametrize("seed", range(1000, 1100))
def test_unfused_matches_reference(seed):
    graph = RandomGraph(seed)
    assert_matches_reference(graph.net.load(*graph.outputs, backend="NONE"), graph.net.feeds)
