"""Warnings about data that reads without error but is probably not what the user meant."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streambnc.encoding.hidden import FEWEST_ROWS, is_hidden
from streambnc.encoding.values import RARE_KEYS
from streambnc.values.dates import DATE, ISO
from streambnc.values.faults import for_the_log, listed, shown
from streambnc.values.names import CODE_NAME, FEWEST_IDS, FEWEST_VALUES, TIME_NAME, is_an_id

_ENOUGH_ROWS = 2000
_MOST_CELLS = 400_000
_MOST_LABELS = 1000
_TEXT_SAMPLE = 300
# Up to here, a state for each value serves as well as reading them as numbers.
_MOST_GRADES = 16

_DATE = re.compile(rf"{DATE}|\d\d?\.? \w{{3,9}}\.? \d{{4}}")
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,19})(\.\d+)?([eE][-+]?\d+)?")
_DRESSED_NUMBER = re.compile(
    r"[-+(]?[$€£¥]? ?-?(0|[1-9][\d., ]{0,20}|0[.,]\d+)( ?[%$€£¥)]| ?°?[^\W\d]{1,4})?"
)
# 1990 to 2100, in seconds since 1970, and in a spreadsheet's days since 1900.
_EARLIEST, _LATEST = 6.3e8, 4.1e9
_FIRST_SERIAL, _LAST_SERIAL = 20_000, 80_000
# 240000 is midnight as hhmmss. Minutes, seconds and hhmm of a day are all smaller.
_END_OF_DAY = 240_000
# How many times larger or smaller than all that the model has learned a column must be to earn a warning.
_OFF_SCALE = 20

_AN_ID = "looks like an id; unless its values will come back, consider --ignore {}"
_TIMESTAMP = "looks like a timestamp, which later rows will not repeat"

_Advice = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Span:
    """The lowest and highest of a numeric feature's own values, or of its bins' edges."""

    low: float
    high: float


class Advisor:
    """Looks at the first rows of a run and at all of its categories, and gives each warning once."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._samples: defaultdict[str, list[Any]] = defaultdict(list)
        self._n_rows = self._n_rows_judged = 0
        self._enough_rows = _ENOUGH_ROWS
        # By column: the first spelling of each category, and all that were seen.
        self._spellings: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._seen: defaultdict[str, set[str]] = defaultdict(set)

    def check_training(self, table: pa.Table, target: str) -> list[str]:
        """New warnings about rows to learn from."""
        if RARE_KEYS in table.column_names:
            table = table.drop_columns(RARE_KEYS)
        advice = [
            each for name in table.column_names for each in self._respellings(table, name, name == target)
        ]
        if self._time_to_judge(table):
            for name, values in self._samples.items():
                advice += _about_target(name, values) if name == target else _about_feature(name, values)
        return self._new(advice)

    def check_predicting(
        self, table: pa.Table, known: Mapping[Any, Collection[Any] | Span | None]
    ) -> list[str]:
        """New warnings about rows to predict. `known` has each feature's categories, or its span."""
        if not self._time_to_judge(table):
            return []
        advice = list(self._absent_columns(known))
        for name, categories in known.items():
            values = self._samples.get(name, [])
            if isinstance(categories, Span):
                advice += _about_scale(name, values, categories)
            elif categories and values:
                advice += _about_categories(name, values, categories)
        return self._new(advice)

    def _absent_columns(self, known: Collection[Any]) -> _Advice:
        absent = [name for name in known if not self._samples.get(name)]
        # A few rows may have gaps by chance.
        if absent and (self._n_rows >= FEWEST_VALUES or 2 * len(absent) >= len(known)):
            others = [name for name in self._samples if name not in known]
            share = f"{len(known) - len(absent):,} of the model's {len(known):,} columns"
            extra = f"; not in the model: {listed(others, 5)}" if others else ""
            yield "columns", f"the rows have values for only {share}; missing: {listed(absent, 5)}{extra}"

    def _time_to_judge(self, table: pa.Table) -> bool:
        """Sample the first rows. A slow stream is judged each time that its sample grows by half."""
        if self._n_rows >= self._enough_rows or not table.num_rows:
            return False
        fitting = max(self._n_rows + FEWEST_VALUES, _MOST_CELLS // max(table.num_columns, 1))
        self._enough_rows = min(self._enough_rows, fitting)
        head = table.slice(0, self._enough_rows - self._n_rows)
        for name, column in zip(head.column_names, head.columns, strict=True):
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            self._samples[name] += [value for value in column.to_pylist() if value is not None]
        self._n_rows += head.num_rows
        if self._n_rows < min(1.5 * self._n_rows_judged, self._enough_rows):
            return False
        self._n_rows_judged = self._n_rows
        return True

    def _respellings(self, table: pa.Table, name: str, is_target: bool) -> _Advice:
        column, seen, most = table[name], self._seen[name], _MOST_LABELS if is_target else _TEXT_SAMPLE
        # Free text has every spelling.
        if len(seen) >= most or not (pa.types.is_dictionary(column.type) or column.type == pa.string()):
            return
        parts = (
            chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk.unique()
            for chunk in column.chunks
        )
        values = [value for part in parts for value in part[:most].to_pylist() if isinstance(value, str)]
        new = [value for value in values if value not in seen]
        seen.update(new)
        for value in new if is_target or len(seen) < most else ():
            first = self._spellings[name].setdefault(_loosely(value), value)
            if first != value and is_target:
                yield "label case", f"labels {_difference(first, value)}, but count as two classes"
            elif first != value and len(value) > 1:  # single letters are often codes in which case matters
                yield (
                    f"column {name}",
                    f"column {shown(name)} has categories that may be one: {_difference(first, value)}",
                )

    def _new(self, advice: list[tuple[str, str]]) -> list[str]:
        messages = []
        for topic, message in advice:
            if topic not in self._given:
                self._given.add(topic)
                messages.append(for_the_log(message))
        return messages


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def _difference(first: str, second: str) -> str:
    how = "letter case" if first.casefold() == second.casefold() else "a final period or letter width"
    return f"{shown(first)} and {shown(second)} differ only in {how}"


def _about_target(name: str, values: list[Any]) -> _Advice:
    n_distinct = len(set(values))
    has_fractions = any(isinstance(value, float) and not value.is_integer() for value in values)
    is_numeric = not any(isinstance(value, str) for value in values)
    # A few rows may well have many classes, but not a class each.
    most_classes = max(len(values) / 2, 30 * (not has_fractions)) if len(values) > 30 else 0.9 * len(values)
    is_mostly_new = len(values) >= (5 if has_fractions else FEWEST_IDS) and n_distinct > most_classes
    if is_mostly_new or (is_numeric and n_distinct > (FEWEST_VALUES if has_fractions else 100)):
        looks = "continuous" if is_numeric else "like an id"
        remedy = "bin it first, or choose another --target" if is_numeric else "is --target right?"
        counts = f"{n_distinct:,} different values in {len(values):,} rows"
        yield (
            "target",
            f"the target {shown(name)} looks {looks} ({counts}), and each value becomes a class; {remedy}",
        )


def _about_feature(name: str, values: list[Any]) -> _Advice:
    if not values or isinstance(values[0], bool):
        return
    is_text = any(isinstance(value, str) for value in values)
    finding = _about_text(name, list(map(str, values))) if is_text else _about_numbers(name, values)
    if finding:
        yield f"column {name}", f"column {shown(name)} {finding}"


def _about_numbers(name: str, values: list[Any]) -> str | None:
    numbers = np.array(values, float)
    low, high = numbers.min(), numbers.max()
    if low == high or not np.isfinite(numbers).all():
        return None
    is_sorted = (np.diff(numbers) >= 0).mean() > 0.99
    is_epoch = any(_EARLIEST * unit <= low and high <= _LATEST * unit for unit in (1, 1e3, 1e6, 1e9))
    is_named = TIME_NAME.search(name) is not None
    if is_epoch and (is_sorted or is_named or not (numbers % 60).any()):
        calendar = f"--calendar {shown(name)}, for its hour, weekday and month"
        return f"{_TIMESTAMP}; consider {calendar}, or --ignore {shown(name)}"
    if is_named and high <= _END_OF_DAY and "date" not in name.lower():
        return None  # times of day rise through the first rows too, but come back every day
    if low > _FIRST_SERIAL and high < min(_LAST_SERIAL, 1.2 * low) and (is_named or is_sorted):
        return "looks like a spreadsheet's serial dates; format them as dates, and consider --calendar"
    if is_named and is_sorted:
        return f"{_TIMESTAMP}; consider --ignore {shown(name)}"
    return _AN_ID.format(shown(name)) if is_an_id(name, values) else None


def _about_text(name: str, values: list[str]) -> str | None:
    distinct = list(dict.fromkeys(values))
    sample = distinct[:_TEXT_SAMPLE]
    dates = [value for value in sample if _DATE.fullmatch(value) and not re.match(ISO, value)]
    if 4 * len(dates) >= 3 * len(sample):
        return (
            f"looks like a date or timestamp, but is read as categories such as {shown(dates[0])}; "
            "if day and month could be swapped, pass --dates dmy or --dates mdy, or write it as 2024-01-31"
        )
    words = [value for value in sample if not _PLAIN_NUMBER.fullmatch(value)]
    is_varied = len(sample) > min(_MOST_GRADES, max(2, len(values) / 2))
    if words and is_varied and not any(word.isdigit() for word in words):
        if 4 * len(words) <= len(sample):
            return (
                f"holds mostly numbers, but is read as categories because of {listed(words, 3)}; "
                f"name what means missing with --missing, or reject such rows with --number {shown(name)}"
            )
        if sum(bool(_DRESSED_NUMBER.fullmatch(word)) for word in words) >= 0.8 * len(words):
            return (
                f"looks numeric, but is read as categories because of cells such as {listed(words, 3)}; "
                "give all of them one currency or none, remove other units, or pass --decimal"
            )
    if is_an_id(name, values):
        return _AN_ID.format(shown(name))
    if words and is_varied and all(word.isdigit() for word in words) and not CODE_NAME.search(name):
        return (
            f"is read as codes because of cells such as {shown(words[0])}; "
            f"if they are amounts, pass --number {shown(name)}"
        )
    return None


def _about_scale(name: Any, values: list[Any], span: Span) -> _Advice:
    sizes = [abs(value) for value in values if value and not isinstance(value, str)]
    if not sizes:
        return
    rows = f"column {shown(name)} has values such as '{sizes[0]:g}', but the model learned"
    if span.low >= _EARLIEST / 2 and min(sizes) > _FIRST_SERIAL and max(sizes) < _LAST_SERIAL:
        remedy = "if they are a spreadsheet's serial numbers, format them as dates"
        yield f"column {name}", f"{rows} dates; {remedy}"
    elif len(sizes) >= 5 and (
        min(sizes) > _OFF_SCALE * max(-span.low, span.high) > 0 or _OFF_SCALE * max(sizes) < span.low
    ):
        yield f"column {name}", f"{rows} about {span.low:g} to {span.high:g}; are they in another unit?"


def _about_categories(name: Any, values: list[Any], categories: Collection[Any]) -> _Advice:
    if not (spelt := [value for value in categories if not is_hidden(value)]):
        return  # new values are the rule in a column of ids, and are not to be logged
    categories = categories if isinstance(categories, set | frozenset | dict) else set(categories)
    unseen = [value for value in values if value not in categories]
    if 2 * len(unseen) > len(values) and (len(values) >= 5 or len(unseen) == len(values) > 1):
        common = [value for value, n_rows in Counter(unseen).most_common(3) if n_rows >= FEWEST_ROWS]
        yield (
            f"column {name}",
            f"most values in column {shown(name)} are new to the model and count as missing: it knows "
            f"{listed(sorted(map(str, spelt))[:3])}, and these rows have {listed(common) or 'rare others'}",
        )
