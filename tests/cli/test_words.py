import json
from pathlib import Path

import pytest

import streambnc as sb
from tests.classifiers.test_sparse import bags, texts
from tests.streams import as_frame, assert_same_model, by_rows


def write_jsonl(name, rows, labels):
    lines = (json.dumps(row | {"y": label}) + "\n" for row, label in zip(rows, labels, strict=True))
    Path(name).write_text("".join(lines))


def test_a_model_remembers_its_column_of_words(cli):
    rows, labels = texts(600)
    rows[0]["note"] = "007"
    as_frame(rows).assign(y=labels).to_csv("notes.csv", index=False)
    command = "learn notes.csv --target y --words NOTE --model nb --out m --json"
    learned = cli(command)
    assert learned.json["rows"] == 600
    assert "warning" not in learned.err
    expected = by_rows(sb.NaiveBayesClassifier(text_attributes=["note"]), rows, labels)
    chances = [float(row["p_a"]) for row in cli("predict m notes.csv").rows]
    assert chances == pytest.approx([expected.predict_proba_one(row)["a"] for row in rows], abs=1e-5)
    assert cli(command + " --resume").json["new_rows"] == 0


@pytest.mark.parametrize(
    ("flag", "cause"), [("notes", "did you mean 'note'"), ("1", "not its position"), ("y", "no other flag")]
)
def test_a_wrong_column_of_words_is_refused(cli, flag, cause):
    as_frame(texts(9)[0]).assign(y="a").to_csv("notes.csv", index=False)
    assert cause in cli(f"learn notes.csv --target y --words {flag} --out m").error


@pytest.mark.slow
def test_evaluate_passes_words_and_nominal_columns_on(cli):
    rows, labels = texts(900)
    codes = [3 * (i % 20) + "abc".index(label) for i, label in enumerate(labels)]
    as_frame(rows).assign(ward=codes, y=labels).to_csv("notes.csv", index=False)

    def accuracy(flags):
        return cli(f"evaluate notes.csv --target y --model nb --no-diagnosis --json {flags}").json["models"][
            "nb"
        ]["accuracy"]

    assert accuracy("") < 0.5 < accuracy("--words note") < 0.85 < accuracy("--nominal ward --ignore note")


@pytest.mark.slow
def test_json_with_more_keys_than_a_table_has_columns_gives_the_model_of_its_rows(cli):
    rows, labels = bags(1400)
    rows = [row | {f"u{i}-{j}": 1 for j in range(15)} | {f"t{i % 900}": "x"} for i, row in enumerate(rows)]
    rows[700:] = [row | {"size": f"s{i % 3}"} for i, row in enumerate(rows[700:])]
    write_jsonl("bags.jsonl", rows, labels)
    assert cli("learn bags.jsonl --target y --out m --json").json["rows"] == 1400
    expected = by_rows(sb.AdaptiveKDBClassifier(seed=0), rows, labels)
    assert_same_model(sb.load("m"), expected, rows[::100])
    write_jsonl("new.jsonl", rows[-50:], labels[-50:])
    chances = [float(row["p_a"]) for row in cli("predict m new.jsonl").rows]
    assert chances == pytest.approx([expected.predict_proba_one(row)["a"] for row in rows[-50:]], abs=1e-5)
