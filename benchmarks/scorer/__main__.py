"""One scorer drains a backlog from Apache Kafka, with an encoder and a detector that cost nothing.

python -m benchmarks.scorer [--against CHECKOUT]

All else is counted, with the verdict cache off: polling, decoding, verdicts, the neighbours of flags,
records, metrics, confirmations and commits. Needs Java and Maven.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.common import print_table, texts
from layerwatch.batches import batches
from scripts.local_kafka import LocalKafka
from tests.support.services import Topics

_GPU = {"batch": {"max_messages": 2048, "max_bytes": 8 * 2**20}}
_DETAILS = {
    "message": {"id": "id", "segment": "context.locale", "author": "user"},
    "redact": {"emails": True, "phones": True, "cards": True},
}
CASES = {  # the config's sections, and the seconds that the model takes for a text
    "Defaults": ({}, 0),
    "Batches of 2,048": (_GPU, 0),
    "The same, with a model that takes 10 µs": (_GPU, 10e-6),
    "Ids, segments, authors and redaction": (_DETAILS, 0),
}


class FreeScorer:
    """The process of `free_scorer.py`, on the code of one checkout."""

    def __init__(self, checkout: Path, stack: ExitStack) -> None:
        command = [sys.executable, Path(__file__).with_name("free_scorer.py")]
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "PYTHONDONTWRITEBYTECODE": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))

    def wait_until_loaded(self) -> None:
        self._process.stdout.readline()

    def drain(self, topics: Topics, messages: int, sections: dict, model_seconds: float) -> dict:
        name = uuid.uuid4().hex
        outputs = {topic: f"{name}.{topic}" for topic in ("scores", "review", "dead_letter")}
        kafka = {"group_id": name, "options": {}, "topics": {"input": topics.input} | outputs}
        config = topics.config("unused", kafka, name=name, window={}, cache={"max_texts": 0}, **sections)
        print(json.dumps([config, messages, model_seconds]), file=self._process.stdin)
        times = json.loads(self._process.stdout.readline())
        assert topics.committed(name) == messages
        return times


def values(count: int) -> Iterator[bytes]:
    """Real texts in an envelope. One in a hundred has an address, which its snippet must lose."""
    rng = random.Random(0)
    pool = [text for name in ("sst2", "banking77", "clinc150", "emotion") for text in texts(f"{name}/test")]
    rng.shuffle(pool)
    for number, text in enumerate(islice(cycle(pool), count)):
        user = f"user{rng.randrange(50_000)}"
        yield json.dumps(
            {
                "id": str(uuid.UUID(int=rng.getrandbits(128))),
                "sent_at": 1_760_000_000_000 + number,
                "user": user,
                "context": {"locale": rng.choice(["en-GB", "en-US", "en-IN"]), "channel": "chat"},
                "text": text if number % 100 else f"{text} Write to {user}@example.org.",
            }
        ).encode()


def rows(scorers: list[FreeScorer], topics: Topics, options: argparse.Namespace) -> Iterator[tuple]:
    """Medians. The checkouts take turns, and a ratio is taken within a round."""
    against = ("other checkout", "its CPU µs", "ratio", "by CPU time") if options.against else ()
    yield "settings", "messages/s", "CPU µs a message", *against
    for name, case in islice(CASES.items(), options.cases):
        rounds = [
            [scorer.drain(topics, options.messages, *case) for scorer in scorers]
            for _ in range(options.rounds)
        ]
        cells = [name]
        for runs in zip(*rounds, strict=True):
            cells += [
                f"{median(r['rate'] for r in runs):,.0f}",
                f"{median(r['cpu'] for r in runs) * 1e6:.1f}",
            ]
        if options.against:
            cells.append(f"{median(ours['rate'] / theirs['rate'] for ours, theirs in rounds):.2f}")
            cells.append(f"{median(theirs['cpu'] / ours['cpu'] for ours, theirs in rounds):.2f}")
        yield tuple(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="The folder of another checkout, to compare with.")
    parser.add_argument("--messages", type=int, default=300_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", type=int, default=len(CASES), help="Only so many rows of the table.")
    options = parser.parse_args()
    with ExitStack() as stack:
        broker = stack.enter_context(LocalKafka(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        checkouts = filter(None, (Path(__file__).parents[2], options.against))
        scorers = [FreeScorer(checkout, stack) for checkout in checkouts]
        topics, backlog = Topics(broker.address), values(options.messages)
        for some in batches(backlog, 3_000):
            topics.send(some)
        for scorer in scorers:
            scorer.wait_until_loaded()
        print_table(rows(scorers, topics, options))


if __name__ == "__main__":
    main()
