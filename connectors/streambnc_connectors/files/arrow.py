"""Read Arrow IPC files and streams."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from streambnc_connectors.files.binary import Rows, TableReader, batch_rows


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    is_file = file.peek(6).startswith(b"ARROW1")
    opened = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
    batches = map(opened.get_batch, range(opened.num_record_batches)) if is_file else opened
    # Arrow trusts the offsets in a file, and would read outside its buffers for a damaged one.
    checked = (batch for batch in batches if batch.validate(full=True) is None)
    return batch_rows(opened.schema, checked, n_done, eager=not file.seekable())
