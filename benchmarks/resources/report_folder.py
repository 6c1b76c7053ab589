"""A folder through which the components and the harness talk, outside the system under test."""

import json
import os
import time
from pathlib import Path
from typing import Any

CONF_KEY = "benchmark.report.folder"

Report = dict[str, Any]


class ReportFolder:
    """Holds each component's latest report as a JSON file, and a flag that pauses the spout."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._pause_flag = self.folder / "pause"

    def publish(self, component: str, **fields: object) -> None:
        """Replace a component's report, atomically. The monotonic clock is machine-wide."""
        draft = self.folder / f"{component}.draft"
        draft.write_text(json.dumps({"pid": os.getpid(), "time": time.monotonic(), **fields}))
        draft.replace(self.folder / f"{component}.json")

    def read(self, component: str) -> Report:
        """Return a component's latest report, which is empty until it has published one."""
        try:
            report: Report = json.loads((self.folder / f"{component}.json").read_text())
        except FileNotFoundError:
            return {}
        return report

    def pause(self) -> None:
        """Ask the spout to emit no more."""
        self._pause_flag.touch()

    def resume(self) -> None:
        self._pause_flag.unlink()

    def is_paused(self) -> bool:
        return self._pause_flag.exists()
