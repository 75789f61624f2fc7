"""A time limit on a client's call that has none, or does not keep its own."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread

from layerwatch.connectors.kafka.client import KafkaFailure


def in_time(call: Callable[[], object], seconds: float) -> None:
    """Raises what `call` raises, or KafkaFailure. The call may still be running, so drop its client."""
    result: Future[object] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        result.exception(seconds)
    except TimeoutError:
        raise KafkaFailure("Kafka did not answer in time") from None
    result.result()
