"""From a request's JSON to a model's values, by the rules that files and topics are read by."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from streambnc.encoding.values import RARE_KEYS
from streambnc.errors import DataError
from streambnc.values.column_types import ColumnTypes
from streambnc.values.dates import CALENDAR_PARTS
from streambnc.values.faults import listed, shown
from streambnc.values.limits import CHUNK_CELLS
from streambnc.values.names import flattened, fold, nearest
from streambnc.values.options import TIME, ReadOptions
from streambnc.values.reading import EARLIEST
from streambnc.values.records import tabulate
from streambnc.values.sources import as_learned
from streambnc.values.tables import TableReader
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.serving.errors import Refusal

Row = dict[Any, Any]

_COLUMN_FLAGS = ("ignore", "text", "number", "calendar", "words")
_MOST_KEYS, _LONGEST, _MOST_NAMED = 2000, 200, 20


def request_options(model: Any, given: ReadOptions, record: RunRecord | None = None) -> ReadOptions:
    """What the model's earlier runs left out stays out: above all its label."""
    options, record = as_learned(model, given), record or RunRecord.of(model)
    if record is None:
        return options
    flags = {flag: [*record.reading.get(flag, ()), *getattr(options, flag)] for flag in _COLUMN_FLAGS}
    roles = record.target, *map(record.reading.get, ("weight", "key", "time", "label_time"))
    flags["ignore"] += [name for name in roles if name is not None and name not in options.column_types]
    positions = ((record.position or {}).get("values") or {}).get("positions", {})
    named: dict[str, Any] = {
        flag: tuple(dict.fromkeys(positions.get(name, name) for name in names))
        for flag, names in flags.items()
    }
    return replace(options, missing=given.missing or record.reading.get("missing"), **named)


class _QuietReader(TableReader):
    def warn(self, topic: str, message: str) -> None:
        """It lasts for one request, so it would say the same again and again."""


class RowReader:
    """Reads each request by itself, so that no client can change how another's values are read.

    A `TableReader` takes a millisecond for one row. So a record with the known keys is read as a model reads
    a dict.
    With `takes_new`, keys that the options give no type are read too. A model of sparse rows counts them as
    words, so with `is_sparse` they are the rule.
    """

    def __init__(self, options: ReadOptions, *, takes_new: bool = False, is_sparse: bool = False) -> None:
        self.is_sparse, takes_new = is_sparse, takes_new or is_sparse
        reader = TableReader(options)
        reader.spelled(reader.names)
        self.options, self._takes_new, self._ignores = reader.options, takes_new, reader.roles.ignores
        self.readings = {
            name: reading._replace(decimal=options.decimal or reading.decimal)
            for name, reading in reader.readings.items()
            if reading.kind and not self._ignores(name)
        }
        self._columns = ColumnTypes(is_strict=True)
        self._columns.commit(self.readings)
        self._names, self._times = (
            frozenset(self.readings),
            [n for n, r in self.readings.items() if r.kind == TIME],
        )
        self._folded = {fold(name) for name in [*reader.names, *reader.roles.named, RARE_KEYS]}
        self._counts_are_plain = is_sparse and options.missing is None

    def plain(self, record: Any) -> Row | None:
        """The record's row, or None if it needs `read`."""
        if type(record) is not dict or len(record) > _MOST_KEYS:
            return None
        try:
            if not self._names.issuperset(record):
                record = {
                    name: value for name, value in flattened(record).items() if self._is_read(name, value)
                }
            if self._times and any(
                isinstance(t := record.get(name), int | float) and abs(t) < EARLIEST for name in self._times
            ):
                return None
            return self._columns.read_row(record)
        except DataError:
            return None

    def _is_read(self, name: str, value: Any) -> bool:
        """Raises for another spelling of a known name, and for a key whose type has to be settled."""
        if name in self._names or self._ignores(name):
            return name in self._names
        is_new = self._takes_new and not (self._counts_are_plain and type(value) is not str)
        if is_new or fold(name) in self._folded or name != name.strip() or not name.isascii():
            raise DataError(name)
        return self._takes_new

    def unknown_keys(self, record: dict[str, Any], row: int | None = None) -> list[str]:
        """Of a record that has been read. One with no others is refused, as it would get the prior."""
        if self._takes_new or not self._names or self._names.issuperset(record):
            return []
        keys = [name for name in flattened(record, self._ignores) if not self._ignores(name)]
        unknown = [name[:_LONGEST] for name in keys if fold(name) not in self._folded]
        if unknown and len(unknown) == len(keys):
            near = {name: nearest(name.rpartition(".")[2], self._names) for name in unknown[:5]}
            hints = ", ".join(f"{shown(meant)} for {shown(name)}" for name, meant in near.items() if meant)
            hint = f"did you mean {hints}?" if hints else f"they are {listed(list(self.readings))}"
            place = "" if row is None else f"row {row}: "
            shape = "send a row as an object, or rows as an array"
            raise Refusal(422, f"{place}the model has no column {listed(unknown, 5)} ({shape}); {hint}")
        return unknown[:_MOST_NAMED]

    def read(self, records: list[Any], *, is_array: bool, found: list[list[Any]] | None = None) -> list[Row]:
        """A row for each record, or a refusal that names the first bad one.

        `found` gains the columns that had no type, as `TableReader.state` lists them.
        """
        rows = list(map(self.plain, records))
        others = [index for index, row in enumerate(rows) if row is None]
        if not others:
            return rows  # type: ignore[return-value]
        reader = _QuietReader(self.options)
        while others:
            try:
                raw, origins, faults = tabulate([records[index] for index in others], reader, CHUNK_CELLS)
                table, value_faults = reader.read(raw)
            except DataError as error:
                raise Refusal(422, str(error)) from None
            if faults := [*faults, *(fault._replace(row=origins[fault.row]) for fault in value_faults)]:
                first = min(faults)
                reason = first.reason.partition("; ")[0]  # its remedies are flags, which a client cannot pass
                raise Refusal(422, f"row {others[first.row]}: {reason}" if is_array else reason)
            if not self._takes_new:
                parts = (f"{name}.{part}" for name in self._times for part in CALENDAR_PARTS)
                table = table.select(list({*parts, *self._names}.intersection(table.column_names)))
            for index, row in zip(others, table.to_pylist() or [{}] * len(origins), strict=False):
                try:
                    rows[index] = self._columns.read_row(row)
                except DataError as error:
                    raise Refusal(422, str(error)) from None
            others = others[len(origins) :]
        if found is not None and not self.is_sparse:
            new = reader.column_types.keys() - self._names - {RARE_KEYS}
            found += [column for column in reader.state()["columns"] if column[0] in new]
        return rows  # type: ignore[return-value]
