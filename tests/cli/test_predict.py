import csv
import gzip
import json
import subprocess
import sys
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest

import streambnc as sb
from streambnc_connectors.pipeline import predicting
from tests.cli.running import json_lines, weather, write_csv

NEW = [{"id": f"{n:03}", **row} for n, row in enumerate(weather(50, seed=1))]


@pytest.fixture(autouse=True)
def model(cli):
    write_csv("train.csv", weather(600))
    write_csv("new.csv", NEW)
    cli("learn train.csv --target play --model kdb --out m.sbnc --no-score")
    return sb.load("m.sbnc")


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def parquet_rows(path):
    return pyarrow.parquet.read_table(path).to_pylist()


def learn_labels(cli, labels):
    write_csv("labels.csv", [{"x": f"v{n}", "y": label} for n, label in enumerate(labels)] * 20)
    assert cli("learn labels.csv --target y --model nb --out m.sbnc --overwrite --no-score").status == 0


def test_csv_on_standard_output(cli, model):
    rows = cli("predict m.sbnc new.csv --keep id").rows
    assert list(rows[0]) == ["id", "prediction", "p_no", "p_yes", "error"]
    for row, x in zip(rows, NEW, strict=True):
        assert (row["id"], row["prediction"]) == (x["id"], model.predict_one(x))
        assert float(row["p_yes"]) == pytest.approx(model.predict_proba_one(x)["yes"], rel=1e-12)


def test_the_other_formats_say_the_same(cli):
    printed = cli("predict m.sbnc new.csv --keep id")
    for name in ("p.csv.gz", "p.tsv", "p.jsonl", "p.parquet"):
        assert "wrote 50 predictions" in cli("predict m.sbnc new.csv --keep id --out", name).err
    expected = [(row["id"], row["prediction"], float(row["p_yes"])) for row in printed.rows]
    assert gzip.decompress(Path("p.csv.gz").read_bytes()).decode() == printed.out
    assert Path("p.tsv").read_text() == printed.out.replace(",", "\t")
    assert [(m["id"], m["prediction"], m["probabilities"]["yes"]) for m in json_lines("p.jsonl")] == expected
    table = pyarrow.parquet.read_table("p.parquet")
    assert [(row["id"], row["prediction"], row["p_yes"]) for row in table.to_pylist()] == expected


def test_a_threshold_applies_to_the_rarer_class_unless_told(cli):
    result = cli("predict m.sbnc new.csv --threshold 0.2")
    assert "applies to yes" in result.err
    assert all((row["prediction"] == "yes") == (float(row["p_yes"]) >= 0.2) for row in result.rows)
    assert {row["prediction"] for row in cli("predict m.sbnc new.csv --threshold 0 --positive no").rows} == {
        "no"
    }
    assert "no, yes" in cli("predict m.sbnc new.csv --threshold 0.5 --positive maybe").error


def test_stray_labels_do_not_move_the_threshold(cli):
    rows = weather(2000)
    write_csv("strays.csv", [*rows, rows[0] | {"play": "Yes"}, rows[1] | {"play": "reversed"}])
    assert cli("learn strays.csv --target play --model nb --out m.sbnc --overwrite --no-score").status == 0
    result = cli("predict m.sbnc new.csv --threshold 0.3")
    assert "applies to yes" in result.err
    assert all((row["prediction"] == "yes") == (float(row["p_yes"]) >= 0.3) for row in result.rows)
    learn_labels(cli, ["a", "b", "c"])
    assert "needs --positive" in cli("predict m.sbnc new.csv --threshold 0.3").error


def test_columns_are_read_by_the_models_types(cli):
    write_csv(
        "codes.csv",
        [{"code": "7", "y": "seven"}, {"code": "A1", "y": "other"}, {"code": "B", "y": "other"}] * 20,
    )
    cli("learn codes.csv --target y --model nb --out codes.sbnc")
    Path("digits.csv").write_text("CODE,note\n7,a\n7,b\n")
    Path("digits.jsonl").write_text('{"code": 7}\n')
    for name in ("digits.csv", "digits.jsonl"):
        assert cli("predict codes.sbnc", name).rows[0]["prediction"] == "seven"


def test_nominal_numbers_are_known_again(cli):
    write_csv("zones.csv", [{"zone": n % 40, "y": f"rest{n % 2}"} for n in range(800)])
    cli("learn zones.csv --target y --nominal zone --model nb --out zones.sbnc")
    result = cli("predict zones.sbnc zones.csv")
    assert [row["prediction"] for row in result.rows] == ["rest0", "rest1"] * 400
    assert result.err == ""


def test_spellings_of_missing_are_those_of_learning(cli):
    write_csv("gaps.csv", [row | {"heat": -999} if n % 2 else row for n, row in enumerate(weather(400))])
    cli("learn gaps.csv --target play --model nb --out gaps.sbnc --missing=-999")
    Path("two.csv").write_text("sky,heat\nsun,-999\nsun,\n")
    coded, empty = cli("predict gaps.sbnc two.csv").rows
    assert coded == empty


