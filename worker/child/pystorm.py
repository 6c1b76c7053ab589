"""Telling whether a child runs pystorm, whose spouts can be pipelined.

Straight after the handshake pystorm either announces itself in a log message, which the session
sees, or, given `pystorm.log.path`, opens its log file there.
"""

from pathlib import Path

from squall.cluster.settings.keys import Conf


def has_pystorm_log_open(pid: int, conf: Conf, cwd: str) -> bool:
    folder = conf.get("pystorm.log.path")
    if not folder or not isinstance(folder, str):
        return False
    # What the file's name starts with, before the first placeholder.
    prefix = str(conf.get("pystorm.log.file") or "pystorm_").partition("{")[0]
    try:
        expected = str(Path(cwd, folder).resolve()) + "/" + prefix
        return any(
            str(fd.readlink()).startswith(expected) for fd in Path(f"/proc/{pid}/fd").iterdir()
        )
    except (OSError, ValueError):
        return False
