import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

import streambnc as sb
from tests.cli.running import json_lines, weather, write_csv

NEW = [{"id": f"{n:03}", **row} for n, row in enumerate(weather(50, seed=1))]


@pytest.fixture(autouse=True)
def model(cli):
    write_csv("train.csv", weather(600))
    write_csv("new.csv", NEW)
    cli("learn train.csv --target play --model kdb --out m.sbnc --no-score")
    return sb.load("m.sbnc")


def learn_labels(cli, labels):
    write_csv("labels.csv", [{"x": f"v{n}", "y": label} for n, label in enumerate(labels)] * 20)
    assert cli("learn labels.csv --target y --model nb --out m.sbnc --overwrite --no-score").status == 0


def test_csv_on_standard_output(cli, model):
    rows = cli("predict m.sbnc new.csv --keep id").rows
    assert list(rows[0]) == ["id", "prediction", "p_no", "p_yes"]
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


def test_bad_rows_are_reported_and_the_rest_predicted(cli):
    Path("mixed.csv").write_text("id,sky,heat\n1,sun,20\n2,sun,hot\n3,rain,5\n")
    result = cli("predict m.sbnc mixed.csv --keep id")
    assert [row["id"] for row in result.rows] == ["1", "3"]
    assert "rejected mixed.csv line 3" in result.err
    assert "they are in p.csv.rejects.jsonl" in cli("predict m.sbnc mixed.csv --out p.csv").err
    assert json_lines("p.csv.rejects.jsonl")[0]["text"] == "2,sun,hot"


def test_a_file_that_is_foreign_to_the_model_earns_a_warning(cli):
    Path("other.csv").write_text("colour,sky\n" + "red,SUNNY\nblue,WET\n" * 20)
    result = cli("predict m.sbnc other.csv")
    assert len(result.rows) == 40
    assert "only 1 of the model's 4 columns" in result.err
    assert "new to the model" in result.err


def test_no_rows_still_give_a_header(cli):
    Path("empty.csv").write_text("id,sky\n")
    assert cli("predict m.sbnc empty.csv --keep id").out == "id,prediction,p_no,p_yes\n"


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
        assert (process.stdout.readline() or process.stderr.read()) == "prediction,p_no,p_yes\n"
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
