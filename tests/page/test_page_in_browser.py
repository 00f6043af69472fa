"""The page in headless Chromium. `opened` fails a test whose page makes a request or logs an error."""

import json
import re

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.page import write_page
from dnnlfuse.reports.table import printable
from testkit.graphs.nets import Net
from testkit.page.browser import chromium, opened, why_no_browser
from testkit.page.network import mixed_net, residual_net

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


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    net, model = mixed_net()
    path = tmp_path_factory.mktemp("page") / "plan.html"
    write_page(path, model, net.shapes)
    return path, model, json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def box(page, name):
    return page.locator("#graph").get_by_role("option", name=name, exact=True)


def heading(page):
    return page.locator("#details h2").text_content()


def fact(page, name):
    return page.locator(f'#details dt:text-is("{name}") + dd').first.text_content()


def section(page, title, part="bdi"):
    """The texts of some part of each item under a heading of the panel."""
    items = f'xpath=//aside/*[not(self::h3)][preceding-sibling::h3[1][.="{title}"]]'
    return (page.locator(items).locator(part) if part else page.locator(items)).all_text_contents()


def milliseconds(text):
    number, unit = re.search(r"([\d.]+) (ms|µs)", text).groups()
    return float(number) / {"ms": 1, "µs": 1000}[unit]


def as_shown(time):
    return pytest.approx(time, rel=0.05, abs=1e-4)


def opacity(element):
    return float(element.evaluate("element => getComputedStyle(element).opacity"))


def centre(element):
    found = element.bounding_box()
    return found["x"] + found["width"] / 2, found["y"] + found["height"] / 2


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


def test_search_finds_added_steps_post_ops_and_pasted_names(browser, residual):
    path, _, plan = residual
    with opened(browser, path) as page:
        for word in "reorder", "quantize", "sum":
            steps = [step for step in plan["steps"] if word in " ".join([step["op"], *step["post_ops"]])]
            assert steps
            page.locator("#search").fill(word)
            assert page.locator(".row:not(.unmatched)").count() == len(steps)
            for count, step in enumerate(steps, 1):
                assert page.locator("#matches").text_content() == f"{count} of {len(steps)}"
                assert fact(page, "Operation") == step["op"]
                page.keyboard.press("Enter")
        page.locator("#search").fill(" last_tanh ")
        assert heading(page) == "last_tanh"
        page.locator("#search").fill(" ")
        assert (page.locator("#matches").text_content(), page.locator(".unmatched").count()) == ("", 0)


def test_a_search_can_be_left_and_typed_over(browser, residual):
    with opened(browser, residual[0]) as page:
        page.keyboard.type("/first")
        page.keyboard.press("Escape")
        assert heading(page) == "first"
        assert opacity(box(page, "second")) < 1
        page.keyboard.press("ArrowDown")
        assert heading(page) == "second"
        page.keyboard.type("/join")
        assert page.locator("#search").input_value() == "join"
        page.locator("#details .link", has_text="last").click()
        assert heading(page) == "last"
        assert [opacity(page.locator(f"{part}.selected")) for part in (".box", ".row")] == [1, 1]
        page.keyboard.press("Escape")
        assert (heading(page), page.locator(".unmatched").count()) == ("Where to look", 0)


def test_steps_in_numpy_and_in_float_are_summed_and_marked(browser, mixed):
    path, model, plan = mixed
    working = [step for step in plan["steps"] if step["engine"] != "view"]
    kinds = {
        ("NumPy", "Run in NumPy"): [step for step in working if step["engine"] == "numpy"],
        ("float", "Stay in float"): [step for step in working if step["precision"] == "f32"],
    }
    with opened(browser, path) as page:
        for (tag, title), steps in kinds.items():
            total = page.locator("#totals div", has_text=f"in {tag}")
            assert total.locator("dd").text_content() == str(len(steps))
            share = float(re.search(r"([\d.]+)% of time", total.locator("dt").text_content())[1])
            assert share == pytest.approx(100 * sum(step["share_of_time"] for step in steps), abs=0.06)
            time = sum(step["milliseconds"] for step in steps)
            assert milliseconds(section(page, title, None)[0]) == as_shown(time)
            assert page.locator(f'.row [data-tag="{tag}"]').count() == len(steps)
        assert "inverse" in section(page, "Run in NumPy")
        tags = [box(page, name).locator(".tag").all_text_contents() for name in ("first", "inverse", "kept")]
        assert tags == [[], ["NumPy", "float"], ["float"]]
        in_float = len(kinds["float", "Stay in float"])
        page.get_by_role("button", name=f"Find all {in_float}").click()
        assert page.locator("#matches").text_content() == f"1 of {in_float}"
        box(page, "kept").locator(".title").click()
        reasons = {layer.name: layer.reason for layer in model.quantization_report.layers}
        assert fact(page, "Why in float") == reasons["kept"]


