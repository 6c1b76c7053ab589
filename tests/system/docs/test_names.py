"""The names that the docs list can be imported from where the docs say."""

import re
from importlib import import_module

import pytest

from jars import ROOT

# Written out, because the reference pages are generated and would follow a rename.
# A name leaves this list only with an upgrade step in CHANGELOG.md.
RELEASED = {
    "squall": """
        BatchingBolt Bolt DRPCFunction DRPCSpout Grouping JavaBolt JavaSpout JoinResult
        PrepareRequest ReliableSpout ReturnResults ShellBolt ShellSpout Spout Stream
        TicklessBatchingBolt Topology Tuple Tuples
    """,
    "squall.connectors": "FileSpout JsonLinesBolt KafkaBolt KafkaSpout SqlBolt",
    "squall.drpc": "AsyncDRPCClient DRPCClient DRPCError",
    "squall.state": """
        AggregateBolt Session Sliding StatefulBolt Store Tumbling Window WindowBolt WindowedBolt
    """,
    "squall.testing": "BoltTester LocalCluster SpoutTester",
}


def missing(names):
    return [
        f"{module}.{name}" for module, name in names if not hasattr(import_module(module), name)
    ]


def api_names():
    """A section is either a module's name, or a topic within `squall`."""
    for section in re.split(r"^## ", (ROOT / "docs/api.md").read_text(), flags=re.M)[1:]:
        title = section.partition("\n")[0]
        for name in re.findall(r"^### (\w+)$", section, re.M):
            yield title if title.startswith("squall.") else "squall", name


def options_names():
    text = (ROOT / "docs/options.md").read_text()
    for name, body in re.findall(r"^## (\w+)\n\n(.*)", text, re.M):
        yield re.match(r"In `([\w.]+)`", body)[1], name


@pytest.mark.parametrize("module", RELEASED)
def test_the_released_names_can_be_imported(module):
    assert missing((module, name) for name in RELEASED[module].split()) == []


def test_the_reference_pages_list_the_released_names_and_all_can_be_imported():
    listed = {*api_names(), *options_names()}
    assert missing(listed) == []
    released = {(module, name) for module, names in RELEASED.items() for name in names.split()}
    assert {module for module, _ in released - listed} == {"squall.drpc"}  # which is in drpc.md
