"""The pages say when they are stale or a host is gone, and recover by themselves."""

import re
import signal

import psutil
import pytest

from browsing import open_page, press, refreshed, sees
from functions import function
from probes import Numbers
from secure import TOKEN, Secure, make_certs
from topologies import Submitter, bolt, spout
from waiting import until
from web import Web

pytestmark = pytest.mark.heavy


def is_green(page):
    colour = page.locator("#status").evaluate("badge => getComputedStyle(badge).color")
    red, green, blue = map(int, re.findall(r"\d+", colour))
    return green > 1.5 * max(red, blue)


def test_a_page_that_waits_for_a_selection_says_so(page, shown):
    page.goto(f"/topology.html?id={shown.id}")
    assert is_green(page)
    page.locator(".facts").select_text()
    sees(page, "#trouble", re.compile(r"text is selected\. This is the page as it was at \d"))
    assert not is_green(page)
    page.locator("h1").click()
    page.locator("#trouble").wait_for(state="hidden")
    assert is_green(page)


@pytest.mark.parametrize("path", ["topology.html?id=", "tap.html?component=spout&topology="])
def test_a_page_says_when_its_server_freezes_or_stops(browser, own_cluster, tmp_path, path):
    own_cluster.start("nimbus")
    ui = own_cluster.start("ui")
    topology = Submitter(own_cluster, tmp_path)(spout=spout(), sink=bolt())
    with open_page(browser, Web(own_cluster).url) as page:
        page.goto(f"/{path}{topology.id}")
        frozen = list(map(psutil.Process, ui.descendants()))
        try:
            for each in frozen:
                each.suspend()
            sees(page, "#trouble", "slow to answer")
            assert not is_green(page)
        finally:
            for each in frozen:
                each.resume()
        page.locator("#trouble").wait_for(state="hidden")
        ui.stop()
        sees(page, "#trouble", "does not answer")
        assert not is_green(page)


def test_a_supervisor_is_shown_as_gone_and_then_as_back(browser, own_cluster):
    own_cluster.start("nimbus")
    own_cluster.start("ui")
    supervisor = own_cluster.start("supervisor")
    with open_page(browser, Web(own_cluster).url) as front:
        front.goto("/")
        own = front.context.new_page()
        own.goto(front.locator("#supervisors td a").first.get_attribute("href"))

        def both_say(text):
            sees(front, "#supervisors", text)
            sees(own, "h1", text)

        supervisor.process.send_signal(signal.SIGSTOP)
        both_say("Silent for")
        supervisor.process.send_signal(signal.SIGCONT)
        both_say("Active")
        for number in signal.SIGKILL, signal.SIGTERM:
            supervisor.stop(number)
            both_say("Gone for")
            sees(front, ".tiles", re.compile(r"Supervisors\s*0 of 1"))
            supervisor = own_cluster.start("supervisor")
            both_say("Active")


def test_open_pages_show_several_hosts_through_a_failover(browser, host, tmp_path):
    first, second = host("first", 1), host("second", 1)
    seeds = [f"127.0.0.1:{each.port}" for each in (first, second)]
    leader = first.start("nimbus")
    second.start("nimbus")
    second.start("ui", {"nimbus.seeds": seeds})
    names = ["127.0.0.1", "127.0.0.2"]
    for each, name in zip((first, second), names, strict=True):
        each.start("supervisor", {"storm.local.hostname": name})
    until(lambda: len(first.call("getClusterInfo").supervisors) == 2)

    class Logging(Numbers):
        def send(self, value):
            if value // 100 % 20 == 0:
                self.log(f"sent {value}")
            super().send(value)

    topology = Submitter(second, tmp_path)(
        {"topology.workers": 2, "topology.min.replication.count": 2},
        spout=spout(Logging, par=2),
        sink=bolt(par=2),
    )
    with open_page(browser, Web(second).url) as front:
        overview, logs, tap = (front.context.new_page() for _ in range(3))
        front.goto("/")
        overview.goto(f"/topology.html?id={topology.id}")
        logs.goto(f"/logs.html?topology={topology.id}&search=sent")
        tap.goto(f"/tap.html?topology={topology.id}&component=spout")
        for name in names:
            sees(front, "#supervisors", name)
            sees(overview, "#workers", name)
            sees(logs, ".feed td", name)
        sees(front, "#nimbuses tr", re.compile(rf"{first.port}\s*Leader"))
        sees(tap, ".feed td", "value")

        leader.stop(signal.SIGKILL)
        until(lambda: re.search(rf"{second.port}\s*Leader", front.inner_text("#nimbuses")), 90)
        newest = max(topology.notes("spout", "emit"))
        until(lambda: int(tap.locator(".feed dd").first.inner_text()) > newest, 60)
        press(overview, "Deactivate")
        topology.notes("spout", "deactivate", 2)
        for page in overview, logs, tap:
            sees(page, "#status", "Inactive")

        def sent(text):
            return sorted(re.findall(r"sent (\d+)", text))

        files = list(tmp_path.glob("*/state/logs/workers-artifacts/*/*/spout-*.log"))
        assert len(files) == 2
        until(lambda: sent(logs.inner_text(".feed")) == sent("".join(f.read_text() for f in files)))


def test_the_pages_work_with_a_token_behind_tls(browser, ports, tmp_path):
    certs = make_certs(tmp_path / "certs")
    with Secure(tmp_path / "cluster", ports, 1, certs, {"ui.token": TOKEN}) as cluster:
        cluster.start("dev")
        topology = Submitter(cluster, tmp_path)(**function())
        address = f"127.0.0.1:{cluster.conf['ui.port']}"
        # Chromium takes no authority from a file. test_tls.py checks the certificate.
        options = {"url": f"https://{address}", "ignore_https_errors": True}
        login = {"username": "anyone", "password": TOKEN}

        with open_page(browser, **options, http_credentials=login | {"password": "no"}) as page:
            assert page.goto("/").status == 401 and topology.name not in page.content()

        with open_page(browser, **options) as page:  # as from a bookmark
            page.goto(f"https://anyone:{TOKEN}@{address}/")
            refreshed(page)
            sees(page, "#topologies", topology.name)

        with open_page(browser, **options, http_credentials=login) as page:
            tap = page.context.new_page()
            tap.goto(f"/tap.html?topology={topology.id}&component=work")
            page.goto("/drpc.html")
            page.get_by_label("Arguments").fill("hi")
            until(lambda: press(page, "Call") or tap.locator(".feed dd").count(), 60)
            sees(page, "output", "hi!")
            sees(tap, ".feed dd", '"hi!"')
            page.goto(f"/topology.html?id={topology.id}")
            press(page, "Deactivate")
            sees(page, "#status", "Inactive")
            page.locator("#workers").get_by_role("link", name="Log").click()
            sees(page, ".feed td", "Running tasks")
            assert page.url.startswith("https://") and TOKEN not in page.content()
