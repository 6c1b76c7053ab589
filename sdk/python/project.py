"""Where a project's modules are found, the same for the submitter and for every task."""

import sys
from pathlib import Path


def import_from(folder: str | Path) -> None:
    root = Path(folder).absolute()
    sys.path[:0] = [str(each) for each in (root, root / "src") if each.is_dir()]
