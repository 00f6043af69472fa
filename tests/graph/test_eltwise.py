"""Every row of the eltwise table, in every spelling."""

import math

import numpy as np
import pytest

from dnnlfuse import sym
from dnnlfuse.graph.eltwise import ELTWISE
from testkit.checks import assert_close, assert_matches_reference, compute_steps, groups, refusals
from testkit.graphs import eltwise
from testkit.mxnet.oracle import run_unfused
from testkit.mxnet.shim import import_mxnet

each_fusible_row = pytest.mark.parametrize("row", eltwise.FUSIBLE, ids=lambda row: row.name)


@each_fusible_row
@pytest.mark.parametrize("layer", ["fc", "conv"])
def test_fuses_after_a_layer(net, row, layer):
    positive = eltwise.needs_positive_input(row)
    if layer == "fc":
        y = net.fc(net.input(3, 17, positive=positive), 17, 5, name="layer", positive=positive)
    else:
        y = net.conv(net.input(2, 8, 6, 5, positive=positive), 8, 17, name="layer", positive=positive)
    model = net.load(eltwise.apply(row, y, "act"))
    [step] = compute_steps(model, net.feeds)
    assert (step["op"], step["engine"], step["nodes"]) == (layer, "onednn", ["layer", "act"])
    assert "ref" not in step["impl"]
    assert_matches_reference(model, net.feeds, 1e-5)


@each_fusible_row
def test_runs_on_onednn_alone(net, row):
    model = net.load(eltwise.apply(row, net.input(2, 3, 37, positive=eltwise.needs_positive_input(row))))
    assert [step["engine"] for step in compute_steps(model, net.feeds)] == ["onednn"]
    assert_matches_reference(model, net.feeds, 1e-5)


@pytest.mark.parametrize(("row", "spelling"), eltwise.SPELLINGS, ids=[name for _, name in eltwise.SPELLINGS])
def test_each_spelling_selects_its_row(net, row, spelling):
    y = eltwise.apply(row, net.input(4, 9, positive=eltwise.needs_positive_input(row)), spelling=spelling)
    expected = row.reference(net.feeds["data"].astype(np.float64), **eltwise.sample_parameters(row))
    assert_close(net.load(y).run(net.feeds), [expected], 1e-5)


@pytest.mark.parametrize("row", [row for row in ELTWISE.values() if row.mxnet], ids=lambda row: row.name)
def test_reference_matches_mxnet(net, row):
    y = eltwise.apply(row, net.input(4, 50, positive=eltwise.needs_positive_input(row)) * 3)
    try:
        expected = run_unfused(y.tojson(), {}, net.feeds)
    except import_mxnet().MXNetError:
        pytest.skip("this function is newer than MXNet 1.9")
    assert_close(net.load(y, backend="REFERENCE").run(net.feeds), expected, 1e-5)


def test_gelu_alone_keeps_its_negative_tail(net):
    """To the tolerance of ONNX's own cases."""
    x = np.linspace(-6, 0, 601, dtype=np.float32)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    model = net.load(sym.LeakyReLU(net.input(601), act_type="gelu"))
    np.testing.assert_allclose(model(x), expected, rtol=1e-3, atol=1e-7)


def test_a_function_that_onednn_lacks_runs_unfused(net):
    model = net.load(sym.softsign(net.fc(net.input(2, 4), 4, 4, name="fc"), name="act"))
    assert groups(model, net.feeds) == ["fc", "act"]
    assert "no algorithm for softsign" in refusals(model, net.feeds)["act"]
    assert_matches_reference(model, net.feeds)


@pytest.mark.parametrize(("low", "high"), [(-np.inf, 0.5), (0.2, np.inf), (-2, -1), (0.5, 0.5), (1, -1)])
def test_clip_takes_any_bounds(net, low, high):
    y = sym.clip(net.fc(net.input(8, 4), 4, 16), a_min=low, a_max=high)
    assert_matches_reference(net.load(y), net.feeds)
