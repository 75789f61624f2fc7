"""Variables that libraries read as they load. They hold for a whole process, so only commands set them."""

import os


def set_defaults() -> None:
    shorten_spinning()
    # oneDNN would keep a CPU kernel for each of 1,024 batch shapes, which pins hundreds of MB of heap.
    # These are enough for the detector on small batches, where making kernels anew would double its time.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    # torch has a cache of its own in front of that one. With 128 entries, a very small model slows down.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "256")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def shorten_spinning() -> None:
    """torch's idle threads would spin ten times as long, on the cores that int8 passes and Kafka need."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "30000")
