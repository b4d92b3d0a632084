"""Read batch after batch of one source by the same rules."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.encoding.frames import TYPES_KEY
from streambnc.encoding.values import MAX_WEIGHT, RARE_KEYS
from streambnc.values import typed
from streambnc.values.columns import Column, Spelling, settle_decimal
from streambnc.values.dates import CALENDAR_PARTS
from streambnc.values.faults import Fault, for_the_log, shown
from streambnc.values.limits import check_width
from streambnc.values.names import Roles, respell
from streambnc.values.options import NUMBER, TEXT, TIME, ReadOptions
from streambnc.values.reading import Reading, as_stored, from_stored, tidy

log = logging.getLogger("streambnc_connectors.values")  # with the other messages of a source

# Names are trimmed, so no column of the data ends like this.
_AS_WRITTEN = " (as written) "


class TableReader:
    """Turns raw tables into a model's values. It remembers each column's spelling and type.

    A table that it gives holds the types in its metadata, and a model that learns it takes them up.
    """

    def __init__(self, options: ReadOptions | None = None) -> None:
        options = options or ReadOptions()
        self.roles = Roles(options)
        self.spelling = Spelling(options.missing, options.decimal)
        self.readings = {name: Reading.of_type(kind) for name, kind in options.column_types.items()}
        self.readings |= {name: Reading(TEXT, True) for name in options.words if name not in self.readings}
        for stem in (name.removesuffix(".hour") for name in options.column_types if name.endswith(".hour")):
            if all(f"{stem}.{part}" in options.column_types for part in CALENDAR_PARTS):
                self.readings[stem] = self.readings.get(stem, Reading(TIME, True))._replace(is_calendar=True)
        self._known = set(self.readings) if options.column_types else set()
        self._predicting = (
            bool(options.column_types) and options.target is None and not options.label_optional
        )
        self._last_names: tuple[list[str], list[str]] | None = None
        self.warned: set[str] = set()
        self.file_name = ""  # for warnings about its layout

    @property
    def options(self) -> ReadOptions:
        return self.roles.options

    @property
    def names(self) -> list[str]:
        """The columns known so far."""
        return list(self.readings)

    @property
    def column_types(self) -> dict[str, str]:
        """The types settled so far. As `ReadOptions.column_types`, they make other readers agree."""
        kinds = {name: reading.kind for name, reading in self.readings.items()}
        return {name: NUMBER if kind == TIME else kind for name, kind in kinds.items() if kind}

    def state(self) -> dict[str, Any]:
        """JSON from which `restore` goes on exactly."""
        return {"columns": as_stored(self.readings), "positions": dict(self.roles.pinned)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.readings, self._last_names = from_stored(state["columns"]), None
        self.roles.pinned = dict(state["positions"])
        self.roles.resolve(self.names)

    def warn(self, topic: str, message: str) -> None:
        """Log a choice that the user may want to overrule, once for each topic."""
        if topic not in self.warned:
            self.warned.add(topic)
            log.warning("%s", for_the_log(message))

    def declare(self, kinds: Mapping[str, str]) -> list[str | None]:
        """Take types from a file's header, for columns that have none yet. Returns the types that hold."""
        names = respell(list(kinds), self.readings)
        for name, kind in zip(names, kinds.values(), strict=True):
            if self.readings.setdefault(name, Reading()).kind is None:
                self.readings[name] = self.readings[name]._replace(kind=kind, is_declared=True)
        return [self.readings[name].kind for name in names]

    def parse_as(self, raw_names: Sequence[str]) -> Iterator[pa.DataType]:
        """For each column text, or else the type that a parser may give it if it holds only plain numbers."""
        for name in self.spelled(list(raw_names)):
            reading = self.readings.get(name, Reading())
            takes_floats = self.spelling.decimal and not reading.is_nominal
            is_number = reading.kind == NUMBER and (takes_floats or not reading.is_fractional)
            number = pa.float64() if reading.is_fractional else pa.int64()
            yield number if is_number and name not in self.roles.kept else pa.string()

    def read(self, table: pa.Table) -> tuple[pa.Table, list[Fault]]:
        """The usable rows, and a fault for each of the others, in order."""
        raw = self._flat_columns(table)
        columns = self._read_columns({name: raw[name] for name in filter(self._reads, raw)})
        values = {column.name: column.values for column in columns if column.values is not None}
        if (target := self.roles.target) in values:
            values[target] = in_usual_forms(values[target])
        faults = [fault for column in columns if self._needs(column.name) for fault in column.faults]
        faults += self._label_and_weight_faults(values, table.num_rows)
        types = {
            name: self.readings[name] for name in values if name not in (self.roles.target, self.roles.weight)
        }
        for name in (name for name, reading in types.items() if reading.is_calendar):
            values |= typed.calendar(name, values.pop(name))
        for name in self.options.keep_text:
            kept = typed.as_text(raw[name]) if name in raw else pa.nulls(table.num_rows, pa.string())
            values[name + _AS_WRITTEN if name in values else name] = kept

        # Selecting no columns keeps the number of rows.
        metadata = {TYPES_KEY: json.dumps(as_stored(types))}
        result = pa.table(values, metadata=metadata) if values else table.select([])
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
        names = self.spelled([name for name, _ in parts])
        return {name: array for name, (_, array) in zip(names, parts, strict=True)}

    def spelled(self, raw_names: list[str]) -> list[str]:
        """The names as they are known. From here on, what the options say of these columns holds."""
        if self._last_names is not None and self._last_names[0] == raw_names:
            return self._last_names[1]
        names = self.roles.without_duplicates(respell(raw_names, self.readings))
        self.roles.resolve(names)
        for name in filterfalse(self.roles.ignores, names):
            self.readings[name] = self._as_asked(name, self.readings.get(name, Reading()))
        self._last_names = raw_names, names
        return names

    def _as_asked(self, name: str, reading: Reading) -> Reading:
        roles, options = self.roles, self.options
        is_number = name in roles.number or name == roles.weight
        asked = NUMBER if is_number else TEXT if name in roles.text or name == RARE_KEYS else None
        asked = asked or (options.label_type if name == roles.target else None)
        asked = TIME if name in options.calendar else asked
        keeps_forms = reading.keeps_forms or name == roles.target or name in options.words
        if asked and (reading.kind != asked or not reading.is_declared):
            reading = Reading(asked, is_declared=True)
        return reading._replace(
            is_calendar=reading.is_calendar or name in options.calendar,
            is_nominal=reading.is_nominal or name == roles.target or name in roles.nominal,
            keeps_forms=keeps_forms,
            order=options.dates or reading.order,
            missing=reading.missing if options.missing is None else tuple(options.missing),
        )

    def _reads(self, name: str) -> bool:
        if self.options.label_only:
            return name == self.roles.target
        roles = (self.roles.target, self.roles.weight, *self.options.calendar)
        is_needed = name in self._known or name in roles
        return not self.roles.ignores(name) and (is_needed or name not in self.roles.kept)

    def _needs(self, name: str) -> bool:
        """A slip in a column that the model has never seen is no reason to withhold a prediction."""
        return not self._predicting or name in self._known

    def _read_columns(self, raw: dict[str, pa.Array]) -> list[Column]:
        spelling, columns = self.spelling, [Column(name, raw[name], self.readings[name]) for name in raw]
        for column in columns:
            if spelling.missing is not None:  # a format may have gaps of its own
                column.reading = column.reading._replace(missing=tuple(spelling.missing))
            column.read_if_plain(spelling.decimal)
        if spelling.decimal is None:
            candidates = [column for column in columns if column.may_hold_numbers]
            voters = (column for column in candidates if self._needs(column.name))
            spelling.decimal = settle_decimal(voters, spelling.usually_point)
            for column in candidates if spelling.decimal else ():
                column.read_if_plain(spelling.decimal)
            if spelling.decimal == "," and spelling.usually_point:
                self.warn("decimal", "numbers are read with a decimal comma; --decimal point overrules it")
        for column in columns:
            if column.values is None:
                column.read_cells(spelling.decimal)
                self._mention_na(column)
            before, after = self.readings[column.name], column.reading
            self.readings[column.name] = after._replace(
                missing=before.missing,
                decimal=(after.kind == NUMBER and spelling.decimal) or after.decimal or before.decimal,
                zone=before.zone if self._predicting and before.kind else after.zone,
            )
        return columns

    def _mention_na(self, column: Column) -> None:
        topic, reading = f"NA {column.name}", column.reading
        is_new = reading.keeps_na and not reading.is_declared and topic not in self.warned
        if is_new and reading.missing is None and "NA" in column.cells:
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


def in_usual_forms(labels: Any, classes: Collection[Any] = ()) -> Any:
    """A class is given back as it was written: in the form that `classes` have, or else its commonest."""
    if not pa.types.is_dictionary(labels.type):
        return labels
    whole = labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels
    distinct = whole.dictionary.to_pylist()
    if all(str(label).isascii() for label in (*distinct, *classes)):
        return labels
    order = np.argsort(np.bincount(whole.indices.drop_null(), minlength=len(distinct)), kind="stable")
    usual = {tidy(str(label)): label for label in (*(distinct[index] for index in order), *classes)}
    forms = [label if label in classes else str(usual[tidy(label)]) for label in distinct]
    return pa.array(forms).dictionary_encode().take(whole.indices)


def kept_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """A column of `ReadOptions.keep_text` as it was written, even when the model also reads it."""
    return table[name + _AS_WRITTEN if name + _AS_WRITTEN in table.column_names else name]
