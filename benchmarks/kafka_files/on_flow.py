"""The keyed count as a flow. The benchmark puts job.json beside a copy of this file."""

import json
import time
from contextlib import suppress
from functools import cache
from operator import itemgetter
from pathlib import Path

from squall.flow import Flow, Kafka

job = json.loads(Path(__file__).with_name("job.json").read_text())


@cache
def note_start():
    """The first task to read a record notes the time."""
    with suppress(FileExistsError), Path(job["tally"]).open("x") as file:
        file.write(str(time.time()))


def timed(keys):
    note_start()
    return keys


flow = Flow()
keys = flow.read(Kafka(job["servers"], job["source"], fields=["key"])).map_batch(timed)
counts = keys.key_by(lambda key: key).count()
parts = {"key": itemgetter(0), "value": itemgetter(1)}
counts.write(Kafka(job["servers"], job["sink"], eager=job["eager"], **parts))
