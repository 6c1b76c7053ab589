"""The logs and the tap show everything, or say what they leave out."""

import re
from pathlib import Path

import pytest

from browsing import press, sees
from probes import Numbers, Spout
from topologies import bolt, spout
from waiting import until

pytestmark = pytest.mark.heavy
MESSAGES = ".feed td:last-child"


def show_all(page):
    button = page.locator("#earlier")
    button.wait_for()
    while button.is_visible():
        button.click()
        page.locator("#earlier:enabled").wait_for(state="attached")


class Talker(Spout):
    def setup(self):
        for number in range(self.storm_conf["test.lines"]):
            self.log(f"match {number}")
        self.log(f"long {'x' * 50_000} end")
        self.note("done")

    def next_tuple(self):
        pass


@pytest.mark.parametrize("lines", [975, 3500])
def test_every_match_can_be_reached(page, submit, lines):
    topology = submit({"test.lines": lines}, spout=spout(Talker))
    until(lambda: "x end" in topology.log("spout"))
    page.goto(f"/logs.html?topology={topology.id}&search=match")
    sees(page, "#feed .more", "There are earlier lines")
    assert page.locator(MESSAGES).count() == 200
    show_all(page)
    assert page.locator(MESSAGES).all_text_contents() == [f"match {n}" for n in range(lines)]


def test_a_millisecond_with_more_lines_than_an_answer_holds_is_marked_and_passed(page, submit):
    topology = submit(spout=spout())
    topology.acked(1)
    [log] = Path(topology.cluster.conf["storm.local.dir"]).glob(f"logs/*/{topology.id}/*/spout*")
    lines = ["000 INFO burst before", *["001 INFO burst"] * 10_500]
    log.with_name("old-9.log").write_text("".join(f"2020-01-01 00:00:00.{e}\n" for e in lines))
    page.goto(f"/logs.html?topology={topology.id}&search=burst")
    show_all(page)
    assert page.locator(MESSAGES).all_text_contents()[:3] == [
        "burst before",
        "[More lines of this millisecond are left out]",
        "burst",
    ]


def test_a_long_line_is_cut_with_a_link_to_all_of_it(page, submit):
    topology = submit({"test.lines": 0}, spout=spout(Talker))
    page.goto(f"/logs.html?topology={topology.id}")
    page.get_by_role("link", name="[... 40,009 more bytes]").click()
    sees(page, "body", re.compile(r"long x{50000} end"))


def test_a_tap_shows_each_field_by_name_as_it_is(page, submit):
    class Odd(Numbers):
        def send(self, value):
            self.emit(["x" * 5000, b"hello", "\U0001f600", 2**70], tup_id=value)

    submit.library = "squall"
    fields = ["long", "raw", "face", "huge"]
    topology = submit(spout=spout(Odd, streams={"default": fields}))
    page.goto(f"/tap.html?topology={topology.id}&component=spout")
    sees(page, ".feed dd", "hello")
    row = page.locator(".feed dl").last
    long, *rest = row.locator("dd").all_inner_texts()
    assert row.locator("dt").all_inner_texts() == fields and long.endswith("... (5,002 bytes)")
    assert rest == ["b'hello'", '"\U0001f600"', str(2**70)]


def test_a_tap_keeps_its_tuples_through_a_pause_and_past_the_end(page, submit):
    topology = submit(spout=spout(Numbers), sink=bolt())
    page.goto(f"/tap.html?topology={topology.id}&component=spout")
    values = page.locator(".feed dd")
    first = values.last.inner_text()
    press(page, "Pause")
    sees(page, "#trouble", "Paused")
    count = values.count()
    press(page, "Resume")
    until(lambda: values.count() > count + 20)
    assert values.last.inner_text() == first
    topology.drain()
    sees(page, "#status", "Ended")
    assert values.last.inner_text() == first


def test_logs_go_on_after_a_pause_without_a_gap_or_a_repeat(page, shown):
    def numbers(text):
        return " ".join(re.findall(r"handled (\d+)", text))

    page.goto(f"/logs.html?topology={shown.id}&task=2&search=handled")
    first = page.locator(MESSAGES).first.inner_text()
    press(page, "Pause")
    written = shown.log("slow-2").count("handled")
    until(lambda: shown.log("slow-2").count("handled") > written + 250)
    last = re.findall(r"handled \d+ ", shown.log("slow-2"))[-1]
    press(page, "Resume")
    sees(page, MESSAGES, last)
    assert page.locator(MESSAGES).first.inner_text() == first
    assert numbers(page.inner_text(".feed")) in numbers(shown.log("slow-2"))
