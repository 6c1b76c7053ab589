"""Prints an invented access log, in whose third minute /checkout fails: make_log.py [LINES]"""

import random
import sys
from datetime import UTC, datetime, timedelta

START = datetime(2025, 3, 1, 12, tzinfo=UTC)
PAGES = "/", "/search", "/checkout"


def lines(count, minutes=5):
    chance = random.Random(1)
    for number in range(count):
        time = START + timedelta(minutes=minutes * number / count)
        page = chance.choice(PAGES)
        is_broken = page == "/checkout" and time.minute == 2
        status = 503 if chance.random() < (0.7 if is_broken else 0.01) else 200
        yield (
            f"192.0.2.{chance.randrange(1, 255)} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "
            f'"GET {page} HTTP/1.1" {status} {chance.randrange(200, 9000)}\n'
        )


if __name__ == "__main__":
    sys.stdout.writelines(lines(int(sys.argv[1]) if sys.argv[1:] else 200))
