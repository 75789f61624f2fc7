"""Runs a function on Ray Data's workers: those of a private Ray on this machine, or of a cluster."""

import logging
import os
import secrets
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeAlias
from unittest.mock import patch

import pyarrow as pa

from layerwatch.errors import InputError, ServiceError
from layerwatch.text import counted, printable

log = logging.getLogger(__name__)

Start: TypeAlias = Callable[[], Callable[[int], pa.Table]]
"""Called once in each worker. It gives the function that the worker then runs."""

_WORKER_CPUS = 4  # by default. One model for each core would take too much memory
_STORE_BYTES, _STORE_BYTES_A_CPU = 128 * 2**20, 16 * 2**20  # for results that wait to be written
_RETRIES = 3  # of an item whose worker died
_ERRORS = {kind.__name__: kind for kind in (InputError, ServiceError)}


class Pool(NamedTuple):
    workers: int
    cpus: int  # of each. Ray gives it as many threads, unless OMP_NUM_THREADS is set
    gpus: int


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Without an address, it starts a Ray whose workers end with this process, however that ends.

    Ray reads some settings as it is imported, so nothing may import it before this.
    """
    if "://" in (address := address or "local"):
        raise InputError("Ray Data cannot work through a URL. Run this on a node, with HOST:PORT or auto.")
    if address.partition(":")[0] in ("local", "localhost", "127.0.0.1"):
        # On any system, this keeps Ray to loopback, so that it needs no outside host to find its own IP.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Ray Data's usage statistics would also query a Prometheus on this machine.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DATA_USAGE_DISABLED="1")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # it calls Ray Data's usual workers an error
    with ExitStack() as stack:
        options = _private_ray(stack) if address == "local" else {}
        import ray

        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except ValueError as error:
            raise InputError(f"Cannot use Ray at {address!r}: {error}") from error
        except Exception as error:  # a node that is slow to start raises nothing narrower
            raise ServiceError(f"Cannot reach Ray at {address!r}: {error}") from error
        yield


def _private_ray(stack: ExitStack) -> dict[str, Any]:
    """Options for a Ray that listens on loopback, only to this process, and contacts no other host."""
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_worker_niceness="0",  # on a busy machine, they would hardly run
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",  # under `uv run`, it would copy the working folder for each worker
    )
    import joblib
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise ServiceError("Ray was imported before it could be kept to this machine.")
    # Even with no dashboard and no usage statistics, that process asks the clouds' metadata servers.
    stack.enter_context(patch.object(node.Node, "start_api_server"))
    return {
        "include_dashboard": False,
        "num_cpus": joblib.cpu_count(),
        "resources": {"TPU": 0},  # one that it found would be looked up on the metadata server too
        "object_store_memory": _STORE_BYTES + _STORE_BYTES_A_CPU * joblib.cpu_count(),
    }


def plan_pool(workers: int | None, device: str, items: int) -> Pool:
    """A worker for each GPU, if `device` allows and there are any. Otherwise they share the CPUs."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return share_out([(int(n.get("CPU", 0)), int(n.get("GPU", 0))) for n in nodes], workers, device, items)


def share_out(nodes: list[tuple[int, int]], workers: int | None, device: str, items: int) -> Pool:
    """`nodes` has each one's CPUs and GPUs."""
    on_gpus = device == "cuda" or (device == "auto" and any(gpus for _, gpus in nodes))

    def places(each: int) -> int:
        return sum(min(cpus // each, gpus) if on_gpus else cpus // each for cpus, gpus in nodes)

    unit = "GPU" if on_gpus else "CPU"
    if not places(1):
        raise InputError(f"Ray has no {unit} for a worker.")
    if workers and workers > places(1):
        log.warning("Ray has only %s, and so runs that many workers.", counted(places(1), unit))
    usual = places(1) if on_gpus else sum(max(1, cpus // _WORKER_CPUS) for cpus, _ in nodes if cpus)
    count = min(workers or usual, places(1), items)
    most = _WORKER_CPUS if on_gpus else max(cpus for cpus, _ in nodes)
    return Pool(count, max(each for each in range(1, most + 1) if places(each) >= count), int(on_gpus))


def map_in_order(start: Start, items: range, pool: Pool) -> Iterator[pa.Table]:
    """Workers wait when their results are not taken, so memory stays flat."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # a large model on a CPU may take hours over one item
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):  # that a later Ray will drop `max_task_retries`
        results = ray.data.from_items(list(items), override_num_blocks=len(items)).map_batches(
            _Worker,
            fn_constructor_args=[start],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=pool.workers),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_task_retries=_RETRIES,
        )
    try:
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for error, result in zip(batch["error"], batch["result"], strict=True):
                if error.as_py():
                    raise _ERRORS[error.as_py()](result.as_py().decode())
                yield pa.ipc.open_stream(result.as_buffer()).read_all()
    except ray.exceptions.RayError as error:
        raise ServiceError(f"A Ray worker failed: {str(error).strip().splitlines()[-1]}") from error


class _Worker:
    """A table travels as one value, so that Ray neither splits it nor changes its types."""

    def __init__(self, start: Start) -> None:
        self._started = cache(start)  # with the first item, so that its errors travel as any others

    def __call__(self, batch: pa.Table) -> pa.Table:
        error, sink = "", pa.BufferOutputStream()
        try:
            table = self._started()(batch["item"][0].as_py())
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
        except (InputError, ServiceError) as raised:
            error = (InputError if isinstance(raised, InputError) else ServiceError).__name__
            sink.write(printable(str(raised)).encode())
        return pa.table(
            {"error": [error], "result": pa.array([sink.getvalue().to_pybytes()], pa.large_binary())}
        )
