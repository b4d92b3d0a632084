"""Find the rows of a CSV file or a sheet that are no data: more headers, titles, notes and totals.

A rare class has a label of its own too, so one sign is never enough.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.values import typed
from streambnc.values.faults import Fault, shown
from streambnc.values.names import fold, position_name
from streambnc.values.options import TEXT
from streambnc.values.tables import TableReader
from streambnc_connectors.files.dialect import GAPS, NUMBER_OR_DATE, SAMPLE_ROWS, VOTING_COLUMNS
from streambnc_connectors.files.raw_rows import Rows
from streambnc_connectors.pipeline.source import is_predicting

_NEAR = 3  # the rows on either side of a header that may belong to it
_ENOUGH_SIGNS = 3
_MOST_TOTALS, _MOST_ASKED, _SHORT_TABLE = 20, 2000, 5000
_PUNCTUATION = re.compile(r"[^\w ]")
_RULE = r"[-=_*]{3,}"
_QUALTRICS = r'\{"importid":.*'
_SUM = r"(sub|sous|grand)?-?tota(l|ls|le|les|al|ux)|s[uo]mm?[ae]?|(gesamt|zwischen)?(summe|ergebnis)|gesamt"
_SUM += "|razem|celkem|toplam|итого?|всего|сумма|[合小総总][計计]|[합소]계"
_STATISTICS: dict[str, Callable[..., Any]] = {
    f"([^ ]+ ){{0,2}}({_SUM}):?( [^ ]+){{0,2}}": np.sum,
    "([^ ]+ )?(count|anzahl|nombre|recuento|cuenta|conta?[gt]+(em|io)|aantal|количество|件数|计数)": len,
    "([^ ]+ )?(average|avg|mean|mittelwert|durchschnitt|moyenne|m[eé]dia|promedio|среднее|平均)": np.mean,
    "m[eé]dian[ae]?": np.median,
    "m[ií]n(imum|imo)?": np.min,
    "m[aá]x(imum|imo)?": np.max,
    "sd|std|std?[. ]*dev|standard deviation": partial(np.std, ddof=1),
}
_SUMMARY = f"({'|'.join(_STATISTICS)})[.:]?"


class _Column:
    def __init__(self, name: str, raw: pa.ChunkedArray, reader: TableReader) -> None:
        self.raw = raw.chunk(0) if raw.num_chunks == 1 else raw.combine_chunks()
        self.is_target, self._reader = name == reader.roles.target, reader
        self.is_text = raw.type == pa.string()
        self.kind = reader.readings[name].kind if name in reader.readings else TEXT  # it is ignored

    @cached_property
    def text(self) -> pa.Array:
        return pc.utf8_trim_whitespace(typed.as_text(self.raw)).fill_null("")

    @cached_property
    def sample(self) -> list[str]:
        cells = typed.as_text(self.raw[:SAMPLE_ROWS]).drop_null().to_pylist()
        return [cell for cell in map(str.strip, cells) if cell not in GAPS]

    @cached_property
    def holds_numbers(self) -> bool:
        n_numbers = sum(bool(NUMBER_OR_DATE.fullmatch(cell)) for cell in self.sample)
        return self.kind != TEXT and n_numbers >= max(2, len(self.sample) / 2)

    @cached_property
    def holds_categories(self) -> bool:
        return 2 * sum(n for n in Counter(self.sample).values() if n > 1) >= max(len(self.sample), 1)

    def cell(self, row: int) -> str:
        return (typed.as_text(self.raw[row : row + 1])[0].as_py() or "").strip()

    def rows_like(self, pattern: str) -> dict[int, str]:
        distinct = self.raw.unique()
        found = distinct.filter(typed.matches(distinct, rf"(?is)^[\s\x{{feff}}]*({pattern})\s*$"))
        rows = np.flatnonzero(pc.is_in(self.raw, found)) if len(found) else np.empty(0, int)
        return dict(zip(rows.tolist(), self.raw.take(rows).to_pylist(), strict=True))

    @cached_property
    def amounts(self) -> np.ndarray:
        if pa.types.is_integer(self.raw.type) or pa.types.is_floating(self.raw.type):
            return np.array(self.raw.cast("f8", safe=False))
        spelling, text = self._reader.spelling, self.text
        is_comma = spelling.decimal == "," or not (spelling.decimal or spelling.usually_point)
        mark = "," if is_comma and self.is_text else "."
        digits = pc.replace_substring(pc.replace_substring_regex(text, rf"[^-\d{mark}]", ""), mark, ".")
        return np.array(pc.if_else(typed.matches(digits, r"^-?\d+(\.\d+)?$"), digits, None).cast("f8"))

    def has(self, statistic: Callable[..., Any], of: np.ndarray, row: int, is_loose: bool) -> bool:
        """Whether the cell in `row` is that of the rows `of`. If `is_loose`, roughly will do."""
        value, part = self.amounts[row], self.amounts[of]
        part = part[~np.isnan(part)]
        if statistic is len:
            return value in (len(of), len(part) or pc.not_equal(self.text.take(of), "").true_count)
        if len(part) < 2:
            return statistic is np.sum and value in part
        if statistic is np.sum:  # it may have begun in an earlier chunk
            is_beyond = is_loose and len(part) >= _MOST_TOTALS and value > part.sum() > 0
            return is_beyond or (value not in part and np.isclose(value, part.sum(), 1e-3))
        is_rounded = value not in part and any(value == round(statistic(part), n) for n in range(16))
        return (is_loose or is_rounded) and abs(value - statistic(part)) <= 0.05 * part.std()


def without_asides(rows: Rows, reader: TableReader, is_top: bool) -> Rows:
    """They become bad rows. With `is_top`, the table begins just below its header."""
    if reasons := _asides(rows.table, reader, is_top):
        rows.faults += [Fault(rows.numbers[row], reason) for row, reason in reasons.items()]
        kept = np.delete(np.arange(len(rows.table)), list(reasons))
        rows.table, rows.numbers = rows.table.take(kept), np.take(rows.numbers, kept).tolist()
    return rows


def _asides(table: pa.Table, reader: TableReader, is_top: bool) -> dict[int, str]:
    names = zip(reader.spelled(table.column_names), table.columns, strict=True)
    every = [_Column(name, raw, reader) for name, raw in names]
    columns = [each for index, each in enumerate(every) if index < VOTING_COLUMNS or each.is_target]
    header = {fold(name) for index, name in enumerate(table.column_names) if name != position_name(index)}
    texts = [(name, each) for name, each in zip(table.column_names, every, strict=True) if each.is_text]
    first = [(name, each) for name, each in texts if fold(name) in header][:1] or texts[:1]
    marked: dict[int, str] = {}
    for name, column in dict.fromkeys([*first, *(pair for pair in texts if pair[1].is_target)]):
        marked |= column.rows_like(f"{_PUNCTUATION.sub('.', name)}|{_RULE}|{_QUALTRICS}|{_SUMMARY}")
    words = {cell: fold(cell) for cell in set(marked.values())}
    summaries = {cell for cell, word in words.items() if re.fullmatch(_SUMMARY, word)}
    found, tops = {}, [-1] * is_top
    odd = sorted(row for row, cell in marked.items() if cell not in summaries or words[cell] in header)
    for row, cells in zip(odd, _cells(columns, odd), strict=True):
        filled = {fold(cell).strip('"') for cell in cells} - {""}
        named = header & filled
        is_header = len(named) > max(0.75 * len(filled), min(len(header), len(cells)) / 2)
        if is_header and any(map(str.isalpha, "".join(named))):  # a header of numbers could equal a row
            found[row] = "it repeats the header"
            tops.append(row)
        elif filled and all(re.fullmatch(_QUALTRICS, cell) for cell in filled):
            start = tops[-1] + 1 if tops and row - tops[-1] <= _NEAR else row
            found |= dict.fromkeys(range(start, row + 1), "it is one more header row")
        elif filled and all(re.fullmatch(_RULE, cell) for cell in filled):
            found[row] = "it is a ruled line"
    if is_predicting(reader.options) or not len(table):  # the model has the types, and a row may have gaps
        return found
    totals = {row: cell for row, cell in marked.items() if cell in summaries and row not in found}
    found |= dict.fromkeys(_totals(columns, totals, found, is_top), "it sums up other rows")
    found |= _strangers(columns, tops, found)
    for target in (each for each in columns if each.is_target and not reader.options.label_optional):
        if any(each.kind is None for each in columns):  # these rows would be rejected, but only after a vote
            rows = np.flatnonzero(pc.equal(target.text, "")).tolist()
            found = dict.fromkeys(rows, f"no label in column {shown(reader.roles.target)}") | found
    return found


def _cells(columns: list[_Column], rows: list[int]) -> list[tuple[str, ...]]:
    return list(zip(*(each.text.take(rows).to_pylist() for each in columns), strict=True)) if rows else []


def _totals(columns: list[_Column], words: dict[int, str], found: dict[int, str], is_top: bool) -> list[int]:
    """The rows under a word such as Total, and last rows under any other, if their numbers bear that out."""
    n_rows, n_named = len(columns[0].raw), Counter(words.values())
    footer, label = n_rows, next((each for each in columns if each.is_target), None)
    asked = {*words, *[n_rows - 1] * (n_rows < _SHORT_TABLE or not columns[0].cell(n_rows - 1))}
    while footer > max(n_rows - _MOST_TOTALS, 1) and n_named[words.get(row := footer - 1, "")] < 2:
        if row not in words and row not in found and (not label or label.cell(row)):
            if not label or pc.equal(label.raw, label.raw[row]).true_count > 1:
                break
            asked.add(row)
        footer = row  # from here on, no row shares its label
    is_data, start, verdicts = np.ones(n_rows, bool), 0, defaultdict[Any, list[bool]](list)
    is_data[list(found)] = False
    others = np.setdiff1d(np.flatnonzero(is_data), list(words), assume_unique=True)
    group, may_be_cut = others[:0], not is_top  # the first group may have begun in the chunk before
    for row in sorted(asked.difference(found)):
        own = verdicts[words.get(row, row)]
        if len(own) < _MOST_TOTALS and len(verdicts) < _MOST_ASKED:
            above = np.flatnonzero(is_data[:row])
            group = above[above >= start] if is_data[start:row].any() else group
            parts = group, above, others if row in words else above
            # The rows that a long file's footer sums up are gone by now.
            is_late = not is_top and row in words and row >= max(footer, SAMPLE_ROWS)
            is_below = row >= footer or row == start > 0
            own.append(_sums_up(columns, row, words.get(row), parts, is_below, is_late))
        if own and own[-1]:
            is_data[row], may_be_cut = False, False
        start = row + 1 if may_be_cut or not is_data[row] else start
    # A word that is mostly data is a category.
    passed = {word for word, own in verdicts.items() if 2 * sum(own) > len(own)}
    if not is_top and len(passed) > 2 and _statistic(first := words.get(min(asked))) is np.sum:
        passed.add(first)
    return [row for row in asked if words.get(row, row) in passed]


def _statistic(word: str | None) -> Callable[..., Any] | None:
    word = fold(word or "")
    return next((own for name, own in _STATISTICS.items() if re.fullmatch(f"({name})[.:]?", word)), None)


def _sums_up(columns: list[_Column], row: int, word: Any, parts: tuple, below: bool, late: bool) -> bool:
    """`parts` are its group, all rows above, and the whole table. It may be `below` a total or all data."""
    cells = {each: cell for each in columns if (cell := each.cell(row)) not in GAPS}
    numbers, named = [each for each in cells if NUMBER_OR_DATE.fullmatch(cells[each])], _statistic(word)
    # All but sums are easily met by chance, so every number must fit, with no other word beside it.
    is_bare = len(cells) - len(numbers) <= 1
    guesses = [named] if named not in (None, np.sum) else [np.sum, len, *[np.mean] * (not named)]
    for statistic, part in product(guesses, parts):
        own = [each for each in numbers if each.holds_numbers or statistic is len][:5]
        is_loose = bool(named) and below
        is_fit = is_bare and len(part) > 2 and (below or (named and (part is parts[0] or not row)))
        if is_sum := statistic is np.sum:
            own = [each for each in own if np.nan_to_num(each.amounts[row])]
            is_loose = part is parts[2] and (bool(named) or columns[0] not in cells)
        if (is_sum or is_fit) and len(part) >= (5 if not named else 2 if row < 2 else 1):
            share = 0.5 if is_sum or (is_loose and statistic is np.mean) else 1
            n_hits = sum(each.has(statistic, part, row, is_loose) for each in own)
            if n_hits >= max(share * len(own), 1 if named else 2):
                return True
    return late and is_bare


def _strangers(columns: list[_Column], tops: list[int], found: dict[int, str]) -> dict[int, str]:
    """The rows that share no cell with any other, have no number where those do, and show more signs."""
    n_rows = len(columns[0].raw)
    below = {top + step for top in tops for step in range(1, _NEAR + 1) if top + step < n_rows}
    # Where files were joined, what stood around one header stands around each.
    ends = [*tops, n_rows] if max(tops, default=-1) >= 0 else []
    near = sorted({row for end in ends for row in range(max(0, end - _NEAR), min(end + _NEAR + 1, n_rows))})
    around, firsts = zip(near, _cells(columns, near), strict=True), dict[tuple[str, ...], int]()
    first_of = {row: firsts.setdefault(cells, row) for row, cells in around}
    copies = [row for row in near if first_of[row] != row]
    odd = set(_mostly_empty(columns))
    if numbers := next((each for each in columns if each.kind is None and each.holds_numbers), None):
        odd.update(np.flatnonzero(~typed.matches(numbers.text, f"^({NUMBER_OR_DATE.pattern})$")).tolist())
    signs = dict.fromkeys((below | odd).difference(found, copies), 0)
    surplus_gaps, counts = Counter[int](), np.isin(np.arange(n_rows), [*found, *copies], invert=True)
    for column in columns:
        if not signs:
            break
        counted = column.text.filter(counts).value_counts()
        shared = set(counted.field(0).filter(pc.greater(counted.field(1), 1)).to_pylist())
        for row, cell in zip(list(signs), column.text.take(list(signs)).to_pylist(), strict=True):
            is_number = column.holds_numbers and NUMBER_OR_DATE.fullmatch(cell)
            if cell in GAPS:
                surplus_gaps[row] += not cell and 2 * len(column.sample) > min(n_rows, SAMPLE_ROWS)
            elif cell in shared or (is_number and not column.is_target):
                del signs[row]
            else:
                surplus_gaps[row] -= 1
                is_title = (column.holds_numbers and not is_number) or (row in below and cell.endswith("?"))
                # Among cells that all differ, one word may be an id.
                signs[row] += 2 if is_title else 1 if column.holds_categories else -(" " not in cell)
    reasons: dict[int, str] = {}
    for row in sorted(signs):
        is_heading = row in below and (row - 1 in tops or row - 1 in reasons or row - 1 in found)
        if (is_heading or row in odd) and signs[row] + 2 * (surplus_gaps[row] >= 0) >= _ENOUGH_SIGNS:
            what = "one more header row" if is_heading else "a title or a note"
            reasons[row] = f"it looks like {what}, as none of its cells is like the others in its column"
    return reasons | {row: reasons[first_of[row]] for row in copies if first_of[row] in reasons}


def _mostly_empty(columns: list[_Column]) -> list[int]:
    rows = np.arange(len(columns[0].raw))
    room = np.full(len(rows), min(2, len(columns) // 2))
    for column in columns:
        cells = column.raw if len(rows) == len(column.raw) else column.raw.take(rows)
        room -= np.array(pc.not_equal(cells, "").fill_null(False) if column.is_text else cells.is_valid())
        if not len(rows := rows[room >= 0]):
            break
        room = room[room >= 0]
    return rows.tolist()
