"""Personal data stays in the private files."""

import os
import random
import stat
from pathlib import Path

import pytest

from streambnc_connectors.join.store import Store
from tests.cli.running import write_csv

JOIN = "learn events.csv --labels labels.csv --key id --target left --out m.sbnc"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def people(n_rows, seed=0):
    draw = random.Random(seed)
    for i in range(n_rows):
        team = draw.choice(["sales", "legal", "stores"])
        yield {
            "id": f"e{i}",
            "email": f"zq{draw.getrandbits(40):010x}@example.org",
            "salary": draw.randrange(3_000_000, 9_000_000) / 100,
            "team": team,
            "left": "yes" if draw.random() < (0.7 if team == "sales" else 0.2) else "no",
        }


def write_join(rows):
    write_csv("events.csv", [{k: v for k, v in row.items() if k != "left"} for row in rows])
    write_csv("labels.csv", [{"id": row["id"], "left": row["left"]} for row in rows])
    with open("events.csv", "a") as file:
        file.write("a,row,with,too,many,cells\n")


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_files_that_hold_rows_are_for_their_owner(cli):
    rows = list(people(300))
    write_join(rows)
    write_csv("rows.csv", rows)
    Path("bad.jsonl").touch()
    assert cli(JOIN, "--model=nb", "--rejects=bad.jsonl", "--predictions=p.csv").status == 0
    assert cli("learn rows.csv --target left --out n.sbnc --model nb --bias-variance").status == 0
    private = (
        "m.sbnc.join.sqlite bad.jsonl m.sbnc.predictions.jsonl n.sbnc.replicas n.sbnc.versions/guard.json"
    )
    assert {name: mode(name) for name in private.split()} == dict.fromkeys(private.split(), 0o600)
    assert {mode(name) for name in ("m.sbnc", "p.csv")} == {0o644}


def test_an_older_join_and_its_logs_become_private(tmp_path):
    (path := tmp_path / "j.sqlite").touch()
    store = Store(path)
    assert {each.name: mode(each) for each in tmp_path.glob("j.sqlite*")}.items() >= {
        ("j.sqlite", 0o600),
        ("j.sqlite-wal", 0o600),
    }
    store.close()
