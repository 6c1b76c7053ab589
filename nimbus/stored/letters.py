"""A page of a topology's dead letters, and their replay and removal."""

from itertools import islice

from squall.checkpoints.records import DeadLetter
from squall.cluster.protocol.stored import AskLetters, Changed, ChangeLetters, Letter, LetterPage
from squall.cluster.settings.masking import redact
from squall.state.checkpoints.dead_letters import DeadLetters
from squall.state.checkpoints.routing import replay_obstacle
from squall.stream.topology import Topology

_PAGE_LETTERS = 20
_LONGEST_TEXT = 10_000


def page(stored: DeadLetters | None, question: AskLetters, topology: Topology) -> LetterPage:
    if stored is None:
        return LetterPage()
    # Letters that come after this are left out, so that "all" means those that were counted.
    newest = stored.newest_id()
    chosen = stored.read(*stored.between(question.after + 1, newest, question.step))
    letters = [_shown(each, topology) for each in islice(chosen, _PAGE_LETTERS)]
    following = letters[-1].id if next(chosen, None) else None
    counts = dict(sorted(stored.count_by_step(newest).items()))
    return LetterPage(counts, stored.count("replay = 1"), newest, letters, following)


def change(stored: DeadLetters | None, question: ChangeLetters, topology: Topology) -> Changed:
    if stored is None:
        return Changed()
    chosen = stored.between(question.first, question.last, question.step)
    if question.action == "replay":
        return Changed(*stored.request_replay(stored.read(*chosen), topology))
    ids = stored.ids(*chosen)
    with stored.transaction():
        stored.delete(ids)
    return Changed(len(ids))


def _shown(letter: DeadLetter, topology: Topology) -> Letter:
    values = letter.shown_values(topology)
    reason = redact(letter.reason.strip())
    return Letter(
        id=letter.id,
        time=letter.time,
        component=letter.component,
        step=letter.step,
        source=letter.source,
        stream=letter.stream,
        spout=letter.spout,
        position=redact(letter.position),
        values=values[:_LONGEST_TEXT],
        reason=reason[:_LONGEST_TEXT].encode(errors="backslashreplace").decode(),
        is_cut=max(len(values), len(reason)) > _LONGEST_TEXT,
        obstacle=replay_obstacle(letter, topology),
    )
