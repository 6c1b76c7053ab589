"""The spout without checkpoints, against a real broker. The test acks or fails each tuple."""

from contextlib import ExitStack, closing
from itertools import count

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from squall import Bolt, Topology
from squall.connectors import KafkaSpout
from squall.testing import LocalCluster
from waiting import until

pytestmark = pytest.mark.heavy


class Holder(Bolt):
    auto_ack = False

    def initialize(self, conf, context):
        self.held = []

    def process(self, tup):
        self.held.append(tup)


class Run(LocalCluster):
    def poll(self, condition):
        return until(lambda: self.next_tuple("spout", 50) or condition(), 90)

    def take(self, number):
        (holder,) = self.instances("holder")
        self.poll(lambda: len(holder.held) >= number)
        taken, holder.held = holder.held, []
        assert len(taken) == number
        return taken

    def ack(self, tups):
        self.instances("holder")[0].ack_all(tups)
        self.advance(0)

    def fail(self, tups):
        self.instances("holder")[0].fail_all(tups)
        self.advance(0)

    def says(self, text):
        self.poll(lambda: any(text in each for each in self.errors("spout")))


@pytest.fixture
def run(broker, name):
    submits = count()

    def run(par=1, conf=(), **options):
        usual = {"topics": name, "group_id": name, "commit_secs": 0.1, "refresh_secs": 0.2}
        usual["bootstrap_servers"] = broker.address

        class Test(Topology):
            spout = KafkaSpout.spec(par=par, **usual | options)
            holder = Holder.spec(inputs=[spout])

        run.stop()
        return stack.enter_context(Run(Test, {"storm.id": f"id-{next(submits)}", **dict(conf)}))

    with ExitStack() as stack:
        run.stop = stack.close
        yield run


def numbered(*numbers):
    return [(None, str(each)) for each in numbers]


def values(tups):
    return [each.values.value for each in tups]


def test_only_the_acked_prefix_is_committed_and_a_restart_goes_on_from_it(broker, name, run):
    broker.write(broker.create(name), numbered(*range(5)))
    spout = run()
    tups = spout.take(5)
    assert tuple(tups[1].values) == (name, 0, 1, None, "1")
    spout.ack(tups[:2] + tups[3:])
    spout.fail([tups[2]])
    assert values(spout.take(1)) == ["2"]
    until(lambda: broker.committed(name, name) == [2])
    spout.restart("spout")
    spout.ack(again := spout.take(3))
    assert values(again) == ["2", "3", "4"]
    until(lambda: broker.committed(name, name) == [5])


def test_reading_stops_at_the_bound_and_goes_on_after_the_ack(broker, name, run):
    broker.write(broker.create(name), numbered(*range(9)))
    spout = run(max_uncommitted=5)
    first, *rest = spout.take(5)
    spout.ack(rest)
    spout.take(0)
    spout.ack([first])
    assert values(spout.take(4)) == ["5", "6", "7", "8"]


def test_a_trickle_reaches_the_end_again_and_again(broker, name, run):
    """Python checks for a stray exception in different places once a function has run often."""
    broker.create(name)
    spout, producer = run(), broker.producer()
    for number in range(30):
        producer.produce(name, str(number))
        producer.flush()
        assert values(spout.take(1)) == [str(number)]
    assert spout.errors("spout") == []


def test_transactions_leave_gaps_and_no_lag(broker, name, run):
    broker.create(name)
    producer = broker.producer({"transactional.id": name})
    producer.init_transactions(60)
    for value in "kept", "aborted", "also kept", "aborted":
        producer.begin_transaction()
        producer.produce(name, value)
        producer.flush()
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(60)
    spout = run()
    spout.ack(tups := spout.take(2))
    assert [(each.values.offset, each.values.value) for each in tups] == [
        (0, "kept"),
        (4, "also kept"),
    ]
    spout.poll(lambda: broker.committed(name, name) == [8])


