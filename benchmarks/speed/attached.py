"""What attaching a profile adds to a live model's forward passes, publishing included."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers
import yaml

import layerwatch
from benchmarks.speed.subjects import Subject
from tests.support.services import Topics

_PASSES = {1: 100, 32: 4}  # in a round, by batch size


def attached(subject: Subject, rounds: int, kafka: str, folder: Path) -> Iterator[tuple]:
    yield "batch", "forward pass, ms", "added when publishing", "and reading each verdict at once"
    tokenizer = transformers.AutoTokenizer.from_pretrained(subject.model)
    has_head = layerwatch.Encoder(subject.model, device="cpu").labels
    loader = transformers.AutoModelForSequenceClassification if has_head else transformers.AutoModel
    network, messages = loader.from_pretrained(subject.model), subject.messages("sst2")
    topics, config, watched = Topics(kafka), folder / "attached.yaml", 0
    config.write_text(yaml.safe_dump(topics.config(subject.profile("fp32"))))

    @torch.inference_mode()
    def seconds(batches: list, mode: str) -> float:
        nonlocal watched
        monitor = None if mode == "plain" else layerwatch.attach(network, tokenizer, config=config)
        started, flags = time.perf_counter(), 0
        for texts, inputs in batches:
            if monitor is None:
                network(**inputs)
                continue
            with monitor.watch(texts) as watch:
                network(**inputs)
            watched += len(texts)
            if mode == "read":
                flags += sum(verdict.flagged for verdict in watch.verdicts)
        if monitor is not None:
            monitor.close()  # until Kafka has confirmed all
        return time.perf_counter() - started

    for size, passes in _PASSES.items():
        chunks = [messages[start : start + size] for start in range(0, size * passes, size)]
        batches = [(texts, tokenizer(texts, padding=True, return_tensors="pt")) for texts in chunks]
        seconds(batches[:2], "read")
        taken = [
            [seconds(batches, mode) for mode in ("publish", "plain", "read")] for _ in range(2 * rounds - 1)
        ]
        published = sum(len(record.get("messages", ())) for record in topics.read(".scores"))
        assert published == watched, f"{published} of {watched} texts were published"
        added = ([row[column] / row[1] - 1 for row in taken] for column in (0, 2))
        yield (
            size,
            f"{1000 * statistics.median(row[1] for row in taken) / passes:,.0f}",
            *(
                f"{statistics.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
                for shares in added
            ),
        )
