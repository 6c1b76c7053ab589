"""Checkpoints, splits, steps, state and dead letters, over HTTP."""

import html
import re
from contextlib import closing

import pytest

from daemons import as_options
from shop import KEYS, START, Shop, stuck_job
from squall.cluster.host.state_location import Address, StateLocation
from squall.cluster.protocol.stored import AskState
from squall.nimbus.stored import keys as stored_keys
from squall.state.checkpoints.stored import StoredState
from topologies import bolt, spout
from waiting import until
from web import MARKUP, Web


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    with Shop(cluster, tmp_path_factory.mktemp("shop"), "shop") as running:
        yield running.until_read()


def test_checkpoints_and_the_split_that_holds_time_back(shop):
    def final():
        """A report may be older than the stored state. A split's time is its second greatest."""
        reply = shop.api("checkpoints")
        times = [each["eventTime"] for each in reply["splits"]]
        return times == [START + 8, START + 500 + KEYS - 2] and reply

    reply = until(final)
    assert (reply["guarantee"], reply["splitCount"]) == ("exactly once", 2)
    latest = reply["recent"][0]
    assert latest["seconds"] > 0 and latest["number"] >= len(reply["recent"])
    west, east = reply["splits"]
    assert west["name"].startswith("west") and east["name"].startswith("east")
    assert (west["holdsBack"], east["holdsBack"]) == (["takings"], [])
    assert (west["lag"], west["lagUnit"]) == (0, "bytes")
    [watermark] = reply["watermarks"]
    assert watermark["heldBy"] == f"{west['name']} of [sales]"

    def metric(name, **labels):
        return shop.web.metrics(f"squall_{name}", topology=shop.name, **labels)

    assert metric("topology_guarantee", guarantee="exactly once") == [1]
    assert metric("watermark_timestamp_seconds", component="takings") == [watermark["eventTime"]]
    assert metric("split_holds_time_back", split=west["name"]) == [1]
    assert metric("split_timestamp_seconds", split=east["name"]) == [east["eventTime"]]
    assert metric("checkpoint_duration_seconds_sum")[0] >= latest["seconds"]
    assert metric("open_windows") == [KEYS]
    assert metric("tasks_by_path", component="visits", path="native") == [1]
    assert metric("job_progress_ratio") == []


def test_state_is_paged_and_searched_by_key(shop):
    keys, page = [], {"next": ""}
    while page["next"] is not None:
        page = shop.api("state", after=page["next"])
        keys += [each["key"] for each in page["entries"]]
    assert keys == [f'["shop-{n:03}"]' for n in range(KEYS)]
    assert (page["component"], page["count"]) == ("visits", KEYS)
    assert shop.visits("SHOP-11") == ["1"] * 10
    rows = shop.api("state", component="takings", search="shop-007")["entries"]
    assert rows[0]["key"] == '["shop-007"] accumulator from 2023-11-14 22:13:20+00:00'
    assert rows[0]["value"] == "[17]"
    assert "keeps no state" in shop.web.get("/state.html", id=shop.id, component="nope").text


def test_a_search_of_many_keys_goes_on_where_it_has_stopped(shop, cluster, monkeypatch):
    monkeypatch.setattr(stored_keys, "_MOST_SEARCHED", 7)
    location = StateLocation(f"{cluster.conf['storm.local.dir']}/state", one_host=True)
    pages, after = [], ""
    with closing(StoredState(location, Address(None, shop.name))) as state:
        while after is not None:
            pages.append(stored_keys.page(state, AskState(shop.name, "visits", '9"', after)))
            after = pages[-1].next
    found = [each.key for page in pages for each in page.entries]
    assert (len(pages), found) == (18, [f'["shop-{n:03}"]' for n in range(9, KEYS, 10)])


def test_the_pages_show_users_text_as_text_and_no_password(shop):
    def page(name, **query):
        reply = shop.web.get(f"/{name}.html", **{"id": shop.id} | query)
        assert reply.status_code == 200
        assert MARKUP not in reply.text and "hunter2" not in reply.text
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text)).split())

    steps = rf"sales sales 1 \S+ {KEYS + 13} Tap check sales 1 \S+ {KEYS + 10} Tap"
    until(lambda: re.search(steps, page("topology")))
    assert "Exactly once." in page("checkpoints")
    assert f'{{"shop":"{MARKUP}","cents":-1,' in page("dead-letters")
    assert "No match." in page("state", search=MARKUP)
    assert "native path, because" in page("component", id="visits", topology_id=shop.id)
    until(lambda: "3 dead letters" in page("topology"))


