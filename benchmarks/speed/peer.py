"""The fastest usual ways to run a classifier on a CPU, for logits only.

They are ONNX Runtime with dynamic int8, and OpenVINO with NNCF's int8. Which is faster depends on the CPU.
"""

import logging
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.common import texts
from layerwatch.monitor.encoder.int8.runtime import onnx_runtime, signed_products_overflow

_INPUTS = ["input_ids", "attention_mask"]
_Network = Callable[[dict[str, np.ndarray]], np.ndarray]  # from `_INPUTS` to logits; threads may share it


@dataclass(frozen=True)
class Peer:
    """Sorts the messages by length, and runs `batch` at a time."""

    model: str
    graph: Path
    batch: int
    side_by_side: bool  # a batch on each thread, or else all threads on one batch

    def __call__(self, messages: list[str]) -> np.ndarray:
        streams = torch.get_num_threads() if self.side_by_side else 1
        network = (_onnx_runtime_network if self.graph.suffix == ".onnx" else _openvino_network)(
            self.graph, streams
        )
        ids = token_ids(self.model, messages)
        order = sorted(range(len(ids)), key=lambda row: -len(ids[row]))

        def run(start: int) -> np.ndarray:
            return network(_inputs(self.model, [ids[row] for row in order[start : start + self.batch]]))

        with ThreadPoolExecutor(streams) as pool:
            return np.concatenate(list(pool.map(run, range(0, len(ids), self.batch))))[np.argsort(order)]

    def __str__(self) -> str:
        return f"{self.graph.stem}, {self.batch} a batch{', side by side' if self.side_by_side else ''}"


def peers(model: str, batches: tuple[int, ...], folder: Path) -> dict[str, list[Peer]]:
    """By runtime, with each setting that may be the fastest."""
    threadings = (True, False) if torch.get_num_threads() > 1 else (False,)
    return {
        runtime: [Peer(model, *each) for each in product(graphs, batches, threadings)]
        for runtime, graphs in _graphs(model, folder).items()
    }


def token_ids(model: str, messages: list[str]) -> list[list[int]]:
    return _tokenizer(model)(messages, truncation=True, return_attention_mask=False)["input_ids"]


def _inputs(model: str, rows: list[list[int]]) -> dict[str, np.ndarray]:
    pad, width = _tokenizer(model).pad_token_id, max(map(len, rows))
    padded = np.array([row + [pad] * (width - len(row)) for row in rows], np.int32)
    return dict(zip(_INPUTS, (padded, (padded != pad).astype(np.int32)), strict=True))


class _Logits(torch.nn.Module):
    def __init__(self, model: str) -> None:
        super().__init__()
        loader = transformers.AutoModelForSequenceClassification
        self.network = loader.from_pretrained(model, attn_implementation="eager")  # which the fusions match

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=ids, attention_mask=mask).logits


@cache
def _graphs(model: str, folder: Path) -> dict[str, list[Path]]:
    (folder := folder / model.replace("/", "-")).mkdir()
    network, exact = _Logits(model).eval(), folder / "fp32.onnx"
    example = _inputs(model, token_ids(model, ["A text of some length.", "Another"]))
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        given = tuple(map(torch.from_numpy, example.values()))
        axes = {name: {0: "rows", 1: "tokens"} for name in _INPUTS}
        torch.onnx.export(network, given, exact, input_names=_INPUTS, dynamic_axes=axes, dynamo=False)
        graphs = {
            "OpenVINO": [_openvino_graph(model, exact)],
            "ONNX Runtime": _onnx_runtime_graphs(network.network.config, exact),
        }
    logging.disable(logging.NOTSET)
    return graphs


def _onnx_runtime_graphs(config: transformers.PreTrainedConfig, exact: Path) -> list[Path]:
    """As exported, and with the runtime's fusions for transformers."""
    onnx_runtime()
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    plain, fused = exact.with_stem("plain"), exact.with_stem("fused")
    # Without VNNI, full 8-bit weights overflow. Seven bits are as fast.
    options = {"op_types_to_quantize": ["MatMul", "Attention"], "reduce_range": signed_products_overflow()}
    quantize_dynamic(exact, plain, **options)
    optimised = optimize_model(
        str(exact), "bert", config.num_attention_heads, config.hidden_size, opt_level=0
    )
    assert optimised.get_fused_operator_statistics()["Attention"] == config.num_hidden_layers
    optimised.save_model_to_file(str(exact))  # which also declares the fused operators' domain
    quantize_dynamic(exact, fused, **options, extra_options={"DefaultTensorType": 1})
    return [plain, fused]


@cache
def _onnx_runtime_network(graph: Path, streams: int) -> _Network:
    options = onnx_runtime().SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads() // streams
    options.add_session_config_entry("session.force_spinning_stop", "1")  # after a run, for the next turn
    session = onnx_runtime().InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def openvino_modules():
    """openvino and nncf, which report their use over the network unless that package cannot be imported."""
    sys.modules["openvino_telemetry"] = None
    try:
        import nncf
        import openvino
    except ImportError as error:
        sys.exit(f"The peer needs OpenVINO and NNCF ({error}): pip install -e '.[peers]'")
    return openvino, nncf


def _openvino_graph(model: str, exact: Path) -> Path:
    """NNCF's recipe for transformers: SmoothQuant, and fixed scales."""
    openvino, nncf = openvino_modules()
    sample = nncf.Dataset([_inputs(model, [row]) for row in token_ids(model, texts("sst2/train")[:64])])
    network = openvino.Core().read_model(exact)
    rounded = nncf.quantize(network, sample, model_type=nncf.ModelType.TRANSFORMER, subset_size=64)
    openvino.save_model(rounded, graph := exact.with_name("static.xml"), compress_to_fp16=False)
    return graph


@cache
def _openvino_network(graph: Path, streams: int) -> _Network:
    """It runs the steps between the int8 products in bf16, where the CPU has that."""
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "NUM_STREAMS": streams}
    compiled = openvino_modules()[0].Core().compile_model(graph, "CPU", settings)
    return lambda inputs: compiled.create_infer_request().infer(inputs)[0]


@cache
def _tokenizer(model: str):
    return transformers.AutoTokenizer.from_pretrained(model)