@pytest.mark.parametrize(
    "labels", [["1", "2", "10"], ["true", "false"], ["+", "-"], ["-1", "0.5"], ['a,"b"', "c\nd"]]
)
def test_labels_come_back_as_they_were_written(cli, labels):
    learn_labels(cli, labels)
    rows = cli("predict m.sbnc labels.csv").rows
    assert [row["prediction"] for row in rows[: len(labels)]] == labels
    assert {f"p_{label}" for label in labels} <= rows[0].keys()


def test_formulas_stay_text_in_csv(cli):
    learn_labels(cli, ["=1+1", "@SUM(A1)"])
    cells = ["+cmd|' /C calc'!A0", "-2+3", "-2.5", "plain", "x;=1"]
    write_csv("cells.csv", [{"x": "v0", "=note": cell} for cell in cells])
    result = cli("predict m.sbnc cells.csv --keep =note")
    assert [row["'=note"] for row in result.rows] == ["'+cmd|' /C calc'!A0", "'-2+3", "-2.5", "plain", "x;=1"]
    assert result.rows[0]["prediction"] == "'=1+1"
    assert '"x;=1"' in result.out
    raw = cli("predict m.sbnc cells.csv --keep =note --raw-cells").rows
    assert ([row["=note"] for row in raw], raw[0]["prediction"]) == (cells, "=1+1")


def test_escapes_do_not_reach_a_terminal(cli, monkeypatch):
    learn_labels(cli, ["\x1b[2Jred", "blue"])
    assert "\x1b" in cli("predict m.sbnc labels.csv").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in cli("predict m.sbnc labels.csv").out


MIXED = "ID,sky,heat\n1,sun,hot\n2,sun,20\n,,\n\n4,rain\n5,rain,5\n6,cloud,=1\n7,sun,3\n8,sun,9\n9,sun,cold\n"
CAUSES = ["'hot'", "", "empty", "expected 3 cells", "", "'=1'", "", "", "'cold'"]


@pytest.mark.parametrize("out", ["-", "p.csv", "p.jsonl", "p.parquet"])
@pytest.mark.parametrize("most_probabilities", [2**22, 1])
def test_each_row_gets_a_row_and_a_bad_one_its_cause(cli, model, monkeypatch, out, most_probabilities):
    monkeypatch.setattr(predicting, "_MOST_PROBABILITIES", most_probabilities)
    Path("mixed.csv").write_text(MIXED)
    result = cli("predict m.sbnc mixed.csv --keep id --explain 1 --out", out)
    if out == "-":
        rows = result.rows
        assert "rejected mixed.csv line 4: the row is empty" in result.err
    else:
        read = {"p.csv": csv_rows, "p.jsonl": json_lines, "p.parquet": parquet_rows}
        rows = read[out](out)
        assert f"5 rejected rows have an empty prediction; they are in {out}.rejects.jsonl" in result.err
        assert json_lines(f"{out}.rejects.jsonl")[0]["text"] == "1,sun,hot"
    assert [row["ID"] or "" for row in rows] == ["1", "2", "", "", "5", "6", "7", "8", "9"]
    for row, cause, line in zip(rows, CAUSES, filter(None, MIXED.splitlines()[1:]), strict=True):
        chance = row["probabilities"].get("yes") if out == "p.jsonl" else row["p_yes"]
        if cause:
            assert cause in row["error"]
            assert {row["prediction"], chance, row["against"]} <= {None, ""}
        else:
            x = {"sky": line.split(",")[1], "heat": float(line.split(",")[2])}
            assert (row["prediction"], row.get("error") or None) == (model.predict_one(x), None)
            assert float(chance) == pytest.approx(model.predict_proba_one(x)["yes"])
            assert row["against"] == model.explain_one(x).against


def test_bad_and_empty_rows_keep_their_places_in_other_files_too(cli):
    Path("one.csv").write_text('sky\nsun\n\n""\nrain\n')
    Path("bad.jsonl").write_text('{"heat": 1}\n{oops\n{"u": {"id": "a"}, "heat": "hot"}\n{"heat": 2}\n')
    Path("padded.csv").write_text("sky,heat\nsun,1\n" + ",\n" * 300)
    Path("nothing.csv").write_text("sky,heat\n,\n")
    book = openpyxl.Workbook()
    for cells in (["sky", "heat"], ["sun", 1], [], ["sun", "hot"], ["rain", 2]):
        book.active.append(cells)
    book.save("gaps.xlsx")
    expected = dict.fromkeys(["one.csv", "bad.jsonl", "gaps.xlsx"], (True, False, False, True))
    expected |= {"padded.csv": (True, *[False] * 300), "nothing.csv": (False,)}
    for name, has_answer in expected.items():
        rows = cli("predict m.sbnc", name).rows
        assert tuple(bool(row["prediction"]) for row in rows) == has_answer, name
        assert tuple(not row["error"] for row in rows) == has_answer, name
    assert [row["u.id"] for row in cli("predict m.sbnc bad.jsonl --keep u.id").rows] == ["", "", "a", ""]


