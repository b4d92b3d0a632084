"""Read ORC."""

from collections.abc import Iterator
from typing import Any

import pyarrow.dataset

from streambnc_connectors.files.binary import Rows, TableReader, batch_rows, rows_per_chunk


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    dataset = pyarrow.dataset.dataset([file.name], format="orc")  # pyarrow.orc reads only whole stripes
    size = rows_per_chunk(len(dataset.schema)) // 32 + 1  # the rows' length is not known beforehand
    return batch_rows(dataset.schema, dataset.to_batches(batch_size=size, use_threads=False), n_done)
