"""What a child's command shows of its library and its serializer."""

import re
from collections.abc import Sequence

from squall.cluster.settings.keys import MSGPACK_SERIALIZERS
from squall.stream.topology import PYTHON_COMMAND

# streamparse gives its choice only in the command, all of whose arguments may be one string.
_OPTION = re.compile(r"(?:^| )(?:-s +|--serializer[ =]+)(json|msgpack)(?: |$)")
_STREAMPARSE = re.compile(r"(?:^|[ /])streamparse[_.]run(?: |$)")


def runs_streamparse(argv: Sequence[str]) -> bool:
    """It is built on pystorm, but logs to a file, so the worker gets no start-up message."""
    return bool(_STREAMPARSE.search(" ".join(argv)))


def speaks_msgpack(argv: Sequence[str], serializer: str) -> bool:
    if argv[0] == PYTHON_COMMAND or "squall.runtime.python" in argv:  # it has a dialect of its own
        return False
    if option := _OPTION.search(" ".join(argv[1:])):
        return option[1] == "msgpack"
    return serializer.endswith(MSGPACK_SERIALIZERS)
