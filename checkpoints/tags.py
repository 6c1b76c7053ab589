"""Tags, which take the place of root ids in a checkpointed topology.

No record is tracked by itself there. But anchoring still copies a tuple's roots to what comes of
it, so a root can say where the record came from: which task, which of that task's splits, and
before which checkpoint it was read. No ledger knows a tag, and acks for one are dropped.

So a tuple is one of three kinds. A *record* has a tag. A DRPC *request* has only ordinary roots. An
*untracked* tuple has no roots, and a bolt need never ack it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from operator import itemgetter

from msgspec.structs import replace

from squall.stream.batch import Batch, Roots
from squall.stream.ledger import TAG, TASK_BITS, TASK_MASK

SplitKey = int  # a task's id, and the number of one of its splits
_SPLIT_BITS, _CHECKPOINT_BITS = 24, 20
_KEY_BITS = TASK_BITS + _SPLIT_BITS
UNKNOWN_SPLIT: SplitKey = 0  # of inputs that were read back from storage
SENDER_SPLIT = (1 << _SPLIT_BITS) - 1  # stands for all that a task sends without a single tag


def split_key(task: int, split: int) -> SplitKey:
    return split % (1 << _SPLIT_BITS) << TASK_BITS | task


def task_of(key: SplitKey) -> int:
    return key & TASK_MASK


def tag(key: SplitKey, checkpoint: int) -> int:
    return TAG | checkpoint % (1 << _CHECKPOINT_BITS) << _KEY_BITS | key


def key_of(root: int) -> SplitKey:
    return root & ((1 << _KEY_BITS) - 1)


def checkpoint_of(root: int, latest: int) -> int:
    """A tag holds only the low bits of the number, which is at most `latest`."""
    return latest - (latest - (root >> _KEY_BITS)) % (1 << _CHECKPOINT_BITS)


def tags_in(roots: Iterable[int]) -> Roots:
    return tuple([root for root in roots if root & TAG])


def is_request(roots: Roots) -> bool:
    return bool(roots) and not tags_in(roots)


def is_only_tagged(roots: Roots) -> bool:
    return bool(roots) and all(root & TAG for root in roots)


def split_off_requests(batch: Batch) -> Iterator[tuple[bool, Batch]]:
    """Cut the batch into stretches, each with whether it is of requests or has none."""
    runs = zip(map(is_request, batch.roots), batch.runs or repeat(1), strict=False)
    *heads, last = [(key, sum(n for _, n in run)) for key, run in groupby(runs, itemgetter(0))]
    for are_requests, count in heads:
        yield are_requests, batch.split_off(count)
    yield last[0], batch


def roots_of_each(batch: Batch) -> Sequence[Roots]:
    if not batch.runs:
        return batch.roots
    return list(chain.from_iterable(map(repeat, batch.roots, batch.runs)))


def select(batch: Batch, positions: Sequence[int]) -> Batch:
    """A new batch of the tuples at those positions, without requests and with only tags."""
    batch.open()
    roots = roots_of_each(batch)
    tags = {e: tags_in(e) for e in set(map(roots.__getitem__, positions)) if not is_request(e)}
    kept = [each for each in positions if roots[each] in tags]
    chosen = replace(
        batch,
        payloads=[batch.payloads[each] for each in kept],
        roots=[tags[roots[each]] for each in kept],
        edges=[0] * len(kept),
        runs=[],
    )
    chosen.measure()
    return chosen
