"""Whole tables and lists of records through the readers that the sources use."""

from dataclasses import replace

from streambnc.errors import DataError
from streambnc.values.options import ReadOptions
from streambnc.values.records import tabulate
from streambnc.values.tables import TableReader
from streambnc_connectors.pipeline.source import Reject


def normalise_table(table, options=None):
    """Every row of a table; the first bad cell raises. The label is read like a nominal column."""
    options = options or ReadOptions()
    target = () if options.target is None else (options.target,)
    result, faults = TableReader(replace(options, target=None, nominal=(*options.nominal, *target))).read(
        table
    )
    if faults:
        raise DataError(f"row {faults[0].row + 1}: {faults[0].reason}")
    return result


class RecordReader:
    def __init__(self, options=None):
        self.tables = TableReader(options)

    def read(self, records, where):
        raw, rows, faults = tabulate(records, self.tables)
        table, value_faults = self.tables.read(raw)
        faults += [fault._replace(row=rows[fault.row]) for fault in value_faults]
        self.kept_rows = sorted(set(rows) - {fault.row for fault in faults})
        return table, [Reject(where(fault.row), fault.reason, "") for fault in sorted(faults)]
