"""What holds a model back, in words. Where it can, each piece of advice is tried on the run's last rows."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambnc import protocol
from streambnc.classifiers.adaptive import AdaptiveKDBClassifier
from streambnc.classifiers.base import NetworkClassifier
from streambnc.classifiers.kdb import KDBClassifier
from streambnc.classifiers.naive_bayes import NaiveBayesClassifier
from streambnc.encoding.frames import Frame
from streambnc.escapes import quoted
from streambnc.evaluation.leaks import shares_told
from streambnc.evaluation.trials import UNSEEN_IN_A_LATE_START, Gain, Order, Trials

Kind = Literal[
    "leak",
    "late_labels",
    "drift",
    "nothing_to_learn",
    "too_simple",
    "too_little_data",
    "worse_than_frequencies",
]
TITLES: dict[Kind, str] = {
    "leak": "A column may leak the label",
    "late_labels": "Overconfidence from late labels",
    "drift": "Drift",
    "nothing_to_learn": "Nothing to learn",
    "too_simple": "Too simple a model",
    "too_little_data": "Too little data",
    "worse_than_frequencies": "Worse than the class frequencies",
}

_FEWEST_ROWS = 200
# A gain counts from these shares of the model's log loss, and from _SLIGHT of the class frequencies'.
_WORTHWHILE, _LARGE, _SLIGHT = 0.05, 0.1, 0.02
# Before saying that there is nothing to learn: rows in all, and rows outside the commonest class.
_ENOUGH_ROWS, _ENOUGH_OTHERS = 1000, 50
# A leak tells this share of the label by itself, and the other columns together leave this share untold.
_LEAKED, _UNTOLD = 0.85, 0.25
_MOST_LEAKS = 5
_DEEPEST = 3
# Trials would take minutes on more features than this, and those of kDB, which counts all pairs, on fewer.
_MOST_FEATURES, _MOST_FOR_KDB = 500, 128
# A rise of the loss is looked for over these parts of a run. It must reach so many standard errors, this
# share of the loss before, and in all more nats than one mistake can cost.
_PARTS_OF_A_RUN = (128, 32, 8)
_RISE_ERRORS, _RISE_SHARE, _RISE_NATS = 6.0, 0.25, 40.0
_FIND_THE_CHANGE = "Find out what changed there, and give the model a column that tells of it."


@dataclass(frozen=True)
class Finding:
    """One fault, the figures that show it, and what to try next.

    `model` is an untrained classifier that follows the advice and did better in a trial, if there is one.
    `columns` are those to leave out.
    """

    kind: Kind
    evidence: str
    advice: str
    model: Any = None
    columns: tuple[Hashable, ...] = ()

    @property
    def title(self) -> str:
        return TITLES[self.kind]

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} {self.advice}"


def worse_than_frequencies(summary: dict[str, Any]) -> list[Finding]:
    """For when no cause is known."""
    if not summary["warning"]:
        return []
    return [
        Finding(
            "worse_than_frequencies",
            f"Its log loss is {summary['log_loss']:.3f}, and theirs {summary['majority_log_loss']:.3f}.",
            "Do not act on its probabilities. Check that the labels belong to these rows, learn from more "
            "or newer rows, or try another model.",
        )
    ]


class LossHistory(NamedTuple):
    """The whole run in equal stretches: the last row of each, its rows with a log loss, and their sum."""

    ends: NDArray[np.int64]
    n_rows: NDArray[np.float64]
    losses: NDArray[np.float64]

    def mean(self, start: int, stop: int) -> float:
        n_rows = self.n_rows[start:stop].sum()
        return float(self.losses[start:stop].sum() / n_rows) if n_rows else math.nan

    def means(self, start: int, stop: int) -> NDArray[np.float64]:
        n_rows = self.n_rows[start:stop]
        return self.losses[start:stop][n_rows > 0] / n_rows[n_rows > 0]

    def noise(self, start: int, stop: int) -> float:
        """The standard deviation of one stretch's mean."""
        return float(means.std()) if len(means := self.means(start, stop)) > 1 else math.inf


class _Remedy(NamedTuple):
    model: Any
    name: str
    gain: Gain


