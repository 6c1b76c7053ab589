"""The calls that only Linux has, each with what other systems do in its place.

Clusters run on Linux. The other branches are there so that `squall run` and `squall dev` can work
on a laptop, on loopback. So they may be slower, and may leave out a defence against lost hosts.
Any call that is portable at no cost belongs in the module that needs it, and not here.

Every worker imports this module, so psutil is imported only where Linux's own files are missing.
"""

import fcntl
import os
import re
import select
import signal
import socket
import struct
import subprocess
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from squall.stream.errors import SquallError

IS_LINUX = hasattr(fcntl, "F_SETSIG")
MOST_OPEN_FILES = 65536 if IS_LINUX else 10240  # macOS may refuse more, whatever its hard limit

# The fields of Linux's tcp_info that hold the milliseconds since data was last sent and received.
_LAST_DATA = struct.Struct("=44xI4xI")
# Not mapped files, which the kernel can take back. A shared page is divided among its users.
_OWN_KB = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+)", re.MULTILINE)
# The shell exits at once, and leaves a process that kills its own group when its input ends.
_WATCHER = "trap '' HUP INT TERM; exec 3<&0; (read -r _ <&3; kill -s KILL 0) &"


# Descriptors


def new_poller() -> tuple["select.epoll | select.poll", int]:
    """An object to wait with, and the units of its timeout in a second.

    `selectors` would choose too, but adds its own work to each of a worker's turns.
    """
    return (select.epoll(), 1) if IS_LINUX else (select.poll(), 1000)


def widen_pipe(pipe: int, size: int) -> None:
    with suppress(OSError):  # the user's allowance is spent
        if IS_LINUX and fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) < size:  # setting it is far slower
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, size)


def pipe_has_unread(write_end: int) -> bool:
    """Linux tells that by the first call, and macOS by the second."""
    if any(fcntl.ioctl(write_end, termios.FIONREAD, bytes(4))):
        return True
    return not IS_LINUX and os.fstat(write_end).st_size > 0


def shared_path(descriptor: int) -> str:
    """A path by which another process can open this one's standard input or output."""
    if IS_LINUX:
        return f"/proc/{os.getpid()}/fd/{descriptor}"
    if not os.isatty(descriptor):
        raise SquallError("On this system, --debug needs a terminal for its input and output")
    return os.ttyname(descriptor)


def private_file() -> IO[bytes]:
    """A temporary file that `path_of` can name. On Linux not even a crash leaves it behind.

    On BSD all who open /dev/fd/N share one position, so there it must have a name.
    """
    import tempfile

    return tempfile.TemporaryFile() if IS_LINUX else tempfile.NamedTemporaryFile()


def path_of(file: IO[bytes]) -> Path:
    """A path to a `private_file`, in this process and those that inherit its descriptor."""
    return Path(f"/dev/fd/{file.fileno()}" if IS_LINUX else file.name)


# Sockets


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A short path for the Unix socket at `path`, whose own may exceed the limit of 100 bytes."""
    with ExitStack() as stack:
        if IS_LINUX:
            descriptor = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            folder = Path(f"/proc/self/fd/{descriptor}")
        else:
            from tempfile import TemporaryDirectory

            folder = Path(stack.enter_context(TemporaryDirectory(dir="/tmp")), "link")
            folder.symlink_to(path.parent.absolute())
        yield str(folder / path.name)


def reserve_port(stack: ExitStack, host: str) -> int:
    """A free port for a daemon to listen on.

    On Linux a socket holds it until `stack` closes. It is bound but does not listen, so the kernel
    gives the port to no one who asks for a free one. On BSD it would keep the daemon out too.
    """
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    port: int = holder.getsockname()[1]
    if not IS_LINUX:
        holder.close()
    return port


def set_dead_peer_times(sock: socket.socket, timeout_millis: int, idle_secs: int) -> None:
    """Other systems keep their own, which are far longer."""
    if IS_LINUX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_millis)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle_secs)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, idle_secs)


def silence(sock: socket.socket) -> float:
    """Seconds since data was last sent or received. The kernel tracks this at no cost to us.

    On other systems it is 0, so no connection is closed for its silence.
    """
    if not IS_LINUX:
        return 0.0
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA.size)
    millis: int = min(_LAST_DATA.unpack(info))
    return millis / 1000


def socket_has_unread(descriptor: int) -> bool:
    """Whether the peer of a Unix socket has yet to read what was sent. Other systems say no."""
    return IS_LINUX and any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))


def accepted_sockets(port: int) -> Iterator[socket.socket]:
    """Yield duplicates of the port's sockets, so that no descriptor is reused meanwhile."""
    for entry in Path("/proc/self/fd").iterdir() if IS_LINUX else ():
        with suppress(OSError):  # nng's threads close them meanwhile
            if entry.readlink().name.startswith("socket:"):
                with socket.fromfd(int(entry.name), socket.AF_INET, socket.SOCK_STREAM) as sock:
                    is_ip = sock.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_INET
                    if is_ip and sock.getsockname()[1] == port and sock.getpeername():
                        yield sock


# Processes


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    resident: int  # bytes


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1


def kill_group_when_closed(read_end: int, group: int) -> None:
    """Have a process group killed when the pipe's other end closes.

    On Linux the kernel does it, and a process of the group must keep `read_end` open.
    """
    if IS_LINUX:
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
        return
    with suppress(PermissionError):  # the group has ended already
        subprocess.call(
            ["/bin/sh", "-c", _WATCHER],
            stdin=read_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            process_group=group,
        )


def process_ids() -> list[int]:
    if IS_LINUX:
        return [int(each.name) for each in Path("/proc").glob("[0-9]*")]
    import psutil

    return psutil.pids()


def environment_contains(pid: int, text: str) -> bool:
    """False too if the process has gone, or is another user's."""
    if IS_LINUX:
        with suppress(OSError):
            return text.encode() in Path(f"/proc/{pid}/environ").read_bytes()
        return False
    import psutil

    with suppress(OSError, psutil.Error):
        return any(text in each for each in psutil.Process(pid).environ().values())
    return False


def processes() -> Iterator[Process]:
    if IS_LINUX:
        page_bytes = os.sysconf("SC_PAGESIZE")
        for pid in process_ids():
            with suppress(OSError, IndexError):  # it has gone
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                yield Process(pid, int(fields[1]), int(fields[2]), int(fields[21]) * page_bytes)
        return
    import psutil

    for each in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            yield Process(each.pid, each.ppid(), os.getpgid(each.pid), each.memory_info().rss)


def own_bytes(process: Process) -> int:
    """The memory that would be free without it. Where that is unknown, all that is resident."""
    if not IS_LINUX:
        return process.resident
    try:
        sizes = _OWN_KB.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_bytes())
    except PermissionError:
        return process.resident
    except OSError:
        return 0
    return sum(map(int, sizes)) << 10


def cpu_secs(pid: int) -> tuple[float, float]:
    """For how long it has run, and waited for a core. Other systems lack this file, and say 0."""
    with suppress(OSError, ValueError):
        running, waiting, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
        return int(running) / 1e9, int(waiting) / 1e9
    return 0.0, 0.0
