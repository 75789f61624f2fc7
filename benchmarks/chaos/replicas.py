"""`layerwatch run` in processes that start quickly: each is forked from one that has imported torch."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import yaml

from scripts.local_kafka import free_port
from tests.support.services import Endpoints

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
    def __init__(self, config: dict, stem: Path) -> None:
        self._config, self._path = config, stem.with_suffix(".yaml")
        self.log = stem.with_suffix(".log")
        self.start()

    def start(self) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self._path.write_text(yaml.safe_dump(self._config | {"metrics": {"listen": self.address}}))
        self.process = _PROCESSES.Process(target=_run, args=(self._path, self.log), daemon=True)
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

    @property
    def scored(self) -> float:
        return self.metric("messages_scored_total")

    @property
    def is_watcher(self) -> bool:
        return bool(self.metric("watcher_active"))


def _run(config: Path, log: Path) -> None:
    import torch

    from layerwatch.cli.app import main

    with log.open("ab") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
    torch.set_num_threads(1)  # the replicas share the cores
    sys.argv = ["layerwatch", "run", "--config", str(config)]
    main()
