"""Every path in turn on the same messages, beside what the matrix products alone would allow."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import onnx.numpy_helper
import onnx.parser
import torch
import transformers

from benchmarks.speed import paths
from benchmarks.speed.kafka import ThroughKafka
from benchmarks.speed.subjects import PRECISIONS, Subject
from layerwatch.monitor.encoder.int8.runtime import session
from layerwatch.monitor.encoder.linears import pack_linears

_TOKENS, _WIDTH, _INNER = 512, 768, 3072


def throughput(subject: Subject, sets: list[str], rounds: int, kafka: str, folder: Path) -> Iterator[tuple]:
    yield "text", "path", "messages/s", "ratio to the baseline", "its range", "p50, ms", "p99, ms", "peak GB"
    profiles = {precision: subject.profile(precision) for precision in PRECISIONS}
    with ExitStack() as stack:
        ways = {name: paths.Path(name, subject) for name in ("baseline", "sentence-transformers")}
        for precision, profile in profiles.items():
            ways[precision] = paths.Path(precision, subject)
            ways[f"{precision} through Kafka"] = ThroughKafka(kafka, profile, folder)
        for way in ways.values():
            stack.enter_context(closing(way)).rate(subject.messages("clinc150")[:64])
        for data in sets:
            messages = subject.messages(data)
            taken = [
                [way.rate(messages) for way in ways.values()] for _ in range(1 if data == "imdb" else rounds)
            ]
            rates = np.array(taken)
            for (name, way), own in zip(ways.items(), rates.T, strict=True):
                ratios = own / rates[:, 0]
                latencies = 1000 * np.quantile(way.latencies(messages, np.median(own)), [0.5, 0.99])
                spread = f"{min(ratios):.2f} to {max(ratios):.2f}" if np.ptp(ratios) else ""
                yield (
                    *(data, name, f"{np.median(own):.1f}", f"{np.median(ratios):.2f}", spread),
                    *(f"{latency:,.0f}" for latency in latencies),
                    f"{way.peak_memory() / 1e9:.2f}",
                )
            for precision, limit in _limits().items():
                most = limit / _products(subject.model, messages)
                yield (
                    data,
                    f"matrix limit, {precision}",
                    f"{most:.1f}",
                    f"{most / np.median(rates[:, 0]):.2f}",
                    *[""] * 4,
                )


def _products(model: str, messages: list[str]) -> float:
    """Multiplications in the linear layers for the mean message, with no padding."""
    config, tokenizer = (
        transformers.AutoConfig.from_pretrained(model),
        transformers.AutoTokenizer.from_pretrained(model),
    )
    tokens = statistics.mean(map(len, tokenizer(messages, truncation=True)["input_ids"]))
    return tokens * config.num_hidden_layers * 12 * config.hidden_size**2


@torch.inference_mode()
def _limits() -> dict[str, float]:
    """Multiplications a second, in one large layer that stays in the cache."""
    states, plain = torch.randn(_TOKENS, _WIDTH), torch.nn.Linear(_WIDTH, _INNER)
    pack_linears(packed := torch.nn.Sequential(plain), lambda: True)
    graph = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> limit (uint8[{_TOKENS}, {_WIDTH}] x) '
        f"=> (int32[{_TOKENS}, {_INNER}] y) {{ y = MatMulInteger(x, w) }}"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((_WIDTH, _INNER), np.int8), "w"))
    int8, rounded = session(graph.SerializeToString()), {"x": np.ones((_TOKENS, _WIDTH), np.uint8)}
    with ThreadPoolExecutor(count := torch.get_num_threads()) as threads:
        seconds = {
            "fp32": min(_best(lambda: plain(states)), _best(lambda: packed(states))),
            "int8": _best(lambda: list(threads.map(lambda _: int8.run(None, rounded), range(count)))) / count,
        }
    return {precision: _TOKENS * _WIDTH * _INNER / taken for precision, taken in seconds.items()}


def _best(work: Callable[[], object]) -> float:
    taken = []
    for _ in range(40):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return min(taken)
