"""Whether a saved run is the one being asked for. Going on with anything else would mix two jobs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from streambnc.errors import first_few
from streambnc.values.options import ReadOptions
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.source import Source

_WAY_OUT = "Give the same command as before, or start again with --overwrite"
_START_FROM = "To take the model into a new run, name it with --start-from, and give another --out"


def new_record(source: Source) -> RunRecord:
    """Call this before the first chunk, while the options are still as the user wrote them."""
    return RunRecord(_as_stored(source.identity()), chosen_options(source.options))


def resumed_record(path: object, saved: Any, asked: RunRecord, model: Any | None) -> RunRecord:
    """The record in `saved`, if it has the source and reading of `asked` and the settings of `model`."""
    record = RunRecord.of(saved)
    if record is None:
        raise RunError(
            f"cannot resume {path}: it was not saved by a run, so it holds no position. {_START_FROM}"
        )
    changes = [] if model is None else model_changes(saved, model, record.nominal or [])
    check_same_run(path, record, asked, changes)
    return record


def check_same_run(path: object, record: RunRecord, asked: RunRecord, changes: Sequence[str] = ()) -> None:
    """Refuse another source or reading, and any `changes` to the model."""
    if record.source != asked.source:
        raise RunError(
            f"cannot resume {path} from another source: it learned from {describe_source(record.source)}, "
            f"not {describe_source(asked.source)}. {_WAY_OUT}. {_START_FROM}"
        )
    if changes := [*_changes(record.reading, asked.reading), *changes]:
        raise RunError(f"cannot resume {path} with other settings: {'; '.join(changes)}. {_WAY_OUT}")


def model_changes(saved: Any, model: Any, nominal: list[str]) -> list[str]:
    if type(model) is not type(saved):
        return [f"the model was {type(saved).__name__}, not {type(model).__name__}"]
    before, now = (_settings(each, nominal) for each in (saved, model))
    for name in ("seed", "classes"):  # left open, they accept the saved ones
        if now.get(name) is None:
            before.pop(name, None)
    return _changes(before, now)


def describe_source(identity: dict[str, Any]) -> str:
    if "labels" in identity:
        events, labels = (describe_source(identity[side]) for side in ("events", "labels"))
        return f"{events}, with labels from {labels}"
    if "topic" in identity:
        return f"the Kafka topic {identity['topic']}"
    if paths := identity.get("paths"):
        return first_few(paths, 3)
    return "Spark" if identity.get("kind") == "spark" else json.dumps(identity)


def chosen_options(options: ReadOptions) -> dict[str, Any]:
    """The options that are not at their defaults, so that a later release may add more."""
    defaults = _as_stored(asdict(ReadOptions()))
    chosen = {name: value for name, value in _as_stored(asdict(options)).items() if value != defaults[name]}
    return {
        name: sorted(value, key=str) if isinstance(value, list) else value for name, value in chosen.items()
    }


def _settings(model: Any, nominal: list[str]) -> dict[str, Any]:
    """The model's parameters, once the run has declared the source's nominal columns to it."""
    parameters = model._get_params()
    return _as_stored(
        parameters | {"nominal_attributes": {*(parameters["nominal_attributes"] or ()), *nominal}}
    )


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{name} was {_shown(before.get(name))}, not {_shown(now.get(name))}"
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name)
    ]


def _shown(value: Any) -> str:
    return "unset" if value is None else repr(value)


def _as_stored(value: Any) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, set | frozenset):
            return sorted(item, key=str)
        return item.__name__ if isinstance(item, type) else repr(item)

    return json.loads(json.dumps(value, default=plain))
