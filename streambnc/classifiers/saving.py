"""A classifier as plain data, for model files and pickles, and back."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from dataclasses import fields
from functools import partial
from typing import Any, ClassVar

from streambnc.classifiers.parameters import DETECTORS, NAME_LISTS, Limit, check_parameters, named_detector
from streambnc.engine import Engine, Settings, State, from_saved, to_saved, to_saved_apart
from streambnc.errors import ModelFileError
from streambnc.storage import format1, format2
from streambnc.storage.container import FORMAT
from streambnc.storage.private import CHECKSUM_KEY
from streambnc.values.column_types import ColumnTypes


class Saving(ABC):
    """For a dataclass whose fields are the classifier's parameters."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _limits: ClassVar[dict[str, Limit]]
    _engine: Engine
    _columns: ColumnTypes
    _seed: int
    metadata: dict[str, Any]

    @abstractmethod
    def _settings(self) -> Settings: ...

    @abstractmethod
    def _begin(self, state: State) -> None:
        """Make the engine for `state`, and what goes with it."""

    def _parameters(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in fields(self)}

    def _state(self, replay: bool, engine: dict[str, Any] | None = None) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "parameters": self._parameters(),
            "seed": self._seed,
            "metadata": self.metadata,
            "columns": self._columns.state(),
            "engine": engine or self._engine.inspect(partial(to_saved, with_replay=replay), settles=False),
        }

    def _file_states(self, replay: bool) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """For the model file and the private file."""
        public, private = self._engine.inspect(partial(to_saved_apart, with_replay=replay), settles=False)
        return self._file_state(replay, public), private

    def _file_state(self, replay: bool = True, engine: dict[str, Any] | None = None) -> dict[str, Any]:
        state = self._state(replay, engine)
        for name in NAME_LISTS:
            if (names := getattr(self, name)) is not None:
                state["parameters"][name] = list(names)
        detector = state["parameters"]["drift_detector"]
        if detector is not None and not isinstance(detector, str):
            name = type(detector).__name__
            if name not in DETECTORS or not type(detector).__module__.startswith("river."):
                raise ModelFileError(
                    f"a model file cannot hold a {name}, only {', '.join(DETECTORS)}; pickle the model"
                )
            state["parameters"]["drift_detector"] = {"name": name, "parameters": detector._get_params()}
        return {"classifier": self._saved_kind(), **state}

    def _saved_kind(self) -> str:
        """A user's class is named, with its module, only if none of ours can stand in for it."""
        for kind in type(self).__mro__:
            if kind.__module__.startswith("streambnc."):
                break
            if "_structure_function" in vars(kind) or self._parameters().keys() & inspect.get_annotations(
                kind
            ):
                return f"{kind.__module__}.{kind.__name__}"
        return self._kind()

    def _kind(self) -> str:
        return next(kind for kind in type(self).__mro__ if kind.__module__.startswith("streambnc.")).__name__

    def _restore(self, state: dict[str, Any]) -> None:
        if state.get("format", 1) == 1:
            state = format1.upgraded(state, self._kind())
        if state["format"] == 2:
            state = format2.upgraded(state, self._kind())
        parameters = dict(state["parameters"])
        if isinstance(detector := parameters.get("drift_detector"), dict):
            parameters["drift_detector"] = named_detector(detector["name"], detector["parameters"])
        for field in fields(self):
            vars(self)[field.name] = parameters.pop(field.name, field.default)
        if parameters:
            raise ValueError(f"it has parameters that this streambnc does not know ({', '.join(parameters)})")
        check_parameters(self._parameters(), self._limits)
        self._seed, self.metadata = int(state["seed"]), dict(state["metadata"])
        self._lacks_private = CHECKSUM_KEY in state
        self._begin(from_saved(self._settings(), state["engine"]))
        self._columns.update(state["columns"])

    def __getstate__(self) -> dict[str, Any]:
        state = self._state(replay=True)
        own = {*state["parameters"], "_seed", "metadata", "_watch", "_columns", "_engine", "_lacks_private"}
        return {
            **state,
            "attributes": {k: v for k, v in vars(self).items() if k not in own},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ModelFileError(
                f"this pickle has format {state['format']}, and this streambnc reads up to {FORMAT}"
            )
        vars(self).update(state["attributes"])
        self._restore(state)
