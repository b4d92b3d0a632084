"""streambnc forget"""

from __future__ import annotations

from dataclasses import asdict

import typer

from streambnc.cli import console
from streambnc.cli.flags import REQUIRED, Model, flag, json_switch


def forget(
    model: Model,
    where: str = flag("Whose rows to remove.", "COLUMN=VALUE", default=REQUIRED),
    rejects: list[str] | None = flag("A file of bad rows, beside the learner's own.", "FILE"),
    as_json: bool = json_switch(),
) -> None:
    """Remove a person from a model, its versions, its join and its other files. Stop its learner first."""
    from streambnc_connectors import forgetting

    column, _, text = (part.strip() for part in where.partition("="))
    if not column or not text:
        raise typer.BadParameter("write it as COLUMN=VALUE", param_hint="--where")
    report = forgetting.forget(model, column, text, rejects or ())
    for name in report.missed:
        console.warn(f"the bad rows in {name} were not found; name their file with --rejects")
    if as_json:
        console.print_json(asdict(report))
        return
    for place, counts in report.removed.items():
        said = (f"{n:,} {kind.removesuffix('s') if n == 1 else kind}" for kind, n in counts.items())
        console.say(f"{place}: removed {' and '.join(said)}")
    if report.removed:
        console.say("What stays: their share in the scores, row counts, fitted weights and edges of bins.")
    elif report.is_column_kept:
        console.say(f"That value of {column} was found nowhere.")
    if not report.is_column_kept:
        console.warn(f"rows are kept without {column}, so any of theirs remain; find them by another column")
    if report.is_column_full:
        console.say(f"The model had no room for every value of {column}, so rows of theirs may lack one.")
        console.say("Also forget their value of another column, such as an exact amount.")
    if report.has_older_rows:
        console.say(
            "The model has counted more rows than it keeps. Any of theirs among those stay in the other "
            "columns' counts, so also forget their value of each column that could name them."
        )
    console.say(
        "Out of reach: sources, topics, files of predictions, exports, reports and copies of the model."
    )
