"""Where the HTTP app finds its settings."""

from squall.cluster.gunicorn_process import CONF_VARIABLE

__all__ = ["CONF_VARIABLE"]
