"""The figures of one or more models, as tables for the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from streambnc.cli import console
from streambnc.report import tables

MOST_CLASSES = 30

Summaries = Mapping[str, dict[str, Any]]


def print_figures(summaries: Summaries, *, classes: bool = True) -> None:
    """Print the results of `Tracker.summary`: over all rows, over the last window, and by class."""
    first = next(iter(summaries.values()))
    _print(tables.headline("all rows", summaries))
    if first["rolling"]["rows"] < first["rows"]:
        rolling = {name: summary["rolling"] for name, summary in summaries.items()}
        _print(tables.headline(f"last {first['rolling']['rows']:,} rows", rolling))
    if classes:
        header, rows = tables.by_class(summaries)
        _print((header, rows[:MOST_CLASSES]))
        if rows[MOST_CLASSES:]:
            console.say(f"and {len(rows) - MOST_CLASSES:,} more classes; --json lists them all")
    for name, summary in summaries.items():
        if summary["warning"]:
            console.say()
            console.say(f"Do not trust {name}: {summary['warning']}.")
    if first["positive"] is not None:
        console.say()
        console.say(f"The PR area is for the class {first['positive']}.")


def print_bias_variance(results: Summaries) -> None:
    """Print the results of `BiasVariance.to_dict`."""
    _print(tables.bias_variance(results))


def _print(table: tables.Table) -> None:
    header, rows = table
    console.say()
    console.print_table(header, rows, align="l".ljust(len(header), "r"))
