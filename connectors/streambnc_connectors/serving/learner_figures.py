"""What a server that only predicts knows of its model's learner: the figures in the latest checkpoint."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from streambnc.errors import StreamBNCError
from streambnc.evaluation import Figures
from streambnc.storage.stores import Address
from streambnc_connectors.monitoring.monitor import MOST_CLASSES, window_scores
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.versions import History, folder_of
from streambnc_connectors.serving.answers import Served


class LearnerFigures:
    """While the guard holds checkpoints back, the latest is not the served one, and its figures tell why."""

    def __init__(self, path: Path | Address) -> None:
        self._path = path
        self._served: Served | None = None
        self._seen: object = None
        self.figures: dict[str, Any] | None = None

    def refresh(self, served: Served) -> None:
        if not isinstance(self._path, Path):
            if self._served is not served:
                self._served, self.figures = served, _figures(served.model, served)
            return
        # The learner may be thinning out its versions. What cannot be read now is no reason to stop serving.
        with contextlib.suppress(OSError, StreamBNCError):
            folder = folder_of(self._path)
            seen = served, sorted(folder.glob("*.sbnc"))
            if seen != self._seen:
                if served is not self._served:  # or a failure would leave another model's figures
                    self._served, self.figures = served, None
                self._seen = seen
                self._read(History(self._path), served)

    def _read(self, history: History, served: Served) -> None:
        history.open(served.model)
        latest, in_use = history.latest(), history.served
        assert latest is not None and in_use is not None
        figures = _figures(served.model if latest is in_use else history.load(latest), served)
        versions = {"latest": latest.number, "served": in_use.number, "holding": latest is not in_use}
        self.figures = figures and figures | {
            "time": latest.time,
            "versions": versions | {"reason": latest.held},
        }


def _figures(model: Any, served: Served) -> dict[str, Any] | None:
    record = RunRecord.of(model)
    if record is None or record.scores is None:
        return None
    rolling, by_class = window_scores(Figures.from_state(record.scores), served.threshold)
    labels = sorted(by_class, key=lambda label: -by_class[label]["true_share"])[:MOST_CLASSES]
    classes = {name: by_class[label] for name, label in zip(class_names(labels), labels, strict=True)}
    return {"rows": record.rows, "rolling": rolling, "classes": classes, **(record.watched or {})}