def test_a_kept_column_may_be_named_error(cli):
    Path("named.csv").write_text("error,heat\na,1\nb,hot\n")
    rows = cli("predict m.sbnc named.csv --keep error").rows
    assert [(row["error"], bool(row["prediction_error"])) for row in rows] == [("a", False), ("b", True)]


def test_a_file_that_is_foreign_to_the_model_earns_a_warning(cli):
    Path("other.csv").write_text("colour,sky\n" + "red,SUNNY\nblue,WET\n" * 20)
    result = cli("predict m.sbnc other.csv")
    assert len(result.rows) == 40
    assert "only 1 of the model's 4 columns" in result.err
    assert "new to the model" in result.err


@pytest.mark.filterwarnings("error::streambnc.errors.DataWarning")
def test_a_word_among_the_learned_numbers_earns_no_warning(cli):
    model = sb.NaiveBayesClassifier()
    for n in range(100):
        model.learn_one({"heat": n / 3 if n else "unknown"}, n % 2)
    model.save("mixed.sbnc")
    write_csv("heat.csv", [{"heat": n / 7} for n in range(50)])
    result = cli("predict mixed.sbnc heat.csv")
    assert len(result.rows) == 50
    assert "new to the model" not in result.err


def test_no_rows_still_give_a_header(cli):
    Path("empty.csv").write_text("id,sky\n")
    assert cli("predict m.sbnc empty.csv --keep id").out == "id,prediction,p_no,p_yes,error\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.sbnc new.csv --out new.csv", "is also an input"),
        ("m.sbnc new.csv --out m.sbnc", "is also an input"),
        ("m.sbnc new.csv --out p.xlsx", "cannot write predictions as .xlsx"),
        ("m.sbnc new.csv --keep idd", "did you mean"),
        ("m.sbnc new.csv --positive yes", "needs --threshold"),
        ("new.csv m.sbnc", "new.csv"),
    ],
)
def test_refusals(cli, arguments, message):
    assert message in cli(f"predict {arguments}").error


def test_a_failure_leaves_an_earlier_output_alone(cli):
    Path("p.csv").write_text("earlier")
    assert cli("predict m.sbnc absent.csv --out p.csv").error
    assert Path("p.csv").read_text() == "earlier"


def test_a_pipe_is_answered_row_by_row_and_may_be_closed(model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "streambnc", "predict", "m.sbnc", "-"]
    with subprocess.Popen(command, text=True, **pipes) as process:
        print(json.dumps(NEW[0]), file=process.stdin, flush=True)
        assert (process.stdout.readline() or process.stderr.read()) == "prediction,p_no,p_yes,error\n"
        assert process.stdout.readline().startswith(model.predict_one(NEW[0]))
        process.stdout.close()
        print(json.dumps(NEW[1]), file=process.stdin, flush=True)
        process.stdin.close()
        assert process.stderr.read() == ""


def test_reasons_in_every_format(cli, model):
    command = "predict m.sbnc new.csv --explain 2"
    assert cli(command, "--out", "p.jsonl").status == cli(command, "--out", "p.parquet").status == 0
    outputs = cli(command).rows, json_lines("p.jsonl"), pyarrow.parquet.read_table("p.parquet").to_pylist()
    for x, cells, message, stored in zip(NEW, *outputs, strict=True):
        why = model.explain_one(x)
        assert cells["against"] == message["against"] == stored["against"] == why.against
        assert message["reasons"] == [pytest.approx(reason._asdict()) for reason in why.reasons[:2]]
        for name, (feature, value, log_odds) in zip(("reason_1", "reason_2"), why.reasons, strict=False):
            for row in (cells, stored):
                assert (row[name], type(value)(row[f"{name}_value"])) == (feature, value)
                assert float(row[f"{name}_log_odds"]) == pytest.approx(log_odds)


def test_reasons_are_guarded_cells_and_keep_their_columns(cli):
    write_csv("odd.csv", [{"=x": "=1+1", "y": "a"}, {"=x": "b", "y": "@b"}] * 20)
    assert cli("learn odd.csv --target y --model nb --out m.sbnc --overwrite").status == 0
    result = cli("predict m.sbnc odd.csv --explain 2")
    row = result.rows[0]
    assert [row[name] for name in ("against", "reason_1", "reason_1_value")] == ["'@b", "'=x", "'=1+1"]
    assert [row[name] for name in ("reason_2", "reason_2_value", "reason_2_log_odds")] == ["", "", "0"]
    Path("none.csv").write_text("=x,y\n")
    assert cli("predict m.sbnc none.csv --explain 2").out == result.out.splitlines(keepends=True)[0]
