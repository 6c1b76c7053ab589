"""A button does what it said when it was pressed, and the page tells what came of it."""

import re

import pytest
from streamparse.thrift import storm_thrift as thrift

from browsing import press, refreshed, sees
from functions import function
from probes import Bolt, Numbers
from topologies import bolt, spout
from waiting import until

pytestmark = pytest.mark.heavy


@pytest.fixture
def topology(page, submit):
    topology = submit(spout=spout(Numbers), sink=bolt())
    topology.acked(1)
    page.goto(f"/topology.html?id={topology.id}")
    return topology


def test_a_kill_ends_in_word_of_it_and_in_the_logs(page, topology):
    press(page, "Kill")
    press(page, "Kill")
    sees(page, "#status", "Ended")
    page.get_by_role("link", name="Its logs").click()
    sees(page, ".feed td", "Started")

    page.goto("/")
    page.locator("#ended summary").click()
    page.get_by_role("link", name=topology.id).click()
    sees(page, ".feed td", "Started")
    assert page.inner_text("#status") == "Ended"


def test_a_second_click_on_deactivate_does_not_activate(page, cluster, topology):
    box = page.get_by_role("button", name="Deactivate").bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + box["width"] - 10, box["y"] + 10)
        sees(page, "#status", "Inactive")
    refreshed(page)
    assert cluster.summary(topology.name).status == "INACTIVE"


def test_a_rebalance_leaves_alone_what_was_changed_elsewhere(page, cluster, topology):
    press(page, "Rebalance")
    cluster.call("rebalance", topology.name, thrift.RebalanceOptions(0, num_workers=2))
    topology.settled(workers=2)
    page.get_by_label("Tasks of sink").fill("3")
    press(page, "Rebalance")
    sees(page, "#notice", "accepted")
    until(lambda: cluster.summary(topology.name).num_tasks == 4, 60)
    topology.settled(workers=2)


def test_the_log_level_dialog_shows_the_levels_in_force(page, topology):
    press(page, "Log level")
    page.locator("[name=logger]").select_option("sink")
    page.locator("[name=level]").select_option("ERROR")
    press(page, "Set")
    sees(page, ".facts", "sink logs ERROR")
    press(page, "Log level")
    assert [page.input_value(f"[name={each}]") for each in ("logger", "level")] == ["sink", "ERROR"]
    for logger, level in ("ROOT", ""), ("sink", "ERROR"):
        page.locator("[name=logger]").select_option(logger)
        assert page.input_value("[name=level]") == level


def test_a_dump_is_confirmed_with_a_link_to_it(page, topology):
    press(page, "Dump or restart")
    press(page, "Go")
    sees(page, "#notice", "{}:{} has been asked to write".format(*topology.places()[1]))
    page.locator("#notice a").click()
    sees(page, ".feed td", "Task 1 of [sink]")
    assert set(page.locator(".feed td:nth-child(3)").all_inner_texts()) == {"worker"}


def test_an_error_is_in_plain_words_and_goes_with_the_next_action(page, topology):
    page.route("**/deactivate", lambda route: route.abort(), times=1)
    press(page, "Deactivate")
    sees(page, "#notice", "does not answer")
    press(page, "Kill")
    assert page.locator("#notice").is_hidden()
    page.locator("dialog[open] [name=wait]").fill("99999999999")
    press(page, "Kill")
    sees(page, "dialog[open] output", "wait must be a whole number, at least 0 and at most")
    press(page, "Cancel")
    press(page, "Kill")
    assert page.inner_text("dialog[open] output") == ""


def test_the_chosen_function_is_called_whatever_comes_and_goes(page, submit):
    class Raising(Bolt):
        exit_on_exception = False

        def process(self, tup):
            raise LookupError(f"no {tup.values.args}")

    submit(**function("b"))
    chosen = submit(**function("c", Raising))
    page.goto("/drpc.html")
    page.get_by_label("Function").select_option("c")
    page.get_by_label("Arguments").fill("row")
    submit(**function("a"))
    page.locator("option[value=a]").wait_for(state="attached")
    press(page, "Call")
    sees(page, "output", re.compile(r"bolt \[work\]: LookupError: no row$"))

    chosen.drain()
    refreshed(page)
    press(page, "Call")
    sees(page, "output", "no topology serves the function [c]")
