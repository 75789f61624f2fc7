"""`layerwatch run --role watcher` on a backlog in Apache Kafka, beside a consumer that only parses it."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.drift.pools import Pool
from benchmarks.drift.trial import Trial
from layerwatch.connectors.kafka.interface import ConsumerLag, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.scorer.outputs import RecordWriter
from scripts.local_kafka import LocalKafka
from tests.support.services import Topics, eventually, monitor_process

_BATCH = 256
_TRAFFIC_RATE = 1_000  # messages a second of event time


def speed(pool: Pool, messages: int) -> Iterator[tuple]:
    yield (
        "input partitions",
        "segments",
        "messages/s",
        "ratio to parsing alone",
        "MB after each fifth",
        "incidents",
        "checkpoint, kB",
    )
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder)) as kafka:
        for partitions, segments in ((1, 0), (1, 20), (6, 20)):
            topics = Topics(kafka.address, partitions=1)
            config = topics.config("unused", window={})
            records = _fill(topics, Settings(**config), Trial(pool, 0), messages, segments, partitions)
            parsing = messages / _parse_only(topics, records)
            times, counts, memory = _watch(config, Path(folder), messages)
            rate = (counts[-1] - counts[0]) / (times[-1] - times[0])
            fifths = np.interp(np.arange(1, 6) * messages / 5, counts, memory) / 1e6
            incidents = sum(record.get("state") == "opened" for record in topics.read(".alerts"))
            size = max(len(message.value()) for message in topics.raw(".state")) // 1000
            yield (
                partitions,
                segments,
                f"{rate:,.0f}",
                f"{rate / parsing:.2f}",
                ", ".join(f"{mb:.0f}" for mb in fifths),
                incidents,
                size,
            )


def _fill(
    topics: Topics, settings: Settings, trial: Trial, messages: int, segments: int, partitions: int
) -> int:
    """Distinct texts. In two of ten equal parts, a fifth of them are OOD."""
    pool, writer = trial.pool, RecordWriter(settings, "profile", trial.baseline)
    verdicts = [
        Verdict(
            e["score"], p, e["flagged"], e["prediction"], e["confidence"], e["layers"], (), e["embedding"]
        )
        for e, p in zip(trial.entries(np.arange(len(pool.texts))), trial.p_values.tolist(), strict=True)
    ]
    rows = np.concatenate([trial.mixed(-(-messages // 10), 0.2 * (part in (2, 6))) for part in range(10)])
    topics.create(".scores", partitions=1)
    start, sent = int(time.time() * 1000) - messages * 1000 // _TRAFFIC_RATE, 0
    for first in range(0, messages, 100 * _BATCH):
        values = []
        for offset in range(first, min(first + 100 * _BATCH, messages), _BATCH):
            chosen = rows[offset : min(offset + _BATCH, messages)].tolist()
            batch = [
                Message(
                    Record(
                        topics.input,
                        at % partitions,
                        at // partitions,
                        start + at * 1000 // _TRAFFIC_RATE,
                        b"",
                    ),
                    None,
                    f"{pool.texts[row]} {at}",
                    f"tenant-{at % segments}" if segments else None,
                )
                for at, row in enumerate(chosen, offset)
            ]
            records = [message.record for message in batch]
            outputs = writer.scores(
                records, batch, [verdicts[row] for row in chosen], partitions, records[-1].timestamp
            )
            values += [output.value for output in outputs]
        sent += len(topics.send(values, partition=0, suffix=".scores"))
    idle = ConsumerLag(partitions, dict.fromkeys(range(partitions), 0), 0)  # or the last few would be held
    last = writer.progress(idle, start + messages * 1000 // _TRAFFIC_RATE + 10_000)
    return sent + len(topics.send([last.value], partition=0, suffix=".scores"))


def _parse_only(topics: Topics, records: int) -> float:
    consumer = topics.cluster.consumer("baseline")
    consumer.assign([TopicPartition(f"{topics.input}.scores", 0, OFFSET_BEGINNING)])
    started = None
    while records:
        if (message := consumer.poll(30)).error() is None:
            started = started or time.perf_counter()
            orjson.loads(message.value())
            records -= 1
    seconds = time.perf_counter() - started
    consumer.close()
    return seconds


def _watch(config: dict, folder: Path, messages: int) -> np.ndarray:
    """Times, messages counted and resident bytes, from its first batch to its last."""
    samples = []
    with monitor_process(config, folder, "--role", "watcher") as monitor:
        eventually(lambda: monitor.metric("drift_tested_total"))
        while not samples or samples[-1][1] < messages:
            time.sleep(0.5 * bool(samples))
            lines = (line.rpartition(" ") for line in monitor.get("/metrics")[1].splitlines())
            values = {name.partition("{")[0]: value for name, _, value in lines}
            counted = values["layerwatch_drift_tested_total"], values["process_resident_memory_bytes"]
            samples.append((time.perf_counter(), *map(float, counted)))
    return np.transpose(samples)