def test_a_compacted_topic_with_a_tombstone(broker, name, run):
    compact = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    broker.create(name, config=compact)
    broker.write(name, [("a", "1"), ("b", "2"), ("b", "3"), ("c", "4"), ("c", None)])
    broker.write(name, [("z", "starts a segment")])
    until(lambda: len(broker.read(name)) == 4, 90)
    spout = run(fields=["offset", "key", "value"])
    spout.ack(tups := spout.take(4))
    assert [tuple(each.values) for each in tups[:3]] == [
        (0, "a", "1"),
        (2, "b", "3"),
        (4, "c", None),
    ]
    until(lambda: broker.committed(name, name) == [6])


@pytest.mark.parametrize(
    ("start", "first", "later"),
    [
        ("uncommitted_earliest", 0, 3),
        ("uncommitted_latest", 2, 3),
        ("uncommitted_timestamp", 1, 3),
        ("earliest", 0, 0),
        ("latest", 2, 4),
        ("timestamp", 1, 1),
    ],
)
def test_start_holds_for_a_submit_and_not_for_a_restart(broker, name, run, start, first, later):
    broker.create(name, config={"retention.ms": "-1"})
    for number in 0, 1:
        broker.write(name, numbered(number), timestamp=1000 + number)
    spout = run(start=start, start_timestamp=1001)
    until(lambda: broker.committed(name, name) == [first])
    broker.write(name, numbered(2, 3))
    spout.ack(spout.take(4 - first)[:-1])
    until(lambda: broker.committed(name, name) == [3])
    spout.restart("spout")
    assert values(spout.take(1)) == ["3"]
    spout = run(start=start, start_timestamp=1001)
    spout.poll(lambda: any("Reading" in each for each in spout.logs("spout")))
    broker.write(name, numbered(4))
    assert values(spout.take(5 - later)) == list(map(str, range(later, 5)))


@pytest.mark.parametrize("batch_size", [1, 10])
def test_poison_records_are_committed_only_once_they_are_dead_letters(
    broker, name, run, batch_size
):
    data = [b"1", b"{\xff", b'"fails"', b'"%b"' % (b"x" * 9000), b"2"]
    broker.write(broker.create(name), [(b"\xff", each) for each in data], headers={"own": b"h"})
    spout = run(
        conf={"topology.max.tuple.bytes": 8192, "topology.message.timeout.secs": 2},
        **{"value_format": "json", "dead_letter_topic": f"{name}-dead", "batch_size": batch_size},
        **{"max_retries": 1, "retry_secs": 0, "fields": ["key", "value", "headers"]},
    )
    one, fails, two = spout.take(3)
    assert tuple(one.values) == ("\udcff", 1, [["own", "h"]])
    spout.ack([one, two])
    for _ in range(1 + (batch_size > 1)):
        spout.fail([fails])
        (fails,) = spout.take(1)
    spout.fail([fails])
    spout.says("Cannot yet send")
    until(lambda: broker.committed(name, name) == [1])
    broker.create(f"{name}-dead")
    spout.poll(lambda: broker.committed(name, name) == [5])
    letters = {dict(each.headers())["squall.offset"]: each for each in broker.read(f"{name}-dead")}
    assert {k: v.value() for k, v in letters.items()} == {b"%d" % n: data[n] for n in (1, 2, 3)}
    assert letters[b"3"].key() == b"\xff" and letters[b"3"].headers()[0] == ("own", b"h")
    assert b"topology.max.tuple.bytes" in dict(letters[b"3"].headers())["squall.reason"]


def test_a_batch_that_fails_is_retried_by_record_and_only_the_bad_one_is_dropped(broker, name, run):
    broker.write(broker.create(name), numbered(0, 1, 2))
    spout = run(batch_size=10, max_retries=0)
    spout.fail(spout.take(3)[1:2])
    zero, one, two = spout.take(3)
    spout.fail([one])
    spout.ack([zero, two])
    until(lambda: broker.committed(name, name) == [3])
    assert [each for each in spout.logs("spout") if "Dropped offset 1 of partition 0" in each]
    assert len(spout.errors("spout")) == 1


