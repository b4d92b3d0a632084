"""streambnc versions, and streambnc rollback"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc.cli import console
from streambnc.cli.flags import Model, json_switch, switch

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.checkpoints import RunRecord
    from streambnc_connectors.pipeline.versions import History, Version

Number = Annotated[int, typer.Argument(metavar="VERSION", help="A number that `versions` lists.")]

_SCORES = {"accuracy": ".2%", "log_loss": ".4f", "majority_log_loss": ".4f", "pr_auc": ".3f", "open": ","}


def versions(model: Model, as_json: bool = json_switch()) -> None:
    """List a model's checkpoints, each with its time, its rows and its rolling scores."""
    from streambnc_connectors.pipeline.rollback import read_history

    history = read_history(model)
    served, latest = history.served, history.latest()
    if served is None:
        console.warn(f"{model} cannot be read; `streambnc rollback` restores one of these")
    if as_json:
        listed = [_facts(history, version) for version in history.versions()]
        console.print_json(
            {"served": served and served.number, "latest": latest and latest.number, "versions": listed}
        )
        return
    rows = [
        [
            version.number,
            f"{datetime.fromtimestamp(version.time, UTC):%Y-%m-%d %H:%M:%S}",
            f"{version.rows:,}",
            *(_figure(version.scores.get(name), style) for name, style in _SCORES.items()),
            _state(history, version),
        ]
        for version in history.versions()
    ]
    header = [
        "version",
        "saved (UTC)",
        "rows",
        "accuracy",
        "log loss",
        "of frequencies",
        "PR area",
        "open",
        "",
    ]
    console.print_table(header, rows, align="rlrrrrrrl")
    if served is not None and latest is not None and latest is not served:
        console.say(f"\nThe guard holds back version {latest.number}: {latest.held}.")
        console.say(f"If the labels were wrong:  streambnc rollback {model} {served.number} --skip-to-end")
        console.say(f"If the change is real:     streambnc rollback {model} {latest.number}")


def rollback(
    model: Model,
    version: Number,
    skip_to_end: bool = switch("Have the learner pass over all that has come until now."),
) -> None:
    """Restore one of a model's versions. Stop its learner first; predictors follow by themselves."""
    from streambnc_connectors.pipeline.rollback import roll_back

    restored, record = roll_back(model, version, skip_to_end)
    console.say(f"{model} is version {version} again, as version {restored.number}: {restored.rows:,} rows")
    if record is not None:
        console.say(f"on --resume, the learner {_goes_on(record)}")


def _goes_on(record: RunRecord) -> str:
    if record.skip_before is not None:
        return "passes over all that has come until now"
    if record.join is not None:
        return "goes on from where it stopped: a join cannot learn its earlier labels again"
    return "learns all that has come since that version; --skip-to-end would pass over it"


def _facts(history: History, version: Version) -> dict[str, Any]:
    return {
        "version": version.number,
        "time": datetime.fromtimestamp(version.time, UTC).isoformat(timespec="milliseconds"),
        "rows": version.rows,
        **{name: version.scores.get(name) for name in _SCORES},
        "served": version is history.served,
        "held": version.held,
        "restores": version.restores,
    }


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None else f"{value:{style}}"


def _state(history: History, version: Version) -> str:
    state = "served" if version is history.served else "held back" if version.held else ""
    return ", ".join(filter(None, [state, f"restores {version.restores}" if version.restores else ""]))
