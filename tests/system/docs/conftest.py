"""The docs' code blocks, read from the Markdown files.

A test takes one with `block(PAGE, CODE)`, where CODE is a piece of code that no other block of the
page has. test_guards.py fails if a block is taken by no test.
"""

import json
import re
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from daemons import Daemon
from jars import ROOT
from waiting import until

_FENCED = re.compile(r"^ *(`{3,}|~{3,}) *(\w*)[^\n]*\n(.*?)^ *\1", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def replacing(self, old, new):
        """For an address, a path or an ellipsis, which the reader also has to fill in."""
        assert self.text.count(old) == 1, f"{self.page}:{self.line} must have {old!r} once"
        return replace(self, text=self.text.replace(old, str(new)))

    def run(self, **given):
        """Return its globals. `given` are the names that the page takes for granted."""
        names = {"__name__": "__main__", **given}
        padded = "\n" * self.line + self.text  # so that a traceback gives the page's line
        exec(compile(padded, str(ROOT / self.page), "exec"), names)
        return names


@pytest.fixture(scope="session")
def blocks():
    found = []
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]:
        page, text = str(path.relative_to(ROOT)), path.read_text()
        for match in _FENCED.finditer(text):
            line = text.count("\n", 0, match.start()) + 1
            found.append(Block(page, line, match[2], textwrap.dedent(match[3])))
    return found


@pytest.fixture(scope="session")
def block(blocks):
    def find(page, code):
        found = [each for each in blocks if each.page == page and code in each.text]
        assert len(found) == 1, f"{len(found)} blocks of {page} have {code!r}"
        return found[0]

    return find


@pytest.fixture
def deploy(cluster):
    """Runs `squall submit` on the shared cluster, and kills the topology after the test."""
    names = []

    def deploy(name, *arguments):
        names.append(name)
        result = cluster.squall("submit", *arguments)
        assert result.returncode == 0, result.stdout + result.stderr

    yield deploy
    for name in names:
        cluster.squall("kill", "-w", 0, name)
        until(lambda name=name: cluster.summary(name) is None)


@pytest.fixture
def running(tmp_path):
    """`squall run`, for the length of a `with` block."""

    @contextmanager
    def running(*arguments):
        run = Daemon(["run", *arguments], tmp_path / "output")
        try:
            run.until_it_says("Running ")
            yield run
        finally:
            status = run.stop()
            print(run.output)
        assert status == 0

    return running


@dataclass(frozen=True)
class Notes:
    """A file to which components append lines of JSON."""

    path: Path

    @property
    def python(self):
        """Defines `note(value)` for a component's file."""
        return textwrap.dedent(f"""
            import json

            def note(value):
                with open({str(self.path)!r}, "a") as file:
                    file.write(json.dumps(value) + "\\n")
        """)

    def read(self, at_least):
        until(lambda: self.path.exists() and self.path.read_text().count("\n") >= at_least)
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]


@pytest.fixture
def notes(tmp_path):
    return Notes(tmp_path / "notes.jsonl")
