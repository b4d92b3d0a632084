"""Read Parquet."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streambnc_connectors.files.binary import Rows, TableReader, batch_rows, rows_per_chunk

_SMALL_BYTES = 1 << 16


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    metadata = pq.read_metadata(file)
    schema = metadata.schema.to_arrow_schema()
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    text = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    repetitive = []
    for index, column in enumerate(metadata.schema):
        # Text smaller than its lengths alone is a dictionary. For ids, one would grow with the group.
        excesses = (group.column(index).total_uncompressed_size - 4 * group.num_rows for group in groups)
        if column.path in text and max(excesses, default=0) < _SMALL_BYTES:
            repetitive.append(column.path)
    # With the default buffers, memory grows with the file or with its largest row group.
    settings = {"pre_buffer": False, "buffer_size": 1 << 16, "page_checksum_verification": True}
    parquet = pq.ParquetFile(file, metadata=metadata, read_dictionary=repetitive, **settings)
    row_bytes = max((each.total_byte_size / max(each.num_rows, 1) for each in groups), default=1)
    batches = parquet.iter_batches(rows_per_chunk(metadata.num_columns, row_bytes), use_threads=False)
    return batch_rows(schema, batches, n_done)
