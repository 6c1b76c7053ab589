"""What some tests need of the machine, besides Python."""

import os
import shutil
import subprocess

import pytest


def _lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def require(*programs):
    if missing := [each for each in programs if not shutil.which(each)]:
        _lacking(f"{', '.join(missing)} on the PATH")


def require_namespaces():
    require("ip", "unshare")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        _lacking("the right to make network namespaces, as root has")
