"""What a server says about its model."""

from __future__ import annotations

from typing import Any

from streambnc import protocol
from streambnc.encoding.hidden import is_hidden
from streambnc.inspection.summary import FeatureSummary
from streambnc.values.options import TEXT
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.serving.answers import Served

_MOST_EXAMPLES = 50


def columns(served: Served) -> list[dict[str, Any]]:
    """What a row may hold, the most informative first. A timestamp stands for its calendar's features."""
    readings = served.reader.readings
    found: dict[str, dict[str, Any]] = {}
    for feature in served.summary.features:
        stem = str(feature.name).rpartition(".")[0]
        name = stem if stem in readings and readings[stem].is_calendar else str(feature.name)
        if name in readings:
            examples = [] if name != feature.name else _examples(feature)
            found.setdefault(name, {"name": name, "type": readings[name].kind, "examples": examples})
    for name in sorted(readings.keys() & protocol.engine_of(served.model).settings.text):
        found.setdefault(name, {"name": name, "type": TEXT, "examples": []})  # its words are the features
    return list(found.values())


def _examples(feature: FeatureSummary) -> list[Any]:
    numbers = [state for state in feature.states if isinstance(state, int | float)]
    return [each for each in feature.categories or numbers if not is_hidden(each)][:_MOST_EXAMPLES]


def facts(served: Served) -> dict[str, Any]:
    summary, record = served.summary, RunRecord.of(served.model)
    return {
        "name": served.stamp.file,
        **served.stamp.fields(),
        "classifier": type(served.model).__name__,
        "model_rows": summary.n_rows,
        "target": record and record.target,
        "classes": class_names(list(summary.classes)),
        "threshold": served.threshold and {"class": served.threshold.label, "level": served.threshold.level},
        "n_networks": len(summary.networks),
        "columns": columns(served),
        "features": [{"name": each.name, "information": each.information} for each in summary.features],
    }
