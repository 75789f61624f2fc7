"""Gives each kept column one type, which holds all its values."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from layerwatch.connectors.files.arrow import Typed
from layerwatch.connectors.files.label_studio_tasks import Disputed
from layerwatch.text import clean

_CANNOT_HOLD = pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError


def to_python(value: object) -> object:
    """A time becomes ISO text, since Python's own has no nanoseconds."""
    if not isinstance(value, Typed):
        return None if value is Disputed else value
    scalar = value.column[value.row]
    if scalar.is_valid and (pa.types.is_timestamp(scalar.type) or pa.types.is_time(scalar.type)):
        return scalar.cast(pa.string()).as_py().replace(" ", "T")
    return scalar.as_py()


def spelled(value: object) -> str:
    """For a value that JSON has no type for."""
    return value.hex() if isinstance(value, bytes) else str(value)


def to_array(values: Sequence[Any]) -> pa.Array:
    """Values from Arrow keep their type. Any other is a number, a boolean or text."""
    kinds = defaultdict[object, list[int]](list)
    for place, value in enumerate(values):
        kinds[id(value.column) if isinstance(value, Typed) else type(value)].append(place)
    arrays = [_of_one_kind([values[place] for place in places]) for places in kinds.values()]
    return joined(arrays).take(np.concatenate([*kinds.values()]).argsort())


def _of_one_kind(values: list[Any]) -> pa.Array:
    if isinstance(values[0], Typed):
        return values[0].column.take([value.row for value in values])
    if isinstance(to_python(values[0]), int | float | None):
        with suppress(OverflowError):  # a whole number of over 64 bits
            return pa.array([*map(to_python, values)])
    return _as_text(values)


def joined(arrays: Sequence[pa.Array]) -> pa.Array:
    kind = common_type(array.type for array in arrays)
    if not all(holds(kind, array) for array in arrays):
        kind = pa.string()
    return pa.concat_arrays([converted(array, kind) for array in arrays])


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """The widest, or text for types that have nothing in common."""
    schemas = [pa.schema({"kept": kind}) for kind in (pa.null(), *kinds)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except _CANNOT_HOLD:
        return pa.string()


def holds(kind: pa.DataType, array: pa.Array) -> bool:
    """Whether no value changes. A float does not hold every 64-bit id, nor a number the text 007."""
    if array.type == kind or kind == pa.string() or array.null_count == len(array):
        return True
    if (wider := common_type([kind, array.type])) == pa.string():
        return False
    if pa.types.is_decimal(array.type) and pa.types.is_floating(kind):  # which Arrow rounds in silence
        return False
    try:
        cast = array.cast(kind)  # which refuses to round a whole number or a time
        return bool(wider == kind or cast.cast(array.type).equals(array))
    except _CANNOT_HOLD:
        return False


def converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """To a type that `holds` it."""
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    # Arrow would take a UUID's bytes for UTF-8.
    if kind != pa.string() or not isinstance(array.type, pa.BaseExtensionType):
        with suppress(*_CANNOT_HOLD):
            return array.cast(kind)
    return _as_text(array.to_pylist())


def _as_text(values: Iterable[object]) -> pa.Array:
    def text(value: object) -> str:
        is_json = isinstance(value, int | float | list | dict)
        return clean(json.dumps(value, ensure_ascii=False, default=spelled) if is_json else spelled(value))

    return pa.array([None if value is None else text(value) for value in values], pa.string())
