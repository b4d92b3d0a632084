"""Turn records, such as JSON objects, into tables."""

import json
import math
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from streambnc.encoding.values import RARE_KEYS
from streambnc.errors import DataError
from streambnc.values.faults import Fault, shown
from streambnc.values.limits import MAX_COLUMNS, TOO_WIDE
from streambnc.values.names import clean, flattened, fold
from streambnc.values.reading import as_cell
from streambnc.values.tables import TableReader
from streambnc.values.typed import as_array

_DIGITS = bytes(48 if byte in b"0123456789-" else 46 if byte in b'."' else 32 for byte in range(256))
_HUGE = b" " + b"0" * 20
_JSON_NAMES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
# Once there are so many columns, and so many for each key of a record, its new keys get none of their own.
_FEW_COLUMNS, _COLUMNS_PER_KEY = 256, 8


def has_huge_number(text: bytes) -> bool:
    """Whether this JSON may hold a whole number beyond 64 bits, which orjson would round to a float."""
    return _HUGE in text.translate(_DIGITS)


def tabulate(
    records: Sequence[Any], reader: TableReader, most_cells: int | None = None
) -> tuple[pa.Table, Sequence[int], list[Fault]]:
    """A raw table, the record behind each of its rows, and faults.

    With `most_cells`, records may be left over: those after the last one in the table or the faults.
    """
    rows: Sequence[int] = range(len(records))
    faults: list[Fault] = []
    columns = _flat_columns(records, reader, most_cells)
    if columns is None:
        records, rows, faults = _flattened(records, reader, most_cells)
        columns = {name: _values(records, name) for name in _keys(records)}
    decimal = reader.spelling.decimal
    arrays = {name: as_array(values, decimal, kinds) for name, (values, kinds) in columns.items()}
    return pa.table(arrays) if arrays else pa.table({"": pa.nulls(len(rows))}).select([]), rows, faults


def _keys(records: Sequence[dict]) -> dict[str, None]:
    """In the order of their first use."""
    first_has_all = bool(records) and len(set().union(*records)) == len(records[0])
    return dict.fromkeys(records[0] if first_has_all else chain.from_iterable(records))


def _values(records: Sequence[dict], name: str) -> tuple[list, frozenset]:
    values = list(map(dict.get, records, repeat(name)))
    return values, frozenset(map(type, values)) - {type(None)}


def _flat_columns(records: Sequence[Any], reader: TableReader, most_cells: int | None) -> dict | None:
    """The quick way, for records that are flat and spell their keys alike."""
    if not set(map(type, records)) <= {dict}:
        return None
    names = _keys(records)
    n_known, n_columns = len(reader.names), len(names.keys() | reader.names)
    if n_columns > MAX_COLUMNS or len(names) * len(records) > (most_cells or math.inf):
        return None
    if n_columns > n_known and _is_sparse(n_columns, min(map(len, records))):
        return None
    if len({fold(name) for name in names if type(name) is str and name.isprintable()}) < len(names):
        return None
    columns = {}
    for name in names:
        values, kinds = _values(records, name)
        if dict in kinds or list in kinds:
            if not reader.roles.ignores(name):
                return None
            values, kinds = [None] * len(records), frozenset()
        columns[name] = values, kinds
    return columns


def _is_sparse(n_columns: int, n_keys: int) -> bool:
    return n_columns > max(_FEW_COLUMNS, _COLUMNS_PER_KEY * n_keys)


def _flattened(records: Sequence, reader: TableReader, most_cells: int | None) -> tuple[list, list, list]:
    flat_records, rows, faults = [], [], []
    keys = _Keys(reader)
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            kind = _JSON_NAMES.get(type(record), "a number")
            faults.append(Fault(row, f"expected a JSON object, not {kind}"))
            continue
        try:
            flat_records.append(keys.respelled(flattened(record, keys.ignores)))
        except DataError as error:
            faults.append(Fault(row, str(error), fatal=str(error) == TOO_WIDE))
            continue
        rows.append(row)
        if most_cells and len(rows) * len(keys.in_batch) > most_cells:
            break
    return flat_records, rows, faults


class _Keys:
    """Spells a key as the known one that differs from it only in letter case, and packs rare keys."""

    def __init__(self, reader: TableReader) -> None:
        self.ignores = reader.roles.ignores
        self._known = set(reader.names)
        self._folded = {fold(name): name for name in reversed(reader.names)}
        self._named = set(map(fold, reader.roles.named))
        self.in_batch: set[str] = set()

    def respelled(self, record: dict[str, Any]) -> dict[str, Any]:
        if self.in_batch.issuperset(record):
            return record
        result = {}
        for key, value in record.items():
            name = key if key in self._known else clean(as_cell(key) or "")
            if name not in self._known:
                usual = self._folded.get(fold(name), name)
                name = name if usual in record or usual in result else usual
            if name in result:
                raise DataError(f"it has the key {shown(name)} twice")
            result[name] = value
        if _is_sparse(len(self._known), len(result)):
            self._pack(result)
        if len(self._known) + len(result.keys() - self._known) > MAX_COLUMNS:
            raise DataError(TOO_WIDE)
        for name in result.keys() - self._known:
            self._known.add(name)
            self._folded.setdefault(fold(name), name)
        self.in_batch.update(result)
        return result

    def _pack(self, record: dict[str, Any]) -> None:
        new = [name for name in record if name not in self._known and fold(name) not in self._named]
        values = {name: record.pop(name) for name in new}
        rare = {name: value for name, value in values.items() if value is not None and not self.ignores(name)}
        if rare:
            record[RARE_KEYS] = json.dumps(rare, default=as_cell)
