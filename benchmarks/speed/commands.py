"""Runs layerwatch's commands on the CPU, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def write_rows(path: Path, rows) -> Path:
    path.write_text("".join(json.dumps({"text": row.text, "label": row.label}) + "\n" for row in rows))
    return path


def run(*arguments: object) -> tuple[float, int]:
    """Seconds, and the peak of resident bytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "layerwatch", *map(str, arguments), "--device", "cpu"]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"layerwatch {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024
