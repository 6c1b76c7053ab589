"""Settings from environment variables."""

import pytest

from squall.cli.config import Options
from squall.cli.variables import SETTINGS
from squall.cluster.settings.conf import variable_for
from squall.cluster.settings.keys import SettingError


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("UI_PORT", "8081", {"ui.port": 8081}),
        ("UI_PORT", "", {}),
        ("NIMBUS_THRIFT_MAX_BUFFER_SIZE", "5", {"nimbus.thrift.max_buffer_size": 5}),
        ("UI_TOKEN", "0123456701234567\n", {"ui.token": "0123456701234567"}),
        ("STORM_ZOOKEEPER_AUTH_PAYLOAD", "a: [#", {"storm.zookeeper.auth.payload": "a: [#"}),
        ("NIMBUS_SEEDS", "a:1, b", {"nimbus.seeds": ["a:1", "b"]}),
        ("NIMBUS_SEEDS", '["a"]', {"nimbus.seeds": ["a"]}),
        ("SUPERVISOR_SLOTS_PORTS", "6700", {"supervisor.slots.ports": [6700]}),
        ("WORKER_CHILDOPTS", "-Da=b,c -Xss1m", {"worker.childopts": "-Da=b,c -Xss1m"}),
        ("TOPOLOGY_COMPONENT_CPU_PCORE_PERCENT", "5", {"topology.component.cpu.pcore.percent": 5}),
        ("TOPOLOGY_DEBUG", "true", {"topology.debug": True}),
        ("TOPOLOGY_ENVIRONMENT", "{A: b}", {"topology.environment": {"A": "b"}}),
    ],
)
def test_a_value_is_read_by_its_settings_type(monkeypatch, name, text, expected):
    monkeypatch.setenv(f"SQUALL_CONF_{name}", text)
    assert Options({}, None).for_daemon() == Options({}, None).for_client() == expected


def test_every_setting_has_a_variable_of_its_own():
    keys = {key for kind in SETTINGS for key in kind.__struct_encode_fields__}
    names = set(map(variable_for, keys))
    assert len(names) == len(keys) and all(each.isidentifier() for each in names)


def test_a_variable_lies_between_the_file_and_the_command_line(monkeypatch, tmp_path):
    (file := tmp_path / "storm.yaml").write_text("{ui.port: 1, drpc.port: 1, drpc.http.port: 1}")
    for name, text in {"UI_PORT": "2", "DRPC_PORT": "2", "STORM_ZOOKEEPER_SERVERS": "zk"}.items():
        monkeypatch.setenv(f"SQUALL_CONF_{name}", text)
    options = Options({"ui.port": 3}, str(file))
    private = {"ui.port": 3, "drpc.port": 2, "drpc.http.port": 1}
    assert options.for_daemon() == private | {"storm.zookeeper.servers": ["zk"]}
    assert options.for_private_cluster() == private


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("UI_TOKN", "hunter2", "Did you mean SQUALL_CONF_UI_TOKEN?"),
        ("UI_TOKEN", "hunter2", "SQUALL_CONF_UI_TOKEN: ui.token must be text of 16"),
        (
            "TOPOLOGY_COMPONENT_RESOURCES_MAP",
            "gpu",
            "SQUALL_CONF_TOPOLOGY_COMPONENT_RESOURCES_MAP:",
        ),
        ("UI_PORT", "tcp://10.0.0.1:80", "SQUALL_CONF_UI_PORT: ui.port cannot be"),
    ],
)
def test_a_mistake_is_refused_by_the_variables_name(monkeypatch, name, text, error):
    monkeypatch.setenv(f"SQUALL_CONF_{name}", text)
    with pytest.raises(SettingError) as caught:
        Options({}, None).for_daemon()
    assert error in str(caught.value) and "hunter2" not in str(caught.value)
