"""`layerwatch run`, scorer and watcher, on Apache Kafka. A message is done when its scores record is read."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.common import peak_memory
from benchmarks.speed.subjects import Subject
from tests.support.services import Topics, eventually, monitor_process

_LOAD_SECONDS = 15


def through_kafka(subject: Subject, rounds: int, kafka: str, folder: Path) -> Iterator[tuple]:
    """At int8, on sst2: the rate at which a backlog drains, and the latency at half of that rate."""
    yield "messages/s", "p50 at half load, ms", "p99", "p99 of each round", "peak GB", "bytes a verdict"
    messages = subject.messages("sst2")
    with closing(_Monitor(kafka, subject.profile("int8"), folder)) as monitor:
        monitor.rate(messages[:64])
        rate = np.median([monitor.rate(3 * messages) for _ in range(rounds)])
        size = monitor.bytes_read / monitor.verdicts_read
        taken = 1000 * np.array([monitor.latencies(messages, rate) for _ in range(rounds)])
        p50, p99 = np.quantile(taken, [0.5, 0.99])
        each = ", ".join(f"{ms:.0f}" for ms in np.quantile(taken, 0.99, axis=1))
        peak = monitor.peak_memory() / 1e9
        yield f"{rate:.1f}", f"{p50:,.0f}", f"{p99:,.0f}", each, f"{peak:.2f}", f"{size:.0f}"


class _Monitor:
    def __init__(self, address: str, profile: Path, folder: Path) -> None:
        self._topics, self._stack = Topics(address), ExitStack()
        config = self._topics.config(profile, kafka={"options": {}}, window={}, cache={"max_texts": 0})
        self._monitor = self._stack.enter_context(monitor_process(config, folder))
        eventually(self._monitor.ready, 300)
        self._scores = self._stack.enter_context(closing(self._topics.cluster.consumer("benchmark")))
        self._scores.assign([TopicPartition(f"{self._topics.input}.scores", 0, OFFSET_BEGINNING)])
        self._producer = self._topics.cluster.producer()
        self.bytes_read = self.verdicts_read = 0

    def rate(self, messages: list[str]) -> float:
        started = time.perf_counter()
        self._topics.send(messages)
        self._await(len(messages))
        return len(messages) / (time.perf_counter() - started)

    def latencies(self, messages: list[str], rate: float) -> list[float]:
        """With Poisson arrivals at half of `rate`."""
        count = max(30, round(_LOAD_SECONDS * rate / 2))
        times = time.monotonic() + np.random.default_rng(0).exponential(2 / rate, count).cumsum()
        with ThreadPoolExecutor(1) as thread:
            taken = thread.submit(self._await, count)
            for at, text in zip(times, islice(cycle(messages), count), strict=True):
                time.sleep(max(0, at - time.monotonic()))
                self._producer.produce(self._topics.input, orjson.dumps({"text": text}))
            self._producer.flush(60)
            return taken.result()

    def peak_memory(self) -> int:
        return peak_memory(self._monitor.process.pid)

    def close(self) -> None:
        self._stack.close()

    def _await(self, count: int) -> list[float]:
        taken: list[float] = []
        while len(taken) < count:
            assert self._monitor.process.poll() is None, self._monitor.log.read_text()
            if (record := self._scores.poll(5)) is not None and record.error() is None:
                now = time.time()
                self.bytes_read += len(record.value())
                taken += [
                    now - at / 1000 for at in orjson.loads(record.value()).get("columns", {}).get("time", ())
                ]
        self.verdicts_read += len(taken)
        return taken
