"""The stdout of a child on the native path, which still carries multilang, but no tuples."""

from squall.multilang.shell.framing import Garbled, Message
from squall.multilang.shell.session import ShellSession

GIVE_UP_COMMAND = "restart on the wire"  # its "msg" gives the reason


class StdoutSession(ShellSession):
    """Takes the logs, errors, metrics and printed text, from where `before` has left off."""

    def __init__(self, before: ShellSession, now: float) -> None:
        super().__init__(before.task, b"", now)
        self.pid, self._decoder = before.pid, before._decoder
        self.wire_reason: str | None = None  # why the child cannot go on
        self._commands |= dict.fromkeys(["ack", "fail"], self._on_emit)
        self._commands[GIVE_UP_COMMAND] = self._on_give_up

    def _on_give_up(self, message: Message) -> None:
        self.wire_reason = self.wire_reason or str(message.get("msg"))

    def _on_emit(self, message: Message) -> None:
        self._on_give_up({"msg": f"it writes `{message['command']}` messages past its library"})

    def _fail_tuple_of(self, event: Message | Garbled, reason: str) -> None:
        self._on_give_up({"msg": "it writes messages past its library"})

    def _on_sync(self, message: Message) -> None:
        pass

    def _awaited(self) -> None:
        pass

    def pump(self, now: float, writable: bool) -> None:
        pass

    @property
    def drained(self) -> bool:
        return True
