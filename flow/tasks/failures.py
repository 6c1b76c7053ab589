"""Sets aside the records that a step has failed, and says which step, line and record it was."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from squall.flow.calls import Errors
from squall.flow.plan.names import Identity
from squall.flow.tasks.bundles import UNPACKABLE, Bundle, shown
from squall.flow.tasks.keys import as_json
from squall.runtime.context import TaskContext
from squall.sdk.hooks.callers import describe
from squall.stream.python_values import encode_value

_SHOWN_CHARACTERS = 500


class LateRecordError(ValueError):
    pass


class Failures:
    """Reports the failures of one step."""

    def __init__(
        self,
        context: TaskContext,
        name: str,
        identity: Identity,
        where: str,
        observe: Callable[[Exception], None],
    ) -> None:
        """`observe` lets a test see each exception."""
        self._context, self._observe = context, observe
        self._identity = encode_value(list(identity))
        self._step = f"The step [{name}] at {where}"
        self._has_reported = False

    def reason(self, error: Exception, what: str) -> str:
        """Report the error, and return the text for its dead letter. `what` has failed."""
        if not any(each.startswith(self._step) for each in getattr(error, "__notes__", ())):
            error.add_note(f"{self._step} has failed for {what}.")  # a whole batch may share it
        self._observe(error)
        text = f"{self._step} has failed for {what}: {describe(error)}"
        if not self._has_reported:  # the worker reports only the first line of each dead letter
            self._has_reported = True
            self._context.error(text)
        self._context.request_checkpoint()
        return text

    def of_records(
        self, errors: Errors, records: Sequence[Any], times: Sequence[int] | None, stream: str
    ) -> None:
        """A replay gives each record to the step that has that stream, in this component."""
        for at, error in sorted(errors.items()):
            data = _encoded(Bundle(values=[records[at]], times=[times[at]] if times else None))
            line = b'[%b,"%b",%b]' % (shown(records[at]), data, self._identity)
            reason = self.reason(error, f"the record {records[at]!r:.{_SHOWN_CHARACTERS}}")
            self._context.dead_letter(line, reason, stream=stream)

    def of_input(self, error: Exception, one: Bundle, source: str, stream: str) -> None:
        """A replay sends this bundle of one value through the exchange again."""
        assert one.keys
        record = (one.records or one.values or one.keys)[0]
        line = b'[%b,%b,"%b"]' % (shown(record), encode_value(as_json(one.keys[0])), _encoded(one))
        what = "the folded records" if one.is_folded else "the record"
        what += f" {record!r:.{_SHOWN_CHARACTERS}} of the key {one.keys[0]!r:.100}"
        self._context.dead_letter(line, self.reason(error, what), source, stream)

    def of_state(self, error: Exception, what: str, state: Any) -> None:
        """For what cannot be replayed, such as a window or a timer."""
        self._context.dead_letter(b"[%b]" % shown(state), self.reason(error, what))


def _encoded(bundle: Bundle) -> bytes:
    with suppress(*UNPACKABLE):
        return bundle.encode().encode()
    return b""
