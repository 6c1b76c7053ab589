"""A real Prometheus scrapes the UI, and runs the dashboard's queries and the alert rules."""

import json
import re
import subprocess
from contextlib import suppress

import pytest
import requests

from shop import Shop, stuck_job
from tools import require
from waiting import until
from web import Web, submit_autoscaled, submit_showcase

pytestmark = pytest.mark.heavy


@pytest.fixture
def query(cluster, ports, tmp_path):
    require("prometheus")
    web, address = Web(cluster), f"127.0.0.1:{ports.reserve()}"
    (tmp_path / "alerts.yml").write_text(web.get("/static/prometheus-alerts.yml").text)
    targets = [{"targets": [web.url.removeprefix("http://")]}]
    conf = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "squall", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(conf))
    options = "--config.file=prometheus.yml", "--storage.tsdb.path=data"

    def ask(expression):
        with suppress(requests.ConnectionError), requests.Session() as session:
            session.trust_env = False  # no proxy
            reply = session.get(f"http://{address}/api/v1/query", params={"query": expression})
            if reply.status_code != 503:  # it is still starting
                assert reply.status_code == 200, reply.text
                return reply.json()["data"]["result"]

    command = ["prometheus", *options, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        yield ask
        server.terminate()


def test_every_panel_has_data_and_every_rule_has_its_metrics(cluster, submit, query, tmp_path):
    submit_showcase(submit, "showcase")
    submit_autoscaled(submit)
    web = Web(cluster)
    with Shop(cluster, tmp_path, "scraped") as shop, stuck_job(cluster, tmp_path, "job"):
        shop.until_read()
        for panel in web.get("/static/grafana-dashboard.json").json()["panels"]:
            for target in panel.get("targets", ()):
                text = target["expr"].replace("$topology", ".*").replace("$__rate_interval", "1m")
                series = until(lambda text=text: query(text), 90)
                labels = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
                assert labels <= series[0]["metric"].keys(), text
        rules = web.get("/static/prometheus-alerts.yml").text
        for name in set(re.findall(r"squall_\w+", rules)):
            until(lambda name=name: query(name))
        until(lambda: query(f'ALERTS{{alertname="SquallDeadLetters", topology="{shop.name}"}}'))

        text = web.get("/metrics").text
        lint = subprocess.run(["promtool", "check", "metrics"], input=text, text=True)
        assert lint.returncode == 0
