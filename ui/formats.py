"""Formats numbers and times for people to read."""

from datetime import UTC, datetime

from squall.cluster.host.log_query import LogLine

NOTHING = "\N{EN DASH}"


def log_line(line: LogLine, in_full: bool) -> str:
    """Format a line in this host's time zone. `in_full` adds the date and the host."""
    date, clock = datetime.fromtimestamp(line.time).isoformat(" ", "milliseconds").split()
    start = f"{date} {clock} {line.location}" if in_full else clock
    return f"{start} {line.source} {line.label} {line.text}{cut_mark(line)}"


def cut_mark(line: LogLine) -> str:
    return f" [... {line.cut:,} more bytes]" if line.cut else ""


def uptime(seconds: float) -> str:
    """Format a duration as Storm does: `1h 2m 3s`."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [f"{days}d", f"{hours}h", f"{minutes}m", f"{seconds}s"]
    return " ".join(parts[0 if days else 1 if hours else 2 if minutes else 3 :])


def instant(seconds: float) -> str:
    """Format a Unix time in UTC. An event's time is whatever its record says."""
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return f"{seconds:.0f} s from 1970"


def count(value: float) -> str:
    return f"{value:,.0f}"


def exact(value: float) -> str:
    """Format a number with all its digits."""
    return f"{value:,}".removesuffix(".0").replace("nan", "NaN").replace("inf", "Infinity")


def rate(value: float) -> str:
    return f"{value:.2g}" if abs(value) < 10 else count(value)


def brief(value: float) -> str:
    """Format a number in about five characters, such as `12.3k`."""
    for size, suffix in (1e6, "M"), (1e3, "k"):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return rate(value)


def share(value: float) -> str:
    return "<1%" if 0 < value < 0.005 else f"{value:.0%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    return f"{rate(seconds * 1000)} ms" if seconds < 1 else f"{rate(seconds)} s"


def some(number: int, noun: str) -> str:
    """Format a count with its noun, such as `1 task` or `2 tasks`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def millis(value: float) -> str:
    return duration(value / 1000 if value else None)
