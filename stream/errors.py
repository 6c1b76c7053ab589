"""Errors whose message is written for the user."""


class SquallError(Exception):
    """Something that the user or the operator can put right."""


class UnavailableError(SquallError):
    """A valid request cannot be served now, but may be later."""


class InvalidTopologyError(SquallError):
    """A topology that cannot run."""


class BadMessageError(SquallError):
    """A component asked for something that cannot be done."""
