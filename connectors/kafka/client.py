"""Opens librdkafka's clients, and reports their errors as the component's own."""

import time
from collections.abc import Callable
from typing import Any

from squall.connectors.kafka.options import Settings
from squall.sdk.component import Component
from squall.sdk.options import OptionError, import_extra
from squall.stream.errors import SquallError

_REPEAT_SECS = 10  # before the same kind of error is reported again


class FatalKafkaError(SquallError):
    pass


class Clients:
    def __init__(self, component: Component) -> None:
        self.kafka: Any = import_extra("confluent_kafka", "kafka")
        self._component = component
        self._reported_at: dict[object, float] = {}

    def consumer(self, settings: Settings) -> Any:
        return self._open(self.kafka.Consumer, settings)

    def producer(self, settings: Settings) -> Any:
        return self._open(self.kafka.Producer, settings)

    def admin(self, settings: Settings) -> Any:
        return self._open(import_extra("confluent_kafka.admin", "kafka").AdminClient, settings)

    def _open(self, kind: Callable[[Settings], Any], settings: Settings) -> Any:
        try:
            return kind({**settings, "error_cb": self.on_error})
        except self.kafka.KafkaException as error:
            raise OptionError(f"the client refuses its properties: {error.args[0].str()}") from None

    def on_error(self, error: Any) -> None:
        """Raise a fatal error. The client recovers from any other by itself."""
        if error.fatal():
            raise FatalKafkaError(f"The client cannot go on: {error.str()}")
        self.report(error.str(), kind=error.code())

    def report(self, text: str, kind: object = None) -> None:
        """Report an error, unless one of its `kind` (by default, its text) was just reported."""
        now, kind = time.monotonic(), kind or text
        if now >= self._reported_at.get(kind, -_REPEAT_SECS) + _REPEAT_SECS:
            recent = {k: at for k, at in list(self._reported_at.items()) if now - at < _REPEAT_SECS}
            self._reported_at = recent | {kind: now}
            self._component.runtime_context.error(f"Kafka: {text}")
