"""`layerwatch run --role watcher` on a backlog in Apache Kafka, beside the watcher of an older checkout."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import numpy as np
from confluent_kafka import Producer

from benchmarks.drift.pools import Pool
from benchmarks.drift.trial import Trial
from layerwatch.batches import batches
from layerwatch.monitor.records.columns import Columns
from layerwatch.text import digest
from scripts.local_kafka import LocalKafka
from tests.support.services import Endpoints, Topics, eventually, monitor_process

_BATCH = 256  # messages that a scorer takes at once, from all partitions
_SLOW_PART = 30  # slow traffic has one in this many of the messages, since the surge test weighs them all
_BASELINE_MS = 60_000
_PATIENT = {"transaction.timeout.ms": 900_000}


class Traffic(NamedTuple):
    partitions: int
    segments: int
    rate: int  # messages a second of event time


class Run(NamedTuple):
    rate: float  # messages a second
    cpu: float  # seconds a message
    megabytes: list[int]  # after each fifth
    alerts: list[dict]


def speed(pool: Pool, messages: int, older: Path | None) -> Iterator[tuple]:
    """The `older` checkout's watcher gets the same messages, in records of schema 1."""
    compared = ("older: messages/s", "older: CPU µs", "ratio of messages/s", "ratio by CPU", "same alerts")
    yield (
        *("input partitions", "segments", "traffic's messages/s", "messages/s", "CPU µs a message"),
        *("MB after each fifth", "incidents", *(compared if older else ())),
    )
    start = int(time.time() - messages / 100) * 1000
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder)) as kafka:
        for traffic in (Traffic(1, 0, 1000), Traffic(1, 20, 1000), Traffic(6, 20, 1000), Traffic(1, 0, 5)):
            count = messages if traffic.rate > 10 else messages // _SLOW_PART
            records = scores_records(Trial(pool, 0), count, traffic, start)
            new = _watch(kafka.address, Path(folder), records, count)
            incidents = sum(alert.get("state") == "opened" for alert in new.alerts)
            row = *traffic, f"{new.rate:,.0f}", f"{new.cpu * 1e6:.1f}", str(new.megabytes)[1:-1], incidents
            if older:
                records = map(as_schema_1, scores_records(Trial(pool, 0), count, traffic, start))
                with contextlib.chdir(older), patch.dict(os.environ, PYTHONPATH=str(Path.cwd())):
                    old = _watch(kafka.address, Path(folder), records, count)
                ratios = f"{new.rate / old.rate:.1f}", f"{old.cpu / new.cpu:.1f}"
                row = *row, f"{old.rate:,.0f}", f"{old.cpu * 1e6:.1f}", *ratios, new.alerts == old.alerts
            yield row


def scores_records(trial: Trial, messages: int, traffic: Traffic, start: int) -> Iterator[dict]:
    """Distinct texts. In two of ten equal parts, a fifth of them are OOD. A progress record comes last."""
    verdicts, partitions = trial.columns(np.arange(len(trial.pool.texts))), traffic.partitions
    verdicts.embedding = [e if f else None for e, f in zip(verdicts.embedding, verdicts.flagged, strict=True)]
    rows = np.concatenate([trial.mixed(-(-messages // 10), 0.2 * (part in (2, 6))) for part in range(10)])
    heading, baseline_due = {"monitor": "test", "topic": "in", "partitions": partitions}, start
    for first in range(0, messages, _BATCH):
        batch = np.arange(first, min(first + _BATCH, messages))
        heading["sent"] = start + int(batch[-1]) * 1000 // traffic.rate
        for lead in range(min(partitions, len(batch))):
            places = batch[lead::partitions]
            columns = verdicts.take(rows[places].tolist())
            columns.offset = (places // partitions).tolist()
            columns.time = (start + places * 1000 // traffic.rate).tolist()
            columns.snippet = [f"{text} {at}" for text, at in zip(columns.snippet, places, strict=True)]
            columns.hash = [digest(text).hex() for text in columns.snippet]
            if traffic.segments:
                columns.segment = [f"tenant-{number}" for number in (places % traffic.segments).tolist()]
            record = heading | {"schema": 2, "type": "scores", "profile": "profile", "columns": columns}
            record |= {"partition": int(places[0]) % partitions}
            record |= {"first": columns.offset[0], "last": columns.offset[-1]}
            record |= {"first_timestamp": columns.time[0], "newest_timestamp": columns.time[-1]}
            if heading["sent"] >= baseline_due:
                record["baseline"], baseline_due = trial.baseline, heading["sent"] + _BASELINE_MS
            yield record
    heading["sent"] += 10_000
    yield heading | {"schema": 1, "type": "progress", "idle": list(range(partitions)), "busy": []}


def as_schema_1(record: dict) -> dict:
    columns: Columns | None = record.pop("columns", None)
    return record if columns is None else record | {"schema": 1, "messages": columns.rows()}


def _watch(address: str, folder: Path, records: Iterator[dict], messages: int) -> Run:
    """An open transaction hides the backlog from the running watcher until all of it is there."""
    topics = Topics(address, partitions=1)
    topics.create(".scores", partitions=1)
    gate = Producer(
        {"bootstrap.servers": address, "log_level": 0, "transactional.id": topics.input} | _PATIENT
    )
    with monitor_process(topics.config("unused", window={}), folder, "--role", "watcher") as monitor:
        gate.init_transactions()
        gate.begin_transaction()
        gate.produce(f"{topics.input}.scores", b"")
        gate.flush()
        for values in batches(map(msgspec.json.encode, records), 100):
            topics.send(values, partition=0, suffix=".scores")
        eventually(lambda: monitor.metric("watcher_active"))
        samples = [_sample(monitor)]
        gate.abort_transaction()
        while (done := samples[-1][1]) < messages:
            left = (samples[-1][0] - samples[0][0]) * (messages - done) / max(1, done)
            time.sleep(min(max(left / 2, 0.05), 1))  # each look costs the watcher time
            samples.append(_sample(monitor))
    seconds, counts, cpu, memory = np.transpose(samples)
    fifths = np.interp(np.arange(1, 6) * messages / 5, counts, memory) / 1e6
    alerts = topics.read(".alerts")
    return Run(messages / np.ptp(seconds), np.ptp(cpu) / messages, fifths.astype(int).tolist(), alerts)


def _sample(monitor: Endpoints) -> tuple[float, ...]:
    """The time, the messages tested, CPU seconds and resident bytes."""
    lines = (line.rpartition(" ") for line in monitor.get("/metrics")[1].splitlines())
    values = {name.partition("{")[0]: value for name, _, value in lines}
    names = "layerwatch_drift_tested_total", "process_cpu_seconds_total", "process_resident_memory_bytes"
    return time.perf_counter(), *(float(values[name]) for name in names)
