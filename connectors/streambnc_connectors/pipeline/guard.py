"""Whether a checkpoint is fit to be served.

Wrong labels look right to the model that has learned them, so the latest rows cannot be the only judge. The
guard keeps *trusted* rows from when all was well, each with the loss that it had then.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
SAMPLED = 250  # of the rows that are learned together
ENOUGH = 200
_MOST_FRESH, _MOST_TRUSTED, _MOST_BYTES = 1000, 2000, 8 << 20
_SMALLEST_CHANCE = 1e-3
# Clearly worse is by this share of the frequencies' loss, or half of the model's lead on them if that is
# less; and by at least this many nats and standard errors.
_SHARE, _NATS, _ERRORS = 0.15, 0.02, 3
_LEAP = 0.25  # of the classes' shares, as a divergence in nats


class Case(NamedTuple):
    row: str  # as JSON
    label: Any
    unseen: float  # its loss just before it was learned
    served: float = 0.0  # and under the checkpoint that made it trusted


@dataclass
class _State:
    """Stored data: new fields need defaults."""

    served: list[float] | None = None
    is_on: bool = False
    trusted: list[Case] = field(default_factory=list)
    fresh: list[Case] = field(default_factory=list)  # learned since the last were judged
    reason: str | None = None
    is_doubting: bool = False  # whether fresh cases are being kept from the trusted ones
    since: float | None = None  # when the hold began, or else the doubt


class Guard:
    """docs/versions.md has the rules. `hold` is the seconds after which a change is taken for real."""

    def __init__(self, path: Path, hold: float) -> None:
        self._path, self._hold, self._state = path, hold, _State()
        self._sampled_at = 0

    @property
    def held_since(self) -> float | None:
        return self._state.since if self._state.reason else None

    def open(self, served: Any, version_id: list[float]) -> None:
        """If another version is served than the guard knows of, someone chose it, so it sets the standard."""
        if not self._path.exists():
            return
        try:
            state = _State(**orjson.loads(self._path.read_bytes()))
            state.trusted, state.fresh = ([Case(*c) for c in cases] for cases in (state.trusted, state.fresh))
        except (ValueError, TypeError):
            raise ModelFileError(f"{self._path} is damaged; remove it") from None
        if state.served != version_id:
            state = _State(version_id, state.is_on, _rescored(served, state.trusted))
        self._state = state

    def save(self, version_id: list[float]) -> None:
        self._state.served = version_id
        self._path.parent.mkdir(exist_ok=True)
        replace_atomically(self._path, [orjson.dumps(self._state, default=list)])

    def forget(self) -> None:
        """A change has been declared real, so the rows from before it are no standard any more."""
        self._state = _State()
        self._path.unlink(missing_ok=True)

    def start(self, model: Any) -> bool:
        """The learner has caught up, so from now on checkpoints may be held. Returns whether that is new."""
        state = self._state
        if state.is_on or not model.classes:
            return False
        state.is_on, state.trusted, state.fresh = True, _rescored(model, state.trusted + state.fresh), []
        return True

    def sample(self, model: Any, X: Any, y: Any) -> None:
        """Take some of the rows of an Arrow table that the model is about to learn."""
        if not model.classes or (not self._state.is_on and model.n_rows < 1.02 * self._sampled_at):
            return
        self._sampled_at, picked = model.n_rows, sampled_rows(len(y))
        X = X.take(picked) if X.num_columns else X.slice(0, len(picked))
        try:
            scores = protocol.score(model, X)
        except DataError:  # learning them will say so
            return
        self.add(as_json_rows(X), y.take(picked).to_pylist(), scores)

    def add(self, rows: Sequence[bytes], labels: Sequence[Any], scores: Scores) -> None:
        """Rows as JSON, with how the learner scored them before it learned them."""
        cases = map(Case, (row.decode() for row in rows), labels, _losses(scores, labels).tolist())
        self._state.fresh += cases
        del self._state.fresh[:-_MOST_FRESH]

    def judge(self, model: Any, load_served: Callable[[], Any]) -> str | None:
        """Why this checkpoint must not be served, if so. A hold lasts until the labels are believed again."""
        state, fresh = self._state, []
        if len(state.fresh) >= ENOUGH:
            fresh, state.fresh = state.fresh, []
        if not state.is_on or len(state.trusted) < ENOUGH:
            self._trust(model, state.trusted, fresh)
            return None
        standard = _Standard(state.trusted)
        failing = standard.failing(fresh) if fresh else None
        alarm = standard.forgetting(model) or failing or (standard.shift(fresh) if fresh else None)
        reason = alarm or state.reason
        if state.since is None or (reason and not state.reason):
            state.since = time.time()
        is_believed = bool(fresh) and not failing and standard.is_met_by(fresh)
        if is_believed and reason:
            is_believed = not _contradicts(load_served(), fresh)
        is_overdue = bool(fresh) and not failing and time.time() - state.since >= self._hold
        if is_believed or is_overdue:
            self._trust(model, [] if alarm or not is_believed else state.trusted, fresh)
        elif reason or fresh or state.is_doubting:
            state.reason, state.is_doubting = reason, True
        else:
            state.since = None
        return state.reason

    def _trust(self, model: Any, kept: list[Case], fresh: list[Case]) -> None:
        state = self._state
        state.trusted = _latest(kept + _rescored(model, fresh))
        state.reason, state.since, state.is_doubting = None, None, False


class _Standard:
    """How good the model was on the trusted rows."""

    def __init__(self, trusted: list[Case]) -> None:
        self._trusted, self._counts = trusted, Counter(case.label for case in trusted)
        self._unseen, self._frequencies = _unseen(trusted), _frequency_losses(self._counts, trusted)
        self._lead = self._frequencies.mean() - self._unseen.mean()
        margin = _SHARE * self._frequencies.mean()
        self._margin = max(_NATS, min(margin, self._lead / 2) if self._lead > 0 else margin)

    def forgetting(self, model: Any) -> str | None:
        """How the model does clearly worse on them, if so."""
        losses = _losses(_scored(model, self._trusted), [case.label for case in self._trusted])
        before = max(np.array([case.served for case in self._trusted]), self._unseen, key=np.mean)
        if not self._is_clear(losses - before):
            return None
        return (
            f"on {len(losses):,} earlier rows its log loss is {losses.mean():.3f}, "
            f"and the served model's was {before.mean():.3f}"
        )

    def shift(self, fresh: list[Case]) -> str | None:
        """How the classes' shares have leapt, if so. A model can follow that and still recall old rows."""
        parts = (self._trusted[start : start + SAMPLED] for start in range(0, len(self._trusted), SAMPLED))
        if self._divergence(fresh) <= max(_LEAP, _ERRORS * np.mean(list(map(self._divergence, parts)))):
            return None
        counts = Counter(case.label for case in fresh)
        shares = {
            label: (n / len(fresh), self._counts[label] / len(self._trusted)) for label, n in counts.items()
        }
        label = max(shares, key=lambda label: shares[label][0] - shares[label][1])
        return f"{label!r} is {shares[label][0]:.1%} of the latest labels, and was {shares[label][1]:.1%}"

    def failing(self, fresh: list[Case]) -> str | None:
        """How it has become clearly worse than the class frequencies on the latest rows, if so."""
        losses, frequencies = _unseen(fresh), _frequency_losses(self._counts, fresh)
        if not (self._lead > 0 and self._is_clear(losses - frequencies)):
            return None
        return (
            f"on {len(fresh):,} of the latest rows its log loss is {losses.mean():.3f}, "
            f"and that of the class frequencies is {frequencies.mean():.3f}"
        )

    def is_met_by(self, fresh: list[Case]) -> bool:
        """Whether they are not clearly harder, and the features tell at least half as much about them."""
        losses = _unseen(fresh)
        frequencies = _entropy(fresh)
        told = self._lead / max(self._frequencies.mean(), _NATS)
        is_telling = losses.mean() <= frequencies * (1 - told / 2) or (told <= 0 < frequencies)
        return bool(is_telling and not self._is_clear(losses - self._unseen.mean()))

    def _divergence(self, cases: list[Case]) -> float:
        return float(_frequency_losses(self._counts, cases).mean() - _entropy(cases))

    def _is_clear(self, excess: np.ndarray) -> bool:
        return bool(excess.mean() > max(self._margin, _ERRORS * excess.std() / len(excess) ** 0.5))


