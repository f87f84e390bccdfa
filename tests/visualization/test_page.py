"""The web page in headless Chromium."""

import re
import shutil
from functools import partial

import pytest

from sgtool import Relation, SceneGraph, SceneObject
from tests.visualization.samples import PHONE_VIEWPORT, create_edgeless_graph, create_page_graph, save_image

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

DESKTOP_VIEWPORT = {"width": 900, "height": 500}
# The headless shell has no browser interface to render, so it takes the least CPU time.
EXECUTABLE_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser")
# This list replaces Playwright's own.
DISABLED_FEATURES = (
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),  # background requests
    "PaintHolding",  # ignores input after a navigation
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIReloadButton"),  # renderers for the browser's toolbar
    *("WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIOmniboxPopup"),
    *(
        "ProactivelySwapBrowsingInstance",
        "RenderDocument",
        "SpareRendererForSitePerProcess",
    ),  # reuse a renderer
)
CHROMIUM_ARGUMENTS = [
    f"--disable-features={','.join(DISABLED_FEATURES)}",
    "--disable-gpu",
    "--disable-site-isolation-trials",
    "--disable-smooth-scrolling",
    "--kiosk",
]


@pytest.fixture(scope="module")
def browser():
    if not (executable := next(filter(None, map(shutil.which, EXECUTABLE_NAMES)), None)):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)


# The tabs are shared, because creating one takes longer than most tests.
@pytest.fixture(scope="module")
def desktop_tab(browser):
    return browser.new_page(offline=True, viewport=DESKTOP_VIEWPORT)


@pytest.fixture(scope="module")
def phone_tab(browser):
    return browser.new_page(offline=True, viewport=PHONE_VIEWPORT, has_touch=True, is_mobile=True)


