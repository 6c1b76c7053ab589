"""Revenue by shop and minute: the orders, and the right result."""

import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness.records import START_MS, Record, Writer, read

SHOPS, ORDERS_A_SECOND = 1000, 1000


def generate(folder: Path, count: int) -> None:
    chance = random.Random(0).random
    with Writer(folder / "orders") as orders:
        for number in range(count):
            orders.write(
                {
                    "ts": (START_MS / 1000) + number / ORDERS_A_SECOND,
                    "shop": f"shop-{int(chance() * SHOPS)}",
                    "cents": int(chance() * 10_000),
                    "paid": chance() < 0.9,
                }
            )


def expected(folder: Path) -> Iterator[Record]:
    totals = Counter[tuple[str, int]]()
    for each in read(folder / "orders"):
        if each["paid"]:
            totals[each["shop"], each["ts"] // 60 * 60] += each["cents"]
    for (shop, minute), cents in totals.items():
        yield {"shop": shop, "minute": minute, "cents": cents}
