"""Programs that some tests need besides Python."""

import os
import shutil

import pytest


def require(*programs):
    if missing := [each for each in programs if not shutil.which(each)]:
        verdict = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        verdict(f"needs {', '.join(missing)} on the PATH")
