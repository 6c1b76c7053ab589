"""The docs say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import squall.flow
import squall.state
import squall.testing
from squall.projects.flux.reader import read_flux

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["settings", "api", "options"])
def test_a_generated_page_is_current(page):
    made = subprocess.check_output([sys.executable, DOCS / f"make_{page}.py"], text=True)
    assert made == (DOCS / f"{page}.md").read_text()


def test_the_api_page_has_every_name():
    headings = re.findall(r"^### (\w+)$", (DOCS / "api.md").read_text(), re.M)
    state = set(squall.state.__all__) - {"AggregateBolt", "WindowBolt"}  # on the options page
    flow = set(squall.flow.__all__) - state  # the shapes of windows are in both
    assert sorted(headings) == sorted([*squall.__all__, *state, *flow, *squall.testing.__all__])


def test_the_flux_sample_is_valid(tmp_path):
    [sample] = re.findall(r"```yaml\n(name:.*?)```", (DOCS / "flux.md").read_text(), re.S)
    (tmp_path / "flux.yaml").write_text(sample)
    assert read_flux(tmp_path / "flux.yaml").name == "wordcount"
