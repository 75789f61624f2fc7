"""Reads Parquet."""

import pyarrow.parquet

from layerwatch.connectors.files.tables import Cells, Columns
from layerwatch.connectors.files.textio import Source, check_expansion
from layerwatch.errors import InputError


def read_parquet(source: Source, columns: Columns) -> Cells:
    try:
        file = pyarrow.parquet.ParquetFile(source.stream)
        found = columns.find(file.schema_arrow.names, source.path)
        unpacked = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        check_expansion(source.path, source.stream.seek(0, 2), unpacked)
        batches = file.iter_batches(1024, columns=list(set(found.values())))
        rows = (row for batch in batches for row in _in_microseconds(batch).to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{source.path}, row {number}", {role: row[name] for role, name in found.items()}
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{source.path} is a damaged Parquet file: {error}") from error


def _in_microseconds(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """pandas writes times in nanoseconds, which a datetime cannot hold."""
    fields = [
        one.with_type(pyarrow.timestamp("us", one.type.tz)) if pyarrow.types.is_timestamp(one.type) else one
        for one in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields), safe=False)
