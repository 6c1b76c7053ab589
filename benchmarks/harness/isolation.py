"""Keep Storm, which listens on every interface with no authentication, off the network."""

import os
import shutil
import subprocess
import sys

import psutil

# The second form works without root, if the kernel allows user namespaces.
UNSHARE = (["unshare", "--net"], ["unshare", "--map-root-user", "--net"])
WITH_LOOPBACK = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]


def isolate() -> bool:
    """Restart this program with loopback as its only network, and return True once that is so.

    Return False if this machine does not allow it.
    """
    if [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]:
        return True
    if shutil.which("unshare"):
        for unshare in UNSHARE:
            prefix = [*unshare, *WITH_LOOPBACK]
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                os.execvp(prefix[0], [*prefix, sys.executable, *sys.orig_argv[1:]])
    return False
