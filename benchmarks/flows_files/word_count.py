"""The running word count as a flow, with a function for each word. It runs in the report folder."""

import os
import time
from itertools import count

from corpus import sentence
from report_folder import ReportFolder

from squall.flow import Flow

BATCH = 1000
report_folder, latest = ReportFolder("."), dict[str, int]()


def sentences():
    for emitted in count(0, BATCH):
        while report_folder.is_paused():
            report_folder.publish("sentences", emitted=emitted, paused=True)
            time.sleep(0.25)
        yield from map(sentence, range(emitted, emitted + BATCH))


def report(counts):
    latest.update(counts)
    report_folder.publish(f"count-{os.getpid()}", counts=latest)
    return []


flow = Flow()
words = flow.read(sentences).flat_map(lambda text: text.split()).key_by(lambda word: word)
words.fold(0, lambda before, _: before + 1).map_batch(report)

if __name__ == "__main__":
    flow.run()
