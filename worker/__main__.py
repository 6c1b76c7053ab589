"""Started in the slot's folder, as `python -m squall.worker LISTENER_FD [tethered]`."""

import errno
import gc
import logging
import os
import socket
import sys

from squall.cluster.host.processes import LOG_FORMAT, allow_many_files
from squall.stream.errors import SquallError
from squall.worker.worker import serve


def main() -> int:
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    allow_many_files()
    # Tuples in flight are many small containers without cycles: frequent collection only costs.
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        serve(socket.socket(fileno=int(sys.argv[1])), "tethered" in sys.argv)
    except SquallError as error:
        logging.error("%s", error)
        return 1
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            logging.error("The worker cannot start: %s", error)
        else:
            logging.exception("The worker has crashed")
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # nng's exit handler can deadlock
