"""Saves a run's dead letters to a file, because its state is about to be deleted."""

import os
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

from squall.cli.letters import export
from squall.cli.terminal import say
from squall.cluster.host.files import file_name
from squall.cluster.host.state_location import state_location_in
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.cluster.store.records import Deployment
from squall.nimbus.state_place import home_of


def save_dead_letters(versions: list[Deployment], conf: Conf) -> None:
    """`versions` has the topology of each reload. State that outlasts the run is left alone."""
    location = state_location_in(parse(ClusterSettings, conf))
    homes = [home_of(each.program, each.name) for each in versions]
    doomed = [
        each for each in homes if not each.url and location.folder_of(each.namespace).exists()
    ]
    if not doomed:
        return
    from squall.state.checkpoints.stored import StoredState

    with ExitStack() as stack:
        states = [stack.enter_context(closing(StoredState(location, each))) for each in doomed]
        found = [letters for each in states if (letters := each.dead_letters) and letters.count()]
        if not found:
            return
        prefix = f"{file_name(versions[-1].name)}-dead-letters-{time.strftime('%Y%m%d-%H%M%S')}-"
        folder = Path.cwd() if os.access(".", os.W_OK) else None
        descriptor, path = tempfile.mkstemp(".jsonl", prefix, folder)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            count = export(chain.from_iterable(each.read() for each in found), file)
    say(f"Saved {count:,} dead letter(s) to {path}")
