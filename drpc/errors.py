"""How a request can go wrong."""

from enum import IntEnum

from squall.stream.errors import SquallError


class ErrorType(IntEnum):
    """Storm's DRPCExceptionType."""

    INTERNAL_ERROR = 0
    SERVER_SHUTDOWN = 1
    SERVER_TIMEOUT = 2
    FAILED_REQUEST = 3


class DRPCError(SquallError):
    """A request was refused, failed or timed out. `type` says which."""

    def __init__(self, type: ErrorType, message: str) -> None:
        super().__init__(message)
        self.type = type

    def __reduce__(self) -> tuple[object, ...]:
        """Make it picklable, so that a process pool can pass it to the parent."""
        return DRPCError, (self.type, str(self))
