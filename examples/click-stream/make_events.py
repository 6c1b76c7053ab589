"""Writes invented clicks.jsonl and orders.jsonl to the working folder: make_events.py [VISITS]"""

import json
import random
import sys
from pathlib import Path

START = 1_740_830_400  # noon on 1 March 2025, in UTC
USERS = "ann", "bob", "cy", "di", "eve"
# The kite is not in products.csv.
CENTS = {"atlas": 4500, "almanac": 1200, "oilskin": 9900, "boots": 6000, "barometer": 15000}
CENTS |= {"kite": 2500}


def events(visits):
    """Each visit has some clicks, and may have an order before, soon after or long after them."""
    chance, clicks, orders = random.Random(2), [], []
    for number in range(visits):
        began = START + 400 * number
        who = {"user": chance.choice(USERS), "product": chance.choice(list(CENTS))}
        clicks += [{"ts": began + chance.randrange(90), **who} for _ in range(chance.randint(1, 4))]
        for delay in chance.sample([-60, 100, 110, 300, 900], chance.randrange(3)):
            order = {"id": len(orders), **who, "cents": CENTS[who["product"]]}
            orders.append({"ts": began + delay, **order})
    return [sorted(own, key=lambda event: event["ts"]) for own in (clicks, orders)]


if __name__ == "__main__":
    made = events(int(sys.argv[1]) if sys.argv[1:] else 50)
    for name, own in zip(["clicks", "orders"], made, strict=True):
        Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in own))
