"""The models that `evaluate` runs side by side."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import pyarrow as pa

import streambnc
from streambnc import protocol
from streambnc.cli import console, models
from streambnc.cli.backtest import BacktestRows
from streambnc.cli.models import BASELINES, is_saved
from streambnc.encoding.frames import read_frame
from streambnc.encoding.values import NUMBER_TYPES
from streambnc.errors import DataError, StreamBNCError, first_few
from streambnc.evaluation import Tracker
from streambnc.evaluation.batch import Batch, join, read_batch
from streambnc.values import typed
from streambnc.values.column_types import ColumnTypes
from streambnc.values.dates import days, epoch_seconds
from streambnc.values.names import respell
from streambnc.values.options import ReadOptions
from streambnc_connectors.pipeline.class_names import spelt


def build_models(specifications: Sequence[str], shared: Sequence[str]) -> dict[str, Any]:
    """A model for each of "nb", "kdb:k=3" and the like. Each takes those `shared` settings that it has."""
    built, unused = {}, set(shared)
    for specification in specifications:
        if is_saved(specification):
            built[specification] = streambnc.load(specification)
            continue
        name, *own = specification.split(":")
        rival = _rival_class(name)
        known = list(inspect.signature(rival).parameters) if rival else models.parameter_names(name)
        settings = [s for s in shared if models.parse_setting(s)[0] in known or len(specifications) == 1]
        unused -= set(settings)
        built[specification] = (_build_rival if rival else models.build_model)(name, [*settings, *own])
    if unused:
        raise StreamBNCError(f"none of the models has the setting {models.parse_setting(min(unused))[0]!r}")
    return built


def _rival_class(name: str) -> Any:
    if name.lower() not in BASELINES:
        return None
    module, class_name = BASELINES[name.lower()]
    return getattr(import_module(module), class_name)


def _build_rival(name: str, settings: list[str]) -> Any:
    rival = _rival_class(name)
    seed = {"seed": models.DEFAULT_SEED} if "seed" in inspect.signature(rival).parameters else {}
    try:
        return rival(**seed | dict(map(models.parse_setting, settings)))
    except (TypeError, ValueError) as error:
        raise StreamBNCError(f"bad setting for the model {name}: {error}") from error


class ModelSet:
    """Stands in for the one model of a run, and hands each batch to every tracker."""

    def __init__(
        self,
        entrants: Mapping[str, Any],
        track: Callable[[Any], Tracker] | None,
        keep_rows: bool,
        times: Sequence[str] = (),
        has_timeout: bool = False,
        default_label: Any = None,
        backtest: BacktestRows | None = None,
    ) -> None:
        self.entrants = dict(entrants)
        self.trackers = {name: track(model) for name, model in entrants.items()} if track else {}
        self.metadata: dict[str, Any] = {}
        self.classes = {label for name in filter(is_saved, entrants) for label in entrants[name].classes}
        # The columns of the rows' times and of their labels', which are no features.
        self.time_columns = list(times) if len(times) == 2 else []
        self._hidden = [*times, *(backtest.hidden if backtest else ())]
        self._time, self._backtest = next(iter(times), None), backtest
        self.n_unlabelled = 0
        self._has_timeout, self._default = has_timeout, default_label
        self._track = track
        self._kept: list[Batch] | None = [] if keep_rows else None
        self._has_started = False
        # The source's options, which name columns as it spells them only once it has given rows.
        self.options: Callable[[], ReadOptions] = ReadOptions
        self.needed = (*times, *(backtest.roles if backtest else ()))

    @property
    def hidden(self) -> list[str]:
        return [*map(self.own_name, self._hidden), *self.options().ignore]

    def own_name(self, given: Any) -> Any:
        """The name of a needed column, which may be given by its position."""
        return dict(zip(self.needed, self.options().needed, strict=False)).get(given, given)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        if self._backtest and not self._has_started:
            self._backtest.name_columns(self.own_name, self.options().target)
        hidden = [*self.hidden, *respell(self.hidden, X.column_names)]
        features = X.select([name for name in X.column_names if name not in hidden])
        batch = read_batch(features, y, w, may_lack=bool(self.time_columns))
        if self._default is not None:  # which was typed as text
            batch.y.values[:] = [
                self._default if spelt(v) == spelt(self._default) else v for v in batch.y.values
            ]
        times = self._times(X, batch) if self.time_columns else {}
        kept = self._backtest.read(X) if self._backtest else {}
        moments = times_in(X, self.own_name(self._time)) if self._backtest and self._time else None
        if not self._has_started:
            self._declare_nominal(batch)
            self._check_saved(features.column_names)
            self._has_started = True
        for place, (name, tracker) in enumerate(self.trackers.items()):
            try:
                tracker.update_many(batch.X, batch.y, batch.weights, **times)
            except (TypeError, ValueError) as error:
                if place == 0 and isinstance(error, DataError):
                    raise  # nothing has learned these rows, so the run can go on without the bad ones
                raise StreamBNCError(f"the model {name} cannot learn these rows: {error}") from error
        self.classes.update(batch.y.values)
        self.n_unlabelled += int((~batch.scored).sum())
        if self._backtest:
            self._backtest.add(kept, batch.scored | (self._default is not None), moments)
        if self._kept is not None:
            self._kept.append(batch)

    def kept_rows(self) -> tuple[Any, Any]:
        """The features and labels of all rows so far."""
        assert self._kept
        self._kept[:] = [join(self._kept)]
        return self._kept[0].X, self._kept[0].y

    def _times(self, X: Any, batch: Batch) -> dict[str, Any]:
        times = {}
        for role, name in zip(("time", "label_time"), self.time_columns, strict=True):
            (name,) = respell([self.own_name(name)], X.column_names)
            if name not in X.column_names and role == "label_time" and set(batch.y.values) <= {self._default}:
                times[role] = pa.nulls(len(X), pa.float64())  # JSON leaves out what has not come
            else:
                times[role] = times_in(X, name)
            kind = times[role].type
            if self._has_timeout and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
                times[role] = epoch_seconds(days(times[role]))  # the timeout's unit
        return times

    def _check_saved(self, columns: Sequence[str]) -> None:
        for name in filter(is_saved, self.entrants):
            features = protocol.summary_of(self.entrants[name]).features
            if lacking := [str(each.name) for each in features if each.name not in columns]:
                console.warn(f"{name} is scored without columns that it learned: {first_few(lacking, 8)}")

    def _declare_nominal(self, batch: Batch) -> None:
        """River's trees fail on text in a column that they were not told is nominal."""
        columns = read_frame(batch.X).columns
        text = [
            name for name in columns if not all(isinstance(v, NUMBER_TYPES) for v in columns[name].values)
        ]
        for name, model in self.entrants.items():
            added = [*self.options().nominal, *(text if _rival_class(name.partition(":")[0]) else ())]
            if added and not is_saved(name):
                names = list(dict.fromkeys([*(model.nominal_attributes or ()), *added]))
                self.entrants[name] = model.clone({"nominal_attributes": names})
                if self._track:
                    self.trackers[name] = self._track(self.entrants[name])


def times_in(X: Any, name: str) -> Any:
    (name,) = respell([name], X.column_names)
    if name not in X.column_names:
        raise StreamBNCError(
            f"there is no column {name!r} for the times; there are {', '.join(X.column_names)}"
        )
    (types := ColumnTypes()).adopt(X)
    if (reading := types.reading_of(name)) is None or not reading.is_calendar:
        return X[name]
    seconds = typed.times(X[name].combine_chunks(), reading.order)[0]
    return pa.chunked_array([pa.array(seconds, from_pandas=True)])
