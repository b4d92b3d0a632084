"""Pictures of a model, and the HTML report of a run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streambnc.evaluation import BiasVariance, Threshold, Tracker
    from streambnc.evaluation.backtest import Backtest

__all__ = ["write_report"]


def write_report(
    path: str | os.PathLike[str],
    trackers: Mapping[str, Tracker],
    title: str = "streambnc report",
    *,
    cross_validated: Mapping[str, BiasVariance] | None = None,
    thresholds: Mapping[str, Mapping[str, Threshold | None]] | None = None,
    backtest: Backtest | None = None,
) -> None:
    """Write one self-contained HTML page about each named tracker and its model.

    The file is replaced in one step, so it can be rewritten during a run while a browser has it open.
    `cross_validated` adds results of `bias_variance`, under the same names. `thresholds` marks
    chosen ones for a model, each by what it is for. A tracker made with `diagnose` gets its diagnosis.
    `backtest` is for `streambnc evaluate`.
    """
    from streambnc.report.page import render  # matplotlib takes a while to import
    from streambnc.storage.files import replace_atomically

    if not trackers:
        raise ValueError("a report needs at least one tracker")
    page = render(trackers, title, cross_validated or {}, thresholds or {}, backtest)
    replace_atomically(path, [page.encode()])
