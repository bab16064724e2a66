"""Parquet's rows, and their size once unpacked."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

ERRORS = (pa.ArrowException, OSError, ValueError, KeyError, OverflowError)


def sizes(file: BinaryIO) -> Iterator[int]:
    """Ever closer lower bounds on the unpacked size. Each takes no more memory to find than the one before allows."""
    metadata = pq.read_metadata(file)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    yield sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    # A string that repeats is stored once, so the metadata does not tell how much the copies come to.
    reader = pq.ParquetFile(file, read_dictionary=sorted({chunk.path_in_schema for chunk in chunks}))
    size = 0
    for index in range(len(groups)):
        table = reader.read_row_group(index, use_threads=False)
        size += sum(_size(array) for column in table.columns for array in column.chunks)
        yield size


def rows(file: BinaryIO) -> Iterator[dict[str, Any]]:
    reader = pq.ParquetFile(file)
    for index in range(reader.num_row_groups):
        for batch in reader.iter_batches(256, row_groups=[index], use_threads=False):
            structs = {field.name for field in batch.schema if pa.types.is_struct(field.type)}
            for row in batch.to_pylist(maps_as_pydicts="strict"):  # A struct gives each row the keys of all.
                yield row | {name: _given(row[name]) for name in structs if row[name]}


def _given(struct: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in struct.items() if value is not None}


def _size(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_size, array.flatten()))
    return _size(array.values) if pa.types.is_nested(array.type) else array.nbytes
