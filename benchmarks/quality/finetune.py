"""Fine-tunes an encoder as a classifier, at a size that two CPU cores can manage."""

import random
from pathlib import Path

import torch
import transformers

from benchmarks.quality.tasks import MAX_TOKENS
from layerwatch.connectors.files import Row
from layerwatch.text import parts

_ENCODER_RATE, _HEAD_RATE = 1e-4, 3e-3


def finetune(base: str, rows: list[Row], epochs: int, folder: Path, seed: int = 0) -> None:
    torch.manual_seed(seed)
    names = sorted({row.label for row in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate(names))
    ).train()
    # Most of a small model's weights, and few of them are touched by so little text.
    network.get_input_embeddings().requires_grad_(False)
    examples = [
        dict(
            tokenizer(*parts(row.text), truncation=True, max_length=MAX_TOKENS), labels=names.index(row.label)
        )
        for row in rows
    ]
    chance = random.Random(seed)
    size = 32 if len(rows) > 2000 else 16
    batches = [batch for _ in range(epochs) for batch in _batches(examples, size, chance)]
    optimiser = torch.optim.AdamW(
        [
            {"params": [p for p in network.base_model.parameters() if p.requires_grad], "lr": _ENCODER_RATE},
            {"params": network.classifier.parameters(), "lr": _HEAD_RATE},
        ],
        fused=True,
    )
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, len(batches) // 10, len(batches))
    for batch in batches:
        network(**tokenizer.pad(batch, return_tensors="pt")).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _batches(examples: list[dict], size: int, chance: random.Random) -> list[list[dict]]:
    """One epoch, in batches of like length."""
    order = sorted(examples, key=lambda example: len(example["input_ids"]) * chance.uniform(0.9, 1.1))
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    chance.shuffle(batches)
    return batches
