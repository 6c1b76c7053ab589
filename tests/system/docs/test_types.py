"""Type checkers accept what users write. Under tox, they read Squall from the installed wheel."""

import os
import subprocess
import sys

import pytest

from daemons import squall
from jars import ROOT
from projects import write
from squall import Bolt

EXAMPLES = [each for each in ROOT.glob("examples/**/*.py") if "from squall" in each.read_text()]
OWN_CLASSES = """
    from typing import Any, assert_type

    import squall.connectors
    import squall.state
    from squall import Bolt, Spout
    from squall.sdk.specs import Spec

    class Short(Bolt):
        def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
            super().initialize(conf, context)

    class Long(Spout):
        def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
            super().initialize(storm_conf, context)

    # These fail if a package comes out as Any.
    assert_type(squall.connectors.FileSpout.spec(), Spec)
    assert_type(squall.connectors.KafkaBolt.spec(), Spec)
    assert_type(squall.connectors.SqlBolt.spec(), Spec)
    assert_type(squall.state.Tumbling(secs=1), squall.state.Tumbling)
    assert_type(squall.state.AggregateBolt.spec(), Spec)
"""


@pytest.fixture(scope="module")
def programs(blocks, tmp_path_factory):
    """All in one folder, because a checker takes seconds to start."""
    folder = tmp_path_factory.mktemp("programs")
    assert squall("init", folder).returncode == 0
    for path in list(folder.glob("*.py")):
        text = path.read_text().replace("from topology ", "from starter_topology ")
        path.rename(folder / f"starter_{path.name}").write_text(text)
    tutorial = [e.text for e in blocks if (e.page, e.language) == ("docs/tutorial.md", "python")]
    write(folder, {text.split()[1]: text for text in tutorial})  # each starts with "# NAME"
    write(folder, {f"{e.parent.name.replace('-', '_')}.py": e.read_text() for e in EXAMPLES})
    write(folder, {"own_classes.py": OWN_CLASSES})
    assert len(list(folder.glob("*.py"))) == 2 + 3 + len(EXAMPLES) + 1 and EXAMPLES
    return folder


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_a_checker_accepts_the_programs(programs, checker):
    command = [sys.executable, "-m", *checker, *programs.glob("*.py")]
    offline = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it looks for a newer release
    result = subprocess.run(
        command, cwd=programs, env=os.environ | offline, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_initialize_still_takes_pystorms_keywords():
    class Counting(Bolt):
        def initialize(self, conf, context):
            super().initialize(storm_conf=conf, context=context)
            self.count = 0

    bolt = Counting()
    bolt.initialize({}, {})
    assert bolt.count == 0
