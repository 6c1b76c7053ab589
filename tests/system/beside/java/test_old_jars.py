"""Jars that were built for Storm 1.2: one of ours, and storm-starter's published one.

test_core.py also runs its topology from such a jar.
"""

import json
import os
import re
from contextlib import contextmanager
from functools import partial

import pytest

import jars
from functions import execute
from hosted.systems import START_SECS, System, new_name
from squall.cluster.host.java.maven import resolve
from topologies import Running
from waiting import until

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(400),
    pytest.mark.parametrize("system", ["squall"], indirect=True),
]

STARTER = "org.apache.storm.starter"


@pytest.fixture(scope="module")
def old_jar(code):
    return code("Outdated", lib=jars.old_storm())


def test_a_call_that_storm_2_lacks_is_the_error_of_its_component(system, old_jar):
    with system.running(old_jar, "Outdated") as topology:
        assert "getSourceGlobalStreamid" in topology.error("sink", "NoSuchMethodError")


def test_a_topology_that_storm_1_submits_is_refused(system, old_jar, tmp_path):
    old_client = System(tmp_path, system.port, None, jars.old_storm(), tmp_path)
    result = old_client.run_main(old_jar, "Outdated", "old")
    assert result.returncode and system.summary("old") is None
    for text in "[spout]", "[sink]", "submitted with Storm 1.2.4", "`squall jar`":
        assert text in result.stderr


@pytest.fixture(scope="module")
def submit_starter(system, tmp_path_factory, storm_lib):
    """Runs a main class by `squall jar`, with a whole release of Storm as STORM_HOME."""
    [jar] = resolve(["org.apache.storm:storm-starter:1.2.2^*"]).values()
    home = tmp_path_factory.mktemp("release")
    (home / "lib").symlink_to(storm_lib)
    (home / "lib-worker").symlink_to(system.lib)
    return partial(system.squall, "jar", jar, env=os.environ | {"STORM_HOME": str(home)})


@pytest.mark.parametrize(
    ("main", "missing"),
    [("TransactionalGlobalCount", "Transactional"), ("trident.TridentWordCount", "LocalDRPC")],
)
def test_a_main_class_fails_if_the_client_lacks_a_class(system, submit_starter, main, missing):
    result = submit_starter(f"{STARTER}.{main}", "lacking")
    assert result.returncode and system.summary("lacking") is None
    assert re.search(f"NoClassDefFoundError: org/apache/storm/.*{missing}", result.stderr)


@pytest.fixture(scope="module")
def starter(system, submit_starter):
    """Runs an example on one worker."""

    @contextmanager
    def running(main, *options):
        name = new_name()
        options += "-c", "topology.workers=1", "-c", "topology.debug=false"
        result = submit_starter(main, name, *options)
        assert result.returncode == 0, result.stdout + result.stderr
        with system.owning(Running(system, name, None)) as topology:
            yield topology
            assert not any(topology.info().errors.values())

    return running


def tapped(system, topology, component, count):
    result = system.squall("tap", topology.name, component, "--stream", "default", "-n", count)
    return [json.loads(line.split("\t")[2]) for line in result.stdout.splitlines()]


def test_starters_word_count_with_a_python_bolt(system, starter):
    words = (
        "the cow jumped over moon an apple a day keeps doctor away four score and seven years ago "
        "snow white dwarfs i am at two with nature"
    )
    with starter(f"{STARTER}.WordCountTopology") as topology:
        counts = {}
        for word, count in tapped(system, topology, "count", 60):
            assert word in words.split() and count > counts.get(word, 0)
            counts[word] = count
        assert counts["the"] > 1


def test_starters_sliding_and_tumbling_windows(system, starter):
    """It prints averages of sums of up to 30 random numbers below 1,000."""
    with starter(f"{STARTER}.SlidingWindowTopology") as topology:
        until(lambda: topology.total("integer", "acked") >= 30, START_SECS)
        printed = re.findall(r"source: tumblingavg:.*?\[(\d+)\]", system.log(topology))
        assert printed and all(3000 < int(each) < 30_000 for each in printed)
        assert not topology.total("integer", "failed")


def test_starters_stateful_bolts(system, starter):
    with starter("storm.starter.StatefulTopology") as topology:
        until(lambda: topology.total("spout", "acked") >= 20, START_SECS)
        sums = [each for [each] in tapped(system, topology, "total", 5)]
        assert len(sums) == 5 and sums == sorted(set(sums))


def test_starters_reach_by_drpc(system, starter):
    with starter(f"{STARTER}.ReachTopology"):
        urls = "foo.com/blog/1", "engineering.twitter.com/blog/5", "notaurl.com"
        # The distinct followers of each URL's tweeters, counted from the example's tables.
        assert [execute(system, "reach", each) for each in urls] == ["16", "14", "0"]


def test_starters_trident_word_count(system, starter):
    def counts():
        return dict(json.loads(execute(system, "words", "cat the dog jumped")))

    with starter(f"{STARTER}.trident.TridentWordCount", "--storm-server-classpath"):
        until(lambda: counts().get("jumped", 0) >= 3, START_SECS)
        latest = counts()
        assert latest.keys() == {"the", "jumped"} and latest["the"] >= 4 * 2 + 3
