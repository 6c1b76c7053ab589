"""What the pages draw can be read, on a wide screen and on a phone."""

from itertools import combinations

import pytest

from browsing import press, refreshed, sees
from probes import Holder, Numbers
from topologies import bolt, spout
from waiting import until

pytestmark = pytest.mark.heavy
PHONE = {"width": 390, "height": 800}
NAMES = [f"customer_orders_enrichment_stage_{number:02d}_eu_west" for number in range(24)]
_BOXES = "all => all.map((each) => each.getBoundingClientRect().toJSON())"
# Whatever scrolls sideways, or is squeezed into a column a few letters wide.
_UNREADABLE = """() => [...document.querySelectorAll("html, body *")].filter((each) => {
  if (!each.checkVisibility() || each.closest(".viewport, svg, input, select, .skip")) return false;
  const { width, height, right } = each.getBoundingClientRect();
  const scrolls = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
  const isSqueezed = each.matches("td") && each.textContent && width < 100 && height > 70;
  return scrolls || isSqueezed || right > innerWidth + 1;
}).map((each) => each.outerHTML.slice(0, 100))"""


def boxes(page, selector):
    return page.locator(selector).evaluate_all(_BOXES)


def is_within(inner, outer):
    starts = all(inner[side] >= outer[side] - 1 for side in ("left", "top"))
    return starts and all(inner[side] <= outer[side] + 1 for side in ("right", "bottom"))


def overlap(a, b):
    across = a["left"] < b["right"] and b["left"] < a["right"]
    return across and a["top"] < b["bottom"] and b["top"] < a["bottom"]


@pytest.fixture
def large(submit):
    """It asks for more CPU than there is, so that its 25 processes never start."""
    sources = ["spout" if index % 6 == 0 else NAMES[index - 1] for index in range(len(NAMES))]
    bolts = {n: bolt(inputs={source: "shuffle"}) for n, source in zip(NAMES, sources, strict=True)}
    return submit({"topology.component.cpu.pcore.percent": 1e6}, spout=spout(), **bolts)


def test_long_names_are_whole_in_a_graph_that_zooms_and_fits(page, large):
    page.goto(f"/topology.html?id={large.id}")
    nodes = page.locator("#graph .node").all()
    drawn = {"".join(node.locator(".name").all_text_contents()) for node in nodes}
    assert drawn == {"spout", *NAMES}
    frames = boxes(page, ".node > rect:first-of-type")
    assert all(any(is_within(name, each) for each in frames) for name in boxes(page, ".node .name"))
    assert not any(overlap(*pair) for pair in combinations(frames, 2))

    sees(page, ".zoom span:visible", "Scroll")
    press(page, "Fit")
    [fitted], [viewport] = boxes(page, "#graph"), boxes(page, ".viewport")
    assert is_within(fitted, viewport) and page.locator(".zoom span").is_hidden()
    press(page, "Zoom in")
    refreshed(page)
    assert boxes(page, "#graph")[0]["width"] > 1.2 * fitted["width"]


def test_every_page_and_dialog_fits_a_phone(page, shown, large):
    page.set_viewport_size(PHONE)
    page.goto("/")
    supervisor = page.locator("#supervisors td a").first.get_attribute("href")
    for address, awaited in [
        ("/", "#topologies td"),
        (supervisor, "#workers td"),
        ("/drpc.html", "#functions"),
        (f"/component.html?topology_id={shown.id}&id=slow", "#tasks td"),
        (f"/logs.html?topology={shown.id}", ".feed td"),
        (f"/tap.html?topology={shown.id}&component=spout", ".feed td"),
        (f"/topology.html?id={large.id}", "#bolts td"),
        (f"/topology.html?id={shown.id}", "#workers td"),
    ]:
        page.goto(address)
        page.locator(awaited).first.wait_for()
        page.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
        assert page.evaluate(_UNREADABLE) == [], address
        for button in page.locator("[data-opens]:enabled").all():
            button.click()
            assert page.evaluate(_UNREADABLE) == [], address
            [footer], [dialog] = boxes(page, "dialog[open] footer"), boxes(page, "dialog[open]")
            assert is_within(footer, dialog)
            press(page, "Cancel")
    refreshed(page)
    assert is_within(*boxes(page, "#graph"), *boxes(page, ".viewport"))


def test_a_charts_labels_stay_apart_when_nothing_is_acked(page, submit):
    topology = submit(spout=spout(Numbers), sink=bolt(Holder))
    page.goto(f"/topology.html?id={topology.id}")
    sees(page, ".chart-2", "Nothing has been acked")
    until(lambda: page.locator(".plot").count() == 3)
    assert not any(overlap(*pair) for pair in combinations(boxes(page, ".plot text"), 2))