@pytest.mark.parametrize(
    ("method", "path", "cause"),
    [
        ("POST", "dead-letters/clear", "last"),
        ("POST", "dead-letters/clear?last=9&component=check", "component"),
        ("POST", "dead-letters/clear?last=9&step=", "step is empty"),
        ("POST", "dead-letters/burn?last=9", "clear or replay"),
        ("GET", "dead-letters?after=-1", "after"),
        ("GET", "state?after=xyz", "after"),
    ],
)
def test_a_bad_request_is_told_why_and_changes_nothing(shop, method, path, cause):
    reply = shop.web.request(method, f"/api/v1/topology/{shop.id}/{path}")
    assert reply.status_code == 400 and cause in reply.json()["errorMessage"]
    assert len(shop.letters()) == 3


def test_letters_are_cleared_and_replayed(cluster, tmp_path):
    with Shop(cluster, tmp_path, "refunds") as shop:
        shop.until_read()
        assert shop.api("dead-letters/clear", "POST", last=3, step="visits")["count"] == 0
        assert shop.api("dead-letters/clear", "POST", first=2, last=2)["count"] == 1
        again = shop.api("dead-letters/clear", "POST", first=2, last=2)
        assert again["message"] == "Cleared 0 letters."
        assert shop.api("dead-letters/replay", "POST", last=1)["count"] == 1
        until(lambda: shop.letters() == [3, 4])  # it has failed again

        shop.add("east", [("late", -n, START + 700) for n in range(1, 31)])
        until(lambda: shop.api("dead-letters")["counts"] == {"check": 32})
        rest = shop.api("dead-letters", after=shop.api("dead-letters")["next"])
        assert (len(rest["letters"]), rest["next"], rest["newest"]) == (12, None, 34)
        (tmp_path / "mended").touch()
        assert shop.api("dead-letters/replay", "POST", last=4)["count"] == 2
        until(lambda: shop.visits("onerror") == ["2"] and shop.letters()[0] == 5)
        until(lambda: shop.web.metrics("squall_dead_letters", topology=shop.name) == [30])

        with (tmp_path / "in/west.jsonl").open("a") as file:
            file.write("not JSON\n")
        [letter] = until(lambda: shop.api("dead-letters", step="sales")["letters"])
        assert "could not emit it" in letter["obstacle"]
        reply = shop.web.request("POST", f"/api/v1/topology/{shop.id}/dead-letters/replay?last=99")
        assert reply.status_code == 409
        assert "30 letters will be replayed. 1 letter(s) cannot" in reply.json()["errorMessage"]


def test_a_job_shows_its_progress_and_its_own_sources_lag(cluster, tmp_path):
    web = Web(cluster)
    with stuck_job(cluster, tmp_path, "reading") as id_:
        until(lambda: "has read 25% of its input" in web.get("/topology.html", id=id_).text)
        assert web.metrics("squall_job_progress_ratio", topology="reading") == [0.25]
        assert web.metrics("squall_source_lag", topology="reading", unit="pages") == [75]
        book = "ftp://me:*****@library/book"
        assert web.metrics("squall_split_lag", topology="reading", split=book) == [75]
        for page in "checkpoints", "state":
            text = web.get(f"/{page}.html", id=id_).text
            assert book in text and "hunter2" not in text


def test_a_topology_without_checkpoints_says_so(cluster, submit):
    topology, web = submit(spout=spout(), sink=bolt()), Web(cluster)
    page = web.get("/topology.html", id=topology.id).text
    assert "At least once." in page and "dead-letters.html" not in page
    assert "has no checkpoints" in web.get("/state.html", id=topology.id).text


@pytest.mark.heavy
def test_state_in_postgres_is_shown_through_a_failover_and_an_outage(host, database, tmp_path):
    first, second = host("first", 1), host("second", 1)
    leader = first.start("nimbus")
    second.start("nimbus")
    second.start("ui")
    for each in first, second:
        each.start("supervisor")
    until(lambda: len(first.call("getClusterInfo").supervisors) == 2)
    conf = {
        "topology.state.url": database.url.replace("@", ":hunter2@"),
        "topology.workers": 2,
        "topology.min.replication.count": 2,
    }
    with Shop(second, tmp_path, "spread", *as_options(conf)) as shop:
        shop.until_read()
        names = shop.web.api("listLogs", params={"topoId": shop.id})
        workers = [each for each in names if each.endswith("/worker.log")]
        assert len(workers) == 2
        assert all(shop.web.get("/api/v1/download", file=each).text for each in workers)

        leader.stop()
        until(lambda: shop.web.metrics("squall_dead_letters") == [3], 60)
        assert shop.api("state")["count"] == KEYS
        (tmp_path / "mended").touch()
        assert shop.api("dead-letters/replay", "POST", last=3, step="check")["count"] == 3
        until(lambda: shop.visits("onerror") == ["3"], 60)

        database.server.stop()
        page = shop.web.get("/state.html", id=shop.id).text
        assert "Nimbus cannot get at the state of spread" in page and "hunter2" not in page
        assert "<h1>This page cannot be shown" in page
        shop.add("west", [("shop-007", 1, START + 9)])
        until(lambda: shop.web.metrics("squall_checkpoint_problem") == [1], 60)
        database.server.start()
        until(lambda: shop.visits("shop-007") == ["12"], 60)
