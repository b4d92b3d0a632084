"""Parse ARFF, the format of Weka and MOA, dense or sparse, by the rules of Weka's own reader."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.errors import DataError
from streambnc.values import dates, limits
from streambnc.values.columns import Spelling
from streambnc.values.faults import Fault, shown
from streambnc.values.names import clean
from streambnc.values.options import NUMBER, TEXT, TIME
from streambnc.values.reading import tidy
from streambnc.values.tables import TableReader
from streambnc_connectors.files.lines import UNDECODABLE, UNDECODABLE_REASON, Block
from streambnc_connectors.files.raw_rows import Rows

WEIGHT = "instance_weight"

# A quoted value, which the line's end closes too, a brace or a word, or else a comment. Commas are spaces.
_TOKEN = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[{}]|[^\0- ,{}%'"]++)|%.*""")
_NEEDS_TOKENS = re.compile(r"[^\t !#$&(-?A-z]")
_ESCAPE = re.compile(r"(\\(?:[0-3][0-7]{2}|[0-7]{1,2}|[abfnrtv]))|\\(.)")
_JAVA_FIELDS = {"yy": "y", "MMM": "b", **dict(zip("yYMdDEHkhamsSzZX", "YYmdjaHHIpMSfzzz", strict=True))}
_ZONES = {"UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "CST": -6, "PST": -8, "PDT": -7}


class Attribute(NamedTuple):
    name: str
    kind: str
    categories: list[str] | None = None
    date_format: str | None = None


def read_header(block: Block, reader: TableReader) -> tuple[dict[str, Any], int] | None:
    attributes: list[Attribute] = []
    for number, line in _declarations(block.lines, reader.options.skip_lines or 0):
        keyword, *rest = _tokens(line) or [""]
        try:
            if keyword.lower() == "@data":  # a row may follow on its line
                if not attributes:
                    raise ValueError("no @attribute comes before @data")
                return {"attributes": list(map(list, attributes))}, number - bool(rest)
            if keyword.lower() == "@attribute":
                attributes.append(_attribute(rest, line))
            elif keyword.lower() not in ("", "@relation"):
                raise ValueError(f"expected @attribute or @data, found {shown(keyword)}")
            limits.check_width(len(attributes))
        except ValueError as error:
            raise DataError(f"ARFF header, line {number:,}: {error}") from None
    if block.final:
        raise DataError("the ARFF header has no @data line")
    return None


def _declarations(lines: list[str], start: int) -> Iterator[tuple[int, str]]:
    """Each with its first line's number. An attribute may go on in the lines below it."""
    number, parts, is_open = start, [""], False
    for index, line in enumerate(lines[start:], start + 1):
        line = _TOKEN.sub(lambda found: found[1] or "", line) if "%" in line else line
        if is_open and not line.lstrip().startswith("@"):
            parts.append(line)
        else:
            yield number, " ".join(parts)
            number, parts, tokens = index, [line], _tokens(line.lower())
            is_open = tokens[:1] == ["@attribute"] and tokens[2:3] in ([], ["{"])
        is_open &= "}" not in line
    if not is_open:  # or else the block ends within it
        yield number, " ".join(parts)


def _attribute(tokens: list[str], line: str) -> Attribute:
    if len(tokens) < 2:
        raise ValueError("an attribute needs a name and a type")
    name, kind, *rest = map(_value, tokens)
    if kind == "{":
        if "}" not in line:
            raise ValueError(f"the categories of {shown(name)} have no closing brace")
        words = rest[: [*tokens, "}"].index("}") - 2]
        phrases = _phrases(line.partition("{")[2].partition("}")[0])
        return Attribute(name, TEXT, list(dict.fromkeys(map(clean, [*filter(None, phrases), *words]))))
    if re.match(r"(?i)(numeric|real|integer|string)\b", kind):
        return Attribute(name, TEXT if kind.lower() == "string" else NUMBER)
    if kind.lower() != "date":
        raise ValueError(f"attribute {shown(name)} has the type {shown(kind)}, which is not read")
    pattern = "yyyy-MM-dd'T'HH:mm:ss" if rest[:1] in ([], ["{"]) else rest[0]
    return Attribute(name, TIME, date_format=_from_java(pattern))


def _from_java(pattern: str) -> str:
    """A pattern of Java's SimpleDateFormat as one of strptime's."""

    def field(found: re.Match[str]) -> str:
        letter = "MMM" if found[0].startswith("MMM") else "yy" if found[0] == "yy" else found[2]
        if letter and letter not in _JAVA_FIELDS:
            raise ValueError(f"the letter {letter} in a date format is not read; declare it a string")
        return "%" + _JAVA_FIELDS[letter] if letter else found[1] or "'"

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", field, pattern.replace("%", "%%"))


def _moment(cell: str, pattern: str) -> float | None:
    """The seconds of a cell that has this strptime pattern, or is an ISO date."""
    text = cell
    if re.search("%[abz]", pattern):  # Java takes long names for short ones, and zones by their names
        text = re.sub(r"\b([A-Z][a-z]{2})[a-z]+", r"\1", re.sub("GMT(?=[-+])", "", text))
        text = " ".join(f"{_ZONES[word]:+03}00" if word in _ZONES else word for word in text.split())
    with contextlib.suppress(ValueError, re.error):
        has_year = "%y" in pattern.lower()
        time = datetime.strptime(*((text, pattern) if has_year else (f"{text} 1970", f"{pattern} %Y")))
        return dates.seconds(time.replace(time.year - 100 * ("%y" in pattern and time.year >= 2050)))
    moment = dates.parse(cell) if dates.is_iso(cell) else None
    return dates.seconds(moment) if moment else None


def _tokens(line: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(line)))


