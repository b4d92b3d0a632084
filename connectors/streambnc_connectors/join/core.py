"""The label join, apart from where its events and labels come from."""

from __future__ import annotations

import math
import secrets
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson

from streambnc import protocol
from streambnc.encoding.frames import Labels, read_labels, read_weights
from streambnc.errors import DataError
from streambnc.labels.schedule import Schedule
from streambnc.scoring.scores import Scores
from streambnc_connectors.errors import RunError
from streambnc_connectors.join import events
from streambnc_connectors.join.events import PREDICT, Events, Work
from streambnc_connectors.join.matching import EVENT, LABEL, REVIEW, TICK, Matcher, Message, Totals, key_text
from streambnc_connectors.join.steps import Step, packed, unpacked
from streambnc_connectors.join.store import Store, remove_store, store_path
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.class_names import spelling
from streambnc_connectors.pipeline.guard import sampled_rows
from streambnc_connectors.pipeline.json_rows import as_json_rows, as_table, parsed
from streambnc_connectors.pipeline.learner import Learner

DEFAULT_TIMEOUT = 30 * 86_400.0
A_REVIEW: Message = (0.0, REVIEW, 0, "", None)
_CHANGES_FOR_A_ROW = 20  # at most, in the guard's sample
_WAY_OUT = "Start again with --overwrite"


