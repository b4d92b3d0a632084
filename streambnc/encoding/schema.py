"""The features, values and classes seen so far, and the variables through which tables see them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from streambnc._kernels.encode import cells_to_states
from streambnc._kernels.records import VARIABLE, WEIGHT_COLUMN, Grids
from streambnc.encoding.bins import MAX_EXACT, Bins, exact_bins, quantile_bins
from streambnc.encoding.frames import Column, Frame
from streambnc.encoding.hidden import coded_like
from streambnc.encoding.values import NUMBER_TYPES, plain, sort_key
from streambnc.encoding.words import MAX_ROW_WORDS, Packed, Vocabulary, Word, split, word_order
from streambnc.threads import shallow

MAX_CLASSES = 10_000
MAX_FEATURES = 20_000
# While numbers are deferred, a column still gets a state at once for each of its first so many.
_PROMPT_NUMBERS = 3

# Old state to new state, for each variable whose states moved.
StateMaps = dict[int, np.ndarray]
# The recent numbers of a column, and their weights.
Sampler = Callable[[int], tuple[np.ndarray, np.ndarray]]


@dataclass
class Feature:
    name: Hashable
    # Variables by their number of bins. None names the main one, which the pair counts use. A
    # negative number is one that no table uses any more.
    variables: dict[int | None, int]
    number_column: int = -1
    code_column: int = -1
    # Whether its first number was a bool. True is 1, so this only decides how its states are shown.
    is_boolean: bool = False
    # If absence is informative, None is a category like any other.
    codes: dict[Hashable, int] = field(default_factory=dict)
    # Tables have room for this many categories, so that most new ones change no layout.
    capacity: int = 0
    # Once the vocabulary cannot grow, further values share the code `capacity`.
    is_full: bool = False
    # The size of one category's text, as estimated when the vocabulary last grew.
    value_bytes: int = 0
    # The rows that were learned before it became a feature.
    first_row: int = 0

    @property
    def main(self) -> int:
        return self.variables[None]

    def variables_in_use(self) -> list[int]:
        return [v for n_bins, v in self.variables.items() if n_bins is None or n_bins > 0]

    def retire_grids(self) -> bool:
        """Leave only the main variable in use. True if there were others."""
        had_others = len(self.variables_in_use()) > 1
        self.variables = {n_bins and -abs(n_bins): v for n_bins, v in self.variables.items()}
        return had_others


@dataclass
class Variable:
    """One feature seen through one set of bins."""

    feature: int
    n_bins: int
    bins: Bins


def as_category(value: Any) -> Hashable:
    """2.0 and 2 are one category, and must look alike whichever came first."""
    return int(value) if type(value) is float and value.is_integer() else value


def grown(capacity: int, is_roomy: bool = False) -> int:
    """Exact while small, as padding multiplies in a deep table; geometric after that."""
    if is_roomy:
        return (
            max(2, 2 * capacity) if capacity < 8 else capacity + max(min(3 * capacity, 6144), capacity // 2)
        )
    return capacity + 1 if capacity < 16 else capacity + capacity // 4


class Schema:
    def __init__(
        self,
        nominal: Iterable[Hashable],
        n_bins: int,
        text: Iterable[Hashable] = (),
        is_informative: bool = False,
        cuts: Mapping[Hashable, Sequence[float]] | None = None,
        ranks: Mapping[Hashable, Mapping[Hashable, int]] | None = None,
    ) -> None:
        # The user's edges of bins; and ordered categories, which are nominal but count as their ranks.
        self.cuts, self.ranks = cuts or {}, ranks or {}
        self.nominal, self.text = frozenset(nominal), frozenset(text)
        self.n_bins, self.is_informative = n_bins, is_informative
        # Whether a key that is no feature is counted as a word.
        self.is_sparse = False
        # Whether a few-valued column's new number counts as its nearest until the next check.
        self.defers_numbers = False
        self.words = Vocabulary()
        self.features: list[Feature] = []
        self.by_name: dict[Hashable, Feature] = {}
        self.variables: list[Variable] = []
        self.class_codes: dict[Hashable, int] = {}
        self.class_capacity = 0
        self.n_columns = WEIGHT_COLUMN + 1
        self.own_vocabularies: set[int] = set()
        self.refresh()

    def copy(self) -> Schema:
        """One that may be changed. Vocabularies, which can be large, are shared until they do change."""
        twin = shallow(self)
        twin.features, twin.variables = list(map(shallow, self.features)), list(map(shallow, self.variables))
        twin.by_name = {feature.name: feature for feature in twin.features}
        twin.class_codes, twin.own_vocabularies = dict(self.class_codes), set()
        twin.grids = self.grids._replace(variables=self.grids.variables.copy())
        twin.words = shallow(self.words)
        return twin

    @property
    def names(self) -> list[Hashable]:
        return [feature.name for feature in self.features]

    @property
    def has_words(self) -> bool:
        return bool(self.text or self.is_sparse or self.words.columns)

    def refresh(self) -> None:
        """Derive the kernels' arrays again, after a change."""
        self.classes = sorted(self.class_codes, key=sort_key)
        self.class_order = np.array([self.class_codes[label] for label in self.classes], np.int64)
        rows, edges, first_edge = [], [np.empty(0)], 0
        for variable in self.variables:
            feature, bins = self.features[variable.feature], variable.bins
            n_edges, values = len(bins.edges), bins.values
            n_numbers = n_edges + 1 if values is None else len(values)
            own, seen = n_numbers + feature.capacity, n_numbers + len(feature.codes)
            exact = values is not None and self.admits_numbers(bins)
            columns = feature.number_column, feature.code_column
            rows.append(
                (*columns, first_edge, n_numbers, exact, bins.is_hashed, seen, own, own + feature.is_full)
            )
            edges += (bins.edges, bins.values) if exact else (bins.edges,)  # type: ignore[arg-type]
            first_edge += n_edges + n_numbers * exact
        self.grids = Grids(np.array(rows, VARIABLE), np.concatenate(edges))
        self.sizes = self.grids.variables["n_states"].copy()

    def states(self, cells: np.ndarray, variables: np.ndarray | None = None) -> tuple[np.ndarray, int]:
        """The cells' states, and how many leading rows can be learned without a new state."""
        states = np.empty((len(self.variables), cells.shape[1]), np.int32)
        wanted = np.arange(len(self.variables)) if variables is None else variables
        return states, cells_to_states(self.grids, wanted, cells, states)

    def row_cells(
        self, row: Mapping[Hashable, Any], learning: bool = False, word_codes: list[int] | None = None
    ) -> list[float]:
        """One checked row's cells, with no label or weight. Unknown values are missing.

        Words for which the schema has too few columns follow its last.
        """
        cells = [math.nan] * self.n_columns
        for name, value in self.feature_values(row).items():
            feature = self.by_name.get(name)
            if feature is None:
                continue
            if self.is_number(name, value):
                if feature.number_column >= 0:
                    cells[feature.number_column] = float(self.number(name, value))
            elif value in feature.codes:
                cells[feature.code_column] = feature.codes[value]
            elif learning and feature.is_full:
                cells[feature.code_column] = feature.capacity
        if columns := self.words.columns:
            codes = self.words.codes_of(self.words_of(row)) if word_codes is None else word_codes
            for column, code in zip(columns, codes, strict=False):
                cells[column] = code
            cells += codes[len(columns) :]
        return cells

    def raw_frame(self, cells: np.ndarray) -> Frame:
        """Cells as raw rows again. A value that shared the rare state comes back missing."""
        columns: dict[Hashable, Column] = {}
        for feature in self.features:
            column = columns[feature.name] = Column(values=list(feature.codes), is_boolean=feature.is_boolean)
            if feature.number_column >= 0:
                column.numbers = cells[feature.number_column]
            if feature.code_column >= 0:
                codes = cells[feature.code_column]
                is_known = (codes < len(feature.codes)) & (codes != feature.codes.get(None, -1))
                column.indices = np.where(is_known, codes, -1).astype(np.int64)
            if feature.name in self.ranks and (ranks := column.numbers) is not None:
                others = -1 if column.indices is None else column.indices
                indices = np.where(np.isnan(ranks), others, ranks + len(column.values)).astype(np.int64)
                columns[feature.name] = Column(None, indices, column.values + self.levels(feature.name))
        if self.words.columns:
            words, rows = list(self.words.codes), cells[list(self.words.columns)].T
            values = [tuple(words[int(code)] for code in row[row >= 0]) for row in rows]
            columns[Packed.WORDS] = Column(indices=np.arange(len(rows)), values=values)
        return Frame(columns, cells.shape[1])

    def presence(self, cells: np.ndarray) -> np.ndarray:
        """Features by rows: whether each has a value."""
        padded = np.vstack([cells, np.full(cells.shape[1], np.nan)])
        numbers = padded[np.array([feature.number_column for feature in self.features], int)]
        codes = padded[np.array([feature.code_column for feature in self.features], int)]
        absent = np.array([feature.codes.get(None, -1) for feature in self.features]).reshape(-1, 1)
        return (numbers == numbers) | ((codes >= 0) & (codes != absent))

    def is_feature(self, name: Hashable) -> bool:
        """Whether the key is one, or would become one."""
        return name in self.by_name or not (self.is_sparse or name in self.text or isinstance(name, Packed))

    def feature_values(self, row: Mapping[Hashable, Any]) -> Mapping[Hashable, Any]:
        """A checked row without its words; if absence is informative, with None for what it lacks."""
        if self.is_sparse:
            return {name: row.get(name) for name in self.by_name}
        if self.text or Packed.WORDS in row:
            row = {name: value for name, value in row.items() if self.is_feature(name)}
        return {**dict.fromkeys(self.by_name), **row} if self.is_informative else row

    def words_of(self, row: Mapping[Hashable, Any]) -> list[Word]:
        """A checked row's distinct words."""
        words: list[Word] = list(row.get(Packed.WORDS, ()))
        for name in row.keys() - self.by_name.keys() if self.is_sparse else self.text & row.keys():
            value = row[name]
            if name in self.text:
                words += [(name, word) for word in split(as_category(value))]
            elif name not in self.nominal and self.is_number(name, value):
                if value:
                    words.append((name, None))
            elif name is not Packed.WORDS:
                words.append((name, as_category(value)))
        return words if len(words) <= MAX_ROW_WORDS else sorted(words, key=word_order)[:MAX_ROW_WORDS]

    def add_word_columns(self, n_in_all: int) -> None:
        self.words.columns += tuple(self._new_column() for _ in range(n_in_all - len(self.words.columns)))

    def is_number(self, name: Hashable, value: Any) -> bool:
        return value in self.ranks.get(name, ()) if name in self.nominal else isinstance(value, NUMBER_TYPES)

    def number(self, name: Hashable, value: Any) -> Any:
        """Of a value that `is_number`."""
        return self.ranks[name][value] if name in self.ranks else value

    def levels(self, name: Hashable) -> list[Any]:
        """An ordered feature's categories, each in its first spelling. Another feature has none."""
        by_rank = {rank: level for level, rank in list(self.ranks.get(name, {}).items())[::-1]}
        return [by_rank[rank] for rank in sorted(by_rank)]

    def add_class(self, label: Hashable) -> None:
        self.class_codes[label] = len(self.class_codes)
        if len(self.class_codes) > self.class_capacity:
            self.class_capacity = grown(self.class_capacity)

    def add_feature(self, name: Hashable) -> Feature:
        feature = Feature(plain(name) if isinstance(name, np.generic) else name, {None: len(self.variables)})
        self.variables.append(Variable(len(self.features), self.n_bins, exact_bins(np.empty(0))))
        self.features.append(feature)
        self.by_name[name] = feature
        return feature

    def admits_numbers(self, bins: Bins) -> bool:
        """Whether a row with a new number must wait for that to get a state."""
        return bins.values is not None and not (self.defers_numbers and len(bins.values) >= _PROMPT_NUMBERS)

    def has_state(self, feature: Feature, number: float) -> bool:
        values = self.variables[feature.main].bins.values
        return values is None or number in values.tolist()

    def add_numbers(self, feature: Feature, numbers: np.ndarray, sample: Sampler) -> StateMaps:
        """Give each number a state, or bin the column if that makes too many."""
        known = self.variables[feature.main].bins.values
        assert known is not None
        values = np.union1d(known, numbers + 0.0)  # the sum turns -0.0 into 0.0
        if len(values) <= max(MAX_EXACT, self.n_bins):
            return self.set_bins(feature.main, exact_bins(values))
        recent, weights = sample(feature.number_column) if len(known) else (np.empty(0), np.empty(0))
        unsampled = np.setdiff1d(values, recent)
        weights = np.append(weights, np.full(len(unsampled), weights.mean() if len(weights) else 1.0))
        return self.set_bins(feature.main, quantile_bins(np.append(recent, unsampled), weights, self.n_bins))

    def set_bins(self, index: int, bins: Bins) -> StateMaps:
        """Change a variable's bins. The user's win. The map is exact if the old ones held one number each."""
        variable = self.variables[index]
        feature = self.features[variable.feature]
        if feature.name in self.cuts:
            edges = np.array(self.cuts[feature.name], float)
            bins = Bins(edges, None, np.zeros(len(edges)))
        if feature.number_column < 0:
            feature.number_column = self._new_column()
        categories = len(bins) + np.arange(feature.capacity + feature.is_full)
        moved = np.append(bins.edges.searchsorted(variable.bins.middles()), categories)
        variable.bins = bins
        return {index: moved}

    def replace_bins(self, bins: Mapping[int, Bins]) -> None:
        """By variable. The tables over these must start empty."""
        for index, new in bins.items():
            self.variables[index].bins = new
        self.refresh()

    def add_variable(self, feature: int, n_bins: int, bins: Bins) -> None:
        self.features[feature].variables = self.features[feature].variables | {n_bins: len(self.variables)}
        self.variables.append(Variable(feature, n_bins, bins))

    def variable(self, feature: int, n_bins: int | None) -> int:
        """The feature's variable of that many bins, or its main one if it has none."""
        variables = self.features[feature].variables
        return variables.get(n_bins, variables[None])

    def finest(self, feature: Feature) -> int:
        """The variable that tells most of its numbers apart, in their order."""
        ordered = (v for v in feature.variables_in_use() if not self.variables[v].bins.is_hashed)
        return max(ordered, key=lambda v: len(self.variables[v].bins))

    def varies(self, feature: Feature) -> bool:
        return len(self.variables[feature.main].bins) + len(feature.codes) > 1

    def add_category(self, feature: Feature, value: Hashable) -> None:
        if feature.main not in self.own_vocabularies:
            feature.codes = feature.codes.copy()
            self.own_vocabularies.add(feature.main)
        feature.codes[as_category(value)] = len(feature.codes)

    def grow_vocabulary(
        self, feature: Feature, value: Hashable, spare_bytes: float, state_bytes: int, is_roomy: bool
    ) -> None:
        """Make room for more categories, or mark the vocabulary full if `spare_bytes` will not pay."""
        if feature.code_column < 0:
            feature.code_column = self._new_column()
        value_bytes = max(feature.value_bytes, len(value) + 64 if isinstance(value, str | bytes) else 64)
        paid, each = feature.capacity * (feature.value_bytes + state_bytes), value_bytes + state_bytes
        # Room that may never be used must not keep other values out.
        is_roomy &= grown(feature.capacity, True) * each - paid <= spare_bytes / 8
        capacity = grown(feature.capacity, is_roomy)
        if capacity * each - paid <= spare_bytes or capacity <= MAX_EXACT:
            feature.capacity, feature.value_bytes = capacity, value_bytes
        else:
            feature.is_full = True

    def forget_categories(
        self, feature: Feature, rare: np.ndarray, are_shared: bool = True
    ) -> tuple[np.ndarray, StateMaps]:
        """Send the codes marked `rare` to the shared one, or drop them. Returns maps of codes and states."""
        kept = [value for value, gone in zip(feature.codes, rare.tolist(), strict=True) if not gone]
        feature.codes = coded_like(feature.codes, kept)
        spare = np.full(feature.capacity - len(rare) + 1, feature.capacity)
        codes = np.append(np.where(rare, feature.capacity, np.cumsum(~rare) - 1), spare)
        n_numbers = {v: len(self.variables[v].bins) for v in feature.variables.values()}
        is_dropped = np.append(rare, np.zeros(len(spare), bool)) & (not are_shared)
        states = {
            v: np.append(np.arange(n), np.where(is_dropped, -1, n + codes)) for v, n in n_numbers.items()
        }
        return np.where(is_dropped, np.nan, codes), states

    def keep_features(self, stays: np.ndarray) -> tuple[list[int], list[int], np.ndarray]:
        """Returns the features' and variables' new indices or -1, then one more -1; and the columns left."""
        keeps_variable = stays[np.array([variable.feature for variable in self.variables], int)]
        features, variables = (
            [*np.where(kept, np.cumsum(kept) - 1, -1).tolist(), -1] for kept in (stays, keeps_variable)
        )
        self.features = list(compress(self.features, stays))
        self.variables = list(compress(self.variables, keeps_variable))
        own = (column for f in self.features for column in (f.number_column, f.code_column) if column >= 0)
        columns = [*range(WEIGHT_COLUMN + 1), *sorted([*own, *self.words.columns])]
        column_of = {old: new for new, old in enumerate(columns)} | {-1: -1}
        for feature in self.features:
            feature.number_column, feature.code_column = (
                column_of[feature.number_column],
                column_of[feature.code_column],
            )
            feature.variables = {n_bins: variables[v] for n_bins, v in feature.variables.items()}
        self.words.columns = tuple(column_of[column] for column in self.words.columns)
        for variable in self.variables:
            variable.feature = features[variable.feature]
        self.by_name, self.n_columns = {feature.name: feature for feature in self.features}, len(columns)
        self.refresh()
        return features, variables, np.array(columns)

    def _new_column(self) -> int:
        self.n_columns += 1
        return self.n_columns - 1
