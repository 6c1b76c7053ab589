"""Does the duties of process 1, which a command is when a container starts it.

The kernel gives process 1 every orphan to reap, and drops any signal for which it has no handler.
So process 1 forks, and the child runs the command as an ordinary process.
"""

import os
import signal
import sys

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}


def fork_if_init() -> None:
    """Returns in the process that is to run the command. Call it before any thread starts."""
    if os.getpid() != 1:
        return
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if not (child := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        received = signal.sigwaitinfo(awaited)
        # A terminal's signal has a positive code, and has reached the child already.
        if received.si_signo in _PASSED_ON and received.si_code <= 0:
            os.kill(child, received.si_signo)
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == child:
                code = os.waitstatus_to_exitcode(reaped[1])
                sys.exit(code if code >= 0 else 128 - code)
