"""An evaluation as one HTML page that loads nothing and runs no script."""

import base64

import jinja2

from layerwatch.evaluation import charts, tables
from layerwatch.evaluation.quality import Evaluation
from layerwatch.text import clean

_TOP = 12


def render(evaluation: Evaluation) -> str:
    """The report of what `evaluate` returned. It names the model and the sets, but holds none of the texts.

    >>> evaluation = layerwatch.evaluate(profile, known, {"ood": ood_texts})  # doctest: +SKIP
    >>> Path("report.html").write_text(render(evaluation), encoding="utf-8")  # doctest: +SKIP
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layerwatch.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    record = evaluation.record
    page = environment.get_template("report.html").render(
        record=record,
        false_flags=tables.false_flags(record).replace("`", ""),
        separation=tables.separation_table(record),
        confidence=tables.confidence_table(record),
        rankings=record["comparison"] and (tables.ranking_table(record, _TOP), tables.ranking_table(record)),
        skipped=tables.skipped_lines(record),
        separation_charts=list(charts.separation_charts(evaluation)),
        confidence_charts=list(charts.confidence_charts(evaluation)),
        colour=charts.colour,
        known_colour=charts.KNOWN,
    )
    return clean(page)  # a file's name may hold bytes that are not UTF-8
