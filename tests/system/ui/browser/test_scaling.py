"""The autoscaler's advice and decisions, in headless Chromium and in Prometheus."""

import re

import pytest

from browsing import sees
from waiting import until
from web import Web, submit_autoscaled

pytestmark = pytest.mark.heavy


def test_decisions_appear_as_they_are_made(page, cluster, submit):
    topology, web = submit_autoscaled(submit), Web(cluster)
    page.goto(f"/topology.html?id={topology.id}")
    page.get_by_role("link", name="Scaling").click()
    sees(page, "#advice", "1 to 2 tasks")
    sees(page, "#decisions tr", re.compile(r"UTC\s*slow\s*1\s*2\s*\w"))
    sees(page, "#decisions tbody tr:first-child", re.compile(r"slow\s*2\s*2\s*limit"))
    sees(page, "#advice tr", re.compile(r"%\s*2\s*2\s*limit"))

    own = {"topology": topology.name, "component": "slow"}
    until(lambda: web.metrics("squall_tasks_advised", cause="limit", **own) == [2])
    first, *_ = web.api(f"topology/{topology.id}/scaling")["decisions"]
    assert web.metrics("squall_rescale_timestamp_seconds", **own) == [first["time"]]
