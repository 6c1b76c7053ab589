"""On the PYTHONPATH, this takes from every Python process the calls that macOS lacks."""

import os
import re
from importlib import import_module

_LINUX_ONLY = {
    "select": "epoll|EPOLL.*|POLLRDHUP",  # first, because `socket` has `selectors` choose from it
    "fcntl": "F_[GS]ET(SIG|PIPE_SZ|LEASE)|F_NOTIFY",
    "os": "eventfd.*|EFD_.*|pipe2|splice|SPLICE_.*|sched_[gs]etaffinity|pidfd_open|memfd_create|"
    "fdatasync|posix_f.*|O_(PATH|TMPFILE|DIRECT|NOATIME)|copy_file_range|getrandom|waitid",
    "signal": "sigwaitinfo|sigtimedwait|pidfd_send_signal|SIGRTM..|SIGPWR",
    "socket": "TCP_(USER_TIMEOUT|KEEPIDLE|INFO|QUICKACK|CORK)|SO_(DOMAIN|PEERCRED|PROTOCOL)|"
    "SOCK_(CLOEXEC|NONBLOCK)|MSG_MORE",
    "termios": "TIOCOUTQ",  # macOS has the name, but not for sockets
    "time": "CLOCK_BOOTTIME",
}
for _module, _pattern in ((import_module(name), each) for name, each in _LINUX_ONLY.items()):
    for _name in filter(re.compile(_pattern).fullmatch, dir(_module)):
        delattr(_module, _name)

# On macOS psutil has other means.
import_module("psutil").PROCFS_PATH = os.environ.get("MOVED_PROC", "/proc")
