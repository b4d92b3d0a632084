"""Parse ARFF, the format of Weka and MOA, dense or sparse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.errors import DataError
from streambnc_connectors.files.delimited import block_bytes, read_cells
from streambnc_connectors.files.lines import UNDECODABLE, UNDECODABLE_REASON, Block
from streambnc_connectors.files.rows import Parsed
from streambnc_connectors.files.splitting import Splitter
from streambnc_connectors.values.cells import TIME, Cells
from streambnc_connectors.values.columns import Spelling
from streambnc_connectors.values.faults import Fault, shown
from streambnc_connectors.values.limits import CHUNK_CELLS, MAX_COLUMNS
from streambnc_connectors.values.names import clean
from streambnc_connectors.values.options import NUMBER, TEXT
from streambnc_connectors.values.tables import TableReader

WEIGHT_COLUMN = "instance_weight"

# A quoted value, a comment, a brace, a word, or a quote that is never closed.
_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}]|[^\s,{}%'"][^\s,{}%]*+|['"]""", re.ASCII
)
_NEEDS_TOKENS = re.compile(rb"""['"{%]""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_DATE_FIELDS |= {"HH": "%H", "H": "%H", "mm": "%M", "ss": "%S"}


class Attribute(NamedTuple):
    name: str
    kind: str
    categories: Sequence[str] | None = None
    date_format: str | None = None


def read_header(lines: Sequence[bytes]) -> tuple[list[Attribute], int] | None:
    """The attributes and the number of lines up to the data, or None if there is no @data line."""
    attributes: list[Attribute] = []
    for number, line in enumerate(lines, 1):
        try:
            keyword, *rest = _tokens(line.decode()) or [""]
            if keyword.lower() == "@data":
                if not attributes:
                    raise ValueError("no @attribute comes before @data")
                return attributes, number
            if keyword.lower() == "@attribute":
                attributes.append(_attribute(rest, line.decode()))
            elif keyword and keyword.lower() != "@relation":
                raise ValueError(f"expected @attribute or @data, found {shown(keyword)}")
            if len(attributes) > MAX_COLUMNS:
                raise ValueError(f"there are more than {MAX_COLUMNS:,} columns, the limit")
        except ValueError as error:
            if not line.lstrip().lower().startswith(b"@relation"):  # its name is not used
                raise DataError(f"ARFF header, line {number:,}: {error}") from None
    return None


def _attribute(tokens: list[str], line: str) -> Attribute:
    if len(tokens) < 2:
        raise ValueError("an attribute needs a name and a type")
    name, kind, rest = _value(tokens[0]), tokens[1].lower(), tokens[2:]
    if kind == "{":
        if rest[-1:] != ["}"]:
            raise ValueError(f"the categories of {shown(name)} have no closing brace")
        categories = [clean(_value(token)) for token in rest[:-1]]
        # Strictly a category with a space needs quotes, but files written by hand leave them out.
        inside = line[line.find("{") + 1 : line.rfind("}")]
        phrases = [] if re.search("['\"]", inside) else [clean(part) for part in inside.split(",")]
        return Attribute(name, TEXT, list(dict.fromkeys(filter(None, phrases + categories))))
    if re.match(r"(numeric|real|integer)\b", kind):
        return Attribute(name, NUMBER)
    if kind == "string":
        return Attribute(name, TEXT)
    if kind == "date":
        return _date_attribute(name, _value(rest[0]) if rest else "yyyy-MM-dd")
    raise ValueError(f"attribute {shown(name)} has the type {shown(kind)}, which is not read")


def _date_attribute(name: str, pattern: str) -> Attribute:
    if pattern.startswith("yyyy-MM-dd") and not re.search("[hKka]", pattern):
        return Attribute(name, TIME)
    fields = re.findall("[A-Za-z]+", pattern)
    if "%" in pattern or not fields or any(field not in _DATE_FIELDS for field in fields):
        return Attribute(name, TEXT)
    return Attribute(
        name, TIME, date_format=re.sub("[A-Za-z]+", lambda field: _DATE_FIELDS[field[0]], pattern)
    )


def _tokens(line: str) -> list[str]:
    tokens = _TOKEN.findall(line)
    if tokens and tokens[-1].startswith("%"):
        tokens.pop()
    if "'" in tokens or '"' in tokens:
        raise ValueError("a quote is not closed")
    return tokens


def _value(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


class _UnusedWeightError(ValueError):
    pass


class ArffParser:
    """Rewrites rows as CSV for Arrow to read."""

    def __init__(self, attributes: Sequence[Attribute], reader: TableReader) -> None:
        self._attributes, self._reader = attributes, reader
        options = reader.options
        self._keeps_weights = WEIGHT_COLUMN in (options.weight, *options.ignore)
        self._names = [attribute.name for attribute in attributes] + [WEIGHT_COLUMN] * self._keeps_weights
        self._splitter = Splitter(",", '"')
        # What a sparse row leaves out is zero, which for categories is the first.
        self._zeros = [
            self._cell(attribute.categories[0]) if attribute.categories else b"0" * (attribute.kind != TEXT)
            for attribute in attributes
        ]
        self.block_bytes = block_bytes(len(attributes))
        reader.roles.resolve(self._names[: len(attributes)])  # positions do not count the weight
        reader.declare({attribute.name: attribute.kind for attribute in attributes})

    def spelling(self) -> Spelling:
        return Spelling(("?", *(self._reader.options.missing or ())), ".")

    def parse(self, block: Block) -> Parsed:
        records, kept, faults = [], [], []
        lines = block.lines[: CHUNK_CELLS // len(self._names)]
        for index, line in enumerate(lines):
            try:
                if record := self._record(line):
                    records.append(record)
                    kept.append(index)
            except ValueError as error:
                faults.append(Fault(index, str(error), fatal=isinstance(error, _UnusedWeightError)))
        table = read_cells(b"\n".join([*records, b""]), self._names, self._splitter, self._reader)
        reasons = self._undeclared_categories(table)
        table = self._with_dates(table, reasons)
        if reasons:
            faults += [Fault(kept[row], reason) for row, reason in reasons.items()]
            table = table.filter(np.isin(np.arange(len(kept)), list(reasons), invert=True))
            kept = [line for row, line in enumerate(kept) if row not in reasons]
        return Parsed(table, kept, faults, len(lines))

    def _record(self, line: bytes) -> bytes:
        """The line as CSV; empty for a blank line or a comment."""
        width, weight = len(self._attributes), b"1"
        if line.lstrip()[:1] in (b"", b"%"):
            return b""
        if UNDECODABLE in line:
            raise ValueError(UNDECODABLE_REASON)
        line = line.rstrip().removesuffix(b",")  # MOA ends each row with a comma
        if line.count(b",") != width - 1 or _NEEDS_TOKENS.search(line):
            tokens = _tokens(line.decode())
            if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
                tokens, weight = tokens[:-3], self._cell(_value(tokens[-2]))
                self._check_weight_is_wanted()
            is_sparse = tokens[:1] == ["{"]
            cells = self._sparse(tokens) if is_sparse else [self._cell(_value(token)) for token in tokens]
            if len(cells) != width:
                raise ValueError(f"expected {width:,} values, found {len(cells):,}")
            line = b",".join(cells)
        return line + b"," + weight if self._keeps_weights else line or b"?"

    def _check_weight_is_wanted(self) -> None:
        if not self._keeps_weights and self._reader.options.target is not None:
            raise _UnusedWeightError(
                f"the row has a weight; pass --weight {WEIGHT_COLUMN} or --ignore {WEIGHT_COLUMN}"
            )

    def _sparse(self, tokens: list[str]) -> list[bytes]:
        if tokens[-1] != "}" or len(tokens) % 2:
            raise ValueError("a sparse row must be pairs of index and value in braces")
        cells = self._zeros.copy()
        for index, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
            if not re.fullmatch("[0-9]{1,9}", index) or int(index) >= len(cells):
                raise ValueError(f"{shown(index)} is not an attribute index from 0 to {len(cells) - 1}")
            cells[int(index)] = self._cell(_value(token))
        return cells

    def _cell(self, value: str) -> bytes:
        return self._splitter.join([value.encode()])

    def _undeclared_categories(self, table: pa.Table) -> dict[int, str]:
        reasons = {}
        for attribute, column in zip(self._attributes, table.columns, strict=False):
            if attribute.categories is not None and column.type == pa.string():
                cells = Cells(column.combine_chunks())
                for row, cell in cells.rows_with(
                    ~cells.among([*attribute.categories, *self._reader.spelling.missing])
                ):
                    reasons[row] = f"{shown(cell)} is not a declared value of {shown(attribute.name)}"
        return reasons

    def _with_dates(self, table: pa.Table, reasons: dict[int, str]) -> pa.Table:
        for index, attribute in enumerate(self._attributes):
            if attribute.date_format and table.column(index).type == pa.string():
                cells = Cells(table.column(index).combine_chunks())
                dates = pc.strptime(cells.text, attribute.date_format, "s", error_is_null=True)
                unread = cells.present(self._reader.spelling.missing) & np.asarray(dates.is_null())
                for row, cell in cells.rows_with(unread):
                    reasons[row] = f"{shown(cell)} is not in the date format of {shown(attribute.name)}"
                table = table.set_column(index, attribute.name, cells.spread(dates))
        return table
