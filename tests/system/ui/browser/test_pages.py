"""The pages in headless Chromium, against running topologies."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from browsing import press, sees
from functions import function
from probes import Bolt, Holder, Numbers
from topologies import bolt, spout
from waiting import until
from web import MARKUP, ODD, Web

pytestmark = pytest.mark.heavy


def test_the_cause_is_two_clicks_from_the_front_page(page, shown):
    page.goto("/")
    sees(page, "#topologies", "had an error")
    page.get_by_role("link", name="shown", exact=True).click()
    sees(page, "#graph .bottleneck", "slow")
    sees(page, "#graph .edge .rate", re.compile(r"^[1-9]\d*/s"))
    until(lambda: page.locator(".plot").count() == 4)
    page.locator("#graph .failing").click()
    sees(page, "h1", ODD)
    sees(page, "#errors pre", f"ValueError: {MARKUP}")
    assert page.locator("main img").count() == 0


def test_figures_move_while_focus_order_and_open_sections_stay(page, shown):
    page.goto(f"/topology.html?id={shown.id}")
    page.locator("#conf summary").click()
    heading = page.locator("#bolts").get_by_role("link", name="Emitted")
    heading.press("Enter")
    sees(page, "#bolts [aria-sort=descending]", "Emitted")
    before = page.inner_text("#spouts")
    until(lambda: page.inner_text("#spouts") != before)
    assert page.locator("#bolts td").first.inner_text() == "slow"
    assert heading.evaluate("link => link === document.activeElement")
    assert '"*****"' in page.inner_text("#conf")


def test_a_topology_is_steered_from_its_page(page, submit):
    topology = submit(spout=spout(Numbers), sink=bolt())
    topology.keeps_flowing()
    page.goto(f"/topology.html?id={topology.id}")

    press(page, "Deactivate")
    sees(page, "#status", "Inactive")
    topology.notes("spout", "deactivate", 1)
    press(page, "Activate")
    sees(page, "#status", re.compile("Active"))

    press(page, "Rebalance")
    page.get_by_label("Tasks of sink").fill("20000")
    press(page, "Rebalance")
    sees(page, "dialog[open] output", "tasks")  # Nimbus's reason
    page.get_by_label("Executors of sink").fill("2")
    assert page.get_by_label("Tasks of sink").input_value() == "20000"
    press(page, "Cancel")
    press(page, "Rebalance")
    page.get_by_label("Workers").fill("2")
    page.get_by_label("Executors of sink").fill("3")
    press(page, "Rebalance")
    sees(page, ".facts", re.compile(r"2 workers\s+·\s+4 executors"))
    topology.settled(workers=2)
    topology.keeps_flowing()
    assert len(topology.by_task("sink", "got")) == 1 + 3  # new tasks have new ids

    press(page, "Log level")
    page.locator("[name=level]").select_option("ERROR")
    press(page, "Set")
    sees(page, ".facts", "ROOT logs ERROR")
    press(page, "Debug")
    press(page, "Set")
    sees(page, ".facts", "logging 10% of tuples")
    press(page, "Dump or restart")
    press(page, "Go")
    until(lambda: "Dump:" in topology.log("worker"))

    topology.lost_nothing()
    press(page, "Kill")
    press(page, "Kill")
    sees(page, "main", "Ended")


def test_logs_are_searched_and_followed(page, shown):
    page.goto(f"/topology.html?id={shown.id}")
    page.get_by_role("link", name="Logs").click()
    sees(page, ".feed td", "handled")
    newest = page.locator(".feed tr").last
    before = newest.inner_text()
    until(lambda: newest.inner_text() != before)

    page.get_by_label("Search").fill("valueerror:")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("search="))
    sees(page, ".feed td", f"ValueError: {MARKUP}")
    assert all("ValueError" in each for each in page.locator(".feed tbody tr").all_inner_texts())

    page.get_by_label("Host").fill("elsewhere")
    page.keyboard.press("Enter")
    sees(page, "#notes", re.compile(r"^\d\d:\d\d:\S+ No supervisor is running on elsewhere"))


def test_an_edge_leads_to_its_tuples(page, shown):
    page.goto(f"/topology.html?id={shown.id}")
    page.locator("#graph .edge").first.press("Enter")
    sees(page, ".feed td", re.compile(rf'^n\d+text"{re.escape(MARKUP)}"$'))
    page.get_by_role("link", name="negative").click()
    sees(page, ".feed td", re.compile(r"^n-\d+$"))


def test_a_drpc_function_is_tried(page, submit):
    submit(**function("shout"))
    page.goto("/drpc.html")
    page.get_by_label("Arguments").fill(MARKUP)
    page.keyboard.press("Enter")
    sees(page, "output", f"{MARKUP}!")
    until(lambda: page.locator("#functions td").nth(7).inner_text() == "1")
    assert page.inner_text("output") == f"{MARKUP}!"


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.findall(r"\d+", colour)[0]) < 128

    page.goto("/")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light / dark").click()
    page.reload()
    assert not is_dark()


def test_a_page_tells_when_nimbus_goes_and_recovers_by_itself(page, own_cluster):
    own_cluster.start("ui")
    page.goto(Web(own_cluster).url)
    sees(page, "h1", "Nimbus is down")
    nimbus = own_cluster.start("nimbus")
    sees(page, "main", "No topologies are running")
    nimbus.stop()
    sees(page, "#trouble", "Nimbus is down")
    own_cluster.start("nimbus")
    page.locator("#trouble").wait_for(state="hidden")


def test_a_form_on_another_website_cannot_act_but_its_link_works(page, cluster, shown, tmp_path):
    url = Web(cluster).url
    (tmp_path / "index.html").write_text(
        f'<form method="post" action="{url}/api/v1/topology/{shown.id}/deactivate">'
        f'<button>Go</button></form><a href="{url}/">Link</a>'
    )
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            for control, outcome in ("button", "from other websites"), ("a", "Topologies"):
                page.goto(f"http://127.0.0.1:{other.server_port}/")
                page.click(control)
                sees(page, "body", outcome)
        finally:
            other.shutdown()
    assert cluster.summary("shown").status == "ACTIVE"


def test_what_needs_attention_links_to_a_page_with_both_causes(page, submit):
    class Raising(Bolt):
        exit_on_exception = False

        def process(self, tup):
            if tup.values[0] // 100 % 4 == 0:
                raise ValueError("one in four")

    class Forgetting(Holder):
        def process(self, tup):
            if tup.values[0] // 100 % 2:
                self.ack(tup)

    class Unreliable(Numbers):
        def fail(self, tup_id):
            pass

    parts = {"spout": spout(Unreliable), "raising": bolt(Raising), "forgetting": bolt(Forgetting)}
    topology = submit({"topology.message.timeout.secs": 2}, **parts)
    page.goto("/")
    row = page.locator("#topologies tr", has_text=topology.name)
    row.get_by_role("link", name="(and 2 more)").click()  # the exception is the third
    sees(page, "#findings", "raising fails")
    sees(page, "#findings", "forgetting neither acks nor fails")
