"""Reads Arrow's batches: those of a Parquet file, and the streams that `datasets` saves to disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow
import pyarrow.compute
from pyarrow import types

from layerwatch.connectors.files import archives, nested, textio
from layerwatch.connectors.files.class_names import stored_features, with_names
from layerwatch.connectors.files.tables import KEEP, Cells, Columns, MissingColumn
from layerwatch.connectors.files.textio import Source
from layerwatch.errors import InputError

_END = b"\xff\xff\xff\xff\0\0\0\0"  # of a stream
_COMPRESSED = b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18"  # zstd and LZ4, after a buffer's length


class Typed(NamedTuple):
    """A kept column's value. It stays in Arrow, since Python has no type for some, such as nanoseconds."""

    column: pyarrow.Array
    row: int


def read_arrow_stream(source: Source, columns: Columns) -> Cells:
    def opened() -> pyarrow.RecordBatchReader:
        source.stream.seek(0)
        return pyarrow.ipc.open_stream(source.stream)

    with refusing_damage(source, "Arrow"):
        _check_stream(source)
        schema = opened().schema
        names = needed_columns(schema, columns, source)
        yield from read_batches(lambda: (batch.select(names) for batch in opened()), schema, source, columns)


def _check_stream(source: Source) -> None:
    """Arrow stops in silence at the end of the first stream, or of a file that is cut between batches."""
    source.stream.seek(0)
    for message in pyarrow.ipc.MessageReader.open_stream(source.stream):
        if message.body and message.body[8:12].to_pybytes() in _COMPRESSED:  # it would be unpacked unmeasured
            raise InputError(f"{source.path} is a compressed Arrow stream. Export it as Parquet.")
    if source.stream.read(1):
        raise archives.joined(source.path)
    source.stream.seek(-len(_END), 2)
    if source.stream.read() != _END:
        raise InputError(f"{source.path} is a damaged Arrow file: it is cut off.")


@contextmanager
def refusing_damage(source: Source, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{source.path} is a damaged {kind} file, or an unusual one: {error}") from error


def needed_columns(schema: pyarrow.Schema, columns: Columns, source: Source) -> list[str]:
    """The wanted ones, and those in which a path may start."""
    paths = [name for names in columns.wanted.values() for name in names if nested.is_path(name)]
    found = columns.present(schema.names, source.path)
    starts = [name for name in schema.names if any(name in path for path in paths)]
    for role, name in columns.required.items():
        if role not in found and not (name in paths and starts):
            fields = pyarrow.Table.from_batches([], schema).flatten().column_names
            raise MissingColumn(source.path, role, name, fields)
    return list(dict.fromkeys([*found.values(), *starts]))


def read_batches(
    batches: Callable[[], Iterator[pyarrow.RecordBatch]],
    schema: pyarrow.Schema,
    source: Source,
    columns: Columns,
) -> Cells:
    features, size = stored_features(schema.metadata), source.stream.seek(0, 2)
    found = columns.present(schema.names, source.path)
    kept = {role: name for role, name in found.items() if role.startswith(KEEP) and name not in features}
    columns, typed = columns.without(kept), {}  # `typed` has the latest record's kept values
    names = needed_columns(schema, columns, source)

    def records() -> nested.Records:
        number = unpacked = 0
        for batch in batches():
            batch.validate(full=True)
            for piece, added in _pieces(batch):
                archives.check_expansion(source.path, size, unpacked := unpacked + added)
                if added > (limit := textio.MAX_LINE_CHARS):
                    raise InputError(f"{source.path}, row {number + 1}: over the limit of {limit:,} bytes.")
                arrays = {
                    role: _unpacked(piece[name], schema.field(name).type) for role, name in kept.items()
                }
                for place, row in enumerate(python_rows(piece.select(names))):
                    for role, array in arrays.items():
                        typed[role] = Typed(array, place)
                    where = f"{source.path}, row {(number := number + 1)}"
                    yield where, with_names(row, features, where) if features else row

    return ((where, values | typed) for where, values in nested.pick(records, columns, text_may_lack=True))


def _unpacked(array: pyarrow.Array, kind: pyarrow.DataType) -> pyarrow.Array:
    """With the type of its values in the file, however they were packed."""
    return array.cast(_plain(kind))


def _plain(kind: pyarrow.DataType) -> pyarrow.DataType:
    """Without dictionaries, and without views, which Arrow can neither unpack into nor pick rows from."""
    if types.is_dictionary(kind):
        return _plain(kind.value_type)
    if types.is_struct(kind):
        return pyarrow.struct([field.with_type(_plain(field.type)) for field in kind])
    if types.is_list(kind) or types.is_large_list(kind):
        listed = pyarrow.list_ if types.is_list(kind) else pyarrow.large_list
        return listed(kind.value_field.with_type(_plain(kind.value_type)))
    if types.is_string_view(kind):
        return pyarrow.string()
    return pyarrow.binary() if types.is_binary_view(kind) else kind


def _pieces(batch: pyarrow.RecordBatch) -> Iterator[tuple[pyarrow.RecordBatch, int]]:
    """Each is one row or within the limit for one, and comes with its size when unpacked."""
    size = sum(map(_unpacked_bytes, batch.columns))
    if size <= textio.MAX_LINE_CHARS or len(batch) < 2:
        yield batch, size
    else:
        yield from _pieces(batch.slice(0, len(batch) // 2))
        yield from _pieces(batch.slice(len(batch) // 2))


def _unpacked_bytes(array: pyarrow.Array) -> int:
    """A dictionary's value counts each time that it is used."""
    kind = array.type
    if types.is_struct(kind):
        return sum(map(_unpacked_bytes, array.flatten()))
    if types.is_map(kind):  # which Arrow cannot flatten
        return _unpacked_bytes(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    if isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        return _unpacked_bytes(array.flatten())
    if types.is_dictionary(kind) and kind.value_type in ("string", "large_string", "binary", "large_binary"):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths, min_count=0).as_py())
    return max(len(array) * 8, int(array.nbytes))


def python_rows(batch: pyarrow.RecordBatch) -> Iterator[dict[str, object]]:
    names = batch.schema.names
    for values in zip(*map(_values, batch.columns), strict=True):
        yield dict(zip(names, values, strict=True))


def _values(array: pyarrow.Array) -> list[object]:
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if types.is_timestamp(array.type):  # pandas writes nanoseconds, which a datetime cannot hold
        array = array.cast(pyarrow.timestamp("us", array.type.tz), safe=False)
    return list(array.to_pylist())