@pytest.fixture
def open_page(request, cli, save_graphs, tmp_path):
    """Open a URL, or the page of a list of graphs. A script error or a network request fails the test."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text),
        "request": lambda event: event.is_navigation_request() or errors.append(event.url),
    }

    def open_source(source, *options, phone=False):
        if not isinstance(source, str):
            save_image(tmp_path / "a.png", "gray")
            cli("graph", save_graphs(*source), "-o", tmp_path / "page.html", *options)
            source = (tmp_path / "page.html").as_uri()
        page = request.getfixturevalue("phone_tab" if phone else "desktop_tab")
        page.goto("about:blank")
        if not phone:
            if page.viewport_size != DESKTOP_VIEWPORT:
                page.set_viewport_size(DESKTOP_VIEWPORT)
            page.mouse.move(0, 0)
        for event, listener in listeners.items():
            page.on(event, listener)
            request.addfinalizer(partial(page.remove_listener, event, listener))
        page.goto(source)
        return page

    yield open_source
    assert not errors


def get_highlighted_names(page):
    return sorted(page.locator(".box-label.highlighted").all_text_contents())


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def find_tile(page, file_name):
    return page.locator(f'.tile[href="#photo={file_name}"]')


def test_hover_highlights_and_click_selects(open_page, album_url):
    page = open_page(f"{album_url}#photo=1.png")
    image = page.locator(".photo img")
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") == 200
    assert "rides a brown horse" in image.get_attribute("alt")
    frame, box = image.bounding_box(), page.locator(".box.o1").bounding_box()
    rectangle = [box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]]
    assert [value * 200 / frame["width"] for value in rectangle] == pytest.approx([80, 40, 100, 50], abs=1)

    page.hover(".node.r1")
    assert get_highlighted_names(page) == ["hat", "person"]
    page.locator(".edge.r0").last.hover()
    assert get_highlighted_names(page) == ["horse", "person"]
    page.hover(".box.o2", position={"x": 24, "y": 30})  # inside the person's box, below its label
    assert get_highlighted_names(page) == ["hat"] and page.locator(".node.r1.highlighted").count() == 1
    page.hover("h1")
    assert get_highlighted_names(page) == []
    page.click(".node.o1")
    page.hover(".box.o0")
    assert get_highlighted_names(page) == ["horse"]
    page.click(".title")
    assert get_highlighted_names(page) == []
    page.hover(".node.o0")
    page.go_back()  # removes the hovered node without a pointerleave event
    page.go_forward()
    page.hover("h1")
    assert get_highlighted_names(page) == []


def test_keyboard_operates_filter_viewer_and_sliders(open_page, album_url):
    page = open_page(album_url)
    press_keys(page, "Tab", "Tab", *"camel", "Enter", "Tab", "Enter", "ArrowRight")
    expect(page.locator(".title")).to_have_text("6.png")
    expect(page.locator("#position")).to_have_text("3 of 12")
    press_keys(page, *["Tab"] * 8, "Enter", "Tab")  # four buttons, three objects, a relation
    expect(page.get_by_role("button", name="person ride camel", pressed=True)).to_be_visible()
    assert get_highlighted_names(page) == ["camel", "person"]
    press_keys(page, "Escape")
    assert get_highlighted_names(page) == []
    press_keys(page, "Escape")
    expect(find_tile(page, "6.png")).to_be_focused()
    page.get_by_role("slider", name="relation").press("ArrowRight")
    expect(page.get_by_role("slider", name="relation")).to_have_attribute("aria-valuetext", "0.9")


def test_skip_link_and_arrow_keys_move_through_matching_tiles(open_page, album_url):
    page = open_page(f"{album_url}#q=camel")
    press_keys(page, "Tab")
    expect(page.get_by_role("link", name="Skip to photos")).to_be_in_viewport()
    row_length = page.evaluate(
        """() => [...document.querySelectorAll(".tile:not([hidden])")]
            .filter((tile, _, tiles) => tile.offsetTop === tiles[0].offsetTop).length"""
    )
    steps = [("Enter", 0), ("ArrowLeft", 0), ("ArrowRight", 1), ("ArrowDown", 1 + row_length), ("ArrowUp", 1)]
    for key, index in [*steps, ("End", 11), ("ArrowDown", 11), ("Home", 0)]:
        press_keys(page, key)
        expect(find_tile(page, f"{3 * index}.png")).to_be_focused()
        expect(find_tile(page, f"{3 * index}.png")).to_be_in_viewport(ratio=0.99)
    assert page.url.endswith("#q=camel")


@pytest.mark.parametrize("phone", [False, True])
def test_closing_a_linked_photo_scrolls_to_its_tile(open_page, album_url, phone):
    page = open_page(f"{album_url}#photo=34.png", phone=phone)
    page.click("#close")
    expect(find_tile(page, "34.png")).to_be_in_viewport(ratio=0.99)


def test_phone_layout_keeps_the_diagram_legible(open_page):
    relations = [Relation(index, "next to", index + 1, index) for index in range(6)]
    wide_graph = SceneGraph(objects=[SceneObject("thing")] * 7, relations=relations)
    page = open_page([create_page_graph("a.png"), wide_graph], phone=True)
    assert page.locator("header").bounding_box()["height"] < 64
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    page.locator(".tile").first.tap()
    page.tap(".node.r0")
    assert get_highlighted_names(page) == ["horse", "person"]
    expect(page.locator(".photo")).to_be_in_viewport(ratio=1)
    page.tap(".node.r0")
    assert get_highlighted_names(page) == []
    page.tap("#next")
    assert page.locator(".r0 text").first.evaluate("text => text.getScreenCTM().a") * 13 >= 12
    expect(page.locator(".node.o6")).not_to_be_in_viewport()
    page.tap("#fit")
    expect(page.locator(".node.o6")).to_be_in_viewport()


def test_phone_slider_panel_covers_nothing_closes_and_shows_limits(open_page, album_url):
    page = open_page(f"{album_url}#photo=1.png", phone=True)
    slider = page.get_by_role("slider", name="relation")
    page.tap("#scores")
    expect(slider).to_be_in_viewport()
    panel = page.locator("#sliders").bounding_box()
    assert panel["y"] + panel["height"] <= page.locator("nav").bounding_box()["y"]
    slider.fill("1")
    page.tap("#next")
    expect(page.locator(".title")).to_have_text("2.png")
    expect(slider).to_be_hidden()
    expect(page.locator("#limits")).to_be_visible()
    expect(page.locator("#limits")).to_contain_text("Relations ≥ 0.9")
    page.tap("#limits")
    expect(page.locator(".node.r1")).to_be_visible()
    expect(page.locator("#limits")).to_be_hidden()


def test_box_labels_can_be_turned_off(open_page, album_url):
    page = open_page(f"{album_url}#photo=1.png", phone=True)
    page.tap("#show-labels")
    page.tap("#next")
    page.reload()
    expect(page.locator(".box-label:visible")).to_have_count(0)
    page.tap(".box.o1")
    expect(page.locator(".box-label:visible")).to_have_text(["horse"])
    page.tap("#show-labels")
    expect(page.locator(".box-label:visible")).to_have_count(3)


def test_reload_and_back_restore_state_and_scroll_position(open_page, album_url):
    page = open_page(album_url)
    page.type("#q", "person")
    page.get_by_role("button", name="horse").first.click()
    expect(page.locator("#q")).to_have_value("person, horse")
    find_tile(page, "34.png").click()
    scroll_position = page.evaluate("scrollY")
    page.click("#next")
    page.click(".node.o2")
    page.reload()
    expect(page.locator(".title")).to_have_text("35.png")
    assert get_highlighted_names(page) == ["hat"] and scroll_position > 500
    for navigate in page.go_back, page.reload:
        navigate()
        expect(page.locator(".tile:visible")).to_have_count(24)
        page.wait_for_function(f"() => scrollY === {scroll_position}")
    for query, tile_count in ("person", 36), ("", 38):
        page.go_back()
        expect(page.locator("#q")).to_have_value(query)
        expect(page.locator(".tile:visible")).to_have_count(tile_count)

    page.goto(page.locator(".tile").nth(36).evaluate("tile => tile.href"))
    expect(page.locator(".title")).to_have_text("bus/WhatsApp Image #1 & 2.jpg")
    expect(page.locator("article .notice")).to_contain_text("not found")
    page.goto(f"{album_url}#photo=other.png")
    expect(page.locator("#link-error")).to_contain_text("no photo “other.png”")


def test_filter_matches_whole_words_and_shows_its_interpretation(open_page, album_url):
    page = open_page(album_url)
    facets = page.locator("#triplets button")
    expect(facets).to_have_text(["person wear hat36", "person ride horse24", "person ride camel12"])
    for query, tile_count in ("hat", 36), ("People riding camels or a bush", 12), ("camel or bicycle", 13):
        page.fill("#q", query)
        expect(page.locator(".tile:visible")).to_have_count(tile_count)
    page.fill("#q", "bicycle")
    expect(page.locator("#interpretation")).to_contain_text("bicycle = bike")
    for query in "whatsapp", "img_0042.jpg", "42":
        page.fill("#q", query)
        expect(page.locator("[role=status]").first).to_have_text(f"1 of 38 photos named “{query}”")
    for query, cause in ("bus", "has “bus”"), ("hat ride person", "all of that"), ("or", "“or” cannot"):
        page.fill("#q", query)
        expect(page.locator("#no-results p")).to_contain_text(cause)
        expect(page.locator(".tile:visible")).to_have_count(0)
    page.fill("#q", "person ride cam")
    page.click("#no-results div button")
    facets.get_by_text("person ride camel").click()  # it is active, so the click removes it
    expect(page.locator("#count")).to_have_text("38 photos")


def test_facet_narrows_a_query_without_an_object(open_page, album_url):
    page = open_page(album_url)
    page.fill("#q", "person wear")
    facet = page.locator("#triplets button", has_text="person wear hat")
    expect(facet).to_have_text("person wear hat36")
    facet.click()
    expect(page.locator("#count")).to_have_text("36 of 38 photos")


def test_refused_query_shows_its_cause_and_the_nearest_valid_query(open_page, album_url):
    page = open_page(album_url)
    page.fill("#q", "person ride camell")
    expect(page.locator("#no-results h2")).to_contain_text("not understood")
    expect(page.locator("#no-results p")).to_contain_text("camell")
    page.get_by_role("button", name="person ride camel").click()
    expect(page.locator("#count")).to_have_text("12 of 38 photos")


def test_refused_query_is_explained_on_a_page_of_one_photo(open_page):
    page = open_page([create_page_graph("a.png")])
    page.fill("#q", "or")
    expect(page.locator("#query-error")).to_contain_text("“or” cannot")
    page.fill("#q", "person")
    expect(page.locator("#query-error")).to_be_hidden()


def test_tags_appear_in_tiles_facets_and_cards(open_page):
    page = open_page([create_edgeless_graph("a.png", tags=("kitchen",)), create_page_graph("b.png")])
    expect(page.locator(".tile b")).to_have_text(["kitchen", "person ride horse"])
    page.locator("#scenes button", has_text="kitchen").click()
    page.click(".tile:visible")
    expect(page.locator("#position")).to_have_text("1 of 1")
    expect(page.locator(".scene-tags")).to_have_text("kitchen")


def test_score_sliders_hide_parts_and_recount_marks(open_page, save_graphs):
    graph = create_page_graph("a.png")
    page = open_page([graph], "--truth", save_graphs(graph, name="truth.json"))
    expect(page.locator(".marks span")).to_have_text(["✓ 2 correct", "✗ 0 wrong", "○ 0 missed"])
    page.click(".node.r1")
    page.fill("#relations", "1")
    expect(page.locator(".marks span")).to_have_text(["✓ 1 correct", "✗ 0 wrong", "○ 1 missed"])
    expect(page.locator(".node.r1")).to_be_hidden()
    expect(page.locator(".box-label:visible")).to_have_text(["hat", "person", "horse"])
    assert get_highlighted_names(page) == []
    page.hover(".node.o0")
    expect(page.locator(".node.highlighted")).to_have_text(["person", "horse brown", "✓ ride 0.90"])
    page.fill("#objects", "1")
    page.reload()
    expect(page.locator(".node:visible")).to_have_text(["person", "hat"])


@pytest.mark.parametrize(
    ("slider", "position", "hidden_relation", "faded_object"),
    [("#relations", "1", "r0", "o1"), ("#top", "0", "r1", "o2")],
)
def test_objects_that_lose_their_relations_fade(open_page, slider, position, hidden_relation, faded_object):
    graph = create_page_graph("a.png")
    graph.objects.append(SceneObject("tree", (0, 80, 10, 100)))  # never has a relation
    graph.relations = [Relation(0, "ride", 1, 0.4), Relation(0, "wear", 2, 0.8)]
    page = open_page([graph])
    page.fill(slider, position)
    expect(page.locator(f".node.{hidden_relation}")).to_be_hidden()
    for part in "o0", "o1", "o2", "o3":
        for kind in "box", "box-label", "node":
            expected_opacity = "0.25" if part == faded_object else "1"
            expect(page.locator(f".{kind}.{part}")).to_have_css("opacity", expected_opacity)


def test_box_labels_do_not_overlap_and_highlight_their_object(open_page):
    objects = [SceneObject("sheep", (50 + index, 30, 120 - index, 60 + index)) for index in range(8)]
    page = open_page([SceneGraph(image="a.png", objects=objects, relations=[])])
    for width in 900, 400:
        page.set_viewport_size({"width": width, "height": 720})
        page.wait_for_function(
            """() => [...document.querySelectorAll(".box-label")]
                .map((label) => label.getBoundingClientRect())
                .every((a, index, all) => all.slice(0, index).every((b) =>
                    Math.max(a.left - b.right, b.left - a.right, a.top - b.bottom, b.top - a.bottom) > -1))"""
        )
    for index in range(8):
        page.hover(f".box-label.o{index}")
        assert get_highlighted_names(page) == [f"sheep {index + 1}"]


def test_selecting_an_unlabeled_box_reveals_its_label_and_node(open_page):
    objects = [SceneObject("sheep", (0, 0, 9, 9))] * 150 + [SceneObject("dog", (100, 20, 190, 90))]
    page = open_page([SceneGraph(image="a.png", objects=objects, relations=[])])
    expect(page.locator(".box-label.o150")).to_be_hidden()
    page.click(".box.o150")
    expect(page.locator(".box-label.o150")).to_be_visible()
    expect(page.locator(".node.o150")).to_be_in_viewport()


def test_print_includes_every_matching_photo(open_page, album_url):
    page = open_page(f"{album_url}#q=horse")
    pdf = page.pdf()
    assert len(re.findall(rb"/Type /Page\b", pdf)) == 24 / 3 and b"/DCTDecode" in pdf
    expect(page.locator("article")).to_have_count(0)


def test_labels_are_not_interpreted_as_markup(open_page):
    labels = ["<b>", 'a"b\\', "[red]", "=1+1", "人", "</script>", "<!--<script>", "/* script */", ' id="x"']
    labels += ["constructor", "a, or"]
    graph = create_edgeless_graph("<i>.jpg", *labels, tags=("<u>",))
    graph.relations.append(Relation(0, "<u>", 1))
    page = open_page([graph, graph])
    page.locator(".tile").last.click()
    expect(page.locator("#position")).to_have_text("2 of 2")
    expect(page.locator(".box-label")).to_have_text(labels)
    assert {*labels, "<u>"} == set(page.locator("svg text").all_text_contents())
    expect(page.locator(".title")).to_have_text("<i>.jpg")
    expect(page.get_by_role("slider")).to_have_count(0)
    assert page.locator("article b, i, u").count() == 0
