"""`layerwatch fit`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import layerwatch
from layerwatch.cli import options
from layerwatch.cli.terminal import print_summary, progress_bars
from layerwatch.connectors.files import Row, read_rows
from layerwatch.connectors.tables import Columns


def fit(
    model: Annotated[str, Option(help="A Hugging Face classifier or encoder.", metavar="NAME_OR_DIR")],
    data: Annotated[
        Path, Option(help="The reference: usually the classifier's training text.", metavar="FILE")
    ],
    out: options.Out,
    calibration: Annotated[
        Path | None, Option(help="Normal text that the classifier was not trained on.", metavar="FILE")
    ] = None,
    false_flag_rate: Annotated[float, Option(help="The share of normal messages to flag.")] = 0.05,
    detector: Annotated[str, Option(help="fusion, cosine-irw or mahalanobis-iforest.")] = "fusion",
    precision: Annotated[str | None, Option(help="fp32 or bf16; by default bf16 on CUDA, else fp32.")] = None,
    device: options.Device = "auto",
    max_tokens: Annotated[int | None, Option(help="Cut texts here; by default at the model's limit.")] = None,
    max_reference: Annotated[int, Option(help="Sample a larger reference down to this.", min=1)] = 20_000,
    ignore_labels: Annotated[bool, Option("--ignore-labels", help="Use the model's predictions.")] = False,
    text_column: options.TextColumn = "text",
    pair_column: options.PairColumn = None,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Build a profile: what normal text looks like to a model."""
    from layerwatch.monitor.profile_folder import check_writable

    check_writable(out)
    rows = read_rows(data, Columns(text_column, pair_column, label_column), encoding)
    with progress_bars() as progress:
        profile = layerwatch.fit(
            model,
            (Row(row.text) for row in rows) if ignore_labels else rows,
            calibration=calibration and read_rows(calibration, Columns(text_column, pair_column), encoding),
            false_flag_rate=false_flag_rate,
            detector=detector,
            device=device,
            precision=precision,
            max_tokens=max_tokens,
            max_reference=max_reference,
            progress=progress,
        )
    profile.save(out)
    print_summary(profile, out)
