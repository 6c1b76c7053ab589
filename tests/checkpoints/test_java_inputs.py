from squall.checkpoints.plan import Plan
from squall.checkpoints.records import DeadLetter
from squall.state.checkpoints.routing import replay_obstacle, tasks_for
from squall.stream.topology import Component, Grouping, Input, Stream, Topology


def test_a_java_bolt_gets_its_stored_inputs_at_the_task_that_has_their_key():
    given = Input("spout", grouping=Grouping.FIELDS, fields=("key",))
    spout = Component("spout", "spout", ("any",), {"default": Stream(("key",))})
    bolt = Component("bolt", "bolt", ("Mine",), inputs=(given,), in_jvm=True)
    plan = Plan(Topology((spout, bolt)), {1: "bolt", 2: "bolt", 3: "bolt", 4: "spout"})
    numbers = [b"[%d]" % n for n in range(9)]
    assert tasks_for(plan, "bolt", 0, given, numbers) == [1 + (31 + n) % 3 for n in range(9)]
    assert tasks_for(plan, "bolt", 2, given, [b' [%d,"AA=="]' % n for n in range(9)]) == [3] * 9


def test_a_dead_letter_in_kryo_is_replayed_only_to_a_java_bolt():
    letter = DeadLetter(
        component="bolt", source="spout", stream="default", payload=b' ["cut","AA=="]', reason=""
    )
    spout = Component("spout", "spout", ("Theirs",), {"default": Stream(("key",))}, in_jvm=True)

    def obstacle(in_jvm):
        bolt = Component("bolt", "bolt", ("Mine",), inputs=(Input("spout"),), in_jvm=in_jvm)
        return replay_obstacle(letter, Topology((spout, bolt)))

    assert obstacle(True) is None and "no longer in Java" in obstacle(False)