def sampled_rows(n_rows: int) -> np.ndarray:
    """The places to sample. They are drawn, since evenly spaced ones could fall in step with the labels."""
    if n_rows <= SAMPLED:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(n_rows).choice(n_rows, SAMPLED, replace=False))


def _contradicts(served: Any, fresh: list[Case]) -> bool:
    """Whether it errs more than a guess would. Drift makes a model ignorant; swapped labels, wrong."""
    scores, guess = _scored(served, fresh), 1 / len({case.label for case in fresh})
    right = [scores.classes[i] == case.label for i, case in zip(scores.predictions(), fresh, strict=True)]
    return bool(np.mean(right) < guess - (guess * (1 - guess) / len(fresh)) ** 0.5)


def _entropy(cases: list[Case]) -> float:
    return float(_frequency_losses(Counter(case.label for case in cases), cases).mean())


def _latest(cases: list[Case]) -> list[Case]:
    sizes = np.cumsum([len(case.row) for case in reversed(cases)])
    return cases[-min(_MOST_TRUSTED, max(ENOUGH, int(np.searchsorted(sizes, _MOST_BYTES)))) :]


def _scored(model: Any, cases: list[Case]) -> Scores:
    return protocol.score(model, as_table([orjson.loads(case.row) for case in cases]))


def _rescored(model: Any, cases: list[Case]) -> list[Case]:
    if not (cases := _latest(cases)):
        return []
    losses = _losses(_scored(model, cases), [case.label for case in cases]).tolist()
    return [case._replace(served=loss) for case, loss in zip(cases, losses, strict=True)]


def _losses(scores: Scores, labels: Sequence[Any]) -> np.ndarray:
    places = {label: place for place, label in enumerate(scores.classes)}
    columns = np.array([places.get(label, -1) for label in labels], np.int64)
    chances = np.where(columns < 0, 0.0, scores.probabilities[np.arange(len(labels)), columns])
    return -np.log(np.maximum(chances, _SMALLEST_CHANCE))


def _unseen(cases: list[Case]) -> np.ndarray:
    return np.array([case.unseen for case in cases])


def _frequency_losses(counts: Counter[Any], cases: list[Case]) -> np.ndarray:
    shares = np.array([counts[case.label] for case in cases]) / counts.total()
    return -np.log(np.maximum(shares, _SMALLEST_CHANCE))
