"""The data and the baseline that the benchmarks share."""

import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from layerwatch.connectors.files.reader import Row, read_rows
from layerwatch.connectors.files.tables import Columns

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def data_file(name: str) -> Path:
    """Such as `sst2/train`."""
    if not (folder := os.environ.get("LAYERWATCH_DATA")):
        sys.exit("Set LAYERWATCH_DATA to the folder of data sets; see docs/benchmarks.md.")
    return Path(folder) / f"{name}.jsonl.gz"


def rows(name: str) -> list[Row]:
    return list(read_rows(data_file(name), Columns()))


def texts(name: str) -> list[str]:
    return [row.text for row in rows(name)]


class Baseline:
    """transformers in batches of 32 in arrival order, every layer mean-pooled. It scores nothing."""

    def __init__(self, model: str, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        loader = transformers.AutoModelForSequenceClassification
        self.network = loader.from_pretrained(model, dtype=dtype).to(device)

    @torch.inference_mode()
    def __call__(self, messages: list[str]) -> None:
        for start in range(0, len(messages), 32):
            inputs = self.tokenizer(
                messages[start : start + 32], padding=True, truncation=True, return_tensors="pt"
            ).to(self.network.device)
            states = self.network(**inputs, output_hidden_states=True).hidden_states
            mask = inputs["attention_mask"][:, :, None]
            torch.stack([(layer * mask).sum(1) / mask.sum(1) for layer in states], dim=1).cpu()


def rate(work, messages: list[str]) -> float:
    """Messages a second. `work` must wait for its results."""
    start = time.perf_counter()
    work(messages)
    return len(messages) / (time.perf_counter() - start)


def peak_memory(process: int) -> int:
    return memory(process, "VmHWM")


def memory(process: int, kind: str) -> int:
    """Resident bytes, on Linux."""
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024


def print_table(rows: Iterator[tuple]) -> None:
    """As Markdown. The first row is the header."""
    for number, row in enumerate(rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
        if number == 0:
            print("| --- " * len(row) + "|")
    print()
