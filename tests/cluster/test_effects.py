"""Which settings `squall check` calls without effect."""

import re
from pathlib import Path

import squall
from squall.cluster.settings.effects import without_effect
from squall.cluster.settings.keys import TopologySettings

FILE_NAMES = {"topology.py", "topology.yaml", "topology.yml", "topology.html"}


def test_no_key_that_squall_reads_is_called_unused():
    assert without_effect(dict.fromkeys(TopologySettings.__struct_encode_fields__, 1), True) == {}


def test_keys_for_the_jvm_count_only_beside_java_components():
    conf = {"topology.worker.childopts": "-Xss1m", "topology.bolts.window.length.count": 5}
    assert without_effect(conf, has_java=True) == {}
    assert without_effect(conf, has_java=False).keys() == conf.keys()


def test_what_storms_nimbus_adds_and_the_users_own_keys_are_passed_over():
    added = {"storm.id": "a-1-2", "topology.kryo.register": {}, "topology.eventlogger.executors": 0}
    assert without_effect(added | {"redis.host": "a", "pystorm.log.level": "info"}, False) == {}


def test_each_reason_fits_its_key():
    conf = dict.fromkeys(["topology.transfer.batch.size", "topology.wrokers", "topology.mine"], 1)
    reasons = without_effect(conf | {"topology.stats.sample.rate": 1}, False)
    assert "queues" in reasons["topology.transfer.batch.size"]
    assert "Did you mean topology.workers?" in reasons["topology.wrokers"]
    assert "Components still find it" in reasons["topology.mine"]
    assert reasons["topology.stats.sample.rate"] == "Counters are exact."


def test_no_key_that_squalls_own_code_names_is_called_unread():
    """Connectors, checkpoints and the JVM's host read keys that are not among the settings."""
    root = Path(squall.__file__).parent
    files = [each for folder in root.glob("*/") for each in folder.rglob("*.*")]
    texts = [
        each.read_text()
        for each in files
        if each.suffix in (".py", ".java") and "settings" not in each.parts
    ]
    keys = {key for text in texts for key in re.findall(r'"(topology\.[a-z.]*[a-z])"', text)}
    reasons = without_effect(dict.fromkeys(keys - FILE_NAMES, 1), has_java=True)
    assert "topology.checkpoint.role" in keys
    assert [key for key, reason in reasons.items() if "read" in reason] == []
