"""Damaged input, and a cap on the memory and time that it may cost."""

import os
import random
import resource
import signal
from contextlib import contextmanager

import psutil

SCALE = int(os.environ.get("FUZZ_SCALE", 1))
_EXTREMES = [b"\0", b"\xff", b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0" * 4, b"\n", b"9" * 30]


class OverTime(BaseException):
    """No `except Exception` can take it for a refusal."""


@contextmanager
def capped(megabytes=200, seconds=5):
    """Further address space, and processor time, which a busy machine does not stretch."""

    def stop(*_):
        raise OverTime(f"more than {seconds} s")

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    most = psutil.Process().memory_info().vms + (megabytes << 20)
    handler = signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_AS, (most, hard))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
        signal.signal(signal.SIGPROF, handler)


def damaged(chance, data, words=()):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(data) + 1)
        word = chance.choice(words if words and chance.random() < 0.8 else _EXTREMES)
        match chance.randrange(6):
            case 0:
                data[at : at + 1] = chance.randbytes(1)
            case 1:
                del data[at : at + chance.choice([1, 4, 30, len(data)])]
            case 2:
                data[at:at] = word * chance.choice([1, 1, 1, 2, 1500])
            case 3:
                start = chance.randrange(len(data) + 1)
                data[at:at] = data[start : start + chance.randrange(60)]
            case _:
                data[at : at + len(word)] = word
    return bytes(data)


def fuzz(rounds, attempt):
    """Call `attempt` with a seeded `Random`, under the cap. Return all that it has returned."""
    outcomes = set()
    for seed in range(rounds * SCALE):
        try:
            with capped():
                outcomes.add(attempt(random.Random(seed)))
        except BaseException as error:
            error.add_note(f"With the seed {seed}")
            raise
    return outcomes


def pieces(chance, data):
    cuts = sorted(chance.randrange(len(data) + 1) for _ in range(chance.randrange(4)))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True) if a < b]