class Diagnosis:
    """Models are compared on the later half of the kept rows, since a trial starts from nothing."""

    def __init__(self, model: Any, trials: Trials, history: LossHistory, summary: dict[str, Any]) -> None:
        self._model, self._trials, self._history, self._summary = model, trials, history, summary
        self._is_ours = isinstance(model, NetworkClassifier)
        self._is_adaptive = isinstance(model, AdaptiveKDBClassifier)
        X = trials.rows.X
        width = len(X.columns) if isinstance(X, Frame) else max(map(len, X))
        self._n_features = len(protocol.engine_of(model).current().schema.names) if self._is_ours else width
        self._later = slice(trials.n_rows // 2, None)
        self._baseline = summary["majority_log_loss"] or 0.0
        self._is_whole = trials.n_rows == summary["rows"] + summary["unpredicted"]
        # A fault in time may lie anywhere, and a trial that starts where the run did is fair from the start.
        self._most = slice(trials.n_rows // 8, None) if self._is_whole else self._later

    def findings(self) -> list[Finding]:
        found = self._causes()
        if found or not (found := worse_than_frequencies(self._summary)) or self._n_features > _MOST_FEATURES:
            return found
        remedy = self._best([*self._default(), *self._shallower()], rows=self._most, is_strict=False)
        return [
            replace(f, advice=self._advice(remedy, f.advice), model=remedy and remedy.model) for f in found
        ]

    def _causes(self) -> list[Finding]:
        if self._summary["rows"] < _FEWEST_ROWS:
            return [self._few_rows()]
        if self._summary["log_loss"] is None or not self._baseline or len(self._trials.rows.y.values) < 2:
            return []
        if self._n_features > _MOST_FEATURES:
            return [Finding("drift", rise, _FIND_THE_CHANGE)] if (rise := self._rise()) else []
        # A leak makes every other figure meaningless, and a fault in time mimics those of size.
        if leak := self._leak():
            return [leak]
        late = self._late_labels()
        if in_time := list(filter(None, [late, self._drift(needs_cure=late is not None)])):
            return in_time + list(filter(None, [None if late else self._too_simple()]))
        finding = self._nothing_to_learn() or self._too_deep() or self._too_simple() or self._still_learning()
        return [finding] if finding else []

    def _few_rows(self) -> Finding:
        n_rows = self._summary["rows"] + self._summary["unpredicted"]
        points = 100 / math.sqrt(max(self._summary["rows"], 1))  # two standard errors, at most
        return Finding(
            "too_little_data",
            f"After row {n_rows}, the accuracy itself may still be off by {points:.0f} points.",
            "Get more rows, or judge these by cross-validation.",
        )

    def _leak(self) -> Finding | None:
        rows = self._trials.rows
        if not isinstance(rows.X, Frame):
            return None
        told = shares_told(rows.X, rows.y.indices.astype(np.int64))
        leaks = sorted((name for name in told if told[name] >= _LEAKED), key=lambda name: -told[name])
        if not 0 < len(leaks) <= min(_MOST_LEAKS, len(rows.X.columns) - 1):
            return None
        others = replace(rows.X, columns={name: c for name, c in rows.X.columns.items() if name not in leaks})
        order = np.random.default_rng(0).permutation(len(rows))  # or the last labels would tell the next
        without = self._trials.outcome(
            AdaptiveKDBClassifier(**self._shared), replace(rows, X=others).take(order)
        ).loss
        shares = np.bincount(rows.y.indices) / len(rows)
        untold = np.nanmean(without[self._later]) / -np.log(shares[rows.y.indices]).mean()
        if not untold >= _UNTOLD:
            return None
        names = " and ".join(quoted(name) if isinstance(name, str) else repr(name) for name in leaks)
        is_one = len(leaks) == 1
        return Finding(
            "leak",
            f"{'The column' if is_one else 'Each of'} {names} alone removes {told[leaks[-1]]:.0%} "
            f"{'' if is_one else 'or more '}of the class frequencies' log loss, and all the others together "
            f"{max(1 - untold, 0):.0%}.",
            f"Check that {'it is' if is_one else 'they are'} known before the label is. If not, leave "
            f"{'it' if is_one else 'them'} out: these scores will not hold in use.",
            columns=tuple(leaks),
        )

    def _late_labels(self) -> Finding | None:
        trials = self._trials
        if not (trials.is_late and self._is_ours):
            return None
        surprise = self._gain(trials.actual.loss, trials.actual.expected, self._most)
        if not self._counts(surprise, _LARGE):
            return None
        late, prompt = trials.run(self._model), trials.run(self._model, "prompt")
        # How far the loss outruns what the probabilities promise, with late labels and with prompt ones.
        excess = self._gain(late.loss - late.expected, prompt.loss - prompt.expected, self._most)
        if not self._counts(excess, 1 / 3):
            return None
        # The fault is beyond doubt by now, so a cure need not be.
        simpler, safer = (
            self._best(kind, rows=self._most, is_strict=False) for kind in (self._shallower(), self._safer())
        )
        remedies = sorted(filter(None, [simpler, safer]), key=lambda remedy: -remedy.gain.size)
        remedy = remedies[0] if remedies else None
        advice = self._advice(remedy, "Get the labels sooner, or calibrate the probabilities before use.")
        return Finding(
            "late_labels",
            f"Its probabilities promise a log loss of {surprise.after:.3f} and get {surprise.before:.3f}. "
            f"In a trial, prompt labels closed {min(excess.size / excess.before, 1):.0%} of such a gap.",
            advice + "".join(f" With {each.name}, it was {each.gain.after:.3f}." for each in remedies[1:]),
            remedy and remedy.model,
        )

    def _drift(self, needs_cure: bool) -> Finding | None:
        """With `needs_cure`, something else explains a loss that jumps about, unless forgetting helps."""
        rise = self._rise()
        forgetful = self._forgetful() if rise or not self._is_adaptive else []
        remedy = self._best(forgetful, rows=self._most)
        if remedy is None and (needs_cure or not rise):
            return None
        if remedy and not rise and self._owed_to_order(remedy) < remedy.gain.size / 2:
            return None
        untried = _FIND_THE_CHANGE
        if self._is_ours and not self._is_adaptive and not self._is_whole:
            untried += " If such changes last, try forgetting, with half_life."
        remedy = remedy or self._best(self._default(), rows=self._most)
        evidence = rise or "Old rows mislead it: it does better without them, but not once rows are shuffled."
        return Finding("drift", evidence, self._advice(remedy, untried), remedy and remedy.model)

    def _owed_to_order(self, remedy: _Remedy) -> float:
        """Forgetting also smooths, in any order of rows, and a trial's new bins may be better by luck.

        So count what it gains on an equally new model, and what the model has lost since it was that new.
        """
        anew = self._gain(self._losses(self._model), self._losses(remedy.model), self._most).size
        young = self._history.mean(*self._history.ends.searchsorted([self._most.start, self._trials.n_rows]))
        return anew + max(0.0, remedy.gain.before - young) - self._shuffled_gain(remedy, self._most).size

    def _rise(self) -> str | None:
        """The clearest rise of the log loss over its level just before. Learning alone only lowers it."""
        history, rises = LossHistory._make(each[self._history.n_rows > 0] for each in self._history), []
        end = len(history.ends)
        # A quiet spell understates the noise of a model that is now and then sure and wrong.
        usual = np.diff(history.means(end // 8, end)).std() / math.sqrt(2)
        for start in range(end // 8, end - 1):
            first = max(start - end // 4, start // 2)
            before, noise = history.mean(first, start), max(history.noise(first, start), usual, 1e-9)
            for stop in {min(start + max(end // part, 2), end) for part in _PARTS_OF_A_RUN}:
                after = history.mean(start, stop)
                errors = (after - before) / noise / math.sqrt(1 / (stop - start) + 1 / (start - first))
                if (
                    errors > _RISE_ERRORS
                    and after - before > max(_RISE_SHARE * before, _LARGE * self._baseline)
                    and (after - before) * history.n_rows[start:stop].sum() > _RISE_NATS
                ):
                    rises.append((errors, before, after, history.ends[start - 1], history.ends[stop - 1]))
        if not rises:
            return None
        _, before, after, row, last = max(rises)
        return (
            f"At about row {_rounded(row, 3):,} its log loss rose from {before:.3f} to {after:.3f}, "
            f"over the next {_rounded(last - row):,} rows."
        )

    def _nothing_to_learn(self) -> Finding | None:
        trials, summary = self._trials, self._summary
        if summary["log_loss"] < (1 - _SLIGHT) * self._baseline:
            return None
        others = (self._losses(model) for model, _ in [*self._default(), *self._ladder()])
        gains = [self._gain(trials.baseline, loss) for loss in (trials.actual.loss, *others)]
        if any(
            gain.size > np.clip(gain.margin, _SLIGHT * self._baseline / 2, _LARGE * self._baseline)
            for gain in gains
        ):
            return None
        remedy = self._best([*self._default(), *self._shallower()])
        figures = f"log loss {summary['log_loss']:.3f} against {self._baseline:.3f}"
        n_others = summary["rows"] - max(row["rows"] for row in summary["classes"])
        if (
            trials.n_rows < _ENOUGH_ROWS
            or n_others < _ENOUGH_OTHERS
            or any(not gain.size + gain.margin < _WORTHWHILE * self._baseline for gain in gains)
        ):
            return Finding(
                "too_little_data",
                f"It does not clearly beat the class frequencies ({figures}), but these rows are too few to "
                "tell whether anything can be learned.",
                "Get more rows, above all of the rarer classes." + self._meanwhile(remedy),
                remedy and remedy.model,
            )
        return Finding(
            "nothing_to_learn",
            f"It does not beat the class frequencies ({figures}), and nor did simpler or richer models.",
            "Look for other columns, and check that the labels belong to these rows."
            + self._meanwhile(remedy),
            remedy and remedy.model,
        )

    def _too_deep(self) -> Finding | None:
        if not (remedy := self._best(self._shallower(), _LARGE)):
            return None
        return Finding(
            "too_little_data",
            f"{self._summary['rows']:,} rows are too few for tables this deep: a simpler model does better.",
            self._advice(remedy, "") + " Or get more rows.",
            remedy.model,
        )

    def _too_simple(self) -> Finding | None:
        if not self._is_ours or self._best(self._shallower()):
            return None
        if not (remedy := self._best([*self._deeper(), *self._default()], _LARGE)):
            return None
        if not self._counts(self._shuffled_gain(remedy), _LARGE):
            return None
        evidence = (
            "The columns tell more than it can express: a richer model does better, in any order of rows."
        )
        return Finding("too_simple", evidence, self._advice(remedy, ""), remedy.model)

    def _still_learning(self) -> Finding | None:
        if self._is_whole and self._is_ours and self._trials.timing != "unknown":
            gain = self._gain(self._losses(self._model, "late start"), self._trials.actual.loss)
            n_left_out = _rounded(UNSEEN_IN_A_LATE_START * self._trials.n_rows)
            figures = f"without the first {n_left_out:,} rows, its log loss of late would be"
            evidence, share = f"{figures} {gain.before:.3f} and not {gain.after:.3f}", 1.5 * _LARGE
        else:
            history, end = self._history, len(self._history.ends)
            margin = _RISE_ERRORS * history.noise(end // 4, end // 2) / math.sqrt(end / 6)
            gain = Gain(history.mean(end // 4, end // 2), history.mean(end // 2, end), margin)
            evidence = (
                f"the last doubling of the rows took its log loss from {gain.before:.3f} to {gain.after:.3f}"
            )
            share = _LARGE
        if not (self._counts(gain, share) and gain.after > _LARGE * self._baseline):
            return None
        return Finding("too_little_data", f"It is still learning fast: {evidence}.", "Get more rows.")

    def _losses(self, model: Any, order: Order = "run") -> NDArray[np.float64]:
        return self._trials.run(model, order).loss

    def _gain(
        self, before: NDArray[np.float64], after: NDArray[np.float64], rows: slice | None = None
    ) -> Gain:
        return Gain.of(before[rows or self._later], after[rows or self._later])

    def _shuffled_gain(self, remedy: _Remedy, rows: slice | None = None) -> Gain:
        return self._gain(self._losses(self._model, "shuffled"), self._losses(remedy.model, "shuffled"), rows)

    def _counts(self, gain: Gain, share: float) -> bool:
        return gain.size > max(gain.margin, share * gain.before, _SLIGHT * self._baseline)

    def _best(
        self,
        candidates: Iterable[tuple[Any, str]],
        share: float = _WORTHWHILE,
        rows: slice | None = None,
        is_strict: bool = True,
    ) -> _Remedy | None:
        """The candidate that did best, if it clearly beat what the model really did."""
        if self._trials.timing == "unknown":
            return None
        actual = self._trials.actual.loss
        tried = [
            _Remedy(model, name, self._gain(actual, self._losses(model), rows)) for model, name in candidates
        ]
        better = [r for r in tried if self._counts(r.gain if is_strict else r.gain._replace(margin=0), share)]
        return max(better, key=lambda remedy: remedy.gain.size, default=None)

    def _advice(self, remedy: _Remedy | None, untried: str) -> str:
        if remedy is None:
            return untried
        return (
            f"Try {remedy.name}: on this run's last rows, that took the log loss from "
            f"{remedy.gain.before:.3f} to {remedy.gain.after:.3f}."
        )

    def _meanwhile(self, remedy: _Remedy | None) -> str:
        return "" if remedy is None else f" Meanwhile, t{self._advice(remedy, '')[1:]}"

    @cached_property
    def _shared(self) -> dict[str, Any]:
        """The model's values for the keywords that all of our classifiers take."""
        own = protocol.parameters_of(self._model) if self._is_ours else {}
        usual = protocol.parameters_of(self._model.__class__()) if self._is_ours else {}
        return {
            f.name: own[f.name] for f in fields(NetworkClassifier) if own.get(f.name) != usual.get(f.name)
        }

    @cached_property
    def _depth(self) -> int:
        return max((len(parents) for parents in self._model.structure.values()), default=0)

    def _ladder(self) -> list[tuple[Any, str]]:
        # Rows with many distinct keys are cheap only where absence is informative.
        missing: Any = self._model.missing if self._is_ours else "informative"
        shared = self._shared | {"missing": missing}
        depths = range(1, _DEEPEST + 1) if self._n_features <= _MOST_FOR_KDB else ()
        deep = [(KDBClassifier(k=k, **shared), f"kDB with k={k}") for k in depths]
        return [(NaiveBayesClassifier(**shared), "naive Bayes"), *deep]

    def _shallower(self) -> list[tuple[Any, str]]:
        """The adaptive model weighs its tables, so their depth does it no harm."""
        return self._ladder()[: self._depth] if self._is_ours and not self._is_adaptive else []

    def _deeper(self) -> list[tuple[Any, str]]:
        return self._ladder()[self._depth + 1 :]

    def _default(self) -> list[tuple[Any, str]]:
        model = AdaptiveKDBClassifier(**self._shared)
        if not self._is_adaptive:
            return [(model, "the adaptive model")]
        changed = [
            name for name in ("label_delay", "k") if getattr(self._model, name) != getattr(model, name)
        ]
        name = " and ".join(f"{name}={getattr(model, name)}" for name in changed)
        return [(self._model.clone({n: getattr(model, n) for n in changed}), name)] if changed else []

    def _safer(self) -> list[tuple[Any, str]]:
        """Models that lean less on the latest labels."""
        if not (self._model.half_life or self._model.window):
            return self._default()
        return [(self._model.clone({"half_life": None, "window": None}), "no forgetting"), *self._default()]

    def _forgetful(self) -> list[tuple[Any, str]]:
        if not self._is_ours:
            return []
        present = self._model.half_life or (self._model.window or math.inf) / 2
        spans = [_rounded(self._trials.n_rows / part, 1) for part in ([8] if self._is_adaptive else [8, 64])]
        return [
            (self._model.clone({"half_life": span, "window": None}), f"forgetting, with half_life={span}")
            for span in spans
            if 20 <= span <= present / 2
        ]


def _rounded(number: float, digits: int = 2) -> int:
    return int(float(f"{number:.{digits}g}"))
