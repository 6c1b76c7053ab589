"""A worker's checkpoint storage, which answers requests on standard input until that closes."""

import os
import sys
from typing import Any

from squall.checkpoints.messages import StorageRequest
from squall.cluster.host.pipes import read_pipe
from squall.cluster.host.state_location import StorageSetup
from squall.cluster.net.frames import Frames, frame
from squall.state.checkpoints.storage import Storage


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that a library prints can pass for a reply
    frames: Frames[Any] = Frames(StorageSetup | StorageRequest, sys.maxsize)
    while data := read_pipe(0):
        for message in frames.feed(data):
            if isinstance(message, StorageSetup):
                storage = Storage(message)
            else:
                replies.write(frame(storage.answer(message)))
                replies.flush()


if __name__ == "__main__":
    main()
