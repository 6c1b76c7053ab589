"""The alert rules, evaluated by Prometheus's own tool on series made up for each."""

import json
import subprocess
from importlib.resources import files

import pytest
import yaml

from tools import require

pytestmark = pytest.mark.heavy
RULES = files("squall.ui") / "static/prometheus-alerts.yml"
# A healthy cluster for 40 minutes, with one sample a minute: the first value, and its step.
HEALTHY = {
    "nimbus_up": "1+0x40",
    'supervisor_drained{host="a"}': "0+0x40",
    'supervisor_drained{host="retired"}': "0+0x5 1+0x5 stale",
    "topology_shortage": "1+0x2 0+0x38",
    "tasks": "2+0x40",
    "tasks_running": "0+0x2 2+0x38",
    "restarts_total": "0+0x30 1+0x10",
    'tuples_acked_total{stream="s"}': "0+6000x40",
    'tuples_failed_total{stream="s"}': "0+6x40",
    "busy_ratio": "0.5+0x40",
    'tasks_advised{cause="idle"}': "1+0x40",
    "blocked_seconds_total": "0+0x40",
    "source_lag": " ".join(["10 900"] * 20),
    'component_metric{name="kafka.lag"}': "9000-100x40",
    "checkpoint_running_seconds": "3+0x40",
    "checkpoint_problem": "0+0x40",
    "checkpoint_attempts_total": "1+0x30 2+0x10",
    "dead_letters": "0+0x40",
}
GROWING_KAFKA_LAG = {'component_metric{name="kafka.lag"}': "0+100x40"}
CASES = [
    (None, {}),
    (None, {"busy_ratio": "1+0x40", "blocked_seconds_total": "0+100x40"}),
    ("NotScraped", {"nimbus_up": "1+0x20 stale"}),
    ("NoLeader", {"nimbus_up": "1+0x20 0+0x20", 'supervisor_drained{host="a"}': "0+0x20 stale"}),
    ("SupervisorLost", {'supervisor_drained{host="a"}': "0+0x20 stale"}),
    ("ShortOfResources", {"topology_shortage": "1+0x40"}),
    ("TasksDown", {"tasks_running": "1+0x40"}),
    ("TasksRestarting", {"restarts_total": "0+1x40"}),
    ("TuplesFailing", {'tuples_failed_total{stream="s"}': "0+600x40"}),
    ("Bottleneck", {"busy_ratio": "1+0x40"}),
    ("CannotScale", {'tasks_advised{cause="hot key"}': "2+0x40"}),
    ("LagGrowing", {"source_lag": "0+100x40"}),
    ("LagGrowing", GROWING_KAFKA_LAG),
    ("LagGrowing", {"source_lag": "0+100x40"} | GROWING_KAFKA_LAG),
    ("CheckpointStuck", {"checkpoint_running_seconds": "0+60x40"}),
    ("StreamWaits", {"checkpoint_problem": "1+0x40"}),
    ("RollingBack", {"checkpoint_attempts_total": "0+1x40"}),
    ("DeadLetters", {"dead_letters": "0+0x30 3+0x10"}),
]


@pytest.mark.parametrize(("alert", "changes"), CASES)
def test_each_trouble_fires_its_alert_and_no_other(alert, changes, tmp_path):
    require("promtool")
    series = [{"series": f"squall_{k}", "values": v} for k, v in (HEALTHY | changes).items()]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "39m",
        "exp_samples": [{"labels": f'{{alertname="Squall{alert}"}}', "value": 1}] if alert else [],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (path := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [test]})
    )
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"]}
    assert alerts == {f"Squall{alert}" for alert, _ in CASES if alert}
