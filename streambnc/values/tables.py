"""Read batch after batch of one source by the same rules."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.encoding.values import MAX_WEIGHT, RARE_KEYS
from streambnc.values import dates, typed
from streambnc.values.columns import Column, Reading, Spelling
from streambnc.values.faults import Fault, shown
from streambnc.values.limits import check_width
from streambnc.values.names import Roles, respell
from streambnc.values.options import NUMBER, TEXT, TIME, ReadOptions

log = logging.getLogger(__name__)

# Names are trimmed, so no column of the data ends like this.
_AS_WRITTEN = " (as written) "


class TableReader:
    """Turns raw tables into a model's values. It remembers each column's spelling and type."""

    def __init__(self, options: ReadOptions | None = None) -> None:
        options = _with_calendars(options or ReadOptions())
        self.roles = Roles(options)
        self.spelling = Spelling(options.missing, options.decimal)
        self._readings = {name: Reading.of_type(kind) for name, kind in options.column_types.items()}
        self._readings |= {name: Reading(TEXT, declared=True) for name in options.words}
        self._predicting = bool(options.column_types) and options.target is None
        self._last_names: tuple[list[str], list[str]] | None = None
        self._warned: set[str] = set()
        self.file_name = ""  # for warnings about its layout

    @property
    def options(self) -> ReadOptions:
        return self.roles.options

    @property
    def names(self) -> list[str]:
        """The columns known so far."""
        return list(self._readings)

    @property
    def column_types(self) -> dict[str, str]:
        """The types settled so far. As `ReadOptions.column_types`, they make other readers agree."""
        kinds = {name: reading.kind for name, reading in self._readings.items()}
        return {name: NUMBER if kind == TIME else kind for name, kind in kinds.items() if kind}

    def state(self) -> dict[str, Any]:
        """JSON from which `restore` goes on exactly."""
        columns = [[name, *vars(reading).values()] for name, reading in self._readings.items()]
        return {"columns": columns, "positions": dict(self.roles.pinned)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._readings, self._last_names = stored_readings(state), None
        self.roles.pinned = dict(state["positions"])
        self.roles.resolve(self.names)

    def warn(self, topic: str, message: str) -> None:
        """Log a choice that the user may want to overrule, once for each topic."""
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", message)

    def declare(self, kinds: Mapping[str, str]) -> list[str | None]:
        """Take types from a file's header, for columns that have none yet. Returns the types that hold."""
        names = respell(list(kinds), self._readings)
        for name, kind in zip(names, kinds.values(), strict=True):
            if self._readings.setdefault(name, Reading()).kind is None:
                self._readings[name] = Reading(kind, declared=True)
        return [self._readings[name].kind for name in names]

    def parse_as(self, raw_names: Sequence[str]) -> Iterator[pa.DataType]:
        """For each column text, or else the type that a parser may give it if it holds only plain numbers."""
        for name in self._spelled(list(raw_names)):
            reading = self._readings.get(name, Reading())
            is_number = reading.kind == NUMBER and (self.spelling.decimal or not reading.fractional)
            number = pa.float64() if reading.fractional else pa.int64()
            yield number if is_number and name not in self.roles.kept else pa.string()

    def read(self, table: pa.Table) -> tuple[pa.Table, list[Fault]]:
        """The usable rows, and a fault for each of the others, in order."""
        raw = self._flat_columns(table)
        names = filter(self._reads, raw)
        columns = [Column(name, raw[name], self._readings[name], self.spelling, self.roles) for name in names]
        self._read_columns(columns)
        values = {column.name: column.values for column in columns if column.values is not None}
        faults = [fault for column in columns if self._needs(column.name) for fault in column.faults]
        faults += self._label_and_weight_faults(values, table.num_rows)
        for name in filter(values.__contains__, self.options.calendar):
            values |= dates.calendar(name, values.pop(name))
        for name in self.options.keep_text:
            kept = typed.as_text(raw[name]) if name in raw else pa.nulls(table.num_rows, pa.string())
            values[name + _AS_WRITTEN if name in values else name] = kept

        # Selecting no columns keeps the number of rows.
        result = pa.table(values) if values else table.select([])
        if faults:
            first = {fault.row: fault for fault in reversed(faults)}
            first |= {fault.row: fault for fault in reversed(faults) if fault.fatal}
            faults = sorted(first.values())
            result = result.filter(np.isin(np.arange(table.num_rows), list(first), invert=True))
        return result, faults

    def _flat_columns(self, table: pa.Table) -> dict[str, pa.Array]:
        parts: list[tuple[str, pa.Array]] = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            is_left_whole = pa.types.is_nested(array.type) and self.roles.ignores(name)
            parts += [(name, array)] if is_left_whole else typed.flatten(name, array)
            check_width(len(parts))
        names = self._spelled([name for name, _ in parts])
        return {name: array for name, (_, array) in zip(names, parts, strict=True)}

    def _spelled(self, raw_names: list[str]) -> list[str]:
        if self._last_names is not None and self._last_names[0] == raw_names:
            return self._last_names[1]
        names = self.roles.without_duplicates(respell(raw_names, self._readings))
        self.roles.resolve(names)
        for name in filterfalse(self.roles.ignores, names):
            reading = self._readings.setdefault(name, Reading())
            is_number = name in self.roles.number or name == self.roles.weight
            asked = NUMBER if is_number else TEXT if name in self.roles.text or name == RARE_KEYS else None
            asked = TIME if name in self.options.calendar else asked
            if asked and (reading.kind != asked or not reading.declared):
                self._readings[name] = Reading(asked, declared=True)
        self._last_names = raw_names, names
        return names

    def _reads(self, name: str) -> bool:
        roles = (self.roles.target, self.roles.weight, *self.options.calendar)
        is_needed = name in self.options.column_types or name in roles
        return not self.roles.ignores(name) and (is_needed or name not in self.roles.kept)

    def _needs(self, name: str) -> bool:
        """A slip in a column that the model has never seen is no reason to withhold a prediction."""
        return not self._predicting or name in self.options.column_types

    def _read_columns(self, columns: list[Column]) -> None:
        for column in columns:
            column.read_if_plain()
        if self.spelling.decimal is None:
            candidates = [column for column in columns if column.may_hold_numbers]
            self.spelling.settle_decimal(column for column in candidates if self._needs(column.name))
            for column in candidates if self.spelling.decimal else ():
                column.read_if_plain()
            if self.spelling.decimal == "," and self.spelling.usually_point:
                self.warn("decimal", "numbers are read with a decimal comma; --decimal point overrules it")
        for column in columns:
            if column.values is None:
                column.read_cells()
                self._mention_na(column)

    def _mention_na(self, column: Column) -> None:
        topic, reading = f"NA {column.name}", column.reading
        is_new = reading.keeps_na and not reading.declared and topic not in self._warned
        if is_new and column.cells.among(["NA"]).any():
            advice = "is read as a code like the others; if it means missing, pass --missing NA"
            self.warn(topic, f"NA in column {shown(column.name)} {advice}")

    def _label_and_weight_faults(self, values: dict[str, pa.Array], n_rows: int) -> list[Fault]:
        faults = []
        if (target := self.roles.target) is not None and not self.options.label_optional:
            labels = values.setdefault(target, pa.nulls(n_rows, pa.string()))
            rows = pc.indices_nonzero(labels.is_null()).to_pylist() if labels.null_count else []
            faults += [Fault(row, f"no label in column {shown(target)}") for row in rows]
        if (weight := self.roles.weight) is not None:
            weights = np.asarray(values.setdefault(weight, pa.nulls(n_rows, pa.float64())))
            reason = f"the weight in column {shown(weight)} must be a number from 0 to {MAX_WEIGHT:g}"
            rows = np.flatnonzero(~((weights >= 0) & (weights <= MAX_WEIGHT))).tolist()
            faults += [Fault(row, reason) for row in rows]
        return faults


def stored_readings(state: Mapping[str, Any]) -> dict[str, Reading]:
    """From `TableReader.state`. Release 0.1 stored four fields, and its columns are read as they were."""
    readings = {name: Reading(*fields) for name, *fields in state["columns"]}
    for name, *fields in state["columns"]:
        readings[name].plain |= len(fields) == 4 and readings[name].kind is not None
    return readings


def _with_calendars(options: ReadOptions) -> ReadOptions:
    """A model that knows when.hour, when.weekday and when.month needs the column when."""
    known = options.column_types
    stems = [name.removesuffix(".hour") for name in known if name.endswith(".hour")]
    stems = [stem for stem in stems if all(f"{stem}.{part}" in known for part in dates.CALENDAR_PARTS)]
    kinds = {**dict.fromkeys(stems, TIME), **known}
    return replace(options, calendar=(*options.calendar, *stems), column_types=kinds) if stems else options


def kept_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """A column of `ReadOptions.keep_text` as it was written, even when the model also reads it."""
    return table[name + _AS_WRITTEN if name + _AS_WRITTEN in table.column_names else name]