class Join(Learner):
    """Matches events with their labels, in a store. A subclass says what is done with them."""

    def __init__(
        self,
        model: Any | None,
        checkpoints: Checkpoints | None = None,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        default_label: Any = None,
        weight: str | None = None,
        score: bool = True,
        window: int = 1000,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise RunError(f"the label timeout must be above 0, not {timeout}")
        if default_label is not None and timeout is None:
            raise RunError("a default label needs a label timeout")
        if checkpoints is not None and not isinstance(checkpoints.path, Path):
            raise RunError(
                "waiting events are kept in SQLite beside the model, so it must be on a local disk"
            )
        self._timeout, self._weight = math.inf if timeout is None else float(timeout), weight
        self._default = None if default_label is None else checked_labels([default_label])[0]
        saved = checkpoints.load() if checkpoints is not None else None
        record = self._first_record(checkpoints, saved, model)
        super().__init__(model if saved is None else saved, record, checkpoints, score=score, window=window)
        if self._default is not None and (declared := self._declared_classes):
            self._default = {spelling(label): label for label in declared}.get(spelling(self._default))
            if self._default is None:
                raise RunError(f"the default label {default_label!r} is none of the classes {declared}")
        self._path = None if checkpoints is None else store_path(Path(checkpoints.path))
        self._failure: str | None = None
        self._n_unsaved, self._is_committed = 0, True
        self._totals = Totals(classes=checked_labels(self.model.classes))
        with self._storing():
            if self._path is not None and checkpoints is not None and checkpoints.overwrite:
                remove_store(self._path)
            self._store = Store(self._path)
            try:
                self._recover()
            except BaseException:
                self.close()
                raise

    def figures(self) -> dict[str, Any]:
        """Each case's count over the join's life, what is `waiting` or `open` now, and the lateness."""
        totals, progress = self._totals, self._schedule.progress
        lateness = np.quantile(totals.lateness, [0.5, 0.95, 1]).tolist() if totals.lateness else [None] * 3
        names = ("lateness_median_seconds", "lateness_p95_seconds", "lateness_max_seconds")
        return {
            **totals.counts,
            "waiting": progress.n_waiting,
            "provisional": progress.n_provisional,
            "open": progress.n_open,
            "report_ratio": self._schedule.report_ratio,
            **dict(zip(names, lateness, strict=True)),
        }

    def status(self) -> dict[str, Any]:
        """The figures of `Run.status`, and the join's under "join"."""
        return {**super().status(), "delay": None, "join": self.figures()}

    def close(self) -> None:
        """What was offered after the last commit is lost."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _n_open(self) -> int:
        return self._schedule.progress.n_open

    def _watched(self) -> dict[str, Any]:
        return {**super()._watched(), "join": self.figures()}

    def _first_record(self, checkpoints: Checkpoints | None, saved: Any | None, model: Any) -> RunRecord:
        """A model from another kind of run keeps its record, which says how its columns are read."""
        return (saved is not None and RunRecord.of(saved)) or RunRecord({"kind": "join"}, {})

    def _recover(self) -> None:
        self._read_notes()
        self._start_matching(None)

    def _read_notes(self) -> None:
        """For a subclass, whose own notes may be needed before the journal is gone through."""

    def _start_matching(self, state: dict[str, Any] | None) -> Schedule:
        n_events = state["progress"]["n_events"] if state else 0
        self._events = Events(self._store, n_events, self.model.n_rows, self._carry_out)
        self._schedule = schedule = Schedule(self._events, self._timeout, state=state)
        self._matcher = Matcher(
            self._store, self._events, schedule, self._totals, self._timeout, self._default
        )
        return schedule

    def _offer(self, messages: list[Message]) -> Any:
        raise NotImplementedError

    def _carry_out(self, work: Work) -> None:
        self._totals.counts["dropped" if self._default is None else "defaulted"] += work.timed_out

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """After a failure in here the model may be ahead of the store, so nothing more may be committed."""
        if self._failure is not None:
            raise RunError(self._failure)
        try:
            yield
        except sqlite3.Error as error:
            self._failure = (
                f"cannot use {self._path or 'a temporary file'}: {error}; --resume goes on from it"
            )
            raise RunError(self._failure) from error
        except BaseException as error:
            self._failure = f"the join was stopped in mid-step by {error!r}; open it again to go on"
            raise


class LabelJoin(Join):
    """Predicts each event when it comes, keeps it on disk, and learns it with its latest label.

    It corrects for classes whose labels come sooner than others', so a label may be held back, and an event
    may be learned with the default label until its own comes.

    The events are in `MODEL.join.sqlite`, with a journal of what the model has done since its last
    checkpoint. So after a kill, opening the two files gives the state of the last `commit`, model included.
    docs/joining.md has the rule for each case. One thread at a time may call the methods; any may predict
    with `served_model`.

    Parameters
    ----------
    model
        The classifier to learn, unless `checkpoints` resumes a file. Read the result from `model`.
    checkpoints
        The model file, on a local disk. Without one nothing outlasts the join.
    timeout
        The seconds that an event waits for its label, and a label for its event. None is for ever.
    default_label
        What an event is learned with after that. With None it is dropped.
    weight
        The name of the events' weight, which is then no feature.
    score, window
        Whether `tracker` scores the predictions, and what its rolling figures cover.

    Examples
    --------
    A server answers only after `commit`, which is one SQLite transaction. Requests may share one::

        with Checkpoints("m.sbnc", resume=True) as checkpoints, LabelJoin(None, checkpoints) as join:
            scores = join.offer_events(["e1"], [{"amount": 12.5}])  # .classes, .probabilities, .row(0)
            join.commit()
            outcomes = join.offer_labels(["e1"], ["fraud"])  # ["joined"]
            join.commit()
            # About once a second:
            join.advance()
            join.checkpoint_if_due()
            figures = join.status()  # those of a `Run`, with `figures()` under "join"
            # On the way out:
            join.checkpoint()
    """

    @property
    def served_model(self) -> Any:
        """The one that answers: `model`, unless the guard is holding its checkpoints back."""
        served = self._checkpoints.served_instead() if self._checkpoints is not None else None
        return self.model if served is None else served

    def offer_events(self, keys: Sequence[Any], X: Any, times: Sequence[float] | None = None) -> Scores:
        """Predict these events, and have them wait. Before the first label there are no classes.

        Keys are text or whole numbers, and 7 is "7". `X` is a frame or a list of dicts, without the keys.
        `times` are in seconds, and by default now. A `DataError` leaves the join as it was.
        """
        rows = as_json_rows(X)
        if self._weight is not None:
            read_weights([row.get(self._weight) for row in parsed(rows)], len(rows))
        scores = self._offer(_messages(EVENT, keys, rows, times))[0]
        if times is None and self._schedule.progress.tied_from:  # no more events will have that time
            self._offer([A_REVIEW])
        return scores

    def offer_labels(self, keys: Sequence[Any], y: Any, times: Sequence[float] | None = None) -> list[str]:
        """Give events their labels, and learn what that makes due. A key's latest label stands.

        Returns what each was: "joined", "early" (it waits for its event), "repeated", "conflicting" (it
        replaces another) or "late" (its event had timed out).
        """
        labels = checked_labels(y)
        protocol.check_labels(self.model, set(labels))
        outcomes = self._offer([*_messages(LABEL, keys, labels, times), A_REVIEW])[1]
        self._caught_up()
        return outcomes

    def advance(self, now: float | None = None) -> None:
        """Time out what has waited too long by `now`. Events and labels do so too, by their own times."""
        messages = _messages(TICK, [0], [None], None if now is None else [now])
        is_held = self._schedule.progress.tied_from or self._totals.counts["waiting_labels"]
        if is_held or messages[0][0] > self._schedule.next_timeout:
            self._offer(messages)

    def commit(self) -> None:
        """Make all that was offered so far survive a kill. The model is not saved."""
        with self._storing():
            if not self._is_committed:
                self._write_notes()
                self._store.commit()
                self._is_committed = True

    def checkpoint(self) -> None:
        """Commit, and save the model if it has learned anything, so that the journal can be emptied."""
        self.commit()
        if self._n_unsaved and self.model.n_rows:
            self._record.join = {"id": self._id, "step": self._step, "labels": self._totals.counts["labels"]}
            self._save()
            with self._storing():
                self._store.trim(self._step)
                self._store.commit()
        elif self._checkpoints is not None:
            self._checkpoints.postpone()
        self._n_unsaved = 0

    def checkpoint_if_due(self) -> None:
        """By the schedule of `checkpoints`, for which each event and each label is a row."""
        if self._checkpoints is not None and self._checkpoints.is_due(self._n_unsaved):
            self.checkpoint()

    def _recover(self) -> None:
        """Bring the model up to the store, which is never behind it."""
        notes, self._answers = self._store.read("join"), list[Scores]()
        mark = self._first_mark() if notes is None else self._checked_mark(notes)
        self._totals = Totals(**notes["totals"]) if notes else self._totals
        self._read_notes()
        for stored in self._store.journal(self._step if mark["step"] is None else mark["step"]):
            step = Step(**orjson.loads(stored))
            self._run(step)
            self._score(step)
            self._n_unsaved += max(len(step.codes), 1)
        self._first_row = self.rows
        schedule = self._start_matching(notes and notes["schedule"])
        if notes is None and self.model.n_rows:
            shares = protocol.marginals_of(self.model, 0).class_shares
            schedule.progress.known = [(self._matcher.code_of(c), share) for c, share in shares.items()]
        if mark["step"] is None:  # rolled back. Saved at once, or the next start would pass over more journal
            closed, self._events.weight = schedule.progress.closed, self._weight
            schedule.start_over(*self._store.roll_back(self.model.n_rows, mark.get("labels", 0), closed))
            self._events.flush()
            self._checkpoint_now()

    def _first_mark(self) -> dict[str, Any]:
        if self._record.join is not None:
            raise RunError(f"{self._path} is missing, with the model's waiting events. {_WAY_OUT}")
        self._id, self._step, self._first_rows = secrets.token_hex(8), 0, self.model.n_rows
        return {"step": 0}

    def _checked_mark(self, notes: dict[str, Any]) -> dict[str, Any]:
        """Where in the journal the model stands."""
        if self._checkpoints is not None and not self._checkpoints.resume:
            raise RunError(
                f"{self._path} exists; pass --resume to go on with it, or --overwrite to replace it"
            )
        self._id, self._step, self._first_rows = notes["id"], notes["step"], notes["first_rows"]
        mark = self._record.join
        if mark is None and self.model.n_rows == self._first_rows:
            mark = {"id": self._id, "step": 0}
        steps = range((self._store.first_step() or self._step + 1) - 1, self._step + 1)
        if mark is None or mark["id"] != self._id or not (mark["step"] is None or mark["step"] in steps):
            raise RunError(
                f"{self._path} does not go with this model file, as one of them has been replaced. "
                f"`streambnc rollback` goes back to an earlier model and keeps the waiting events. {_WAY_OUT}"
            )
        return mark

    def _checkpoint_now(self) -> None:
        self._n_unsaved, self._is_committed = self._n_unsaved + 1, False
        self.checkpoint()

    def _predicted(self, keys: list[str], scores: Scores, model_rows: list[int]) -> None:
        """For a subclass: the answers to new events, and how many rows the model had learned by each."""

    def _write_notes(self) -> None:
        notes = {"id": self._id, "step": self._step, "first_rows": self._first_rows}
        totals = vars(self._totals) | {"lateness": list(self._totals.lateness)}
        self._store.note("join", {**notes, "totals": totals, "schedule": self._schedule.state()})

    def _offer(self, messages: list[Message]) -> tuple[Scores, list[str]]:
        """The predictions of the events, and what became of the labels."""
        self._answers, self._events.weight = [], self._weight
        outcomes: list[str] = []
        repeats: list[tuple[int, bytes]] = []
        with self._storing():
            for start in range(0, len(messages), events.STEP):
                n_before = len(repeats) + sum(len(each.probabilities) for each in self._answers)
                its_outcomes, its_repeats = self._matcher.take(messages[start : start + events.STEP])
                outcomes += its_outcomes
                repeats += [(n_before + place, row) for place, row in its_repeats]
        if n_messages := sum(message[1] <= EVENT for message in messages):
            self._n_unsaved, self._is_committed = self._n_unsaved + n_messages, False
        classes = (served := self.served_model).classes
        answers = Scores.joined(self._answers, classes, with_votes=False).probabilities
        if repeats:  # they are answered, but the model does not take that for another prediction
            places, rows = zip(*repeats, strict=True)
            answers = np.insert(answers, np.array(places) - np.arange(len(places)), _answers(served, rows), 0)
        return Scores(classes, answers), outcomes

    def _carry_out(self, work: Work) -> None:
        super()._carry_out(work)
        classes, rows = self._totals.classes, b"[%b]" % b",".join(work.rows)
        scored = [code for _, code in work.scored]
        step = Step(orjson.loads(rows), work.codes, work.unlearned, len(classes), scored)
        scores, is_learned, n_rows = self._run(step)
        if (has_learned := is_learned.any()) and self._guard is not None:
            picked = self._for_the_guard(work, np.flatnonzero(is_learned).tolist())
            self._guard.add([work.rows[row] for row in picked], [classes[work.codes[row]] for row in picked])
        if len(work.predicted) == len(work.codes) > 0:
            self._answer(work, scores, n_rows)
        elif work.predicted:
            is_event = np.array(work.codes) == PREDICT
            self._answer(work, Scores(scores.classes, scores.probabilities[is_event]), n_rows[is_event])
        step.probabilities = unpacked([event.probabilities for event, _ in work.scored], len(classes))
        self._score(step, [event.row for event, _ in work.scored])
        if scored or has_learned or (work.codes and scores.classes):
            self._step += 1
            self._store.log(self._step, step.dumped(rows))
        if scored or work.codes or work.timed_out:
            self._n_unsaved, self._is_committed = max(self._n_unsaved, len(work.codes), 1), False

    def _for_the_guard(self, work: Work, learned: list[int]) -> list[int]:
        """Rows whose labels were changed are the surprising few of many, so they count only in bulk."""
        assumed = self._schedule.default, self._schedule.provisional
        changed = {work.rows[row] for row, _ in work.unlearned if work.codes[row] not in assumed}
        gap = min(self.model.n_rows // 1000 + 1, _CHANGES_FOR_A_ROW)
        passed_over = {row for row in changed if zlib.crc32(row) % gap}
        rows = [row for row in learned if work.rows[row] not in passed_over]
        return [rows[place] for place in sampled_rows(len(rows)).tolist()]

    def _answer(self, work: Work, scores: Scores, model_rows: np.ndarray) -> None:
        """While the guard holds the learner back, the served model's answers are given, and scored."""
        rows = [event.row for event in work.predicted]
        if (served := self.served_model) is not self.model:
            scores, model_rows = (
                Scores(served.classes, _answers(served, rows)),
                np.full(len(rows), served.n_rows),
            )
        if self.monitor is not None:
            self.monitor.add_events(self.model, rows, scores)
        for event, stored in zip(work.predicted, packed(scores, self._totals.classes), strict=True):
            event.probabilities = stored
        self._answers.append(scores)
        self._predicted(work.keys, scores, model_rows.tolist())

    def _run(self, step: Step) -> tuple[Scores, np.ndarray, np.ndarray]:
        self._record.rows += sum(code >= 0 for code in step.codes) - 2 * len(step.unlearned)
        return step.run(self.model, self._totals.classes, self._weight)

    def _score(self, step: Step, rows: Sequence[bytes] = ()) -> None:
        if self.tracker is not None and step.scored:
            classes = self._totals.classes[: step.n_classes]
            answers = Labels(np.array(step.scored), classes), step.probabilities, classes
            if self.tracker.keeps_rows and rows and all(rows):
                self.tracker.record_rows(as_table(parsed(rows)), *answers)
            else:
                self.tracker.record(*answers)


def _answers(model: Any, rows: Sequence[bytes]) -> np.ndarray:
    if not model.classes or not rows:
        return np.zeros((len(rows), len(model.classes)))
    return protocol.score(model, as_table(parsed(rows))).probabilities


def _messages(kind: int, keys: Any, values: list[Any], times: Any) -> list[Message]:
    keys = keys.to_pylist() if hasattr(keys, "to_pylist") else list(keys)
    try:
        seconds = np.full(len(keys), time.time()) if times is None else np.asarray(times)
        if seconds.size and (seconds.dtype.kind not in "iuf" or not np.isfinite(seconds).all()):
            raise ValueError
    except ValueError:
        raise DataError("times must be numbers of seconds, and none may be missing") from None
    if not len(keys) == len(values) == len(seconds):
        raise DataError(f"there are {len(keys)} keys, {len(values)} rows and {len(seconds)} times")
    pairs = zip(seconds.astype(np.float64).tolist(), keys, values, strict=True)
    return [(moment, kind, 0, key_text(key), value) for moment, key, value in pairs]


def checked_labels(y: Any) -> list[Any]:
    labels = read_labels(y)
    for label in labels.values:
        try:
            is_kept = isinstance(label, str | int | float) and orjson.loads(orjson.dumps(label)) == label
        except TypeError:
            is_kept = False
        if not is_kept:
            raise DataError(f"a label must be text, a number or a boolean, not {label!r}")
    return [labels.values[index] for index in labels.indices.tolist()]
