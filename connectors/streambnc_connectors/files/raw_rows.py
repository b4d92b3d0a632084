"""What the reader of one file hands to the source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from streambnc.values.faults import Fault
from streambnc.values.limits import CHUNK_CELLS
from streambnc.values.records import tabulate
from streambnc.values.tables import TableReader


@dataclass
class Rows:
    """Raw rows and bad ones, by their line or row numbers. Reading goes on from the number `stop`."""

    table: pa.Table
    numbers: Sequence[int]
    stop: int
    text_of: Callable[[int], str]
    faults: list[Fault] = field(default_factory=list)
    cursor: dict[str, Any] = field(default_factory=dict)
    # There are enough rows to say that a column is lacking.
    shows_columns: bool = True
    # Later rows cannot bring more columns.
    fixed_columns: bool = True

    def with_records(self, records: Sequence[Any], reader: TableReader) -> "Rows":
        """Given a record for each number, the rows of as many as fit in a table."""
        table, kept, faults = tabulate(records, reader, CHUNK_CELLS)
        numbers, n_taken = self.numbers, len(kept) + len(faults)
        stop = numbers[n_taken] if n_taken < len(records) else self.stop
        faults = [fault._replace(row=numbers[fault.row]) for fault in faults]
        faults += [fault for fault in self.faults if fault.row < stop]
        numbers = numbers if len(kept) == len(numbers) else [numbers[row] for row in kept]
        return Rows(table, numbers, stop, self.text_of, faults, {}, bool(numbers), fixed_columns=False)


NO_TABLE = pa.table({})


class ChangedError(Exception):
    """The part of a file that was already read is no longer the same."""