def _phrases(text: str) -> list[str]:
    """Weka needs quotes around a space or an apostrophe, but people leave them out and go by the commas."""
    return [] if re.search(r"""(^|,)\s*['"]|[{}%]""", text) else [part.strip() for part in text.split(",")]


def _value(token: str) -> str:
    if token[0] not in "'\"":
        return token
    inside = token[1:].removesuffix(token[0])
    value = _ESCAPE.sub(lambda found: found[2] or codecs.decode(found[1], "unicode_escape"), inside)
    return " ?" if value == "?" else value  # only a bare question mark is missing; cells are trimmed later


class Parser:
    block_bytes = 2 << 20

    def __init__(self, header: dict[str, Any], reader: TableReader) -> None:
        self._attributes, self._reader = [Attribute(*fields) for fields in header["attributes"]], reader
        reader.spelling = Spelling(reader.options.missing or (), ".")
        self._keeps_weights = WEIGHT in (reader.options.weight, *reader.options.ignore)
        names = [attribute.name for attribute in self._attributes]
        self._names = names + [WEIGHT] * self._keeps_weights
        # What a sparse row leaves out is zero, which for categories is the first.
        zeros = {TEXT: "", NUMBER: "0", TIME: "1970-01-01T00:00Z"}
        self._zeros = [_value(repr((each.categories or [zeros[each.kind]])[0])) for each in self._attributes]
        reader.roles.pin(names)  # positions do not count the weight
        self._kinds = reader.declare({attribute.name: attribute.kind for attribute in self._attributes})

    def parse(self, block: Block) -> Rows:
        cells, numbers, faults, width = [], [], {}, len(self._names)
        stop = min(block.stop, block.first_line + limits.CHUNK_CELLS // width)
        for number, line in zip(range(block.first_line, stop), block.lines, strict=False):
            try:
                if row := self._row(line):
                    cells += row
                    numbers.append(number)
            except ValueError as error:
                faults[number] = Fault(number, str(error), fatal=isinstance(error, DataError))
        text = pa.array(cells, pa.string())
        text = pc.if_else(pc.equal(text, "?"), None, text)
        columns = [text.take(np.arange(index, len(text), width)) for index in range(width)]
        for index, (attribute, kind) in enumerate(zip(self._attributes, self._kinds, strict=False)):
            if attribute.kind == NUMBER:
                columns[index] = pc.if_else(pc.equal(columns[index], "NaN"), None, columns[index])
            elif attribute.categories is not None or (attribute.date_format and kind != TEXT):
                columns[index], reasons = self._checked(attribute, columns[index])
                faults |= {numbers[row]: Fault(numbers[row], reason) for row, reason in reasons}
        table = pa.table(columns, self._names).filter(np.isin(numbers, list(faults), invert=True))
        return Rows(table, [n for n in numbers if n not in faults], stop, block.excerpt, [*faults.values()])

    def _row(self, line: str) -> list[str]:
        """A cell for each column, or none for a blank line or a comment."""
        width, weight, cells = len(self._attributes), "1", line.replace(",", " ").split()
        if _NEEDS_TOKENS.search(line):
            tokens = _tokens(re.sub(r"(?i)^\s*@data\b", "", line))
            if tokens and UNDECODABLE in line:
                raise ValueError(UNDECODABLE_REASON)
            if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
                tokens, weight = tokens[:-3], _value(tokens[-2])
                if not self._keeps_weights and self._reader.options.target is not None:
                    raise DataError(f"the row has a weight; pass --weight {WEIGHT} or --ignore {WEIGHT}")
            cells = self._sparse(tokens) if tokens[:1] == ["{"] else list(map(_value, tokens))
        if cells and len(cells) != width:
            if len(phrases := _phrases(line.rstrip().removesuffix(","))) != width:
                hint = "; is a quote not closed?" * (line.count("'") % 2 or line.count('"') % 2)
                raise ValueError(f"expected {width:,} values, found {len(cells):,}{hint}")
            cells = phrases
        return [*cells, weight] if cells and self._keeps_weights else cells

    def _sparse(self, tokens: list[str]) -> list[str]:
        if tokens[-1] != "}" or len(tokens) % 2:
            raise ValueError("a sparse row must be pairs of index and value in braces")
        cells = self._zeros.copy()
        for index, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
            if not re.fullmatch("[0-9]{1,9}", index) or int(index) >= len(cells):
                raise ValueError(f"{shown(index)} is not an attribute index from 0 to {len(cells) - 1}")
            cells[int(index)] = _value(token)
        return cells

    def _checked(self, attribute: Attribute, column: pa.Array) -> tuple[pa.Array, list[tuple[int, str]]]:
        encoded, gaps = column.dictionary_encode(), self._reader.spelling.gaps
        cells = list(map(tidy, encoded.dictionary.to_pylist()))
        if attribute.date_format is None:
            declared, complaint = set(attribute.categories or ()), "is not a declared value of"
            is_bad = [cell not in declared and cell not in gaps for cell in cells]
        else:
            times, complaint = (
                [_moment(cell, attribute.date_format) for cell in cells],
                "breaks the format of",
            )
            is_bad = [time is None and cell not in gaps for cell, time in zip(cells, times, strict=True)]
            ticks = [None if time is None else round(time * 1e6) for time in times]
            column = pa.array(ticks, pa.timestamp("us")).take(encoded.indices)
        rows = pc.indices_nonzero(pa.array(is_bad, pa.bool_()).take(encoded.indices))
        bad = zip(rows.to_pylist(), encoded.indices.take(rows).to_pylist(), strict=True)
        return column, [(row, f"{shown(cells[i])} {complaint} {shown(attribute.name)}") for row, i in bad]
