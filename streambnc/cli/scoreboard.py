"""The figures of one or more models, as tables for the terminal."""

from __future__ import annotations

import shlex
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.cli import console, models
from streambnc.escapes import harmless
from streambnc.report import tables

if TYPE_CHECKING:
    from streambnc.evaluation import Finding, Threshold, Thresholds

MOST_CLASSES = 30

Summaries = Mapping[str, dict[str, Any]]


def print_figures(summaries: Summaries, backtest: dict[str, Any] | None = None) -> None:
    """Print the results of `Tracker.summary`: over all rows, over the last window, and by class."""
    first = next(iter(summaries.values()))
    if left_out := tables.left_out(first, backtest):
        console.say(left_out)
    _print(tables.headline("all rows", summaries))
    if first["rolling"]["rows"] < first["rows"]:
        rolling = {name: summary["rolling"] for name, summary in summaries.items()}
        _print(tables.headline(f"last {first['rolling']['rows']:,} rows", rolling))
    if split := tables.probability_split(summaries):
        _print(split)
    header, rows = tables.by_class(summaries)
    _print((header, rows[:MOST_CLASSES]))
    if rows[MOST_CLASSES:]:
        console.say(f"and {len(rows) - MOST_CLASSES:,} more classes; --json lists them all")
    for name, summary in summaries.items():
        if summary["warning"]:
            console.say()
            console.say(f"Do not trust {name}: {summary['warning']}.")
    if first["pr_auc"] is not None:
        console.say()
        console.say(f"The PR area is for the class {first['positive']}.")
    if backtest is not None:
        for table in tables.differences(backtest):
            _print(table)
        for way in backtest["by"]:
            _print(tables.segments(backtest, way))
        if note := tables.about(backtest):
            console.say()
            console.say(note)


def print_bias_variance(results: Summaries) -> None:
    """Print the results of `BiasVariance.to_dict`."""
    _print(tables.bias_variance(results))


def print_thresholds(
    name: str, curve: Thresholds, chosen: Mapping[str, Threshold | None], n_scored: int
) -> None:
    console.say()
    if curve.n_rows < n_scored:
        console.say(f"These are the last {curve.n_rows:,} scored rows, by which {name} had settled.")
    console.say(f"If {name} flags each row whose probability of {curve.positive} is at least the threshold:")
    header, rows = tables.thresholds(curve.table(), chosen)
    console.print_table(header, rows, align="lrrrrr")


def print_findings(findings: Mapping[str, Sequence[Finding]]) -> None:
    """A finding that several models share, as of a leak, is printed once."""
    names_of: dict[tuple[str, str, str, str], list[str]] = {}
    for name, found in findings.items():
        for each in found:
            names_of.setdefault((each.title, each.evidence, each.advice, flags_for(each)), []).append(name)
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
    for (title, *parts), names in names_of.items():
        console.say()
        console.say(f"{title} ({', '.join(names)})")
        for part in map(harmless, parts):
            for line in textwrap.wrap(part, width - 2, break_on_hyphens=False, break_long_words=False):
                console.say(f"  {line}")


def flags_for(finding: Finding) -> str:
    """The flags that follow its advice, if any do."""
    flags = [word for column in finding.columns for word in ("--ignore", str(column))]
    if (model := finding.model) is not None:
        usual = protocol.parameters_of(type(model)())
        settings = [
            f"{name}={','.join(value) if name.endswith('_attributes') else value}"
            for name, value in protocol.parameters_of(model).items()
            if value != usual[name] and name != "seed"
        ]
        flags += ["--model", ":".join([models.short_name(model), *settings])]
    return shlex.join(flags)


def _print(table: tables.Table) -> None:
    header, rows = table
    console.say()
    console.print_table(header, rows, align="l".ljust(len(header), "r"))
