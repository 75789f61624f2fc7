"""python -m benchmarks.speed [MEASURE...] prints the CPU tables of docs/benchmarks.md. Needs Linux."""

import argparse
import tempfile
from pathlib import Path

import torch
import transformers

from benchmarks.common import print_table
from benchmarks.speed.attached import attached
from benchmarks.speed.fidelity import fidelity
from benchmarks.speed.growth import growth
from benchmarks.speed.start import start
from benchmarks.speed.subjects import PRECISIONS, SETS, SUBJECTS
from benchmarks.speed.throughput import throughput
from scripts.local_kafka import LocalKafka

# Growth is first, since a child starts at its parent's memory.
MEASURES = ("growth", "start", "throughput", "attached", "fidelity")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"Of {', '.join(MEASURES)}; by default all.")
    parser.add_argument("--model", choices=[subject.name for subject in SUBJECTS], help="By default both.")
    parser.add_argument("--text", choices=SETS, help="For throughput; by default all.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--usual-rows", type=int, default=20_000, help="For growth.")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help="For growth.")
    options = parser.parse_args()
    measures = options.measures or MEASURES
    if unknown := set(measures) - set(MEASURES):
        parser.error(f"there is no measure {unknown.pop()}")
    transformers.utils.logging.disable_progress_bar()
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}\n")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if "growth" in measures:
            print_table(growth(options.usual_rows, options.precision, folder))
        if {"start", "throughput", "attached"}.intersection(measures):
            with LocalKafka(folder / "kafka") as kafka:
                for subject in (subject for subject in SUBJECTS if options.model in (None, subject.name)):
                    print(f"## {subject.name}\n")
                    if "start" in measures:
                        print_table(start(subject, options.rounds, folder))
                    if "throughput" in measures:
                        sets = [options.text] if options.text else SETS
                        print_table(throughput(subject, sets, options.rounds, kafka.address, folder))
                    if "attached" in measures:
                        print_table(attached(subject, options.rounds, kafka.address, folder))
        if "fidelity" in measures:
            print_table(fidelity())


if __name__ == "__main__":
    main()
