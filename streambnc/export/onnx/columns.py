"""Raw columns to states, as `values/reading.py` and the schema take them."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np

from streambnc.encoding.bins import CODE_DIVISOR, CODE_FACTOR, CODE_PRIME, LARGEST_CODE, Bins
from streambnc.encoding.hidden import example_of, is_hidden
from streambnc.encoding.schema import Feature, Schema
from streambnc.encoding.values import NUMBER_TYPES
from streambnc.export.errors import ExportError
from streambnc.export.onnx.graph import DOUBLE, INT, NOT_FOUND, SINGLE, STRING, Graph
from streambnc.export.onnx.hashes import LONGEST, Reach, as_ranges, hashed, short_digest
from streambnc.values import dates, numbers
from streambnc.values import reading as rules
from streambnc.values.options import NUMBER, TEXT, TIME
from streambnc.values.reading import Reading

_AS_IT_COMES = Reading(is_verbatim=True)
_WHOLE = r"-?(0|[1-9]\d{0,99})"
# Accents and the like, which the model joins to the letter before them.
_MARKS = r"\x{300}-\x{36f}\x{1161}-\x{11c2}\x{3099}\x{309a}"
# Amounts, dates, durations and other spellings of a number, if they have a digit or a currency.
_AMOUNT = rf"([^\pL]|[eE]|{numbers.UNIT.pattern})*"
_FORMS = _AMOUNT, dates.ISO, dates.DATE, numbers.DURATION.pattern, numbers.ISO_DURATION.pattern
_NUMERIC = "|".join(f"({form})" for form in _FORMS)


class _Column:
    """A feature's number or NaN, and its category's code.

    Codes go on past the vocabulary: one for no category, and then an ordered feature's ranks.
    """

    def __init__(self, graph: Graph, schema: Schema, feature: Feature, reading: Reading) -> None:
        self.graph, self.feature, self.reading, name = graph, feature, reading, feature.name
        self.is_nominal, self.has_ranks = name in schema.nominal, name in schema.ranks
        self.codes: dict[Any, int] = {
            value: code for value, code in feature.codes.items() if value is not None
        }
        self.codes |= {v: len(feature.codes) + 1 + rank for v, rank in schema.ranks.get(name, {}).items()}
        self.gap = dict(feature.codes).get(None, len(feature.codes))
        self.hashes = {short_digest(value): code for value, code in self.codes.items() if is_hidden(value)}
        self.number: Any = None
        # What is hashed, and the rows that the model may read otherwise, unless they turn out to be known.
        self.key: Any = None
        self.doubts: list[Any] = []

    def read_input(self, values: list[Any]) -> None:
        """`values` are its categories, as far as their spelling is at hand."""
        reading, name = self.reading, str(self.feature.name)
        examples = [example_of(value) for value in values if value is not None]
        if odd := [value for value in examples if not isinstance(value, (str, *NUMBER_TYPES))]:
            raise ExportError(f"ONNX takes only text and numbers, and {name!r} has a {type(odd[0]).__name__}")
        is_text = reading.kind == TEXT and not (reading.is_mixed and (self.is_nominal or reading.is_verbatim))
        if is_text or any(isinstance(value, str) or abs(value) >= numbers.EXACT for value in examples):
            has_numbers = self.feature.number_column >= 0 and not self.has_ranks
            has_numbers |= not all(isinstance(example_of(value), str) for value in self.codes)
            self.read_text(self.graph.column(name, STRING), has_numbers)
        else:
            self.read_number(self.graph.column(name, DOUBLE))

    def read_number(self, number: Any) -> None:
        self.code = self.graph.Where(self.graph.IsNaN(number), self.gap, NOT_FOUND)
        self._take_numbers(number)

    def read_text(self, text: Any, has_numbers: bool = False) -> None:
        graph, reading = self.graph, self.reading
        if not reading.is_verbatim:
            if reading.kind == NUMBER and not reading.is_plain:
                text = graph.Where(graph.Equal(text, rules.ACCOUNTING_ZERO), "0", text)
            text = _first_part(graph, text, maxsplit=0)
            self.doubts.append(text.matches(_untidy(reading.keeps_forms)))
            is_code = reading.code_width is not None and not reading.is_mixed
            if is_code or (has_numbers and self.is_nominal and reading.decimal != ","):
                pattern = rules.WHOLE_WITH_ZEROS if is_code else rf"{_WHOLE}\.0+"
                text = graph.Where(text.matches(pattern), _first_part(graph, text, delimiter="."), text)
        spelt = {str(value): code for value, code in self.codes.items() if type(value) is int}
        spelt |= {v: code for v, code in self.codes.items() if isinstance(v, str) and not is_hidden(v)}
        gaps = dict.fromkeys([""] if reading.is_verbatim else sorted(reading.gaps), self.gap)
        self.code = text.looked_up(gaps | spelt if reading.is_verbatim else spelt | gaps)
        if self.hashes:
            self.key = graph.StringConcat("'", text)
        if not has_numbers:
            return
        # A column that has turned to numbers may still have categories that look like them.
        is_open = self.code < 0 if reading.is_verbatim else ~graph.Equal(self.code, self.gap)
        is_plain = text.matches(_plain_number(reading)) & is_open
        number = graph.Where(is_plain, text, "NaN").to(DOUBLE)
        for word, truth in rules.TRUTHS.items():
            number = graph.Where(text.matches(f"(?i){word}") & is_open, float(truth), number)
        is_numeric = text.matches(_NUMERIC) & text.matches(r".*[\p{Nd}\p{Sc}].*")
        is_numeric |= text.matches("(?i)[+-]?inf(inity)?")
        self.doubts.append(is_numeric & ~(is_plain | text.matches(_code(reading))))
        self._take_numbers(number)
        if self.hashes and self.is_nominal:  # a double does not hold a long one
            self.key = graph.Where(text.matches(_WHOLE), text, self.key)

    def _take_numbers(self, number: Any) -> None:
        graph = self.graph
        known: dict[Any, int] = {v: code for v, code in self.codes.items() if isinstance(v, NUMBER_TYPES)}
        known = {float(v): code for v, code in known.items() if abs(v) < numbers.EXACT}
        # The model takes a 32-bit float for the decimal that it prints as, which no operator can find.
        known = {float(np.float32(v)): code for v, code in known.items() if v % 1} | known
        if known:
            self.code = graph.Max(self.code, number.looked_up(known))
        for missing in sorted(self.reading.missing_numbers):
            is_gap = graph.Equal(number, missing)
            self.code = graph.Where(is_gap, self.gap, self.code)
            number = graph.Where(is_gap, math.nan, number)
        if not self.is_nominal:
            self.number = number
            self.code = graph.Where(graph.IsNaN(number), self.code, len(self.feature.codes))
        elif self.hashes:
            fraction, is_number = _as_fraction(graph, number), ~graph.IsNaN(number)
            if self.key is None:
                self.doubts.append(is_number & graph.Equal(fraction, ""))
            if any(is_hidden(value) and type(example_of(value)) is float for value in self.codes):
                is_single = graph.Equal(number.to(SINGLE).to(DOUBLE), number)
                self.doubts.append(is_single & (graph.Floor(number * 8.0) < number * 8.0))
            self.key = graph.Where(is_number, fraction, self.key or "")

    def states(self, schema: Schema) -> dict[int, Any]:
        """By variable. The state after its last is for a value that is missing or was never seen."""
        graph, code, number, n_codes = self.graph, self.code, self.number, len(self.feature.codes)
        if self.doubts:
            complaint = f"column {self.feature.name!r} has a value that this graph cannot read"
            code = graph.unless(reduce(graph.Or, self.doubts) & (code < 0), complaint, code)
        if self.has_ranks:
            number, is_number = (code - (n_codes + 1)).to(DOUBLE), code > n_codes
        elif number is not None:
            is_number = ~graph.IsNaN(number)
        code, states = graph.Where((code < 0) | (code > n_codes), n_codes, code), {}
        for variable in self.feature.variables.values():
            bins = schema.variables[variable].bins
            states[variable] = code + len(bins)
            if len(bins) and number is not None:
                states[variable] = graph.Where(is_number, _bin(graph, number, bins), states[variable])
        return states


def _bin(graph: Graph, number: Any, bins: Bins) -> Any:
    if not bins.is_hashed:
        return (number.with_axis() > np.append(bins.edges, math.inf)).to(INT).sum(1)
    whole = graph.Clip(number, -LARGEST_CODE, LARGEST_CODE).to(INT)
    key = (whole % CODE_PRIME * CODE_FACTOR % CODE_PRIME / CODE_DIVISOR).to(DOUBLE).with_axis()
    # Codes have many edges, so these are laid in a square, whose row is found first.
    side = math.isqrt(len(bins)) + 1
    square = np.append(bins.edges, [math.inf] * (side**2 - len(bins.edges))).reshape(side, side)
    row = (key > square[:, -1]).to(INT).sum(1)
    return row * side + (key > graph.Gather(square, row)).to(INT).sum(1)


def read_states(graph: Graph, schema: Schema, private: Schema, readings: Mapping[Hashable, Reading]) -> Any:
    """Rows by variables, from new inputs. Of the `private` schema, no spelling enters the graph."""
    parts: dict[Hashable, Any] = {}
    for name, reading in readings.items():
        names = [f"{name}.{part}" for part in dates.CALENDAR_PARTS]
        if reading.is_calendar and not schema.by_name.keys().isdisjoint(names):
            parts |= zip(names, _calendar(graph, graph.column(str(name), DOUBLE), reading), strict=True)
    columns, rare = [], {}
    for feature, own in zip(schema.features, private.features, strict=True):
        name = feature.name
        reading = _AS_IT_COMES if name in parts else readings.get(name, _AS_IT_COMES)
        columns.append(column := _Column(graph, schema, feature, reading))
        if name not in parts:
            column.read_input([*own.codes, *schema.levels(name)])
        else:
            (column.read_number if str(name).endswith(".hour") else column.read_text)(parts[name])
        if column.hashes:
            rare[column] = [v for v, shown in zip(own.codes, feature.codes, strict=True) if is_hidden(shown)]
    if rare:
        _find_hidden(graph, rare)
    states = {v: state for column in columns for v, state in column.states(schema).items()}
    return graph.Concat(*(states[v].with_axis() for v in range(len(schema.variables))), axis=1)


def _find_hidden(graph: Graph, rare: Mapping[_Column, list[Any]]) -> None:
    """Look for the values that have no code yet among the hashes, of all columns at once."""
    for column, values in rare.items():
        if (length := max(len(str(value)) for value in values)) > LONGEST:
            raise ExportError(
                f"{column.feature.name!r} has a rare value of {length:,} characters, and an ONNX graph "
                f"knows those of up to {LONGEST} by their hash; leave the column out"
            )
    reach = Reach.of([value for values in rare.values() for value in values])
    keys = graph.Concat(*(column.key.with_axis(0) for column in rare), axis=0)
    codes = graph.Concat(*(column.code.with_axis(0) for column in rare), axis=0)

    def found(indices: Any) -> Any:
        names = [column.feature.name for column in rare]
        hashes = hashed(graph, graph.GatherND(keys, indices), indices.take(0, axis=1), names, reach)
        return hashes.looked_up({key: code for column in rare for key, code in column.hashes.items()})

    codes = graph.only_where(codes < 0, found, codes)
    for i, (column, values) in enumerate(rare.items()):
        column.code = codes.take(i)
        if any(map(is_hidden, values)):  # so nothing says that they are within reach
            column.doubts.append(~column.key.matches(reach.pattern))


@cache
def _untidy(keeps_forms: bool) -> str:
    """What the model would tidy, and no operator can. No character beyond the third plane has other forms."""
    texts = (f"|{chr(point)}|" for point in range(0x30000))
    forms = [_any_of(text[1] for text in texts if rules.tidy(text, keeps_forms) != text), f"[{_MARKS}]"]
    # From Hebrew to Burmese most words have marks, so only those count that join a letter or change places.
    ranks = {chr(point): unicodedata.combining(chr(point)) for point in range(0x590, 0x10A0)}
    for letter in ranks:
        if len(parts := unicodedata.normalize("NFD", letter)) > 1 and rules.tidy(letter) == letter:
            forms.append(rules.tidy(parts[:-1]) + r"[\x{64b}-\x{652}]*" + parts[-1])  # past Arabic vowels
    for rank in sorted(set(ranks.values()))[2:]:
        sooner = _any_of(mark for mark in ranks if 0 < ranks[mark] < rank)
        forms.append(_any_of(mark for mark in ranks if ranks[mark] == rank) + sooner)
    return f"(?s){_any_of(rules.SPACES)}.*|.*{_any_of(rules.SPACES)}|.*({'|'.join(forms)}).*"


def _any_of(letters: Iterable[str]) -> str:
    return f"[{''.join(as_ranges(np.sort(list(map(ord, letters)))))}]"


def _plain_number(reading: Reading) -> str:
    if reading.kind == TIME:
        return r"[1-9]\d{8,18}(\.\d{1,99})?"
    if reading.unit == "%" and not reading.is_declared:
        return "0"
    return _WHOLE if reading.decimal == "," else rf"{_WHOLE}(\.\d{{1,99}})?([eE][+-]?\d\d?)?"


def _code(reading: Reading) -> str:
    """Digits that stay text."""
    return "" if reading.is_declared else numbers.ZERO_PADDED.pattern


def _first_part(graph: Graph, texts: Any, **how: Any) -> Any:
    """With no delimiter, spaces at either end go. One more text makes sure that there is a part."""
    parts, _ = graph.StringSplit(graph.Concat(texts, ["x"], axis=0), n_outputs=2, **how)
    return graph.Slice(parts.take(0, axis=1), [0], [-1])


def _as_fraction(graph: Graph, number: Any) -> Any:
    """As `str(Fraction(number))`, or "" if 63 bits will not hold its parts."""
    scaled = number.with_axis() * 2.0 ** np.arange(63)
    fits = graph.Equal(graph.Floor(scaled), scaled) & (graph.Abs(scaled) < 2.0**63)
    power = graph.ArgMax(fits.to(DOUBLE), axis=1)
    above = graph.GatherElements(graph.Where(fits, scaled, 0.0), power, axis=1).to(INT).to(STRING)
    text = graph.StringConcat(above, graph.Gather(["", *(f"/{2**n}" for n in range(1, 63))], power))
    return graph.Where(graph.GatherElements(fits, power, axis=1), text, "").take(0, axis=1)


def _calendar(graph: Graph, times: Any, reading: Reading) -> tuple[Any, Any, Any]:
    """As `dates.calendar`, with the weekday and month by name."""
    for number in sorted(reading.missing_numbers):
        times = graph.Where(graph.Equal(times, number), math.nan, times)
    for _ in ("ms", "us", "ns"):
        times = graph.Where(graph.Abs(times) > dates.LATEST, times / 1000.0, times)
    is_known = graph.LessOrEqual(graph.Abs(times), dates.LATEST)
    hours = graph.Floor(graph.Where(is_known, times, 0.0) / 3600.0).to(INT)
    days = (hours - hours % 24) / 24
    # The calendar repeats after 400 years. Counted from 1 March, a leap day is the last of its year.
    day = (days + 719_468) % 146_097
    year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365
    month = (((day - year * 365 - year / 4 + year / 100) * 5 + 2) / 153 + 2) % 12
    return (
        graph.Where(is_known, (hours % 24).to(DOUBLE), math.nan),
        graph.Where(is_known, graph.Gather(dates.WEEKDAYS, (days + 3) % 7), ""),
        graph.Where(is_known, graph.Gather(dates.MONTHS, month), ""),
    )
