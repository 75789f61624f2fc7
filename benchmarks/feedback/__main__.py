"""False flags and recall on test rows, before and after `fit --feedback`. See docs/benchmarks.md."""

import argparse
import logging
from collections.abc import Iterator

import numpy as np

from benchmarks.common import print_table
from benchmarks.feedback.rounds import BEFORE, DEVELOPMENT, REPORTED, Round, Rounds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.feedback", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--development", action="store_true", help="the tasks that may be tuned on")
    which.add_argument("--tasks", nargs="+", choices=[*REPORTED, *DEVELOPMENT], metavar="NAME")
    parser.add_argument("--seeds", type=int, default=10, help="how many splits to average over")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("--seeds must be 2 or more")
    logging.getLogger("layerwatch").setLevel(logging.ERROR)

    for name in options.tasks or (DEVELOPMENT if options.development else REPORTED):
        rounds = list(map(Rounds(name).run, range(options.seeds)))
        sizes = (f"{np.mean([each.sizes[part] for each in rounds]):,.0f} {part}" for part in rounds[0].sizes)
        print(f"{name}: {', '.join(sizes)}\n")
        print_table(_table(rounds))


def _table(rounds: list[Round]) -> Iterator[tuple]:
    """Means, and under the first row their changes, with the standard deviation of those over the splits."""
    measures = list(rounds[0].results[BEFORE])
    yield ("profile", *measures)
    values = {
        variant: 100 * np.array([list(each.results[variant].values()) for each in rounds])
        for variant in rounds[0].results
    }
    before = values.pop(BEFORE)
    digits = [2 if measure == "AUROC" else 1 for measure in measures]
    yield (BEFORE, *(f"{mean:.{d}f}" for mean, d in zip(before.mean(0), digits, strict=True)))
    for variant, after in values.items():
        cells = zip(
            after.mean(0), (after - before).mean(0), (after - before).std(0, ddof=1), digits, strict=True
        )
        yield (
            variant,
            *(f"{mean:.{d}f} ({change:+.{d}f} ± {spread:.{d}f})" for mean, change, spread, d in cells),
        )


main()
