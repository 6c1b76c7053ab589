import shutil

import pytest

from browsing import open_page
from tools import require
from topologies import Submitter
from web import Web, submit_showcase

_OFFLINE = "background-networking", "component-update", "sync", "quic", "gpu"


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    from playwright.sync_api import sync_playwright  # only the heavy tests have it

    with sync_playwright() as playwright:
        flags = [f"--disable-{each}" for each in _OFFLINE]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, cluster):
    with open_page(browser, Web(cluster).url) as page:
        yield page


@pytest.fixture(scope="module")
def shown(cluster, tmp_path_factory):
    with Submitter(cluster, tmp_path_factory.mktemp("shown")) as submit:
        yield submit_showcase(submit, "shown")
