"""The docs say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

from squall.cli.flux import read_flux

DOCS = Path(__file__).parents[2] / "docs"


def test_the_settings_page_is_current():
    made = subprocess.check_output([sys.executable, DOCS / "make_settings.py"], text=True)
    assert made == (DOCS / "settings.md").read_text()


def test_the_flux_sample_is_valid(tmp_path):
    [sample] = re.findall(r"```yaml\n(name:.*?)```", (DOCS / "commands.md").read_text(), re.S)
    (tmp_path / "flux.yaml").write_text(sample)
    assert read_flux(tmp_path / "flux.yaml").name == "wordcount"
