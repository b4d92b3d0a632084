"""Whether a checkpoint is fit to be served.

A broken feed changes the labels of familiar rows, with no regard to their features. A true change brings new
rows, or labels that follow a new rule. The learner agrees with whatever it has learned, so the served model
is the judge.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from streambnc import protocol
from streambnc.errors import DataError, ModelFileError
from streambnc.scoring.scores import Scores
from streambnc.storage.files import replace_atomically
from streambnc_connectors.pipeline.json_rows import as_json_rows, as_table

HOLD_SECONDS = 86_400.0
_SAMPLED = 250  # of the rows that are learned together
_FEWEST, _ENOUGH = 50, 200  # rows that can begin a hold; that can end one, or be trusted
_MOST_FRESH, _MOST_TRUSTED, _MOST_BYTES, _MOST_COLUMNS = 1000, 2000, 8 << 20, 300
# The second is the larger, so that a label that the model rules out counts against the feed, however rare.
_SMALLEST_CHANCE, _SMALLEST_SHARE = 1e-3, 1e-2
_NATS, _ERRORS = 0.02, 3  # "clearly" is by so many nats and standard errors
_CLOCK = 0.2  # a column's steps from row to row, as a share of its steps in shuffled rows


class Case(NamedTuple):
    row: str  # as JSON
    label: Any


@dataclass
class _State:
    """Stored data: new fields need defaults."""

    served: list[float] | None = None
    is_on: bool = False
    trusted: list[Case] = field(default_factory=list)  # from when all was well
    fresh: list[Case] = field(default_factory=list)  # learned since
    reason: str | None = None
    since: float | None = None  # when the hold began


class Guard:
    """docs/versions.md has the rule. `hold` is the seconds after which a change is taken for real."""

    def __init__(self, path: Path, hold: float) -> None:
        self._path, self._hold, self._state = path, hold, _State()
        self._sampled_at = 0

    @property
    def held_since(self) -> float | None:
        return self._state.since if self._state.reason else None

    def open(self, version_id: list[float]) -> None:
        """If another version is served than the guard knows of, someone chose it, so a hold is over."""
        if not self._path.exists():
            return
        try:
            stored = orjson.loads(self._path.read_bytes())
            trusted, fresh = ([Case(*case[:2]) for case in stored[name]] for name in ("trusted", "fresh"))
            self._state = state = _State(version_id, stored["is_on"], trusted)
            if stored["served"] == version_id:
                state.fresh, state.reason, state.since = fresh, stored["reason"], stored["since"]
        except (ValueError, TypeError, KeyError):
            raise ModelFileError(f"{self._path} is damaged; remove it") from None

    def save(self, version_id: list[float]) -> None:
        self._state.served = version_id
        self._path.parent.mkdir(exist_ok=True)
        replace_atomically(self._path, [orjson.dumps(self._state, default=list)], private=True)

    def forget(self) -> None:
        """A change has been declared real, so the rows from before it are no standard any more."""
        self._state = _State()
        self._path.unlink(missing_ok=True)

    def start(self, model: Any) -> bool:
        """The learner has caught up, so from now on checkpoints may be held. Returns whether that is new."""
        if self._state.is_on or not model.classes:
            return False
        self._state.is_on = True
        self._trust()
        return True

    def sample(self, model: Any, X: Any, y: Any) -> None:
        """Take some of the rows of an Arrow table that the model has learned."""
        if self._state.is_on or model.n_rows >= 1.02 * self._sampled_at:
            self._sampled_at, picked = model.n_rows, sampled_rows(len(y))
            X = X.take(picked) if X.num_columns else X.slice(0, len(picked))
            self.add(as_json_rows(X), y.take(picked).to_pylist())

    def add(self, rows: Sequence[bytes], labels: Sequence[Any]) -> None:
        """Rows as JSON."""
        self._state.fresh += map(Case, (row.decode() for row in rows), labels)
        del self._state.fresh[:-_MOST_FRESH]

    def judge(self, model: Any, load_served: Callable[[], Any]) -> str | None:
        """Why this checkpoint must not be served, if so. A hold lasts until the labels are believed again."""
        state = self._state
        if not state.is_on or len(state.trusted) < _ENOUGH:
            self._trust()
        elif state.reason and time.time() - (state.since or 0) >= self._hold:
            self._trust(is_change=True)
        elif len(state.fresh) >= (_ENOUGH if state.reason else _FEWEST):
            self._weigh(model, load_served)
        return state.reason

    def _weigh(self, model: Any, load_served: Callable[[], Any]) -> None:
        state, is_holding = self._state, bool(self._state.reason)
        if is_holding:  # so that the fault's labels soon leave
            del state.fresh[: -_MOST_FRESH // 2]
        try:
            evidence = _Evidence(load_served(), state.trusted, state.fresh)
        except (OSError, ModelFileError, DataError):  # it is gone, or no use for these rows
            self._trust(is_change=True)
            return
        if not (reason := state.reason or evidence.contradiction()):
            if len(state.fresh) >= _ENOUGH:
                self._trust()
        elif evidence.is_believable(model, is_holding):
            self._trust(is_change=True)
        elif not is_holding:
            state.reason, state.since, state.fresh = reason, time.time(), []

    def _trust(self, is_change: bool = False) -> None:
        state = self._state
        cases = state.fresh if is_change else state.trusted + state.fresh
        sizes = np.cumsum([len(case.row) for case in reversed(cases)])
        state.trusted = cases[-min(_MOST_TRUSTED, max(_ENOUGH, int(np.searchsorted(sizes, _MOST_BYTES)))) :]
        state.fresh, state.reason, state.since = [], None, None


def remove_rows(path: Path, is_gone: Callable[[dict[str, Any]], bool]) -> int:
    """From a guard's file. Returns how many."""
    try:
        stored, n_gone = orjson.loads(path.read_bytes()) if path.exists() else {}, 0
    except ValueError:
        raise ModelFileError(f"{path} is damaged; remove it") from None
    for name in stored.keys() & {"trusted", "fresh"}:
        left = [case for case in stored[name] if not is_gone(orjson.loads(case[0]))]
        stored[name], n_gone = left, n_gone + len(stored[name]) - len(left)
    if n_gone:
        replace_atomically(path, [orjson.dumps(stored)], private=True)
    return n_gone


