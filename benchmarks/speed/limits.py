"""The speed that a model's int8 matrix products alone would allow on this CPU."""

import statistics
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.numpy_helper
import onnx.parser
import torch
import transformers

from benchmarks.speed.peer import token_ids
from layerwatch.monitor.encoder.int8.runtime import session

_TOKENS, _WIDTH, _INNER = 512, 768, 3072


def matrix_limit(model: str, messages: list[str]) -> float:
    """Messages a second, for the linear layers with no padding."""
    config = transformers.AutoConfig.from_pretrained(model)
    tokens = statistics.mean(map(len, token_ids(model, messages)))
    return _multiplications() / (tokens * config.num_hidden_layers * 12 * config.hidden_size**2)


def _multiplications() -> float:
    """In a second, in one large layer that stays in the cache."""
    graph = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> limit (uint8[{_TOKENS}, {_WIDTH}] x) '
        f"=> (int32[{_TOKENS}, {_INNER}] y) {{ y = MatMulInteger(x, w) }}"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((_WIDTH, _INNER), np.int8), "w"))
    layer, rounded = session(graph.SerializeToString()), {"x": np.ones((_TOKENS, _WIDTH), np.uint8)}
    with ThreadPoolExecutor(count := torch.get_num_threads()) as threads:
        taken = timeit.repeat(
            lambda: list(threads.map(lambda _: layer.run(None, rounded), range(count))), number=1, repeat=40
        )
    return count * _TOKENS * _WIDTH * _INNER / min(taken)
