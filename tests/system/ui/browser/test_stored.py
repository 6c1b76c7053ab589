"""Checkpoints, dead letters, state and jobs in headless Chromium."""

import re

import pytest

from browsing import open_page, press, refreshed, sees
from shop import START, Shop, stuck_job
from waiting import until
from web import MARKUP, Web

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    with Shop(cluster, tmp_path_factory.mktemp("shop"), "browsed") as running:
        yield running.until_read()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_the_split_that_holds_time_back_is_named_as_that_changes(page, cluster, tmp_path):
    with Shop(cluster, tmp_path, "overtaken") as shop:
        page.goto(f"/topology.html?id={shop.id}")
        sees(page, "#guarantee", "Exactly once.")
        follow(page, "Checkpoints")
        sees(page, "#watermarks", "west.jsonl")
        shop.add("west", [("shop-007", 1, START + 900 + n) for n in range(3)])
        sees(page, "#watermarks", "east.jsonl")
        sees(page, "#splits tbody tr:first-child", re.compile(r"east\.jsonl.*takings", re.S))
        sees(page, "#recent td", " UTC")


def test_a_step_leads_to_its_records(page, shop):
    page.goto(f"/topology.html?id={shop.id}")
    page.locator("#steps tr").filter(has_text="check").get_by_role("link", name="Tap").click()

    def is_tapped():
        shop.add("west", [("tapped", 1, START + 9)])
        return "tapped" in page.inner_text("main")

    until(is_tapped)


def test_a_key_is_found_in_the_state(page, shop):
    page.goto(f"/topology.html?id={shop.id}")
    follow(page, "State")
    sees(page, "#trouble", "Reload to update. This is the page as it was at")
    follow(page, "Next page")
    sees(page, "#entries", "shop-050")
    page.get_by_label("Search").fill("shop-007")
    press(page, "Search")
    page.wait_for_url(re.compile("search=shop-007"))
    assert page.locator("#entries td").all_inner_texts() == ['["shop-007"]', "11"]


def test_dead_letters_are_read_cleared_and_replayed(page, cluster, tmp_path):
    with Shop(cluster, tmp_path, "refunded") as shop:
        shop.until_read()
        page.goto(f"/topology.html?id={shop.id}")
        follow(page, "3 dead letters")
        sees(page, "#letter-1 pre", MARKUP)
        page.locator("#letter-1 summary").click()
        refreshed(page)
        assert "Traceback" in page.inner_text("#letter-1")

        page.locator("#letter-2").get_by_role("button", name="Clear").click()
        press(page, "Clear")
        page.locator("#letter-2").wait_for(state="detached")
        sees(page, "#notice", "Cleared 1 letter.")
        assert shop.letters() == [1, 3]

        (tmp_path / "mended").touch()
        page.locator("#letter-3").get_by_role("button", name="Replay").click()
        page.locator("#letter-3").wait_for(state="detached")
        assert shop.visits("onerror") == ["1"]

        (tmp_path / "mended").unlink()
        press(page, "Clear all")
        shop.add("east", [("unseen", -9, START + 700)])
        sees(page, "#letter-4", "unseen")
        sees(page, "dialog[open]", "Clear 1 dead letter?")
        press(page, "Clear")
        until(lambda: shop.letters() == [4])

        (tmp_path / "mended").touch()
        sees(page, "#count", "1 dead letter,")
        press(page, "Replay all")
        press(page, "Replay")
        sees(page, "#letters", "There are no dead letters.")
        assert shop.visits("unseen") == ["1"]


def test_a_job_has_a_progress_bar(page, cluster, tmp_path):
    with stuck_job(cluster, tmp_path, "watched") as id_:
        page.goto(f"/topology.html?id={id_}")
        sees(page, "#job", "25%")
        assert page.get_by_role("progressbar").evaluate("bar => bar.position") == 0.25


@pytest.mark.parametrize("name", ["topology", "checkpoints", "dead-letters", "state", "scaling"])
def test_a_page_fits_a_phone(browser, cluster, shop, name):
    with open_page(browser, Web(cluster).url, viewport={"width": 390, "height": 800}) as page:
        page.goto(f"/{name}.html?id={shop.id}")
        sees(page, "h1", "browsed")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
