"""Works out the right rows as a batch, with none of Squall's code, and compares each sink's.

A row is a kind, a key, a place and a value. The order in which a key's records are counted is not
fixed. So a count's row is expected without its value, and each key's values must be 1, 2, 3 and on.
"""

from collections import Counter, defaultdict

from faults.exact.records import closing_records, records_of

_JOIN_SECS, _SUM_SECS = 2, 6


def expected_rows(total):
    rows = [(f"count {each.side}", each.key, each.number, None) for each in closing_records(total)]
    sums = Counter()
    for number in range(total):
        order, payment = both = records_of(number)
        rows += [(f"count {each.side}", each.key, number, None) for each in both]
        start, other = (each.millis // (1000 * _JOIN_SECS) * _JOIN_SECS for each in both)
        if start != other:
            rows += [(f"join {each.side}", each.key, number, each.amount) for each in both]
            continue
        rows.append(("join orders payments", order.key, number, order.amount + payment.amount))
        for earlier in range(0, _SUM_SECS, _JOIN_SECS):
            sums[order.key, start - earlier] += order.amount + payment.amount
    return {*rows, *(("sum", *window, amount) for window, amount in sums.items())}


def findings(expected, sinks):
    """What must never happen, each with the cases in which it did. `sinks` has each one's rows."""
    found = {"rows lost": [], "rows doubled": [], "rows wrong": [], "keys miscounted": []}
    for sink, rows in sinks.items():
        copies, counts = Counter(), defaultdict(list)
        for kind, key, place, value in rows:
            if is_count := kind.startswith("count"):
                counts[key].append(value)
            copies[kind, key, place, None if is_count else value] += 1
        cases = (
            expected - copies.keys(),
            [row for row, count in copies.items() if count > 1],
            copies.keys() - expected,
            [(key,) for key, each in counts.items() if sorted(each) != [*range(1, len(each) + 1)]],
        )
        for listed, new in zip(found.values(), cases, strict=True):
            listed += [(sink, *each) for each in sorted(new, key=lambda row: row[2:3])]
    return found
