"""The label join, apart from where its events and labels come from."""

from __future__ import annotations

import math
import secrets
import sqlite3
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson

from streambnc import protocol
from streambnc._kernels.row_loop import UNLEARNED_ROWS
from streambnc.encoding.frames import Labels, read_labels, read_weights
from streambnc.errors import DataError
from streambnc.scoring.scores import Scores
from streambnc_connectors.errors import RunError
from streambnc_connectors.join.matching import EVENT, LABEL, TICK, Books, Entry, Matcher, Message
from streambnc_connectors.join.store import Store, remove_store, store_path
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.guard import sampled_rows
from streambnc_connectors.pipeline.learner import Learner
from streambnc_connectors.pipeline.rows import as_json_rows, as_table, parsed

DEFAULT_TIMEOUT = 30 * 86_400.0
STEP = 5000  # messages, and timeouts, that are worked on together
_LATEST_LABELS = 1000
_SAID = np.dtype("<f8")
_WAY_OUT = "Start again with --overwrite"


class LabelJoin(Learner):
    """Predicts each event when it comes, keeps it on disk, and learns it once, when its label comes.

    The waiting events are in `MODEL.join.sqlite`, with a journal of what the model has done since its last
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
        Whether `tracker` scores each prediction when its label comes, and what its rolling figures cover.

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
        self._path = None if checkpoints is None else store_path(Path(checkpoints.path))
        self._failure: str | None = None
        self._n_unsaved, self._is_committed = 0, True
        with self._storing():
            if self._path is not None and checkpoints is not None and checkpoints.overwrite:
                remove_store(self._path)
            self._store = Store(self._path)
            try:
                self._recover()
            except BaseException:
                self.close()
                raise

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
        return self._offer(_messages(EVENT, keys, rows, times))[0]

    def offer_labels(self, keys: Sequence[Any], y: Any, times: Sequence[float] | None = None) -> list[str]:
        """Learn the events that these labels are for.

        Returns what became of each: "joined", "early" (it waits for its event), "repeated", "conflicting"
        (repeated with another value) or "late" (its event has timed out).
        """
        labels = checked_labels(y)
        protocol.check_labels(self.model, set(labels))
        outcomes = self._offer(_messages(LABEL, keys, labels, times))[1]
        self._caught_up()
        return outcomes

    def advance(self, now: float | None = None) -> None:
        """Time out what has waited too long by `now`. Events and labels do so too, by their own times."""
        messages = _messages(TICK, [0], [None], None if now is None else [now])
        with self._storing():
            due = self._store.due(self._books.swept_id, self._timeout, messages[0][0], 1)
        if due:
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
            self._record.join = {"id": self._id, "step": self._step}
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

    def figures(self) -> dict[str, Any]:
        """Each case's count over the join's life, what is `waiting` now, and the latest labels' lateness."""
        lateness = np.quantile(self._lateness, [0.5, 0.95, 1]).tolist() if self._lateness else [None] * 3
        names = ("lateness_median_seconds", "lateness_p95_seconds", "lateness_max_seconds")
        return {**self._books.counts, **dict(zip(names, lateness, strict=True))}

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

    def _watched(self) -> dict[str, Any]:
        return {**super()._watched(), "join": self.figures()}

    def _first_record(self, checkpoints: Checkpoints | None, saved: Any | None, model: Any) -> RunRecord:
        """A model from another kind of run keeps its record, which says how its columns are read."""
        return (saved is not None and RunRecord.of(saved)) or RunRecord({"kind": "join"}, {})

    def _recover(self) -> None:
        """Bring the model up to the store, which is never behind it."""
        mark, notes = self._record.join, self._store.read("join")
        self._lateness: deque[float] = deque(maxlen=_LATEST_LABELS)
        if notes is None:
            if mark is not None:
                raise RunError(f"{self._path} is missing, with the model's waiting events. {_WAY_OUT}")
            self._id, self._step, self._first_rows = secrets.token_hex(8), 0, self.model.n_rows
            self._books = Books(classes=checked_labels(self.model.classes))
            return
        if self._checkpoints is not None and not self._checkpoints.resume:
            raise RunError(
                f"{self._path} exists; pass --resume to go on with it, or --overwrite to replace it"
            )
        self._id, self._step, self._first_rows = notes["id"], notes["step"], notes["first_rows"]
        self._books = Books(**notes["books"])
        self._lateness.extend(notes["lateness"])
        if mark is None and self.model.n_rows == self._first_rows:
            mark = {"id": self._id, "step": 0}
        if is_rolled_back := mark is not None and mark["step"] is None:
            mark = {**mark, "step": self._step}
        first_step = self._store.first_step() or self._step + 1
        if mark is None or mark["id"] != self._id or not first_step - 1 <= mark["step"] <= self._step:
            raise RunError(
                f"{self._path} does not go with this model file, as one of them has been replaced. "
                f"`streambnc rollback` goes back to an earlier model and keeps the waiting events. {_WAY_OUT}"
            )
        self._read_notes()
        for stored in self._store.journal(mark["step"]):
            work = orjson.loads(stored)
            classes = self._books.classes[: work["n_classes"]]
            self._run_model(work["rows"], work["codes"], classes)
            self._score(work["codes"], work["said"], classes)
            self._n_unsaved += len(work["codes"])
        self._first_row = self.rows
        if is_rolled_back:  # or the next start would pass over this run's journal too
            self._checkpoint_now()

    def _checkpoint_now(self) -> None:
        self._n_unsaved, self._is_committed = self._n_unsaved + 1, False
        self.checkpoint()

    def _predicted(self, keys: list[str], scores: Scores, model_rows: list[int]) -> None:
        """For a subclass: the answers to new events, and how many rows the model had learned by each."""

    def _read_notes(self) -> None:
        """For a subclass, whose own notes may be needed before the journal is gone through."""

    def _write_notes(self) -> None:
        notes = {"id": self._id, "step": self._step, "first_rows": self._first_rows}
        self._store.note("join", {**notes, "books": vars(self._books), "lateness": list(self._lateness)})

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

    def _offer(self, messages: list[Message]) -> tuple[Scores, list[str]]:
        """The predictions of the events, and what became of the labels."""
        clock = -math.inf if self._books.clock is None else self._books.clock
        for place, message in enumerate(messages):
            if message[0] < clock:  # out of order, so it counts as coming now
                messages[place] = (clock, *message[1:])
            else:
                clock = message[0]
        parts, outcomes, start = [], [], 0
        with self._storing():
            while start < len(messages):
                matcher, n_taken = self._match(messages[start : start + STEP])
                parts.append(self._carry_out(matcher))
                outcomes += matcher.outcomes
                start += n_taken
                self._n_unsaved += max(n_taken, len(matcher.rows))
        return Scores.joined(parts, self.served_model.classes, with_votes=False), outcomes

    def _match(self, messages: list[Message]) -> tuple[Matcher, int]:
        due = self._store.due(self._books.swept_id, self._timeout, messages[-1][0], STEP)
        if is_cut := len(due) == STEP:  # a gap in time may end millions of waits
            messages = messages[: bisect_right(messages, due[-1].time + self._timeout, key=itemgetter(0))]
        entries = self._store.find(list({message[2] for message in messages}))
        matcher = Matcher(self._books, entries, due, self._timeout, self._default_class())
        matcher.take(messages)
        if is_cut:
            matcher.time_out_through(due[-1])
        return matcher, len(messages)

    def _default_class(self) -> Any:
        """The default label is often typed as text, so a class that is spelt like it is meant."""
        classes = self._books.classes
        if self._default is None or self._default in classes:
            return self._default
        spelt = dict(zip(class_names(classes), classes, strict=True))
        return spelt.get(class_names([self._default])[0], self._default)

    def _carry_out(self, matcher: Matcher) -> Scores:
        books, codes = matcher.books, matcher.codes
        rows = b"[%b]" % b",".join(matcher.rows)
        is_event = np.array(codes, np.int64) < 0
        model_rows = (self.model.n_rows + np.cumsum(~is_event))[is_event].tolist()
        scores = self._run_model(orjson.loads(rows), codes, books.classes)
        made, events = scores.probabilities[is_event], list(compress(matcher.rows, is_event.tolist()))
        if self.monitor is not None:
            self.monitor.add_events(self.model, events, Scores(scores.classes, made))
        if self._guard is not None and matcher.learned:
            picked = np.flatnonzero(~is_event)[sampled_rows(len(matcher.learned))].tolist()
            labels = [books.classes[codes[row]] for row in picked]
            unseen = Scores(scores.classes, scores.probabilities[picked])
            self._guard.add([matcher.rows[row] for row in picked], labels, unseen)
        column_of = {label: column for column, label in enumerate(scores.classes)}
        by_code = np.column_stack([made, np.zeros(len(made))])[
            :, [column_of.get(c, -1) for c in books.classes]
        ]
        data, width = by_code.astype(_SAID).tobytes(), len(books.classes) * _SAID.itemsize
        for place, (entry, n_classes) in enumerate(matcher.predicted):
            entry.said = data[place * width : place * width + n_classes * _SAID.itemsize]
        said = _said(matcher.learned, [code for code in codes if code >= 0], len(books.classes))
        self._score(codes, said, books.classes)

        self._is_committed = False
        self._store.write(matcher.added, matcher.changed)
        if books.swept_id != self._books.swept_id and books.clock is not None:
            self._store.forget(2 * self._timeout, books.clock, books.swept_id)
        if codes and books.classes:
            self._step += 1
            work: dict[str, Any] = {"rows": orjson.Fragment(rows), "codes": codes, "said": said}
            work["n_classes"] = len(books.classes)
            self._store.log(self._step, orjson.dumps(work, option=orjson.OPT_SERIALIZE_NUMPY))
        self._books = books
        self._lateness.extend(matcher.lateness)

        if (served := self.served_model) is not self.model:
            made, model_rows = _answers(served, events), [served.n_rows] * len(events)
        self._predicted(
            [entry.key for entry, _ in matcher.predicted], Scores(served.classes, made), model_rows
        )
        if matcher.repeats:  # they are answered, but the model does not take that for another prediction
            places, repeated = zip(*matcher.repeats, strict=True)
            made = np.insert(
                made, np.array(places) - np.arange(len(places)), _answers(served, repeated), axis=0
            )
        return Scores(served.classes, made)

    def _run_model(self, rows: list[dict[str, Any]], codes: list[int], classes: list[Any]) -> Scores:
        """Predict the rows whose code is -1 and learn the others, in their order."""
        if not rows or not classes:
            return Scores(self.model.classes, np.zeros((len(rows), len(self.model.classes))))
        indices = np.array(codes, np.int64)
        weights = (indices >= 0).astype(np.float64)
        if self._weight is not None:
            weights *= [row.pop(self._weight, 1.0) for row in rows]
        labels = Labels(np.maximum(indices, 0), classes)
        scores = protocol.score_then_learn(
            self.model, as_table(rows), labels, weights, predicted=UNLEARNED_ROWS
        )
        self._record.rows += int(np.count_nonzero(indices >= 0))
        return scores

    def _score(self, codes: list[int], said: Any, classes: list[Any]) -> None:
        if self.tracker is not None and len(said):
            self.tracker.record(
                Labels(np.array([code for code in codes if code >= 0]), classes), said, classes
            )


def _said(learned: list[Entry], codes: list[int], n_classes: int) -> np.ndarray:
    """What was predicted for these events, by today's classes."""
    stored = [entry.said or b"" for entry in learned]
    data = b"".join([each.ljust(n_classes * _SAID.itemsize, b"\0") for each in stored])
    # As in any tracker, a class that the model had not been shown is an error, but has no log loss.
    was_shown = np.array(codes) * _SAID.itemsize < list(map(len, stored))
    return np.frombuffer(data, _SAID).reshape(len(stored), n_classes) * was_shown[:, None]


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
    return [(moment, kind, _key_text(key), value) for moment, key, value in pairs]


def _key_text(key: Any) -> str:
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return str(key)
    if isinstance(key, float) and key.is_integer():
        return str(int(key))
    if not isinstance(key, str) or not key or key.encode(errors="ignore").decode() != key:
        raise DataError(f"a key must be text or a whole number, not {key!r}")
    return key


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
