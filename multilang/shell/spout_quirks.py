"""What a spout does with commands other than `next`, learnt by watching it.

Storm waits for a sync after each. But node-storm never sends one, storm.js only where the author
has overridden a method, and libraries from before Storm 1.1 may die of `activate`. A spout that
Storm can run must not be mistaken for one of those, so every conclusion here can be undone.
"""

CHECKS = 4  # in a row, at each of which a child has read all its input, before we stop waiting
_FIRST_PATIENCE_SECS = 2.0
_PATIENCE_SECS = 1.0  # once it has left some command unanswered
_LONGEST_PATIENCE_SECS = 8.0
_FATAL_ACTIVATES = 2  # in a row, before the child is started without `activate`
_FIRST_TRIAL_SECS = 10.0


class SpoutQuirks:
    """What is known of one task's spout. It outlasts restarts of the child."""

    def __init__(self) -> None:
        self.unanswered: set[bytes] = set()
        self._answered: set[bytes] = set()
        self._patience: float | None = None  # None while it has answered everything
        self._deaths = 0
        self._lives_without_activate = False
        self._trial_secs = _FIRST_TRIAL_SECS

    def patience(self, command: bytes) -> float | None:
        """How long to wait for its sync. None: until the child counts as hung."""
        if self._patience is None:
            return None if command in self._answered else _FIRST_PATIENCE_SECS
        return self._patience  # a late sync may have passed for this command's

    def on_answer(self, command: bytes) -> None:
        self._answered.add(command)
        if command == b"activate":
            self._deaths = 0

    def on_silence(self, command: bytes) -> None:
        self.unanswered.add(command)
        self._patience = self._patience or _PATIENCE_SECS

    def on_surplus_sync(self) -> None:
        """A sync that was not expected shows that the spout does answer, only slowly."""
        if self.unanswered and self._patience and self._patience < _LONGEST_PATIENCE_SECS:
            self.unanswered.clear()
            self._patience *= 2

    @property
    def takes_activate(self) -> bool:
        return self._deaths < _FATAL_ACTIVATES

    def on_death(self, of_activate: bool) -> None:
        if not self._lives_without_activate:
            self._deaths = self._deaths + 1 if of_activate else 0

    def on_emit_without_activate(self) -> None:
        self._lives_without_activate = True

    def on_idle_without_activate(self, seconds: float) -> None:
        """It may need `activate` after all, and have died of a passing trouble."""
        if not self._lives_without_activate and seconds > self._trial_secs:
            self._deaths -= 1
            self._trial_secs *= 2
