"""streambnc query"""

import csv
from datetime import UTC, datetime

import pytest

import streambnc as sb
from streambnc.export import query
from tests.export.cases import ask, learn, near, stream, trained, trained_wide, wide_rows


def test_raw_values_give_pgmpys_answer(cli):
    model = trained("kdb")
    model.save("m.sbnc")
    answer = cli(
        "query m.sbnc job --given age=37 --given owner=TRUE --given class=top --given debt= --json"
    ).json
    evidence = model.to_evidence({"age": 37, "owner": True}) | {"class": "top"}
    assert answer["variable"] == "job"
    assert answer["given"] == evidence | {"owner": "true"}
    assert answer["probabilities"] == near(ask(model.to_pgmpy(), "job", evidence))


def test_the_table(cli):
    rows = [({"sky": "sun"}, "go"), ({"sky": "sun"}, "go"), ({"sky": "rain\x1b[2J"}, "stay")]
    learn(sb.NaiveBayesClassifier(), rows).save("m.sbnc")
    result = cli("query m.sbnc sky --given plan=go --target plan")
    assert "Few learned rows agree with this (2)" in result.err
    assert [line.split() for line in result.out.splitlines()] == [
        ["given", "plan", "=", "go"],
        ["sky", "probability", "95%", "interval", "rows"],
        ["sun", "0.7500", "0.342", "to", "1.000", "2"],
        [r"rain\x1b[2J", "0.2500", "0.000", "to", "0.658", "0"],
    ]


def test_values_are_read_as_the_learned_file_had_them(cli):
    lines = [["code", "zone", "a=b", "day", "paid"]]
    lines += [[f"00{i % 3}", i % 4, f"x={i % 2}", f"2024-03-{1 + i % 28:02}", i % 5 // 3] for i in range(90)]
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file).writerows(lines)
    assert cli("learn rows.csv --target paid --nominal zone --model kdb --out m.sbnc").status == 0
    answer = cli(
        "query m.sbnc paid --given code=002 --given zone=3.0 --given a=b=x=1 --given day=2024-03-09 --json"
    )
    x = {"code": "002", "zone": 3, "a=b": "x=1", "day": datetime(2024, 3, 9, tzinfo=UTC).timestamp()}
    expected = sb.load("m.sbnc").predict_proba_one(x)
    assert answer.json["probabilities"] == near({"0": expected[0], "1": expected[1]})
    assert cli("query m.sbnc zone --given paid=1 --json").json["given"] == {"paid": "1"}


def test_the_adaptive_model_answers_itself_unless_its_plain_network_is_asked(cli):
    model, x = trained("adaptive"), stream(1)[0][0]
    model.save("m.sbnc")
    given = [f"--given={name}={value}" for name, value in x.items()]
    own = cli("query m.sbnc class --json", *given)
    assert own.json["probabilities"] == near(model.predict_proba_one(x))
    plain = ask(model.to_pgmpy(plain=True), "class", model.to_evidence(x, plain=True))
    assert cli("query m.sbnc class --json --plain", *given).json["probabilities"] == near(plain)
    cooks = cli("query m.sbnc class --given job=cook --json").json
    assert cooks["rows"] == sum(cooks["counts"].values()) == sum(x["job"] == "cook" for x, _ in stream(400))
    assert all(low < cooks["probabilities"][y] < high for y, (low, high) in cooks["intervals"].items())


@pytest.mark.slow
def test_a_wide_model_does_not_underflow(cli):
    model, x = trained_wide("nb"), wide_rows(1, seed=1)[0][0]
    model.save("m.sbnc")
    answer = cli("query m.sbnc class --json", *(f"--given={name}={value}" for name, value in x.items()))
    assert answer.json["probabilities"] == near(model.predict_proba_one(x))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clas", "did you mean 'class'?"),
        ("class --given aeg=37", "did you mean 'age'?"),
        ("class --given job=Cook", "did you mean 'cook'?"),
        ("age --given class=lwo", "did you mean 'low'?"),
        ("class --given age=old", "'age' is a number, and 'old' is not"),
        ("class --given owner=maybe", "'owner' is true or false, and 'maybe' is neither"),
        (f"class --given age={'9' * 400}", "'age'"),
        ("class --given age", "NAME=VALUE"),
        ("class --given age=1 --given age=2", "'age' twice"),
        ("age --given age=1", "both asked about and given"),
    ],
)
def test_a_slip_is_one_line(cli, arguments, message):
    trained("kdb").save("m.sbnc")
    result = cli(f"query m.sbnc {arguments}")
    assert message in result.error
    assert result.out == ""


def test_sets_ranges_and_several_variables(cli):
    model = trained("kdb")
    model.save("m.sbnc")
    jobs = sorted({x["job"] for x, _ in stream(400)})[:2]
    given = f"--given age=30..45 --given job={','.join(jobs)} --given debt=..0.5"
    expected = query(model, ["class", "owner"], {"age": (30, 45), "job": jobs, "debt": (None, 0.5)})
    answer = cli(f"query m.sbnc class owner {given} --json").json
    assert (answer["variable"], answer["rows"]) == (["class", "owner"], expected.rows)
    assert answer["probabilities"]["top"]["true"] == expected["top", True]
    lines = cli(f"query m.sbnc class owner {given}").out.splitlines()
    assert lines[0] == f"given age = [30, 45], job = {' or '.join(jobs)}, debt = [-inf, 0.5]"
    assert lines[1].split()[:3] == ["class", "owner", "probability"]


def test_a_comma_may_belong_to_a_value_and_dates_make_a_range(cli):
    lines = [["town", "day", "paid"]]
    lines += [[["Rome, NY", "Rome", "NY"][i % 3], f"2024-03-{1 + i % 30:02}", i % 2] for i in range(90)]
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file).writerows(lines)
    assert cli("learn rows.csv --target paid --model nb --out m.sbnc").status == 0
    for given, n_rows in [("town=Rome, NY", 30), ("town=Rome,NY", 60), ("day=2024-03-02..2024-03-05", 12)]:
        assert cli("query m.sbnc paid --json --given", given).json["rows"] == n_rows


def test_an_answer_that_its_rows_belie_is_told(cli):
    rows = [({"a": i % 2, "b": i % 2}, (i % 2 == 1) == (i % 10 < 8)) for i in range(1000)]
    learn(sb.NaiveBayesClassifier(), rows).save("m.sbnc")
    assert "outside the interval" in cli("query m.sbnc class --given a=1 --given b=1").err
