"""How `max_size` is shared out, and what is given up when it runs out.

Every figure here depends only on the rows learned, never on what happens to be allocated, so that a
model gives up the same things however its stream was cut or resumed.
"""

from __future__ import annotations

import numpy as np

from streambnc.counts.store import TABLE_OVERHEAD, TableKey
from streambnc.encoding.schema import MAX_FEATURES, Schema
from streambnc.engine.pairs import PairCounts
from streambnc.scoring.scorer import Scorer
from streambnc.scoring.term_index import TermIndex

# What Python needs for each of these, as measured with tracemalloc and rounded up.
_FEATURE_BYTES, _VARIABLE_BYTES, _CATEGORY_BYTES, _TERM_BYTES, _FAMILY_BYTES = 700, 900, 90, 300, 160
_WORD_BYTES = 240
_VOCABULARY_SHARE, _WORDS_SHARE = 0.125, 0.25
# The tables' pool keeps this share spare, so that one table can grow without moving the rest.
_SPARE_SHARE = 0.1
_MAX_DENSE_BYTES = 2**20


def _kind(notice: str) -> list[str]:
    return notice.split()[:2]


class Budget:
    def __init__(self, pairs: PairCounts, scorer: Scorer) -> None:
        self.pairs, self.scorer, self.settings = pairs, scorer, pairs.settings
        self.given_up: frozenset[TableKey] = frozenset()
        # As of the last check: each feature's information with the class, and each edge's given the class.
        self.relevance: list[float] = []
        self.edge_information: dict[tuple[int, int], float] = {}
        # What has been given up, in words.
        self.notices: list[str] = []
        self.n_announced = 0

    def notify(self, what: str) -> None:
        """A kind of loss is told by its first two words. Only a few of each are listed."""
        if what not in self.notices and sum(_kind(notice) == _kind(what) for notice in self.notices) < 5:
            self.notices = [*self.notices, what]

    def next_notice(self) -> str | None:
        """Move on by one, and return it if it is the first of its kind."""
        self.n_announced += 1
        *earlier, notice = self.notices[: self.n_announced]
        return None if _kind(notice) in map(_kind, earlier) else notice

    @property
    def schema(self) -> Schema:
        return self.pairs.history.schema

    def row_bytes(self, n_classes: int | None = None) -> int:
        """The size of one table row."""
        return 8 * (len(self.settings.half_lives) * (n_classes or self.schema.class_capacity) + 1)

    def state_bytes(self) -> int:
        """What one more category costs beside its text: its entry, and a row in its feature's own tables."""
        return _CATEGORY_BYTES + 3 * self.row_bytes()

    def spare_vocabulary_bytes(self) -> float:
        per_state = self.state_bytes()
        used = sum(feature.capacity * (feature.value_bytes + per_state) for feature in self.schema.features)
        return self.settings.max_bytes * _VOCABULARY_SHARE - used

    def word_bytes(self, n_classes: int | None = None) -> int:
        """What one word costs, with its counts."""
        n_rates = min(self.settings.n_deep_rates, len(self.settings.half_lives))
        return (
            _WORD_BYTES
            + self.schema.words.word_bytes
            + 8 * n_rates * (n_classes or self.schema.class_capacity)
        )

    def most_words(self) -> int:
        return max(int(self.settings.max_bytes * _WORDS_SHARE / self.word_bytes()), 1)

    def takes_features(self) -> bool:
        return len(self.schema.features) < self.most_features()

    def most_features(self) -> int:
        n_grids = 1 + len(self.settings.grids)
        tables = (1 + n_grids) * (TABLE_OVERHEAD + 12 * self.row_bytes())
        each = _FEATURE_BYTES + n_grids * (_VARIABLE_BYTES + self._term_bytes()) + tables
        return min(MAX_FEATURES, max(int(self.settings.max_bytes * 0.4 / each), 1))

    def holds_classes(self, n_classes: int) -> bool:
        """Whether the tables that can never be given up would fit with so many classes."""
        tables = 2 * int((self.schema.sizes + 1).sum()) * self.row_bytes(n_classes)
        return tables + self.schema.words.capacity * self.word_bytes(n_classes) <= self.settings.max_bytes

    def schema_bytes(self) -> int:
        features = self.schema.features
        vocabularies = sum(feature.capacity * (feature.value_bytes + _CATEGORY_BYTES) for feature in features)
        vocabularies += self.schema.words.capacity * self.word_bytes()
        return vocabularies + len(features) * _FEATURE_BYTES + len(self.schema.variables) * _VARIABLE_BYTES

    def index_bytes(self, index: TermIndex) -> int:
        return len(index.terms) * self._term_bytes() + len(index.items) * _FAMILY_BYTES

    def table_bytes(self) -> float:
        """What is left for the networks and their tables."""
        others = self.pairs.history.allowance + self.schema_bytes() + 1.1 * self.pairs.store.live_bytes
        return self.settings.max_bytes - others - self.scorer.n_bytes

    def table_price(self, n_rows: float) -> float:
        """The cost of one more family with a table of so many rows, which if large will be sparse."""
        counts = min(n_rows * self.row_bytes(), _MAX_DENSE_BYTES)
        return (counts + TABLE_OVERHEAD) / (1 - _SPARE_SHARE) + self._term_bytes() + _FAMILY_BYTES

    def dense_bytes(self, n_tables: int) -> float:
        """The size up to which a table is dense however few of its rows are used."""
        return min(_MAX_DENSE_BYTES, self.settings.max_bytes / 4 / max(n_tables, 1))

    def give_up_tables(self, wanted: TermIndex, n_bytes: np.ndarray, room: float) -> bool:
        """If the tables pass `room`, give up those that tell the least for their size. True if any went."""
        is_impossible = np.isinf(n_bytes)
        excess = n_bytes[~is_impossible].sum() - room * (1 - _SPARE_SHARE)
        if excess <= 0 and not is_impossible.any():
            return False
        is_prefix = np.zeros(len(wanted.terms) + 1, bool)
        is_prefix[wanted.term_rows["shorter"]] = True
        feature_of = [variable.feature for variable in self.schema.variables]
        worth: dict[int, float] = {}
        for term, index in wanted.terms.items():
            if len(term.parents) + (term.child >= 0) >= 2 and not is_prefix[index]:
                table = int(wanted.term_rows["table"][index])
                child = feature_of[term.child if term.child >= 0 else term.parents[0]]
                worth[table] = worth.get(table, 0) + self._edge_worth(child, feature_of[term.parents[-1]])
        if not worth:
            self.notify("the features have no parents")
            return False
        gone = []
        for table in sorted(worth, key=lambda table: worth[table] / n_bytes[table]):
            if excess <= 0 and not is_impossible[table]:
                break
            key = wanted.tables[table]
            gone.append(key)
            excess -= 0 if is_impossible[table] else n_bytes[table] + self._term_bytes()
            if not any(notice.startswith("families") for notice in self.notices):
                names = ", ".join(repr(self.schema.features[feature_of[v]].name) for v in key.variables)
                self.notify(f"families lose their last parent, starting with the table over {names}")
        self.given_up |= set(gone)
        return True

    def _edge_worth(self, child: int, parent: int) -> float:
        relevance = sum(self.relevance[f] for f in (child, parent) if f < len(self.relevance))
        return max(self.edge_information.get((child, parent), 0.0), 0.0) + 0.01 * max(relevance, 0.0) + 1e-9

    def _term_bytes(self) -> int:
        return _TERM_BYTES + 128 + self.scorer.rows_per_term * self.row_bytes()
