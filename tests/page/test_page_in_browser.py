"""The page in headless Chromium. `opened` fails a test whose page makes a request or logs an error."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.page import write_page
from dnnlfuse.reports.table import printable
from testkit.graphs.nets import Net
from testkit.page.browser import chromium, opened, why_no_browser
from testkit.page.network import residual_net

pytestmark = pytest.mark.skipif(bool(why_no_browser()), reason=str(why_no_browser()))

AWKWARD_NAMES = [
    "</script><script>console.error('ran')</script>",
    "<!--<script>",
    "<img src=missing.png onerror=console.error(1)>",
    "\"'`&amp; \\N $script ${x}",
    '"]; a -> b; }',
    "bell\a\nline\x1b[2J\u2028\u202e\0",
    "__proto__",
    "卷积层" * 20,
    "long" * 2000,
]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    net, model = residual_net()
    int8 = dnnlfuse.quantize_net(model, calib_data=net.feeds["data"], exclude_layers=["last"])
    path = tmp_path_factory.mktemp("page") / "plan.html"
    write_page(path, int8, net.shapes)
    return path, int8, int8.explain(net.shapes).to_dict()


def box(page, name):
    return page.locator("#graph").get_by_role("option", name=name, exact=True)


def heading(page):
    return page.locator("#details h2").text_content()


def is_in_sight(page, element):
    outer, inner = page.locator("#graph").bounding_box(), element.bounding_box()
    return all(
        outer[start] <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def is_readable(page, element):
    return is_in_sight(page, element) and element.locator("text").first.bounding_box()["height"] >= 9


def test_a_click_shows_a_step_or_a_refusal(browser, residual):
    path, _, plan = residual
    step = next(step for step in plan["steps"] if "second" in step["nodes"])
    (refusal,) = plan["refusals"]
    with opened(browser, path) as page:
        box(page, "second").click()
        assert heading(page) == "second"
        assert {step["impl"], "int8", "join"} <= set(page.locator("#details dd").all_text_contents())
        assert page.locator(".row.selected bdi").text_content() == "second"
        page.locator(".badge").click()
        assert page.locator("#details .refusal p").all_text_contents() == [refusal["node"], refusal["reason"]]
        colours = {
            box(page, name).locator(".frame").evaluate("frame => getComputedStyle(frame).stroke")
            for name in ("second", "last")
        }
        assert len(colours) == 2
        assert page.locator("#legend li").all_text_contents()[:2] == ["f32", "int8"]


def test_the_charts_sort_and_lead_to_the_graph(browser, residual):
    path, model, _ = residual
    errors = {layer.name: layer.error for layer in model.quantization_report.layers if layer.error}
    worst, runner_up = sorted(errors, key=errors.get, reverse=True)[:2]
    with opened(browser, path) as page:
        page.get_by_role("button", name="Own error").click()
        first, second = (page.locator(".error .bar").nth(at).bounding_box()["width"] for at in (0, 1))
        assert second / first == pytest.approx(errors[runner_up] / errors[worst], abs=0.02)
        page.locator(".row").first.click()
        assert page.locator(".box.selected").get_attribute("aria-label") == worst
        page.keyboard.press("ArrowDown")
        assert heading(page) == runner_up
        page.get_by_role("button", name="Time", exact=True).click()
        widths = page.locator(".time .bar").evaluate_all("bars => bars.map(bar => bar.offsetWidth)")
        assert widths == sorted(widths, reverse=True)
        assert widths[0] > 20


def test_the_keyboard_and_the_mouse_move_about(browser, residual):
    with opened(browser, residual[0]) as page:
        for expected in "data", "first", "second":
            page.keyboard.press("ArrowDown")
            assert heading(page) == expected
        page.keyboard.press("Escape")
        assert heading(page) == "Where to look"
        before = box(page, "first").bounding_box()
        page.mouse.move(before["x"] + 30, before["y"] + 30)
        page.mouse.down()
        page.mouse.move(before["x"] + 130, before["y"] + 80, steps=3)
        page.mouse.up()
        after = box(page, "first").bounding_box()
        assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((100, 50), abs=1)
        assert heading(page) == "Where to look", "a drag is no click"
        page.keyboard.press("+")
        assert box(page, "first").bounding_box()["width"] > 1.3 * before["width"]
        page.keyboard.type("/BatchNorm")
        assert heading(page) == "first"
        assert page.locator(".box:not(.unmatched)").count() == 1
        page.keyboard.type("?")
        assert page.locator("#matches").text_content() == "No match"


def test_names_stay_text(browser, tmp_path):
    input_name, path = "<b>in</b>", tmp_path / "<i>&\"plan'.html"
    x = sym.Variable(input_name)
    for name in AWKWARD_NAMES:
        x = sym.softmax(x, name=name)
    write_page(path, dnnlfuse.load(x, {}), {input_name: (2, 3)})
    with opened(browser, path) as page:
        assert page.locator("h1").text_content() == path.stem
        for name in input_name, *AWKWARD_NAMES:
            page.keyboard.press("ArrowDown")
            assert heading(page) == printable(name)
            assert page.locator("script, img, b, i").count() == 2
            assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
            assert is_readable(page, page.locator(".box.selected"))


def test_an_error_that_is_not_finite_is_shown_as_the_worst(browser, tmp_path):
    x = sym.softmax(sym.Variable("data"), name="sound")
    model, other = (dnnlfuse.load(sym.sqrt(x * factor, name="root"), {}) for factor in (-2.0, 2.0))
    feeds = {"data": np.ones((2, 3))}
    write_page(tmp_path / "plan.html", model, {"data": (2, 3)}, against=other, feeds=feeds)
    with opened(browser, tmp_path / "plan.html") as page:
        page.get_by_role("button", name="Own error").click()
        assert page.locator(".error").first.text_content() == "not finite"


def test_a_thousand_nodes_open_readably_and_can_be_searched(browser, tmp_path):
    net = Net()
    x = net.input(1, 4, 2, 2)
    for block in range(200):
        left, right = (net.conv(x, 4, 4, kernel=(1, 1), name=f"{side}{block}") for side in ("left", "right"))
        x = sym.elemwise_add(sym.tanh(left), sym.softmax(right), name=f"join{block}")
    write_page(tmp_path / "plan.html", net.load(x), net.shapes)
    with opened(browser, tmp_path / "plan.html") as page:
        assert page.locator('.box[data-kind="step"] .node').count() == 1000
        assert page.locator("#layout-note").is_hidden()
        assert is_readable(page, page.locator("#box-1"))
        page.locator("#search").fill("right19")
        assert (heading(page), page.locator("#matches").text_content()) == ("right19", "1 of 11")
        page.keyboard.press("Shift+Enter")
        assert heading(page) == "right199"
        assert is_readable(page, page.locator(".box.selected"))
        page.locator("#fit").click()
        assert is_in_sight(page, page.locator("#scene"))
        page.locator(".row").nth(300).click()
        assert is_readable(page, page.locator(".box.selected"))