class _Evidence:
    """What the served model makes of the fresh labels."""

    def __init__(self, served: Any, trusted: list[Case], fresh: list[Case]) -> None:
        self._rows, n = [orjson.loads(case.row) for case in trusted + fresh], len(trusted)
        labels = [case.label for case in trusted + fresh]
        scores = protocol.score(served, as_table(self._rows))
        # Against its own mean answer, a model gains on the rows of every class. So no run and no change of
        # shares can make it lose, as labels that have nothing to do with their rows do.
        mean = np.broadcast_to(scores.probabilities[:n].mean(axis=0), scores.probabilities.shape)
        losses = _losses(scores, labels)
        excess = losses - _losses(Scores(scores.classes, mean), labels, _SMALLEST_SHARE)
        self._usual = max(0.0, excess[:n].mean())  # naive Bayes can be that sure of itself
        self._losses, self._excess = losses[n:], excess[n:]
        self._guesses = [scores.classes[place] for place in scores.predictions()[n:]]
        self._labels, self._fresh, self._classes = labels[n:], self._rows[n:], scores.classes

    def contradiction(self) -> str | None:
        """How it does clearly worse than ignoring the features, also on the familiar rows alone, if so."""
        if not _is_clear(self._excess - self._usual):
            return None
        is_familiar = _familiar(self._rows, len(self._fresh))
        losses, excess = self._losses[is_familiar], self._excess[is_familiar]
        if len(excess) < _FEWEST or not _is_clear(excess - self._usual):
            return None
        return (
            f"on {len(losses):,} new labels of familiar rows the served model's log loss is "
            f"{losses.mean():.3f}, and {(losses - excess).mean():.3f} without the features"
        )

    def is_believable(self, model: Any, is_holding: bool) -> bool:
        """Whether the labels make sense, and the learner's `model` is not clearly the worse for them."""
        frequencies = _grouped_losses([0] * len(self._labels), self._labels)
        if (self._losses - frequencies).mean() > self._usual + _NATS:
            # At first the rows from before a fault would be enough to beat chance.
            is_too_sure = is_holding and self._beats_chance()
            if self._are_renamed() or not (is_too_sure or self._follow_a_new_rule(model)):
                return False
        losses = _losses(protocol.score(model, as_table(self._fresh)), self._labels)
        return not _is_clear(losses - self._losses)

    def _beats_chance(self) -> bool:
        """Whether its guesses go with the labels, whatever its probabilities are worth."""
        guessed, true = (
            np.array([[label == each for each in self._classes] for label in labels], float)
            for labels in (self._guesses, self._labels)
        )
        return _is_clear(((guessed - guessed.mean(axis=0)) * (true - true.mean(axis=0))).sum(axis=1))

    def _are_renamed(self) -> bool:
        """Whether giving its classes other names would mend most of its errors."""
        pairs = Counter(zip(self._guesses, self._labels, strict=True))
        n_wrong = sum(n for (guess, label), n in pairs.items() if guess != label)
        commonest = {guess: n for (guess, _), n in reversed(pairs.most_common())}
        return len(self._labels) - sum(commonest.values()) < n_wrong / 2

    def _follow_a_new_rule(self, model: Any) -> bool:
        """Whether the features tell more of them than its guesses do."""
        rows, labels, half = self._fresh, self._labels, len(self._labels) // 2
        # A rule has to hold in both halves, or a clock would explain a fault by when it began.
        losses = []
        for scored, learned in permutations((slice(half), slice(half, None))):
            trial = model.clone()
            try:
                trial.learn_many(as_table(rows[learned]), labels[learned])
                losses += [_losses(protocol.score(trial, as_table(rows[scored])), labels[scored])]
            except DataError:  # so few rows may give a column another type
                return False
        return _is_clear(_grouped_losses(self._guesses, labels) - np.concatenate(losses))


