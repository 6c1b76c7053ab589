"""Removes the logs of topologies that left this host long ago."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from squall.cluster.host.files import artifacts_dir, file_name


def remove_old_logs(log_path: Path, running_ids: Iterable[str], older_than: float) -> None:
    in_use = set(map(file_name, running_ids))
    for folder in artifacts_dir(log_path).glob("*"):
        with suppress(OSError):  # another supervisor may share the folder
            changed_at = (path.stat().st_mtime for path in [folder, *folder.rglob("*")])
            if folder.name not in in_use and max(changed_at) < older_than:
                shutil.rmtree(folder)
