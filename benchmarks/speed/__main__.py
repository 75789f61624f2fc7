"""python -m benchmarks.speed [MEASURE...] prints the CPU tables of docs/benchmarks.md. Needs Linux."""

import argparse
import platform
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch
import transformers

from benchmarks.common import print_table
from benchmarks.speed.attached import attached
from benchmarks.speed.fidelity import fidelity
from benchmarks.speed.growth import growth
from benchmarks.speed.kafka import through_kafka
from benchmarks.speed.peer import openvino_modules
from benchmarks.speed.precisions import precisions
from benchmarks.speed.start import start
from benchmarks.speed.subjects import PRECISIONS, SETS, SUBJECTS
from benchmarks.speed.versus import versus
from scripts.local_kafka import LocalKafka

# Growth is first, since a child starts at its parent's memory.
MEASURES = ("growth", "start", "kafka", "attached", "peer", "precisions", "fidelity")


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", described)
    flags = sorted(
        set(re.findall(r"\b(?:avx2|avx512f|avx(?:512)?_vnni|avx512_bf16|amx_int8|asimddp|i8mm)\b", described))
    )
    return f"{name[1] if name else platform.machine()} ({', '.join(flags)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"Of {', '.join(MEASURES)}; by default all.")
    parser.add_argument("--model", choices=[subject.name for subject in SUBJECTS], help="By default both.")
    parser.add_argument("--text", choices=SETS, help="For peer; by default all.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--usual-rows", type=int, default=20_000, help="For growth.")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help="For growth.")
    options = parser.parse_args()
    measures = options.measures or MEASURES
    if unknown := set(measures) - set(MEASURES):
        parser.error(f"there is no measure {unknown.pop()}")
    if "peer" in measures:
        openvino_modules()  # so that it stops now, if they are missing
    transformers.utils.logging.disable_progress_bar()
    print(f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    sets = [options.text] if options.text else list(SETS)
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        if "growth" in measures:
            print_table(growth(options.usual_rows, options.precision, folder))
        if {"kafka", "attached"}.intersection(measures):
            kafka = stack.enter_context(LocalKafka(folder / "kafka")).address
        for subject in (subject for subject in SUBJECTS if options.model in (None, subject.name)):
            if set(measures) - {"growth", "fidelity"}:
                print(f"## {subject.name}\n")
            if "start" in measures:
                print_table(start(subject, options.rounds, folder))
            if "kafka" in measures:
                print_table(through_kafka(subject, options.rounds, kafka, folder))
            if "attached" in measures:
                print_table(attached(subject, options.rounds, kafka, folder))
            if "peer" in measures:
                print_table(versus(subject, sets, options.rounds, folder))
            if "precisions" in measures:
                print_table(precisions(subject, options.rounds))
        if "fidelity" in measures:
            print_table(fidelity(only_distilbert=options.model == "distilbert"))


if __name__ == "__main__":
    main()
