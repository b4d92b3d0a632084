"""A model as a whole: what each feature and pair adds on rows that are left out of its counts.

A feature's worth is the log loss that comes back when its column is shuffled. docs/reasons.md has the method.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from streambnc.encoding.word_cells import Groups, with_words, word_codes
from streambnc.engine import LABEL_COLUMN, WEIGHT_COLUMN, State, public_view, score_cells, without
from streambnc.inspection.effects import Effect, effect_alone, effect_in_model, effect_of_words
from streambnc.inspection.summary import FeatureSummary, ModelSummary, class_weights, gain_alone, summarize
from streambnc.inspection.trials import N_FOLDS, columns_of, folded_rows

_FEWEST_ROWS, _MOST_ROWS = 30, 5000
# Each fold takes a copy of the tables, so a large model is tried on fewer.
_MOST_COPIED_BYTES = 2**27
# A large model is tried on fewer rows, so that rows times terms times classes stays within this.
_MOST_WORK, _ENOUGH_ROWS = 4e6, 300
_MOST_SHUFFLED, _MOST_PAIRS, _N_EFFECTS = 100, 20, 6
# A worth counts from so many standard errors. A feature that tells nothing alone needs more, since its tables
# were chosen on these very rows.
_MARGIN, _WIDE_MARGIN = 2.0, 4.0
_LEAST_CHANCE = 1e-12


@dataclass(frozen=True)
class Worth:
    # One feature, or the two of an interaction.
    names: tuple[Hashable, ...]
    # In nats a row, and its standard error.
    gain: float
    error: float
    is_id: bool = False
    # Of a text column, or of a sparse stream's other keys.
    n_words: int = 0
    margin: float = _MARGIN

    @property
    def is_clear(self) -> bool:
        """Whether it is more than chance would give."""
        return not self.is_id and self.gain > max(self.margin * self.error, 1e-9)


@dataclass(frozen=True)
class Overview:
    # The weight of each class, in sorted order.
    classes: dict[Hashable, float]
    # The rows tried. With 0 the model holds too few, and each feature is judged by itself, from its counts.
    n_tried: int
    # The log loss of the class frequencies, and of the model on the rows tried.
    baseline_loss: float
    loss: float | None
    # The best first. Then come features that are no better than chance, and last ids.
    features: list[Worth]
    # Only those that are clear.
    interactions: list[Worth]
    # Of the best features.
    effects: list[Effect]
    times: Collection[Hashable] = ()  # the features whose numbers are seconds since 1970


class _Trial:
    """A sample of the model's rows, each scored by a copy of the model whose counts lack it."""

    def __init__(self, state: State, cells: np.ndarray, folds: np.ndarray) -> None:
        n_folds = min(max(_MOST_COPIED_BYTES // state.store.n_bytes, 1), N_FOLDS)
        self.twins = [without(state, cells[:, folds == fold]) for fold in range(n_folds)]
        affordable = _MOST_WORK // (len(state.index.terms) * len(state.schema.classes))
        rows = np.random.default_rng(0).permutation(np.flatnonzero(folds < n_folds))
        rows = rows[: int(min(max(affordable, _ENOUGH_ROWS), _MOST_ROWS))]
        cells = cells.take(rows, axis=1)
        self.state, self.cells, self.folds = state, cells, folds[rows]
        self.truth = np.argsort(state.schema.class_order)[cells[LABEL_COLUMN].astype(int)]
        self.shares = cells[WEIGHT_COLUMN] / cells[WEIGHT_COLUMN].sum()
        weights = class_weights(state) + state.unit_weight
        self.prior = np.log(weights / weights.sum())
        self.scores = self._scores(cells, np.ones(len(rows), bool))
        self.losses = self._losses(self.scores)

    def _scores(self, cells: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The log chances of the chosen rows, short of the prior and before caution, which is no sum."""
        chances = np.empty((len(chosen), len(self.prior)))
        for fold, twin in enumerate(self.twins):
            rows = chosen & (self.folds == fold)
            chances[rows] = score_cells(twin, cells[:, rows])
            if caution := twin.scorer.caution(twin):
                chances[rows] -= caution.share * caution.chances[twin.schema.class_order]
        return np.log(np.maximum(chances[chosen], _LEAST_CHANCE)) - self.prior

    def _order(self, seed: int) -> np.ndarray:
        """Rows stay within their fold, so that a value that is new to the counts stays as common."""
        order, draws = np.empty(len(self.folds), int), np.random.default_rng(seed + 1).random(len(self.folds))
        order[np.argsort(self.folds, kind="stable")] = np.lexsort((draws, self.folds))
        return order

    def shuffled(self, *features: int) -> np.ndarray:
        cells, schema = self.cells.copy(), self.state.schema
        for feature in features:
            columns = columns_of(schema.features[feature])
            cells[columns] = cells[columns][:, self._order(feature)]
        scores, is_same = self.scores.copy(), (cells == self.cells) | (np.isnan(cells) & np.isnan(self.cells))
        changed = ~is_same.all(axis=0)
        scores[changed] = self._scores(cells, changed)
        return scores

    def with_words_shuffled(self, group: np.ndarray) -> np.ndarray:
        schema = self.state.schema
        codes = word_codes(schema, self.cells)
        is_moved = np.isin(codes, group)
        moved = np.where(is_moved, codes, -1)[:, self._order(len(schema.features))]
        cells = with_words(schema, self.cells, np.vstack([np.where(is_moved, -1, codes), moved]))
        return self._scores(cells, np.ones(cells.shape[1], bool))

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        """Each row's log loss, with the scores damped as far as that helps: overconfidence is no worth."""
        rows, low, high = np.arange(len(scores)), 0.0, 2.0
        for _ in range(12):
            middle = (low + high) / 2
            expected = (scipy.special.softmax(self.prior + middle * scores, axis=1) * scores).sum(axis=1)
            if self.shares @ (scores[rows, self.truth] - expected) > 0:
                low = middle
                if low == 1:
                    break
            else:
                high = middle
        return -scipy.special.log_softmax(self.prior + low * scores, axis=1)[rows, self.truth]

    def rise(self, scores: np.ndarray) -> tuple[float, float]:
        """How much higher the log loss is with these scores, and its standard error."""
        rises = self._losses(scores) - self.losses
        mean = float(self.shares @ rises)
        return mean, float(np.linalg.norm(self.shares * (rises - mean)))


def overview_of(state: State) -> Overview:
    """The pair counts must have caught up, and no other thread may count."""
    state = public_view(state)
    summary, places = summarize(state), {name: i for i, name in enumerate(state.schema.names)}
    groups = Groups(state.schema)
    of_word = groups.of(list(state.schema.words.codes))
    words = {groups.names[group]: np.flatnonzero(of_word == group) for group in np.unique(of_word)}
    if len(summary.classes) < 2 or len((folded := folded_rows(state))[1]) < _FEWEST_ROWS:
        return _from_counts(state, summary, places, words)

    trial, pairs = _Trial(state, *folded), _pairs(state)
    scores = {f: trial.shuffled(f) for f in _to_shuffle(summary.features, places, pairs)}
    worths = {}
    for each in summary.features:
        gain, error = trial.rise(scores[places[each.name]]) if places[each.name] in scores else (0.0, 0.0)
        is_id = each.is_id and gain <= _WIDE_MARGIN * error
        margin = _MARGIN if each.gain > 0 else _WIDE_MARGIN
        worths[places[each.name]] = Worth((each.name,), gain, error, is_id, margin=margin)
    of_words = [
        Worth((name,), *trial.rise(trial.with_words_shuffled(codes)), n_words=len(codes))
        for name, codes in words.items()
    ]
    features = _ranked([*worths.values(), *of_words])
    lasting = without(state, trial.cells[:, :0])
    effects = [
        effect_of_words(lasting, name, words[name])
        if name in words
        else effect_in_model(lasting, places[name], trial.cells)
        for name in _best(features)
    ]
    baseline, loss = float(trial.shares @ -trial.prior[trial.truth]), float(trial.shares @ trial.losses)
    interactions = _interactions(trial, pairs, worths, scores)
    return Overview(summary.classes, len(trial.truth), baseline, loss, features, interactions, effects)


def _from_counts(
    state: State, summary: ModelSummary, places: dict[Hashable, int], words: dict[Hashable, np.ndarray]
) -> Overview:
    weights = np.array(list(summary.classes.values()))
    shares = weights[weights > 0] / weights.sum()
    baseline = float(-shares @ np.log(shares)) + 0.0
    features = [Worth((each.name,), each.gain, 0.0, each.is_id) for each in summary.features]
    for name, codes in words.items():
        counts = state.words.at(state.n_rows)[codes, 0][:, state.schema.class_order]
        # Words repeat each other, so their sum may be more than there is to gain.
        gain = gain_alone(counts / state.unit_weight) * float(counts.sum() / weights.sum())
        features.append(Worth((name,), min(gain, baseline), 0.0, n_words=len(codes)))
    features = _ranked(features)
    effects = [
        effect_of_words(state, name, words[name]) if name in words else effect_alone(state, places[name])
        for name in _best(features)
    ]
    return Overview(summary.classes, 0, baseline, None, features, [], effects)


def _ranked(worths: Sequence[Worth]) -> list[Worth]:
    """The sort is stable, so what is no better than chance stays in the order of its gain alone."""
    return sorted(worths, key=lambda worth: (worth.is_id, -worth.gain * worth.is_clear))


def _interactions(
    trial: _Trial, pairs: Sequence[tuple[int, int]], worths: dict[int, Worth], scores: dict[int, np.ndarray]
) -> list[Worth]:
    pairs = [pair for pair in pairs if all(worths[f].is_clear for f in pair)]
    pairs.sort(key=lambda pair: -min(worths[f].gain for f in pair))
    interactions = []
    for pair in pairs[:_MOST_PAIRS]:
        a, b = sorted(pair, key=lambda f: -worths[f].gain)
        # This keeps each one's own effect. It brings twice the noise of one shuffle, and so is halved.
        gain, error = trial.rise(scores[a] + scores[b] - trial.shuffled(a, b))
        interactions.append(Worth(worths[a].names + worths[b].names, gain / 2, error / 2))
    return _ranked([each for each in interactions if each.is_clear])


def _best(features: Sequence[Worth]) -> list[Hashable]:
    return [worth.names[0] for worth in features[:_N_EFFECTS] if worth.is_clear]


def _pairs(state: State) -> list[tuple[int, int]]:
    """The features that share a table."""
    variables = state.schema.variables
    of_tables = {frozenset(variables[v].feature for v in key.variables) for key in state.index.tables}
    return sorted({pair for features in of_tables for pair in itertools.combinations(sorted(features), 2)})


def _to_shuffle(
    ranked: Sequence[FeatureSummary], places: dict[Hashable, int], pairs: Sequence[tuple[int, int]]
) -> list[int]:
    """Of very many features: the best by themselves, and then those that may act through others."""
    order, paired = [places[each.name] for each in ranked], {f for pair in pairs for f in pair}
    half = _MOST_SHUFFLED // 2
    return [*order[:half], *sorted(order[half:], key=lambda f: f not in paired)[:half]]
