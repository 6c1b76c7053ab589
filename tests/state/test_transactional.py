from sinks import job, run
from squall.state import TransactionalBolt


def test_empty_output_is_not_committed_and_equal_output_is():
    written = []

    class Collects(TransactionalBolt):
        def abort(self):
            self.values = []

        def process(self, tup):
            self.values.append(tup.values.n)

        def prepare(self):
            values, self.values = self.values, []
            return values

        def commit(self, prepared, transaction):
            written.append(prepared)

    with job(Collects, [7] * 20) as cluster:
        run(cluster, 3)
    assert written == [[7] * 10] * 2
