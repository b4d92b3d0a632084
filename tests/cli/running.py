"""Running command lines, and rows to run them on."""

import csv
import io
import json
import random
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streambnc.cli.main import run


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    @property
    def error(self):
        """The one line that says why the command failed."""
        assert self.status != 0
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.err.endswith(line + "\n")
        return line


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(command, *more):
        capsys.readouterr()
        status = run([*shlex.split(command), *map(str, more)])
        return Result(status, *capsys.readouterr())

    return call


def weather(n_rows, seed=0, numbers=True):
    """Rows whose label `play` depends on pairs of columns, with some noise."""
    draw, rows = random.Random(seed), []
    for _ in range(n_rows):
        row = {
            "sky": draw.choice(["sun", "cloud", "rain"]),
            "wind": draw.choice(["calm", "breeze", "gale"]),
            "day": draw.choice(["work", "free"]),
            "heat": round(draw.gauss(18, 8), 2),
        }
        is_fine = (row["sky"] == "sun") != (row["wind"] == "gale") and row["heat"] > 8
        row["play"] = "yes" if is_fine != (draw.random() < 0.05) else "no"
        rows.append(row if numbers else row | {"heat": "warm" if row["heat"] > 8 else "cold"})
    return rows


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def learned(model, rows):
    table = pa.Table.from_pylist(rows)
    model.learn_many(table.drop_columns("play"), table["play"])
    return model


def assert_same_model(model, expected, *, numbers=True, tolerance=0.0, has_unlearned=False):
    probe = pa.Table.from_pylist(weather(300, seed=99, numbers=numbers)).drop_columns("play")
    assert model.n_rows >= expected.n_rows if has_unlearned else model.n_rows == expected.n_rows
    assert model.classes == expected.classes
    np.testing.assert_allclose(
        model._score(probe).probabilities, expected._score(probe).probabilities, rtol=tolerance, atol=0
    )