def sampled_rows(n_rows: int) -> np.ndarray:
    """The places to sample. They are drawn, since evenly spaced ones could fall in step with the labels."""
    if n_rows <= _SAMPLED:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(n_rows).choice(n_rows, _SAMPLED, replace=False))


def _is_clear(excess: np.ndarray) -> bool:
    return bool(excess.mean() > max(_NATS, _ERRORS * excess.std() / len(excess) ** 0.5))


def _losses(scores: Scores, labels: list[Any], least: float = _SMALLEST_CHANCE) -> np.ndarray:
    places = {label: place for place, label in enumerate(scores.classes)}
    columns = np.array([places.get(label, -1) for label in labels], np.int64)
    chances = np.where(columns < 0, 0.0, scores.probabilities[np.arange(len(labels)), columns])
    return -np.log(np.maximum(chances, least))


def _grouped_losses(groups: list[Any], labels: list[Any]) -> np.ndarray:
    """Those of the class frequencies within each row's group."""
    pairs = list(zip(groups, labels, strict=True))
    sizes, counts = Counter(groups), Counter(pairs)
    return np.log([sizes[pair[0]] / counts[pair] for pair in pairs])


def _familiar(rows: list[dict[str, Any]], n_fresh: int) -> np.ndarray:
    """For each of the last `n_fresh` rows, whether its nearest neighbour is among the earlier ones."""
    n_rows, n_trusted = len(rows), len(rows) - n_fresh
    rng = np.random.default_rng(0)
    distances = 1e-3 * rng.random((n_fresh, n_rows), np.float32)  # for ties
    for name, _ in Counter(name for row in rows for name in row).most_common(_MOST_COLUMNS):
        values = [row.get(name) for row in rows]
        is_number = all(value is None or isinstance(value, int | float) for value in values)
        column = np.array(values, float) if is_number else np.array([str(value)[:100] for value in values])
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks = ((np.cumsum(counts) - counts / 2) / n_rows).astype(np.float32)[codes]
        gap = _gap if is_number else np.not_equal
        # By a clock or a calendar every row would be new. Such a column hardly moves from row to row.
        earlier = ranks[:n_trusted]
        if gap(earlier[1:], earlier[:-1]).mean() >= _CLOCK * gap(earlier, rng.permutation(earlier)).mean():
            distances += gap(ranks[n_trusted:, None], ranks)
    np.fill_diagonal(distances[:, n_trusted:], np.inf)
    return distances[:, :n_trusted].min(axis=1) <= distances[:, n_trusted:].min(axis=1)


def _gap(ranks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Half of all rows lying between two numbers counts as much as another category."""
    return 2 * np.abs(ranks - others)
