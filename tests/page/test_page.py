"""What the page holds. test_page_in_browser.py checks what a reader sees."""

import json
import re
import sys
from itertools import combinations

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.diagnostics import compare
from dnnlfuse.page import layout, write_page
from testkit.page.network import residual_net


@pytest.fixture
def written(tmp_path):
    def write(*arguments, **options):
        write_page(tmp_path / "plan.html", *arguments, **options)
        text = (tmp_path / "plan.html").read_text()
        return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])

    return write


@pytest.fixture(scope="module")
def models():
    net, model = residual_net()
    return net, model, dnnlfuse.quantize_net(model, calib_data=net.feeds["data"], exclude_layers=["last"])


def names(box):
    return [node["name"] for node in box["nodes"]]


def named_edges(page):
    return {tuple(names(page["boxes"][edge[end]])[0] for end in ("tail", "head")) for edge in page["edges"]}


def errors(page, key="own_error"):
    return {step["nodes"][0]: step[key] for step in page["steps"] if step.get(key) is not None}


def assert_apart(boxes):
    for a, b in combinations(boxes, 2):
        assert any(
            a[start] + a[size] <= b[start] or b[start] + b[size] <= a[start]
            for start, size in (("x", "width"), ("y", "height"))
        )


@pytest.mark.parametrize("which", [1, 2], ids=["float", "int8"])
def test_boxes_are_the_fused_groups_and_edges_are_the_source_graph(written, models, which):
    page = written(models[which], models[0].shapes)
    groups = [names(box) for box in page["boxes"] if box["kind"] == "step"]
    assert groups == [["first", "first_bn", "first_relu"], ["second", "join"], ["last"], ["last_tanh"]]
    assert named_edges(page) == {
        ("data", "first"),
        ("first", "second"),
        ("second", "last"),
        ("last", "last_tanh"),
        ("last", "last_output"),
        ("last_tanh", "last_tanh_output"),
    }
    assert sorted(step for box in page["boxes"] for step in box["steps"]) == list(range(len(page["steps"])))
    assert sum(step["share_of_time"] for step in page["steps"]) == pytest.approx(1)
    assert not page["layout_note"]
    assert_apart(page["boxes"])


def test_errors_come_from_the_report(written, models):
    net, _, int8 = models
    expected = {layer.name: layer.error for layer in int8.quantization_report.layers if layer.error}
    assert expected.keys() >= {"first", "second"}
    assert errors(written(int8, net.shapes)) == expected


def test_a_saved_model_has_errors_only_against_its_original(written, models, tmp_path):
    net, model, int8 = models
    int8.save(tmp_path / "small.dnnlfuse")
    loaded = dnnlfuse.load(tmp_path / "small.dnnlfuse")
    alone = written(loaded, net.shapes)
    assert not errors(alone)
    assert "against=" in alone["error_note"]
    page = written(loaded, net.shapes, against=model, feeds=net.feeds)
    layers = {layer["node"]: layer for layer in compare(model, loaded, net.feeds).to_dict()["layers"]}
    for key in "own_error", "accumulated_error":
        assert errors(page, key)["second"] == pytest.approx(layers["second"][key])
        assert errors(page, key)["second"] > 0


def test_a_node_that_needs_no_step_is_still_drawn(written):
    x = sym.Variable("data")
    model = dnnlfuse.load(sym.tanh(sym.Cast(x, dtype="float32", name="same"), name="out"), {})
    page = written(model, {"data": (2, 3)})
    assert named_edges(page) == {("data", "same"), ("same", "out"), ("out", "out_output")}


@pytest.mark.parametrize("fault", ["absent", "broken", "slow"])
def test_without_graphviz_the_steps_form_a_column(written, models, monkeypatch, fault):
    if fault == "absent":
        monkeypatch.setitem(sys.modules, "pygraphviz", None)
    elif fault == "broken":
        monkeypatch.setattr(layout, "_DOT", "\nraise SystemExit(1)")
    else:
        monkeypatch.setattr(layout, "_PATIENCE_SECONDS", 0)
    page = written(models[1], models[0].shapes)
    assert {"absent": "pip install", "broken": "failed", "slow": "did not finish"}[fault] in page[
        "layout_note"
    ]
    tops = [box["y"] for box in page["boxes"]]
    assert tops == sorted(tops)
    assert all(edge["tail"] < edge["head"] for edge in page["edges"])
    assert_apart(page["boxes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeds": {"data": np.zeros((1, 16, 4, 4))}}, "is fed shape"),
        ({"feeds": {"date": np.zeros(1)}}, "no input 'date'"),
        ({"feeds": np.zeros(3)}, "feeds must map"),
        ({"against": "float.onnx"}, "against must be a model"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(written, models, tmp_path, options, message):
    with pytest.raises(dnnlfuse.InputError, match=message):
        written(models[1], models[0].shapes, **options)
    assert not list(tmp_path.iterdir())


def test_many_long_edges_do_not_stall_the_layout(monkeypatch):
    """Graphviz's time grows with the rows that its edges pass, so those are counted, and no seconds."""
    monkeypatch.setattr(layout, "_PATIENCE_SECONDS", None)
    count = 500
    edges = [(box, box + 1) for box in range(count - 1)] + [(0, box) for box in range(2, count)]
    routed = re.findall(r"(\d+) -> (\d+)", layout._dot_source([(200, 50)] * count, edges))
    assert len(routed) > count
    assert sum(int(head) - int(tail) - 1 for tail, head in routed) <= 3000
    placed = layout.lay_out([(200, 50)] * count, edges)
    assert not placed.note
    for (_, head), curve in zip(edges, placed.curves, strict=True):
        assert curve[-1] == pytest.approx(placed.centres[head], abs=102)


def test_arithmetic_on_a_shape_shares_one_box(written):
    x = sym.Variable("data")
    size = sym.Cast(sym.size_array(x, name="size"), dtype="float32", name="cast")
    page = written(dnnlfuse.load(sym.broadcast_div(x, size, name="out"), {}), {"data": (2, 3)})
    assert [names(box) for box in page["boxes"] if box["kind"] == "folded"] == [["size", "cast"]]
    assert {("data", "size"), ("size", "out"), ("data", "out")} <= named_edges(page)


def test_a_loop_that_shared_names_make_is_explained(written):
    x = sym.Variable("data")
    for name in "twice", "once", "twice":
        x = sym.softmax(x, name=name)
    assert "share a name" in written(dnnlfuse.load(x, {}), {"data": (2, 3)})["layout_note"]
