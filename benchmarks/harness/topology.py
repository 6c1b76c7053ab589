"""The benchmarks' topologies, submitted to either system through streamparse's Thrift client."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from streamparse.thrift import storm_thrift as thrift

from harness.daemons import LOOPBACK, Daemons
from harness.jars import Language, jar
from harness.systems import is_listening

with warnings.catch_warnings(action="ignore"):  # Its SSH library warns of old ciphers on import.
    from streamparse.util import get_nimbus_client

COMPONENTS = ("sentences", "split", "count")
FUNCTION = "exclaim"
NIMBUS_TIMEOUT_MS = 60_000
CHUNK_BYTES = 307_200  # as Storm's clients send
PROGRAMS = {"py": sys.executable, "js": "node", "rb": "ruby"}


@contextmanager
def connect(daemons: Daemons, port: int, slots: bool = True) -> Iterator[Any]:
    """Yield a Nimbus client once there is a leader and, if `slots` is true, a supervisor."""
    daemons.wait_for("Nimbus's port", lambda: is_listening(port))
    with closing(get_nimbus_client(host=LOOPBACK, port=port, timeout=NIMBUS_TIMEOUT_MS)) as nimbus:
        daemons.wait_for(
            "a leader", lambda: any(n.isLeader for n in nimbus.getClusterInfo().nimbuses)
        )
        daemons.wait_for("a supervisor", lambda: not slots or nimbus.getClusterInfo().supervisors)
        yield nimbus


def submit(
    nimbus: Any, name: str, topology: Any, conf: dict[str, object], language: Language = "pystorm"
) -> None:
    submit_archive(nimbus, name, topology, conf, jar(language))


def submit_archive(
    nimbus: Any, name: str, topology: Any, conf: dict[str, object], archive: bytes
) -> None:
    location = nimbus.beginFileUpload()
    for start in range(0, len(archive), CHUNK_BYTES):
        nimbus.uploadChunk(location, archive[start : start + CHUNK_BYTES])
    nimbus.finishFileUpload(location)
    nimbus.submitTopology(name, location, json.dumps(conf), topology)


def kill(nimbus: Any, name: str) -> None:
    nimbus.killTopologyWithOpts(name, thrift.KillOptions(0))


def chain(relays: tuple[str, ...], checkers: int) -> Any:
    """Build a chain: a spout of payloads, the `relays` scripts, and a bolt that checks values."""
    shuffle, source, bolts = thrift.Grouping(shuffle=thrift.NullStruct()), "payloads", {}
    for number, script in enumerate(relays):
        common = _common({source: shuffle}, ["value"], {})
        bolts[source := f"relay{number}"] = thrift.Bolt(_shell(script), common)
    common = _common({source: shuffle}, [], {"topology.tick.tuple.freq.secs": 1})
    common.parallelism_hint = checkers
    spout = thrift.SpoutSpec(_shell("payloads.py"), _common({}, ["value"], {}))
    bolts["check"] = thrift.Bolt(_shell("check.py"), common)
    return thrift.StormTopology(spouts={"payloads": spout}, bolts=bolts, state_spouts={})


def wordcount(language: Language) -> Any:
    def code(name: str) -> Any:
        if language == "java" or (language, name) == ("java-spout", "sentences"):
            return _java(f"WordCount${name.title()}")
        is_batch = language == "all-batch" or (language == "batch" and name != "sentences")
        return _shell(name + ("_all.py" if is_batch else ".py"))

    shuffle = thrift.Grouping(shuffle=thrift.NullStruct())
    by_word = thrift.Grouping(fields=["word"])
    ticks = {"topology.tick.tuple.freq.secs": 1}
    sentences = thrift.SpoutSpec(code("sentences"), _common({}, ["sentence"], {}))
    split = thrift.Bolt(code("split"), _common({"sentences": shuffle}, ["word"], {}))
    count = thrift.Bolt(code("count"), _common({"split": by_word}, [], ticks))
    return thrift.StormTopology(
        spouts={"sentences": sentences}, bolts={"split": split, "count": count}, state_spouts={}
    )


def exclaim() -> Any:
    shuffle = thrift.Grouping(shuffle=thrift.NullStruct())
    # Not Storm's `return-info`: pystorm makes a namedtuple of the fields, and crashes on a hyphen.
    requests = thrift.SpoutSpec(
        _stock("DRPCSpout", FUNCTION), _common({}, ["args", "return_info"], {})
    )
    answers = thrift.Bolt(
        _shell("exclaim.py"), _common({"requests": shuffle}, ["result", "return_info"], {})
    )
    results = thrift.Bolt(_stock("ReturnResults"), _common({"exclaim": shuffle}, [], {}))
    return thrift.StormTopology(
        spouts={"requests": requests},
        bolts={"exclaim": answers, "return": results},
        state_spouts={},
    )


def _stock(name: str, *arguments: str) -> Any:
    return _java(f"org.apache.storm.drpc.{name}", *arguments)


def _java(name: str, *arguments: str) -> Any:
    strings = [thrift.JavaObjectArg(string_arg=argument) for argument in arguments]
    stock = thrift.JavaObject(full_class_name=name, args_list=strings)
    return thrift.ComponentObject(java_object=stock)


def _shell(script: str) -> Any:
    shell = thrift.ShellComponent(PROGRAMS[script.rpartition(".")[2]], script)
    return thrift.ComponentObject(shell=shell)


def _common(inputs: dict[str, Any], fields: list[str], conf: dict[str, int]) -> Any:
    return thrift.ComponentCommon(
        inputs={thrift.GlobalStreamId(source, "default"): how for source, how in inputs.items()},
        streams={"default": thrift.StreamInfo(fields, direct=False)} if fields else {},
        parallelism_hint=1,
        json_conf=json.dumps(conf),
    )
