"""A command starts quickly, because it loads only what it needs."""

import subprocess
import sys

# No Nimbus answers on a port that is bound and not listened on, so the command ends there.
LIST = """
import atexit, socket, sys
from squall.cli.main import main
atexit.register(lambda: print(*sys.modules))
unused = socket.socket()
unused.bind(("127.0.0.1", 0))
sys.argv[1:] = "list", "-c", f"nimbus.seeds=['127.0.0.1:{unused.getsockname()[1]}']"
main()
"""
SLOW = {"asyncio", "cryptography", "kazoo", "psutil", "pydantic", "rich", "sqlite3", "squall.sdk"}


def test_list_loads_no_slow_library():
    done = subprocess.run([sys.executable, "-c", LIST], capture_output=True, text=True)
    assert "No Nimbus answers" in done.stderr
    assert "thriftpy2" in done.stdout.split() and not SLOW & set(done.stdout.split())
