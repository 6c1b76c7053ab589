"""Numbers and times, as people read them."""

from datetime import datetime

NOTHING = "\N{EN DASH}"


def clock(epoch: float, dated: bool = False) -> str:
    """In this host's time zone."""
    moment = datetime.fromtimestamp(epoch).isoformat(" ", "milliseconds")
    return moment if dated else moment.partition(" ")[2]


def uptime(seconds: float) -> str:
    """As Storm writes it: `1h 2m 3s`."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [f"{days}d", f"{hours}h", f"{minutes}m", f"{seconds}s"]
    return " ".join(parts[0 if days else 1 if hours else 2 if minutes else 3 :])


def count(value: float) -> str:
    return f"{value:,.0f}"


def rate(value: float) -> str:
    return f"{value:.2g}" if abs(value) < 10 else count(value)


def brief(value: float) -> str:
    """In five characters or so."""
    for size, suffix in (1e6, "M"), (1e3, "k"):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return rate(value)


def share(value: float) -> str:
    return f"{value:.0%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    return f"{rate(seconds * 1000)} ms" if seconds < 1 else f"{rate(seconds)} s"
