"""The monitor and the console, in processes that start quickly: forked from one that has imported torch."""

import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import yaml

from layerwatch.connectors.kafka.interface import PollLimits, Record, Rewound
from layerwatch.connectors.kafka.transport import KafkaTransport
from layerwatch.review.export import selected
from layerwatch.review.queue import Selection
from layerwatch.review.store import Store
from scripts.local_kafka import free_port
from tests.support.reviews import Api
from tests.support.services import Endpoints, get

POLLED_AHEAD, REWOUND = "polls with a batch in hand", "rewinds in such a poll"
_BATCH_SECONDS = 0.15  # so that a burst outlasts a rebalance

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        __name__,
        "layerwatch.cli.app",
        "layerwatch.monitor.scorer.loop",
        "transformers.models.bert.modeling_bert",
    ]
)


class Replica(Endpoints):
    _command: tuple[str, ...] = ("run",)

    def __init__(self, config: dict, stem: Path, overlaps: bool = False) -> None:
        """With `overlaps`, Kafka's work goes on beside the model's, as it does for a fast model."""
        self._config, self._path, self._overlaps = config, stem.with_suffix(".yaml"), overlaps
        self.log = stem.with_suffix(".log")
        self.start()

    def start(self, *flags: str) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self._path.write_text(yaml.safe_dump(self._config | {"metrics": {"listen": self.address}}))
        arguments = [*self._command, "--config", str(self._path), *flags]
        self.process = _PROCESSES.Process(
            target=_run, args=(arguments, self.log, self._overlaps), daemon=True
        )
        self.process.start()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def freeze(self) -> None:
        os.kill(self.process.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.kill(self.process.pid, signal.SIGCONT)

    def stop(self) -> int | None:
        self.process.terminate()
        self.process.join(60)
        return self.process.exitcode

    def times_logged(self, words: str) -> int:
        return self.log.read_text(errors="replace").count(words)

    @property
    def scored(self) -> float:
        return self.metric("messages_scored_total")

    @property
    def is_watcher(self) -> bool:
        return bool(self.metric("watcher_active"))


class Console(Replica):
    _command = ("review", "serve")

    def __init__(self, config: dict, stem: Path) -> None:
        self._store, listen = stem.with_suffix(".db"), f"127.0.0.1:{free_port()}"
        self._api = Api(f"http://{listen}")
        super().__init__(config | {"review": {"listen": listen, "store": str(self._store)}}, stem)

    def flags(self) -> Counter:
        """How often it has taken each text."""
        if not get(self._api.url)[0]:  # its store may not be there yet
            return Counter()
        with closing(Store(self._store)) as store:
            return Counter({item["text"]: item["count"] for item in selected(store, Selection(kind="flags"))})

    def losses(self) -> list[dict]:
        return self._api.get("overview")["losses"]


def _always_overlap() -> None:
    """On shared cores no model is fast enough for it. The log tells how often it was at stake."""
    from layerwatch.monitor.scorer import pace

    pace._FAST_BATCHES, poll = 0, KafkaTransport.poll

    def logged_poll(transport: KafkaTransport, limits: PollLimits, ahead: bool = False) -> list[Record]:
        if ahead:
            print(POLLED_AHEAD, file=sys.stderr)
            time.sleep(_BATCH_SECONDS)
        try:
            return poll(transport, limits, ahead)
        except Rewound:
            print(REWOUND, file=sys.stderr)
            raise

    KafkaTransport.poll = logged_poll


def _run(arguments: list[str], log: Path, overlaps: bool) -> None:
    import torch

    from layerwatch.cli.app import main

    with log.open("ab") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
    torch.set_num_threads(1)  # the replicas share the cores
    if overlaps:
        _always_overlap()
    sys.argv = ["layerwatch", *arguments]
    main()
