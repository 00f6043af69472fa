"""Checkpoints that others published: each gives unfused MXNet's answer, or is refused by its node's name."""

import json

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close, shared_folders
from testkit.models.published import published
from testkit.mxnet.oracle import seeded_params
from testkit.mxnet.oracle_process import run_unfused_apart

TOLERANCE = 1e-3  # Of the largest output.
NEAR_TIE = 1e-5


def models(keep):
    return shared_folders(
        "models", keep=lambda folder: folder.name in published() and keep(published()[folder.name])
    )


def is_detector(model):
    return "box_nms" in model.symbol.read_text()


@pytest.mark.parametrize("folder", models(lambda model: model.runs_in_mxnet and not model.is_quantized))
def test_matches_unfused_mxnet(folder):
    model = published()[folder.name]
    params, feeds = model.params(), model.feeds()
    expected = run_unfused_apart(model.symbol, params, feeds)
    assert all(np.isfinite(output).all() for output in expected), "weights that overflow prove nothing"
    found = dnnlfuse.load(model.symbol, params).run(feeds)
    assert [output.dtype for output in found] == [output.dtype for output in expected]
    assert_close(with_near_ties_as_in(expected, found) if is_detector(model) else found, expected, TOLERANCE)


def with_near_ties_as_in(expected, found):
    """A detector gives classes, scores and boxes, best first. Rows whose scores nearly tie may swap."""
    scores, boxes, our_boxes = expected[1][0, :, 0], expected[2][0], found[2][0]
    order, unused = [], np.ones(len(scores), bool)
    for score, box in zip(scores, boxes, strict=True):
        [tied] = np.nonzero(unused & (np.abs(scores - score) <= NEAR_TIE))
        distances = np.abs(np.nan_to_num(our_boxes[tied]).astype(float) - np.nan_to_num(box)).max(axis=1)
        order.append(tied[distances.argmin()])
        unused[order[-1]] = False
    return [output[:, order] for output in found]


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("crnn-digits", "WarpCTC"),
        ("lightened-moon", "MoonOutput"),
        ("sockeye-transformer", "Custom"),
        ("wide-deep-fused", "SliceSplitEmbeddingConcatFuse"),
    ],
)
def test_an_unknown_operator_is_refused_by_name(name, refused):
    model = published().get(name) or pytest.skip("../shared/models is absent")
    node = next(node for node in json.loads(model.symbol.read_text())["nodes"] if node["op"] == refused)
    with pytest.raises(dnnlfuse.UnsupportedError, match=f"{refused} at node '{node['name']}'.*outputs="):
        dnnlfuse.load(model.symbol)


def test_a_file_from_when_pooling_rounded_up_is_refused_until_it_says_so(tmp_path):
    model = published().get("unet-cpp") or pytest.skip("../shared/models is absent")
    graph, feeds = json.loads(model.symbol.read_text()), model.feeds()
    for node in graph["nodes"]:
        if node["op"] == "Pooling":
            node["param"]["pooling_convention"] = "full"
    (mended := tmp_path / "unet-symbol.json").write_text(json.dumps(graph))
    params = seeded_params(mended, {name: feed.shape for name, feed in feeds.items()})
    with pytest.raises(dnnlfuse.InputError, match=r"node 'pool3_concat' \(Concat\)"):
        dnnlfuse.load(model.symbol, params).run(feeds)
    assert_close(
        dnnlfuse.load(mended, params).run(feeds), run_unfused_apart(mended, params, feeds), TOLERANCE
    )


@pytest.mark.parametrize(("name", "head"), [("crnn-digits", "WarpCTC"), ("lightened-moon", "MoonOutput")])
def test_runs_up_to_a_training_head(name, head):
    model = published().get(name) or pytest.skip("../shared/models is absent")
    graph = json.loads(model.symbol.read_text())
    nodes = graph["nodes"]
    last = next(node for node in nodes if node["op"] == head)["inputs"][0]
    without_head = json.dumps({"nodes": nodes[: last[0] + 1], "arg_nodes": [], "heads": [last]})
    feeds = model.feeds()
    params = seeded_params(without_head, {name: feed.shape for name, feed in feeds.items()})
    found = dnnlfuse.load(model.symbol, params, outputs=nodes[last[0]]["name"]).run(feeds)
    assert_close(found, run_unfused_apart(without_head, params, feeds), TOLERANCE)
