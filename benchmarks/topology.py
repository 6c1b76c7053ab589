"""The word count topology, submitted to either system through streamparse's Thrift client."""

import io
import json
import sys
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from streamparse.thrift import storm_thrift as thrift

from daemons import LOOPBACK

with warnings.catch_warnings(action="ignore"):  # Its SSH library warns of old ciphers on import.
    from streamparse.util import get_nimbus_client

RESOURCES = Path(__file__).with_name("resources")
COMPONENTS = ("sentences", "split", "count")
NIMBUS_TIMEOUT_MS = 60_000


def connect(port: int) -> closing[Any]:
    return closing(get_nimbus_client(host=LOOPBACK, port=port, timeout=NIMBUS_TIMEOUT_MS))


def submit(nimbus: Any, conf: dict[str, object]) -> None:
    location = nimbus.beginFileUpload()
    nimbus.uploadChunk(location, _jar())  # A few kilobytes: one chunk holds it.
    nimbus.finishFileUpload(location)
    nimbus.submitTopology("wordcount", location, json.dumps(conf), _topology())


def _jar() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as jar:
        for source in sorted(RESOURCES.glob("*.py")):
            jar.write(source, f"resources/{source.name}")
    return buffer.getvalue()


def _topology() -> Any:
    shuffle = thrift.Grouping(shuffle=thrift.NullStruct())
    by_word = thrift.Grouping(fields=["word"])
    ticks = {"topology.tick.tuple.freq.secs": 1}
    sentences = thrift.SpoutSpec(_shell("sentences"), _common({}, ["sentence"], {}))
    split = thrift.Bolt(_shell("split"), _common({"sentences": shuffle}, ["word"], {}))
    count = thrift.Bolt(_shell("count"), _common({"split": by_word}, [], ticks))
    return thrift.StormTopology(
        spouts={"sentences": sentences}, bolts={"split": split, "count": count}, state_spouts={}
    )


def _shell(component: str) -> Any:
    shell = thrift.ShellComponent(execution_command=sys.executable, script=f"{component}.py")
    return thrift.ComponentObject(shell=shell)


def _common(inputs: dict[str, Any], fields: list[str], conf: dict[str, int]) -> Any:
    return thrift.ComponentCommon(
        inputs={thrift.GlobalStreamId(source, "default"): how for source, how in inputs.items()},
        streams={"default": thrift.StreamInfo(fields, direct=False)} if fields else {},
        parallelism_hint=1,
        json_conf=json.dumps(conf),
    )
