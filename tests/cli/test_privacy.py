"""Personal data stays in the private files."""

import os
import random
import re
import stat
import struct
from pathlib import Path

import numpy as np
import pytest

import streambnc as sb
from streambnc.encoding.hidden import hidden
from streambnc.errors import DataWarning
from streambnc.storage.container import MAGIC, unpack
from streambnc.storage.values import to_json
from streambnc_connectors.join.store import Store
from tests.cli.running import write_csv
from tests.connectors.processes import launch

__all__ = ["launch"]

JOIN = "learn events.csv --labels labels.csv --key id --target left --out m.sbnc"
STORE = "m.sbnc.join.sqlite"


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
            "salary": draw.randrange(3_000_000, 9_000_000, 7) / 100,
            "bonus": 0 if i % 100 else draw.randrange(3000, 9000) + 0.37,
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


def test_no_message_has_an_address_even_cut_short(cli):
    address = "zq0123456789.with.a.rather.long.name@example.org"
    model = sb.NaiveBayesClassifier()
    model.learn_one({"salary": 1.5}, "no")
    with pytest.warns(DataWarning, match="an e-mail address"):
        model.predict_one({"salary": address})
    write_csv("rows.csv", [*people(60), {**next(people(1)), "salary": address}])
    result = cli("learn rows.csv --target left --out m.sbnc --model nb")
    assert "rejected" in result.err and "zq0123" not in result.err


def unpacked(path):
    """A model file's compressed parts too, with its arrays as text and as bytes."""
    if not (data := path.read_bytes()).startswith(MAGIC):
        return data
    arrays = []
    header = repr(to_json(unpack(data, path.name, 1e9), arrays)).encode()
    return b" ".join([header, *(np.ascontiguousarray(array).tobytes() for array in arrays)])


def planted_in(data, rows):
    """Addresses, in any spelling of their signs, and amounts as text or as floats."""
    numbers = set(re.findall(rb"\d+\.\d+", data.replace(b"p", b".")))
    amounts = {row[name] for row in rows for name in ("salary", "bonus") if row[name] % 1}
    found = {a for a in amounts if str(a).encode() in numbers or struct.pack("<d", a) in data}
    return found | set(re.findall(rb"zq[0-9a-f]{10}", data))


def secrets_of(rows):
    amounts = {row[name] for row in rows for name in ("salary", "bonus") if row[name] % 1}
    return amounts | {row["email"].partition("@")[0].encode() for row in rows}


def traces(rows, but):
    """The files with these people's addresses, hashed or not, or amounts."""
    hashes = [hidden("email", row["email"]).encode() for row in rows]
    files = {path: unpacked(path) for path in set(Path().rglob("*")) - set(but) if path.is_file()}
    return {
        str(path)
        for path, data in files.items()
        if planted_in(data, rows) & secrets_of(rows)
        or (path.name != "forgotten.json" and any(each in data for each in hashes))
    }


