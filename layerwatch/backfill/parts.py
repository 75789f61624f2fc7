"""A part's columns, before and after it is scored."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from layerwatch.backfill.inputs import SourceRow
from layerwatch.backfill.kept import joined, to_array
from layerwatch.connectors.files.reader import Row, label_name
from layerwatch.monitor.profile.inputs import BLOCK
from layerwatch.text import Text, parts

_PART_BYTES = 8 * 2**20  # after which no block is added, so that long texts take no more memory or time
TALLY = b"layerwatch.tally"  # the key under which a part's metadata has the counts of its rows

_TEXT, _NUMBER = pa.string(), pa.float64()
_ANSWER = {"prediction": _TEXT, "confidence": _NUMBER, "labels": pa.list_(_TEXT), "value": _NUMBER}
_NEIGHBOUR = pa.struct({"text": _TEXT, "label": _TEXT, "similarity": _NUMBER})
_PLACE_AND_TEXT = {"source": _TEXT, "row": pa.int64(), "text": _TEXT, "text_pair": _TEXT}
_FOR_REPLAY = dict.fromkeys(["model_version", "source_time", "source_author", "source_label"], _TEXT)
VERDICT = {  # each is the `Verdict`'s field of that name
    "score": _NUMBER,
    "p_value": _NUMBER,
    "flagged": pa.bool_(),
    "ood_probability": _NUMBER,
    "expected_precision": _NUMBER,
    **_ANSWER,
    "disagrees": pa.bool_(),
    "layers": pa.list_(_NUMBER),
    "neighbours": pa.list_(_NEIGHBOUR),
    "embedding": pa.list_(pa.int8()),
}
COLUMNS = _PLACE_AND_TEXT | VERDICT | {"model_answer": pa.struct(_ANSWER), "error": _TEXT} | _FOR_REPLAY
# Until it is scored, `prediction` has production's answer and confidence as the file has them, in JSON.
_UNSCORED = pa.schema(_PLACE_AND_TEXT | _FOR_REPLAY | {"prediction": _TEXT})


def no_rows(kept: Sequence[str]) -> pa.Table:
    return pa.schema([*_UNSCORED, *(pa.field(name, _TEXT) for name in kept)]).empty_table()


def unscored_parts(
    blocks: Iterable[Sequence[SourceRow]], kept: Sequence[str], rows: int
) -> Iterator[pa.Table]:
    """A part holds whole blocks, so its size changes no result.

    A kept column has the type that suits its values in that part.
    """
    waiting: list[pa.RecordBatch] = []
    for block in blocks:
        waiting.append(_unscored(block, kept))
        if len(waiting) * BLOCK >= rows or sum(batch.nbytes for batch in waiting) >= _PART_BYTES:
            yield _table(waiting)
            waiting = []
    if waiting:
        yield _table(waiting)


def _table(blocks: Sequence[pa.RecordBatch]) -> pa.Table:
    return pa.table({name: joined([block[name] for block in blocks]) for name in blocks[0].schema.names})


def _unscored(block: Sequence[SourceRow], kept: Sequence[str]) -> pa.RecordBatch:
    own = zip(*map(_stored_values, block), strict=True)
    arrays = [pa.array(values, kind) for values, kind in zip(own, _UNSCORED.types, strict=True)]
    arrays += map(to_array, zip(*(item.kept for item in block), strict=True))
    return pa.record_batch(arrays, [*_UNSCORED.names, *kept])


def _stored_values(item: SourceRow) -> tuple[Any, ...]:
    row, time = item.row, item.time
    time = f"{time:f}" if isinstance(time, float) and label_name(time) else label_name(time)
    answer = None if row.prediction is None else json.dumps([row.prediction, row.confidence], default=str)
    return item.source, item.number, *parts(row.text), row.model_version, time, row.author, row.label, answer


def unscored_rows(part: pa.Table) -> list[SourceRow]:
    """With only what scoring needs."""
    columns = (part[name].to_pylist() for name in ("source", "row", "prediction"))
    rows = []
    for text, source, number, answer in zip(texts(part), *columns, strict=True):
        prediction, confidence = json.loads(answer) if answer else (None, None)
        rows.append(SourceRow(source, number, Row(text, prediction=prediction, confidence=confidence)))
    return rows


def texts(part: pa.Table) -> list[Text]:
    pairs = zip(part["text"].to_pylist(), part["text_pair"].to_pylist(), strict=True)
    return [(text, pair) if pair else text for text, pair in pairs]