def test_by_default_an_unreadable_record_is_named_and_never_committed(broker, name, run):
    broker.write(broker.create(name), [(None, '{"a":1}'), (None, "oops"), (None, '{"a":2}')])
    spout = run(fields=[], json_fields=["a"])
    spout.ack(tups := spout.take(2))
    assert [each.values.a for each in tups] == [1, 2]
    spout.says(f"Cannot get past offset 1 of partition 0 of {name}")
    until(lambda: broker.committed(name, name) == [1])


def test_partitions_move_when_more_appear_and_late_acks_count_for_nothing(broker, name, run):
    early, late = broker.create(f"{name}.a"), broker.create(f"{name}.b")
    broker.write(late, numbered(0, 1, 2))
    spout = run(par=2, topics=None, topic_pattern=rf"{name}\..", commit_secs=0.1)
    old = spout.take(3)
    spout.ack(old[:1])
    until(lambda: broker.committed(name, late) == [1])
    admin = broker.admin()
    admin.create_partitions([NewPartitions(early, 2)])[early].result()
    new = spout.take(2)
    assert values(new) == ["1", "2"] and new[0].task != old[0].task
    spout.poll(lambda: any(f"Reading ['{early}/1']" in each for each in spout.logs("spout")))
    spout.ack(old[1:2])
    spout.fail(old[2:])
    broker.write(early, numbered(7), partition=1)
    spout.ack(added := spout.take(1))
    assert values(added) == ["7"]
    until(lambda: broker.committed(name, early) == [0, 1])
    assert broker.committed(name, late) == [1]
    spout.ack(new)
    until(lambda: broker.committed(name, late) == [3])


def test_a_topic_that_comes_late_is_read_whole_even_from_latest(broker, name, run):
    spout = run(start="latest", refresh_secs=2)
    spout.says(f"Cannot read {name}")
    broker.write(broker.create(name), numbered(0))
    assert values(spout.take(1)) == ["0"]


def test_records_deleted_unread_are_reported(broker, name, run):
    broker.write(broker.create(name), numbered(*range(4)))
    with closing(broker.consumer(name)) as earlier:
        earlier.commit(offsets=[TopicPartition(name, 0, 1)], asynchronous=False)
    admin = broker.admin()
    [each.result() for each in admin.delete_records([TopicPartition(name, 0, 3)]).values()]
    spout = run()
    assert values(spout.take(1)) == ["3"]
    spout.says("Offsets 1 to 2 of partition 0")


def test_a_group_with_other_members_is_reported(broker, name, run):
    broker.write(broker.create(name), numbered(0))
    with closing(broker.consumer(name, {"auto.offset.reset": "earliest"})) as other:
        other.subscribe([name])
        assert other.poll(60).value() == b"0"
        run().says("other consumers are members")


def test_a_wrong_password_and_a_wrong_property_are_named(broker, name, run):
    properties = {
        **{"security.protocol": "SASL_SSL", "ssl.ca.location": str(broker.certificate)},
        **{"sasl.mechanism": "PLAIN", "sasl.username": "ann", "sasl.password": "guess"},
    }
    run(properties=properties, bootstrap_servers=broker.secure).says("uthentication")
    with pytest.raises(Exception, match='No such configuration property: "colour"'):
        run(properties={"colour": "red"})


def test_it_is_behind_until_it_has_read_what_there_was(broker, name, run):
    broker.write(broker.create(name, 2), numbered(*range(10)))
    spout = run()
    (instance,) = spout.instances("spout")
    spout.ack(spout.take(10))
    assert instance.is_behind
    until(lambda: not instance._input.manager.is_behind)
    broker.write(name, numbered(10))
    spout.poll(lambda: not instance.is_behind or broker.write(name, numbered(11)))


