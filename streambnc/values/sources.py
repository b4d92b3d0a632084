"""Have a source read its rows as a model has learned them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from streambnc import protocol
from streambnc.encoding.hidden import example_of
from streambnc.values.options import BOOLEAN, NUMBER, TEXT, ReadOptions
from streambnc.values.reading import Reading


def as_learned(model: Any, given: ReadOptions, to_learn: bool = False) -> ReadOptions:
    """Types come from the model and not from the rows, so "007" or "2" means what it meant then."""
    if not protocol.has_engine(model):
        return given
    if to_learn and given.target is None:  # their labels come apart from them
        given = replace(given, label_optional=True)
    readings = protocol.columns_of(model).readings
    # The other keys of sparse rows have no columns, and the model reads them.
    types = {
        name: each for name, each in readings.items() if each.is_calendar or not protocol.is_sparse(model)
    }
    for feature in protocol.summary_of(model).features:
        reading = readings.get(feature.name)
        if reading is None or reading.is_verbatim:
            is_old = reading is not None
            reading = Reading(feature_type(feature), is_declared=True, is_nominal=bool(feature.categories))
            reading = reading._replace(keeps_forms=is_old, keeps_errors=is_old)
        types[feature.name] = reading
    types |= dict.fromkeys(protocol.engine_of(model).settings.text, Reading(TEXT, True, keeps_forms=True))
    named = {
        name: each._replace(is_declared=each.is_declared or not each.is_mixed)
        for name, each in types.items()
        if isinstance(name, str) and not each.is_verbatim
    }
    classes = model.classes or protocol.parameters_of(model)["classes"]
    labels = label_type(classes) if classes and given.target is not None else None
    return replace(given, column_types={**named, **given.column_types}, label_type=given.label_type or labels)


def feature_type(feature: Any) -> str:
    """From its summary. Categories that were numbers must be numbers again."""
    return label_type(list(map(example_of, feature.categories))) if feature.categories else feature.kind


def label_type(classes: Collection[Any]) -> str:
    kinds = set(map(type, classes))
    return BOOLEAN if kinds == {bool} else NUMBER if kinds <= {int, float} else TEXT
