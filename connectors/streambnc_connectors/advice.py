"""Warnings about data that reads without error but is probably not what the user meant."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc_connectors.values.faults import listed, shown
from streambnc_connectors.values.numbers import OTHER_DATE

__all__ = ["Advisor"]

_ENOUGH_ROWS = 2000
_MOST_CELLS = 400_000
_FEWEST_VALUES = 20
_MOST_LABELS = 1000
_TEXT_SAMPLE = 300
# Up to here, a state for each value serves as well as reading them as numbers.
_MOST_GRADES = 16

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no|nr|number)$|^id[\W_]|^unnamed)|[a-z](Id|ID)$"
)
_TIME_NAME = re.compile(r"(?i)(time|date|stamp|(^|[\W_])(ts|at|epoch))(_[mun]?s)?$")
_DATE = re.compile(OTHER_DATE)
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,15})(\.\d+)?([eE][-+]?\d+)?")
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?-?(0|[1-9][\d., ]{0,20}|0[.,]\d+) ?[%$€£¥)]?")
# 1990 to 2100, in seconds since 1970.
_EARLIEST, _LATEST = 6.3e8, 4.1e9

_Advice = Iterator[tuple[str, str]]


class Advisor:
    """Looks at the first rows of a run and at its labels, and gives each warning once."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._samples: defaultdict[str, list[Any]] = defaultdict(list)
        self._n_rows = self._n_rows_judged = 0
        self._enough_rows = _ENOUGH_ROWS
        self._labels: dict[str, str] = {}

    def check_training(self, table: pa.Table, target: str) -> list[str]:
        """New warnings about rows to learn from."""
        advice = list(self._label_spellings(table, target))
        if self._time_to_judge(table):
            for name, values in self._samples.items():
                advice += _about_target(name, values) if name == target else _about_feature(name, values)
        return self._new(advice)

    def check_predicting(self, table: pa.Table, known: Mapping[Any, Collection[Any] | None]) -> list[str]:
        """New warnings about rows to predict. `known` has each feature's categories, or None for numbers."""
        if not self._time_to_judge(table):
            return []
        advice = list(self._absent_columns(known))
        for name, categories in known.items():
            values = self._samples.get(name, [])
            if categories and values:
                advice += _about_categories(name, values, categories)
        return self._new(advice)

    def _absent_columns(self, known: Collection[Any]) -> _Advice:
        absent = [name for name in known if not self._samples.get(name)]
        # A few rows may have gaps by chance.
        if absent and (self._n_rows >= _FEWEST_VALUES or 2 * len(absent) >= len(known)):
            others = [name for name in self._samples if name not in known]
            share = f"{len(known) - len(absent):,} of the model's {len(known):,} columns"
            extra = f"; not in the model: {listed(others, 5)}" if others else ""
            yield "columns", f"the rows have values for only {share}; missing: {listed(absent, 5)}{extra}"

    def _time_to_judge(self, table: pa.Table) -> bool:
        """Sample the first rows. A slow stream is judged each time that its sample has doubled."""
        if self._n_rows >= self._enough_rows or not table.num_rows:
            return False
        fitting = max(self._n_rows + _FEWEST_VALUES, _MOST_CELLS // max(table.num_columns, 1))
        self._enough_rows = min(self._enough_rows, fitting)
        head = table.slice(0, self._enough_rows - self._n_rows)
        for name, column in zip(head.column_names, head.columns, strict=True):
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            self._samples[name] += [value for value in column.to_pylist() if value is not None]
        self._n_rows += head.num_rows
        if self._n_rows < min(2 * self._n_rows_judged, self._enough_rows):
            return False
        self._n_rows_judged = self._n_rows
        return True

    def _label_spellings(self, table: pa.Table, target: str) -> _Advice:
        if (
            "label case" in self._given
            or len(self._labels) > _MOST_LABELS
            or target not in table.column_names
        ):
            return
        labels = table[target]
        if pa.types.is_dictionary(labels.type) or labels.type == pa.string():
            for label in pc.unique(labels).drop_null()[:_MOST_LABELS].to_pylist():
                first = self._labels.setdefault(_loosely(label), label)
                if first != label:
                    yield "label case", f"labels {_difference(first, label)}, but count as two classes"

    def _new(self, advice: list[tuple[str, str]]) -> list[str]:
        messages = []
        for topic, message in advice:
            if topic not in self._given:
                self._given.add(topic)
                messages.append(message)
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
    is_mostly_new = len(values) >= _FEWEST_VALUES and n_distinct > max(
        len(values) / 2, 30 * (not has_fractions)
    )
    if is_mostly_new or (is_numeric and n_distinct > (_FEWEST_VALUES if has_fractions else 100)):
        looks = "continuous" if is_numeric else "like an id"
        remedy = "bin it first, or choose another --target" if is_numeric else "is --target right?"
        counts = f"{n_distinct:,} different values in {len(values):,} rows"
        yield (
            "target",
            f"the target {shown(name)} looks {looks} ({counts}), and each value becomes a class; {remedy}",
        )


def _about_feature(name: str, values: list[Any]) -> _Advice:
    if len(values) < _FEWEST_VALUES or isinstance(values[0], bool):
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
    steps = np.diff(numbers)
    is_sorted = (steps >= 0).mean() > 0.99
    is_whole = bool((numbers == np.rint(numbers)).all())
    is_epoch = any(_EARLIEST * unit <= low and high <= _LATEST * unit for unit in (1, 1e3, 1e6, 1e9))
    clues = [is_epoch, is_sorted, _TIME_NAME.search(name)]
    if sum(map(bool, clues)) >= 2 or (is_epoch and not (numbers % 60).any()):
        return f"looks like a timestamp, which later rows will not repeat; consider --ignore {shown(name)}"
    n_distinct = len(set(values))
    is_counter = (steps > 0).mean() > 0.75 or (n_distinct == len(values) and high - low < 1.5 * len(values))
    if is_whole and n_distinct > 0.8 * len(values) and (is_counter or _ID_NAME.search(name)):
        return f"looks like an id, which says nothing about new rows; consider --ignore {shown(name)}"
    return None


def _about_text(name: str, values: list[str]) -> str | None:
    distinct = list(dict.fromkeys(values))
    sample = distinct[:_TEXT_SAMPLE]
    if len(sample) > 1 and all(_DATE.fullmatch(value) for value in sample):
        return (
            f"looks like a date or timestamp, but is read as categories such as {shown(sample[0])}; "
            f"write it as 2024-01-31 to have it read as a time, or consider --ignore {shown(name)}"
        )
    words = [value for value in sample if not _PLAIN_NUMBER.fullmatch(value)]
    if words and len(sample) > _MOST_GRADES and not any(word.isdigit() for word in words):
        if all(_DRESSED_NUMBER.fullmatch(word) for word in words):
            return (
                f"looks numeric, but is read as categories because of cells such as {shown(words[0])}; "
                "remove units and signs, or pass --decimal"
            )
        if 4 * len(words) < len(sample):
            return (
                f"holds mostly numbers, but is read as categories because of {listed(words, 3)}; "
                f"name what means missing with --missing, or reject such rows with --number {shown(name)}"
            )
    if len(distinct) > 0.95 * len(values):
        return f"looks like an id: nearly every row has its own value; consider --ignore {shown(name)}"
    if words and len(sample) > _MOST_GRADES and all(word.isdigit() for word in words):
        return (
            f"is read as codes because of cells such as {shown(words[0])}; "
            f"if they are amounts, pass --number {shown(name)}"
        )
    spellings: dict[str, str] = {}
    # Single letters are often codes in which case matters, and free text has every spelling.
    for value in distinct if len(distinct) < _TEXT_SAMPLE else ():
        if len(value) > 1 and (first := spellings.setdefault(_loosely(value), value)) != value:
            return f"has categories that may be one: {_difference(first, value)}"
    return None


def _about_categories(name: Any, values: list[Any], categories: Collection[Any]) -> _Advice:
    categories = categories if isinstance(categories, set | frozenset) else set(categories)
    unseen = [value for value in values if value not in categories]
    if 2 * len(unseen) > len(values) and (len(values) >= 5 or len(unseen) == len(values) > 1):
        examples = sorted(map(str, categories))[:3]
        yield (
            f"column {name}",
            f"most values in column {shown(name)} are new to the model and count as missing: it knows "
            f"{listed(examples)}, and these rows have {listed(list(dict.fromkeys(unseen))[:3])}",
        )