def test_asking_for_a_topic_does_not_create_it(name, run):
    """librdkafka's mock creates topics for any client that allows it, as most brokers do."""
    mock = Producer({"test.mock.num.brokers": 1})
    [server] = mock.list_topics(timeout=30).brokers.values()
    run(bootstrap_servers=f"{server.host}:{server.port}").says(f"Cannot read {name}")
    run.stop()
    assert name not in mock.list_topics(timeout=30).topics


def metrics(spout):
    return spout.instances("spout")[0]._input.manager._reported.get("kafka", {})


def test_lag_counts_the_records_behind_an_open_transaction(broker, name, run):
    broker.write(broker.create(name), numbered(0))
    producer = broker.producer({"transactional.id": name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(name, "1")
    producer.flush()
    broker.write(name, numbered(2, 3))
    spout = run()
    spout.ack(spout.take(1))
    spout.poll(lambda: broker.committed(name, name) == [1] and metrics(spout).get("lag") == 3)
    producer.commit_transaction(60)
    spout.ack(spout.take(3))
    spout.poll(lambda: metrics(spout)["lag"] == 0)


def test_a_partition_without_a_leader_holds_up_no_other(broker, second_broker, name, run):
    admin = broker.admin()
    admin.create_topics([NewTopic(name, 2, replica_assignment=[[1], [2]])])[name].result()
    until(lambda: len(admin.list_topics(name, 10).topics[name].partitions) == 2)
    for number in 0, 1:
        broker.write(name, numbered(number), partition=number)
    second_broker.stop()
    spout = run()
    first = spout.take(1)
    assert values(first) == ["0"]
    spout.says(f"Cannot reach partition 1 of {name}, and will try again: it has no leader")
    spout.poll(lambda: metrics(spout).get("lag") == 1)
    spout.ack(first)
    until(lambda: broker.committed(name, name)[0] == 1)
    assert spout.instances("spout")[0]._input.manager.is_behind
    second_broker.start()
    assert values(spout.take(1)) == ["1"]


@pytest.mark.parametrize("later", [3, 9])
def test_a_recreated_topic_is_read_from_its_start(broker, name, run, later):
    """With 9, the old offset exists in the new topic, so the client itself notices nothing."""
    broker.create(name)
    spout = run(start="latest", refresh_secs=3)
    until(lambda: broker.committed(name, name) == [0])
    broker.write(name, numbered(*range(5)))
    spout.ack(spout.take(5))
    broker.delete(name)
    broker.write(broker.create(name), numbered(*range(100, 100 + later)))
    spout.says("Add topic_id to the fields")
    (holder,) = spout.instances("holder")
    spout.poll(lambda: set(values(holder.held)) == set(map(str, range(100, 100 + later))))


def test_an_offset_of_a_deleted_topic_is_not_resumed(broker, name, run):
    """A task can commit once more between the recreation and its next refresh."""
    broker.write(broker.create(name), numbered(0, 1))
    spout = run()
    spout.ack(spout.take(2))
    until(lambda: broker.committed(name, name) == [2])
    run.stop()
    with closing(broker.consumer(name)) as consumer:
        old = consumer.committed([TopicPartition(name, 0)], 60)
        broker.delete(name)
        broker.write(broker.create(name), numbered(5, 6, 7))
        consumer.commit(offsets=old, asynchronous=False)
    assert values(run(start="uncommitted_latest").take(3)) == ["5", "6", "7"]


def test_a_dead_letter_that_is_refused_holds_back_no_other(broker, name, run):
    broker.create(f"{name}-dead", config={"cleanup.policy": "compact"})
    broker.write(broker.create(name), [("a", "{"), ("b", "{"), (None, "{"), ("c", "{")])
    spout = run(
        value_format="json", dead_letter_topic=f"{name}-dead", retry_secs=900, max_retry_secs=900
    )
    spout.poll(lambda: broker.ends(f"{name}-dead") == [3] and broker.committed(name, name) == [2])
    spout.says("Cannot yet send offset 2")
