"""A small disk in memory, to fill."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from itertools import count


class SmallDisk:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        options = "size=16m,nr_inodes=1000"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextmanager
    def full(self, of_inodes=True):
        """Of blocks, and of inodes too, because only that keeps tmpfs from making a folder."""
        assert self.path.is_mount()
        ballast = self.path / "ballast"
        ballast.mkdir()
        with suppress(OSError), (ballast / "blocks").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
        with suppress(OSError):
            for number in count() if of_inodes else ():
                (ballast / str(number)).touch()
        try:
            yield
        finally:
            shutil.rmtree(ballast)
