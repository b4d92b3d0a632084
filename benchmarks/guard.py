"""How often the guard holds back a model that has true labels, and what becomes of spoilt ones.

    python benchmarks/guard.py [--model NAME] [STREAM ...]    # needs STREAMBNC_DATA

The default is the ten streams and two others, and then kdd99 in daily files.
"""

import argparse
import contextlib
import io
import json
import logging
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import load, print_table, quality
from streams import TEN, first_rows

import streambnc as sb
from streambnc.cli.main import run
from streambnc.errors import DataWarning
from streambnc_connectors.run import Checkpoints

CHOSEN_ON = (
    "airlines",
    "nomao",
    "talkingdata-clicks",
    "eeg-eye-state",
    "kdd99",
    "hotel-bookings",
    "electricity",
)
KEPT_APART = (*(name for name in TEN if name not in CHOSEN_ON), "noaa-weather")
MODELS = {
    "adaptive": sb.AdaptiveKDBClassifier(seed=0),
    "kdb": sb.KDBClassifier(),
    "nb": sb.NaiveBayesClassifier(),
}
STEP, HISTORY, FAULT_ROWS, FAULT_EVERY, FILE_ROWS = 1000, 3000, 3000, 8000, 2000


def learn(folder, first, table, labels):
    """Goes on with the folder's model. Returns whether each checkpoint was held, and the learner's model."""
    with Checkpoints(folder / "m", resume=True, keep_versions=1) as checkpoints:
        model, held = checkpoints.load() or first.clone(), []
        for start in range(0, len(table), STEP):
            X, y = table.slice(start, STEP), pa.array(labels[start:][: min(STEP, len(table) - start)])
            model.learn_many(X, y)
            checkpoints.guard.sample(model, X, y)
            if model.n_rows == HISTORY:
                checkpoints.start_guard(model)
            checkpoints.save(model)
            held.append(checkpoints.is_holding)
    return held, model


def stream_row(name, first):
    """Every so often, copies of the run get spoilt labels. Models are scored on those rows' true ones."""
    X, y, _ = first_rows(name)
    y = y.astype(str)
    table, labels = pa.Table.from_pandas(X, preserve_index=False), y.to_numpy(object)
    classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    faults = classes[(codes + 1) % len(classes)], classes[[counts.argmin()] * len(codes)]
    held, before, spoilt = [], [], [([], []) for _ in faults]

    def loss(model, rows):
        return quality(model.predict_proba_many(X[rows]), y[rows])[1]

    with tempfile.TemporaryDirectory() as temporary:
        good = Path(temporary, "good")
        good.mkdir()
        learn(good, first, table[:HISTORY], labels)
        for start in range(HISTORY, len(y), FAULT_EVERY):
            rows = slice(start, start + FAULT_ROWS)
            before.append(loss(sb.load(good / "m"), rows))
            for bad, (its_held, losses) in zip(faults, spoilt, strict=True):
                folder = shutil.copytree(good, good.with_name("bad"))
                were_held, learner = learn(folder, first, table[rows], bad[rows])
                its_held += were_held
                losses.append([loss(sb.load(folder / "m"), rows), loss(learner, rows)])
                shutil.rmtree(folder)
            held += learn(good, first, table.slice(start, FAULT_EVERY), labels[start:])[0]
    cells = [name, share(held), f"{np.mean(before):.2f}"]
    for its_held, losses in spoilt:
        cells += [share(its_held), "{:.2f}, {:.2f}".format(*np.mean(losses, axis=0))]
    return cells


def daily_files(name, model):
    """`learn --resume` after each file. The served model is scored on the next."""
    X, y = load("streams", name)
    frame, held, right = X.assign(label=y), [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "days").mkdir()
        command = f"learn {folder}/days --target label --model {model} --out {folder}/m --resume --json"
        for start in range(0, len(frame), FILE_ROWS):
            rows = slice(start, start + FILE_ROWS)
            if start:
                right.append(quality(sb.load(f"{folder}/m").predict_proba_many(X[rows]), y[rows]))
            frame[rows].to_parquet(f"{folder}/days/{start:09}.parquet", index=False)
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
                assert run(command.split()) == 0
            held.append(json.loads(out.getvalue())["versions"]["holding"])
    accuracy, loss = np.mean(right, axis=0)
    return [name, share(held[1:]), f"{accuracy:.1f}", f"{loss:.3f}"]


def share(held):
    return f"{sum(held)} of {len(held)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streams", nargs="*")
    parser.add_argument("--model", choices=MODELS, default="adaptive")
    options = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore", DataWarning)
    header = ["Held, with true labels", "Log loss before a fault"]
    header += ["Classes swapped: held", "served, learner", "All one class: held", "served, learner"]
    halves = {"Chosen on": CHOSEN_ON, "Kept apart": KEPT_APART}
    for title, names in ({"Stream": options.streams} if options.streams else halves).items():
        print_table([title, *header], (stream_row(name, MODELS[options.model]) for name in names))
    if not options.streams:
        print_table(["In files", "Held", "Accuracy", "Log loss"], [daily_files("kdd99", options.model)])
