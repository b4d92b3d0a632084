"""streambnc demo"""

from __future__ import annotations

import csv
import sys
from pathlib import Path

import typer

from streambnc.cli import console

FOLDER = Path("streambnc-demo")
DATA, MODEL, REPORT = (f"{FOLDER}/{name}" for name in ("shuttle.csv", "model.sbnc", "report.html"))

# The demo runs real commands, so that each step can be copied and pointed at other data.
STEPS = {
    "Learn a kDB network in one pass. It restructures itself as the rows come in.": (
        f"learn {DATA} --target status --model kdb --out {MODEL} --overwrite"
    ),
    "Set it beside naive Bayes and an ensemble: their bias and variance, and what holds each back.": (
        f"evaluate {DATA} --target status --model nb kdb rkdb --replicas 5 --window 5000 --report {REPORT}"
    ),
    "Export the network, for pgmpy and other tools.": f"export {MODEL} --out {FOLDER}/network.bif",
    "Ask it a question: how likely is an anomaly, when only two of the sensors are known?": (
        f"query {MODEL} status --given f1=79 --given f7=4"
    ),
}


def demo(context: typer.Context) -> None:
    """Learn, evaluate, export and query a model of built-in data, in the folder streambnc-demo."""
    FOLDER.mkdir(exist_ok=True)
    n_rows = _write_shuttle(Path(DATA))
    console.say(f"{DATA} has {n_rows:,} readings of nine sensors on a space shuttle, some of them anomalous.")
    for explanation, command in STEPS.items():
        console.say()
        console.say(f"# {explanation}")
        console.say(f"$ streambnc {command}")
        sys.stdout.flush()
        program = context.find_root().command
        if status := program.main(command.split(), prog_name="streambnc", standalone_mode=False):
            raise typer.Exit(status)
    console.say()
    console.say(f"Open {REPORT} in a browser.")


def _write_shuttle(path: Path) -> int:
    """Write the UCI Statlog (Shuttle) data, which comes with River."""
    from river.datasets import Shuttle

    shuttle = Shuttle()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for row, (readings, is_anomaly) in enumerate(shuttle):
            if row == 0:
                writer.writerow([*readings, "status"])
            writer.writerow([*readings.values(), "anomaly" if is_anomaly else "normal"])
    return shuttle.n_samples
