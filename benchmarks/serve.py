"""python -m benchmarks.serve compares `layerwatch serve` with `layerwatch.score`, in turns on the same texts.

Each client sends one text a request, and the next as soon as it has its answer. The clients share the cores.
The verdict cache is off, so a text that is repeated costs as much again.
"""

import argparse
import asyncio
import gc
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import orjson
import torch
import transformers
import yaml

import layerwatch
from benchmarks.common import print_table
from benchmarks.speed.__main__ import processor
from benchmarks.speed.subjects import DISTILBERT, PRECISIONS, SETS
from scripts.local_kafka import free_port
from tests.support.services import Endpoints, eventually, process


async def ask(port: int, texts: list[str], clients: int) -> tuple[list[dict], list[float]]:
    """Each text's verdict, and the seconds that it took."""
    verdicts, seconds, unsent = [{}] * len(texts), [0.0] * len(texts), enumerate(texts)
    head = b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, text in unsent:
            started, body = time.perf_counter(), orjson.dumps({"texts": [text]})
            writer.write(b"%s%d\r\n\r\n%s" % (head, len(body), body))
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            (verdicts[index],) = orjson.loads(await reader.readexactly(int(length)))["verdicts"]
            seconds[index] = time.perf_counter() - started
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return verdicts, seconds


def measure(folder: Path, texts: list[str], clients: int, rounds: int, scratch: Path) -> tuple:
    port, config, log = free_port(), scratch / "config.yaml", scratch / "log"
    settings = {"profile": str(folder), "cache": {"max_texts": 0}, "serve": {"listen": f"127.0.0.1:{port}"}}
    config.write_text(yaml.safe_dump(settings))
    with process([sys.executable, "-m", "layerwatch", "serve", "--config", config], log) as server:
        profile = layerwatch.Profile.load(folder)
        endpoints = Endpoints({"metrics": settings["serve"]})
        eventually(lambda: endpoints.ready() or server.poll(), 600)
        assert server.poll() is None, log.read_text()
        layerwatch.score(profile, texts[: 4 * clients])
        asyncio.run(ask(port, texts[: 4 * clients], clients))
        _, alone = asyncio.run(ask(port, texts[:20], 1))
        batches = endpoints.metric("batch_messages_count")
        taken, latencies, differing, furthest = [], [], 0, 0.0
        for _ in range(rounds):
            started = time.perf_counter()
            expected = layerwatch.score(profile, texts)
            between = time.perf_counter()
            verdicts, seconds = asyncio.run(ask(port, texts, clients))
            taken.append((between - started, time.perf_counter() - between))
            latencies += seconds
            for ours, theirs in zip(verdicts, expected, strict=True):
                differing += (ours["flagged"], ours["prediction"]) != (theirs.flagged, theirs.prediction)
                furthest = max(furthest, abs(ours["score"] - theirs.score))
        batches = endpoints.metric("batch_messages_count") - batches
    rates = len(texts) / np.array(taken)
    ratios = rates[:, 1] / rates[:, 0]
    return (
        *(f"{rate:.1f}" for rate in np.median(rates, axis=0)),
        f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
        f"{rounds * len(texts) / batches:.1f}",
        *(f"{1000 * each:.0f}" for each in (np.median(alone), *np.quantile(latencies, [0.5, 0.99]))),
        f"{differing} of {rounds * len(texts)}",
        f"{furthest:.1g}",
    )


def table(options: argparse.Namespace, scratch: Path) -> Iterator[tuple]:
    speeds = "score, texts/s", "serve, texts/s", "ratio", "mean batch"
    waits = "alone, ms", "p50, ms", "p99, ms"
    yield "profile", *speeds, *waits, "flags or predictions that differ", "largest difference in score"
    texts = list(islice(cycle(DISTILBERT.messages(options.text)), options.messages))
    precisions = [options.precision] if options.precision else PRECISIONS
    for folder in [options.profile.absolute()] if options.profile else map(DISTILBERT.profile, precisions):
        yield folder.name, *measure(folder, texts, options.clients, options.rounds, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=PRECISIONS, help="By default each.")
    parser.add_argument("--profile", type=Path, help="Your own, in place of DistilBERT's.")
    parser.add_argument("--text", choices=SETS, default="sst2")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    # In a short round, `score` would pay too much for its set-up, and the clients for their connections.
    parser.add_argument("--messages", type=int, default=2048, help="In a round.")
    options = parser.parse_args()
    gc.set_threshold(50_000)  # as in the server. A full collection here would stall every client
    transformers.utils.logging.disable_progress_bar()
    print(f"{processor()}, {torch.get_num_threads()} threads, {options.clients} clients\n")
    with tempfile.TemporaryDirectory() as scratch:
        print_table(table(options, Path(scratch)))


if __name__ == "__main__":
    main()