def test_zoom_keeps_to_the_selected_box(browser, mixed):
    with opened(browser, mixed[0]) as page:
        page.locator("#fit").click()
        box(page, "first").locator(".title").click()
        before = centre(box(page, "first"))
        page.keyboard.press("+")
        assert centre(box(page, "first")) == pytest.approx(before, abs=2)
        page.keyboard.press("End")
        for zoom in "+++--":
            page.keyboard.press(zoom)
            assert is_in_sight(page, page.locator(".box.selected"))


def test_one_key_follows_an_edge_and_arrows_outlast_any_button(browser, residual):
    with opened(browser, residual[0]) as page:
        page.keyboard.press("Home")
        for key, expected in ("1", "first"), ("1", "second"), ("1", "last"), ("a", "second"), ("1", "last"):
            page.keyboard.press(key)
            assert heading(page) == expected
        readers = dict(zip(section(page, "Read by"), section(page, "Read by", "kbd"), strict=True))
        assert sorted(readers.values()) == ["1", "2"]
        page.keyboard.press(readers["last_output"])
        assert heading(page) == "last_output"
        for button in "#fit", "#zoom-in", "#zoom-out", '[data-order="place"]', ".back":
            page.keyboard.press("Home")
            page.locator(button).click()
            before = page.locator("#details").text_content()
            page.keyboard.press("ArrowDown")
            assert page.locator("#details").text_content() != before, button


def test_a_box_and_its_panel_show_each_of_its_steps(browser, mixed):
    path, _, plan = mixed
    first = next(each for each in plan["boxes"] if each["nodes"][0]["name"] == "first")
    steps = [plan["steps"][place] for place in first["steps"]]
    times = [step["milliseconds"] for step in steps]
    with opened(browser, path) as page:
        drawn = box(page, "first").locator(".cost").all_text_contents()
        assert list(map(milliseconds, drawn)) == as_shown(times)
        box(page, "first").locator(".title").click()
        assert fact(page, "Time").startswith(drawn[0])
        listed = zip(*(section(page, "Steps of this box", part) for part in ("bdi", ".faint")), strict=True)
        assert sorted(listed) == sorted((step["op"], time) for step, time in zip(steps, drawn, strict=True))
        assert milliseconds(section(page, "Steps of this box", None)[0]) == as_shown(sum(times))
        box(page, "first").locator(".other-step", has_text="quantize").click()
        assert fact(page, "Operation") == "quantize"


def test_neighbours_are_the_very_nodes_that_are_read(browser, mixed):
    with opened(browser, mixed[0]) as page:
        page.locator("#search").fill("mean")
        assert sorted(section(page, "Reads")) == ["cast", "soft"]
        page.locator("#details .link", has_text="cast").click()
        assert (heading(page), page.locator(".box.selected").get_attribute("aria-label")) == ("cast", "size")
        assert page.locator(".pointed title").text_content() == "cast (Cast)"


def test_long_names_that_end_alike_are_told_apart_on_a_small_screen(browser, tmp_path):
    """As MiniLM's, and some that are longer. Its own page takes too long to write."""
    names = [f"/encoder/layer.{layer}/intermediate/dense/MatMul" for layer in range(3)]
    names += [f"/encoder/layer.{layer}/attention/output/LayerNorm/Add_1/Quantize" for layer in (1, 11)]
    x = sym.Variable("data")
    for name in names:
        x = sym.softmax(x, name=name)
    write_page(tmp_path / "plan.html", dnnlfuse.load(x, {}), {"data": (2, 3)})
    with opened(browser, tmp_path / "plan.html", 1280, 720) as page:
        for where in "#details .name", ".row .name", '[data-kind="step"] .node .aside':
            layers = [re.search(r"\d+", text)[0] for text in page.locator(where).all_text_contents()]
            assert sorted(layers) == ["0", "1", "1", "11", "2"]
        overflows = "it => it.scrollWidth > it.clientWidth || it.scrollHeight > it.clientHeight"
        assert not page.locator(".name, .row").evaluate_all(f"all => all.some({overflows})")
        assert not page.locator(".tag").count(), "a float model's steps are not marked as such"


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
        page.locator("#search").fill(AWKWARD_NAMES[2])
        assert heading(page) == AWKWARD_NAMES[2]
        assert section(page, "Reads") == [AWKWARD_NAMES[1]]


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