@pytest.mark.slow
def test_planted_values_are_found_in_the_private_files_alone(cli, launch):
    pytest.importorskip("uvicorn", reason="needs the serve extra")
    from tests.connectors.serving.servers import Server

    rows, strangers = list(people(600)), list(people(40, seed=1))
    rows[7]["email"] = rows[3]["email"].upper()  # which earns a warning
    write_join(rows)
    with open("events.csv", "a") as file:
        file.write(f"e600,{rows[100]['email']},{rows[100]['salary']},too,many,cells\n")
    write_csv("rows.csv", rows)
    write_csv("new.csv", strangers)
    inputs, shown = set(Path().iterdir()), {}
    for command in (
        "learn rows.csv --target left --out n.sbnc --report n.html --metrics n.jsonl --checkpoint-every 200",
        "learn rows.csv --target left --out bare.sbnc --no-replay --model nb --words email",
        f"{JOIN} --rejects bad.jsonl --predictions p.csv",
        "export n.sbnc --out n.xmlbif",
        "export bare.sbnc --out bare.bif",
        "inspect n.sbnc --json --draw n.svg",
        "predict n.sbnc new.csv",
    ):
        result = cli(command)
        assert result.status == 0, result.err
        shown[command] = (result.out + result.err).encode()
    server = Server(launch("serve m.sbnc --port 0"))
    assert server.post("/predict", strangers).status == 200
    for route in ("/", "/model", "/status", "/metrics", "/openapi.json", "/network.svg", "/overview.svg"):
        reply = server.get(route)
        assert reply.status == 200
        shown[route] = reply.body
    assert b'"sales"' in shown["/model"]

    files = {str(path): unpacked(path) for path in set(Path().rglob("*")) - inputs if path.is_file()}
    found = {name: planted_in(data, rows + strangers) for name, data in (shown | files).items()}
    assert len(found["n.sbnc.private"]) > 1100 and found["m.sbnc.join.sqlite"]
    leaks = {
        name: values for name, values in found.items() if values and (name in shown or mode(name) != 0o600)
    }
    assert not leaks

    gone = [rows[100], rows[599]]
    assert all(planted_in(files[name], gone) >= secrets_of(gone) for name in ("n.sbnc.private", STORE))
    for model in ("n.sbnc", "bare.sbnc", "m.sbnc"):
        for row in gone:
            assert "removed" in cli(f"forget {model} --where email={row['email']}").out
    assert not traces(gone, but=inputs)
    assert len(planted_in(unpacked(Path("n.sbnc.private")), rows)) > 1100


def test_versions_keep_their_private_files_and_a_missing_one_is_told(cli):
    learn = "learn rows --target left --out m.sbnc --model nb --resume --keep-versions 2"
    Path("rows").mkdir()
    for i in range(3):
        write_csv(f"rows/{i}.csv", list(people(30, seed=i)))
        assert "private" not in cli(learn).err
    assert sorted(path.name for path in Path("m.sbnc.versions").glob("*.sbnc*")) == [
        "1.sbnc",
        "1.sbnc.private",
    ]
    assert cli("rollback m.sbnc 1").status == 0
    assert len(sb.load("m.sbnc")._engine.current().history.replay) == 30
    os.remove("m.sbnc.private")
    for command in ("learn rows --target left --out n.sbnc --start-from m.sbnc", learn):
        assert (result := cli(command)).status == 0 and "m.sbnc.private is missing" in result.err


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("pay,left\n" + "1,no\n2,yes\n" * 10 + "C7031942,no\n", "'C7######'"),
        ("Account 7031942\n\npay,left\n1,no\n2,yes\n", "'Account 7######'"),
        ("pay;left\n703,194;no\n2;yes\n", "'7##,###'"),
    ],
    ids=["a bad row", "a title", "an error"],
)
def test_no_message_spells_an_id(cli, text, form):
    Path("rows.csv").write_text(text.replace("pay", "pay_12345"))
    said = cli("learn rows.csv --target left --out m.sbnc --model nb").err
    assert form in said and "194" not in said and "1####" not in said


def test_an_amount_beside_infinity_is_no_edge():
    model = sb.NaiveBayesClassifier()
    for amount in 0, 51234.56, np.inf:
        model.learn_one({"amount": amount}, amount > 1e9)
    [variable] = model._engine.state.schema.variables
    assert variable.bins.edges[-1] % 100 == 0 and variable.bins.states_of(variable.bins.values).tolist() == [
        0,
        1,
        2,
    ]


def test_a_warning_gives_only_the_form_of_an_amount(cli):
    rows = list(people(60))
    rows[40]["salary"] = "51234.56 gross"
    write_csv("rows.csv", rows)
    said = cli("learn rows.csv --target left --out m.sbnc --model nb").err
    assert "line 42: '5####.## gross' in column 'salary'" in said and "51234" not in said
    assert "'51234.56 gross'" in Path("m.sbnc.rejects.jsonl").read_text()
    with pytest.warns(DataWarning, match="'5####.## gross' in column"):
        sb.load("m.sbnc").predict_one(rows[40])
