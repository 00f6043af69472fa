"""Work grows in step with the graph. It is counted in calls, which no other load on the machine changes."""

import cProfile
import pstats
import sys

import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_matches_reference
from testkit.graphs.large_graphs import GRAPHS, write_graph


def calls(folder, kind, nodes):
    feeds = write_graph(folder, kind, nodes)
    with cProfile.Profile() as profile:
        dnnlfuse.load(folder, threads=1).run(feeds)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", GRAPHS)
def test_later_nodes_cost_no_more_than_earlier_ones(tmp_path, kind):
    _warm_up, small, medium, large = (calls(tmp_path, kind, nodes) for nodes in (12, 120, 240, 360))
    assert large - medium < 1.03 * (medium - small)


def test_a_chain_may_be_deeper_than_the_recursion_limit(tmp_path):
    feeds = write_graph(tmp_path, "elementwise chain", sys.getrecursionlimit() + 100)
    dnnlfuse.load(tmp_path).save(tmp_path / "deep.dnnlfuse")
    assert_matches_reference(dnnlfuse.load(tmp_path / "deep.dnnlfuse"), feeds)


@pytest.mark.parametrize("parts", [512, 513, 1025])
def test_a_concatenation_may_have_more_parts_than_onednn_has_arguments(net, parts):
    x, y = net.input(2, 3), net.input(2, 1, name="last")
    assert_matches_reference(net.load(sym.Concat(*[x] * (parts - 1), y, dim=1)), net.feeds)
