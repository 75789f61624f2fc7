"""Kills replicas, restarts Apache Kafka and recreates topics under load, then checks every input id
against the outputs and the console.

The incidents must be those that `replay` gives. With --backlog, the messages are an hour's backlog instead,
on 1 and 6 partitions, for 1 and 3 replicas, with one kill.

Exits 1 if a check fails. Needs Linux, Java and Maven, and downloads no model.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.chaos.audit import (
    OUTPUTS,
    audit,
    audit_console,
    audit_losses,
    published_counts,
    window_counts,
)
from benchmarks.chaos.backlog import backlog
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.recreations import Recreations
from benchmarks.chaos.replicas import POLLED_AHEAD, REWOUND, Console, Replica
from benchmarks.chaos.traffic import Traffic
from scripts.local_kafka import LocalKafka
from tests.support.models import tiny_profile
from tests.support.services import Topics

_WINDOW_MS = 5_000
_TIMEOUTS = {"session.timeout.ms": 4_000, "heartbeat.interval.ms": 300, "transaction.timeout.ms": 6_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delivery", choices=["at_least_once", "exactly_once"], default="at_least_once")
    parser.add_argument("--client", choices=["confluent-kafka", "kafka-python"], default="confluent-kafka")
    counts = {"messages": 100_000, "replicas": 3, "kills": 20, "handovers": 4, "freezes": 1, "restarts": 2}
    for name, usual in counts.items():
        parser.add_argument(f"--{name}", type=int, default=usual, help=f"default {usual}")
    parser.add_argument(
        "--recreations",
        type=int,
        default=2,
        help="of the input, scores and review topics, every other one with its reader away; default 2",
    )
    parser.add_argument("--backlog", action="store_true", help="ignores the numbers of replicas and faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder, in which the logs and Kafka's data stay")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        results = (run_backlogs if arguments.backlog else run)(arguments, folder.absolute(), stack)
    for passed, finding in results:
        print("ok  " if passed else "FAIL", finding)
    sys.exit(not all(passed for passed, _ in results))


def config_of(topics: Topics, arguments: argparse.Namespace, folder: Path, window: dict) -> dict:
    return topics.config(
        folder / "profile",
        {"client": arguments.client, "options": _TIMEOUTS | {"reconnect.backoff.max.ms": 500}},
        delivery=arguments.delivery,
        batch={"max_messages": 64},
        cache={"max_texts": 0},
        window=window,
        drift={"repeat_horizon": 0},
    )


def run_backlogs(arguments: argparse.Namespace, folder: Path, stack: ExitStack) -> list[tuple[bool, str]]:
    broker, profile, results = stack.enter_context(LocalKafka(folder / "kafka")), tiny_profile(folder), []
    for partitions, replicas in product((1, 6), (1, 3)):
        print(case := f"partitions: {partitions}, replicas: {replicas}", flush=True)
        topics = Topics(broker.address, partitions)
        config = config_of(topics, arguments, folder, window={})
        checks = backlog(topics, profile, config, folder, arguments.messages, replicas)
        results += [(passed, f"{case}, {finding}") for passed, finding in checks]
    return results


def run(arguments: argparse.Namespace, folder: Path, stack: ExitStack) -> list[tuple[bool, str]]:
    broker = stack.enter_context(LocalKafka(folder / "kafka"))
    topics = Topics(broker.address, partitions=2 * arguments.replicas)
    traffic = Traffic(topics, tiny_profile(folder), arguments.messages, arguments.seed)
    config = config_of(topics, arguments, folder, window={"seconds": _WINDOW_MS // 1000})
    replicas = [Replica(config, folder / f"replica-{n}", overlaps=True) for n in range(arguments.replicas)]
    console = Console(config, folder / "console")
    for process in (*replicas, console):
        stack.callback(process.kill)
    faults = Faults(broker, topics, replicas, traffic, arguments.seed)
    plan = [faults.kill] * arguments.kills + [faults.freeze] * arguments.freezes
    plan += [faults.restart] * arguments.restarts + [faults.hand_over] * arguments.handovers
    recreations = Recreations(topics, faults, replicas, console, traffic, _WINDOW_MS)
    for recreate in (recreations.input, recreations.scores, recreations.review):
        plan += [partial(recreate, away=turn % 2 == 0) for turn in range(arguments.recreations)]
    random.Random(arguments.seed).shuffle(plan)

    started = time.monotonic()
    for fault in plan:
        done = fault(arguments.messages // (len(plan) + 1))
        print(f"{time.monotonic() - started:4.0f} s, {len(traffic.sent):7,} sent: {done}", flush=True)
    faults.wait(faults.steady)
    traffic.send(arguments.messages - len(traffic.sent))
    due = window_counts(traffic.sent, _WINDOW_MS)
    with suppress(AssertionError):  # the audit says what is missing
        faults.wait(lambda: faults.caught_up() and published_counts(topics.read(".windows")) >= due)
        faults.wait(recreations.console_has_all)
    watchers = sum(replica.is_watcher for replica in replicas)
    in_console = [
        audit_console(traffic.flags(), console.flags()),
        audit_losses(recreations.topics, console.losses()),
    ]
    statuses = [process.stop() for process in (*replicas, console)]
    for words in (POLLED_AHEAD, REWOUND):
        print(f"{words}: {sum(replica.times_logged(words) for replica in replicas):,}")

    outputs = {name: recreations.deleted[name] + topics.read(f".{name}") for name in OUTPUTS}
    return [
        *audit(
            traffic.sent, outputs, _WINDOW_MS, arguments.delivery == "exactly_once", traffic.replayed(config)
        ),
        *in_console,
        (watchers == 1, f"watchers at the end: {watchers}"),
        (set(statuses) == {0}, f"exit statuses after SIGTERM: {statuses}"),
    ]


if __name__ == "__main__":
    main()
