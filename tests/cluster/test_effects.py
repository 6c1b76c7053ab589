"""Which settings `squall check` calls without effect."""

from squall.cluster.settings.effects import without_effect
from squall.cluster.settings.keys import TopologySettings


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
