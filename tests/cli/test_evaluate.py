from pathlib import Path

import pyarrow as pa
import pytest
from river import tree

import streambnc as sb
from streambnc.evaluation import Tracker, bias_variance
from tests.cli.running import json_lines, weather, write_csv
from tests.evaluation.streams import flatten
from tests.report.pages import Page

ROWS = weather(400)
TABLE = pa.Table.from_pylist(ROWS)
X, Y = TABLE.drop_columns("play"), TABLE["play"]


@pytest.fixture
def evaluate(cli):
    write_csv("weather.csv", ROWS)
    return lambda flags: cli(f"evaluate weather.csv --target play --no-diagnosis {flags}")


def test_each_model_gets_the_figures_of_its_own_tracker(evaluate):
    flags = "--window 50 --delay 20 --replicas 3 --seed 4 --positive no --definition by_row --json"
    result = evaluate(f"--model nb --model kdb:k=1 --model ht {flags}").json
    assert (result["rows"], result["rejected"], result["delay"]) == (400, 0, 20)
    models = {
        "nb": sb.NaiveBayesClassifier(),
        "kdb:k=1": sb.KDBClassifier(k=1),
        "ht": tree.HoeffdingTreeClassifier(nominal_attributes=["sky", "wind", "day"]),
    }
    assert list(result["models"]) == list(models)
    for name, model in models.items():
        tracker = Tracker(model, 50, True, 20, n_replicas=3, seed=4, positive="no", definition="by_row")
        tracker.update_many(X, Y)
        assert flatten(result["models"][name]) == pytest.approx(flatten(tracker.summary()))


@pytest.mark.parametrize("names", ["--model nb tan", "--model nb,tan", "--model nb --model tan --model nb"])
def test_models_can_be_listed_in_three_ways(evaluate, names):
    figures = evaluate(f"{names} --replicas 0 --json").json["models"]
    assert list(figures) == ["nb", "tan"]
    assert "bias_variance" not in figures["nb"]


def test_a_shared_setting_goes_to_the_models_that_have_it(evaluate):
    figures = evaluate("--model nb kdb kdb:k=2 --set k=0 --replicas 0 --json").json["models"]
    assert figures["nb"]["log_loss"] == pytest.approx(figures["kdb"]["log_loss"])
    assert figures["kdb:k=2"]["accuracy"] > figures["nb"]["accuracy"] + 0.05


def test_the_tables_show_the_figures_the_baselines_and_the_classes(evaluate):
    flags = "--model kdb --window 100 --replicas 2"
    figures = evaluate(f"{flags} --json").json["models"]["kdb"]
    lines = [line.split() for line in evaluate(flags).out.splitlines()]
    overall, rolling = (line for line in lines if line[:1] == ["kdb"])
    assert overall[1:3] == [f"{figures['accuracy']:.2%}", f"{figures['log_loss']:.4f}"]
    assert rolling[-2:] == [
        f"{figures['rolling']['bias_variance'][part]:.2%}" for part in ("bias", "variance")
    ]
    of_last_label = [f"{figures['last_label_accuracy']:.2%}", f"{figures['last_label_log_loss']:.4f}"]
    assert ["last", "label", *of_last_label] in lines
    yes = figures["classes"][1]
    assert ["yes", str(yes["rows"]), f"{yes['precision']:.2%}", f"{yes['recall']:.2%}"] in lines


@pytest.mark.slow
def test_cross_validation_covers_all_the_files(cli):
    write_csv("a.csv", ROWS[:150])
    write_csv("b.csv", ROWS[150:])
    command = "evaluate a.csv b.csv --target play --model ande --cv --repeats 2 --folds 4"
    expected = bias_variance(sb.AnDEClassifier(), X, Y, repeats=2, folds=4, seed=0)
    assert cli(f"{command} --json").json["models"] == {
        "ande": {"accuracy": 1 - expected.error, **expected.to_dict()}
    }
    assert "ande, mean of 4 members" in cli(f"{command} --replicas 0 --report r.html").out
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert {"Cross-validation", "Members and ensemble"} <= set(page.texts("h3"))
    assert f"{expected.variance:.2%}" in page.texts("td")


@pytest.mark.slow
def test_a_report_is_written_without_disturbing_the_json(evaluate):
    result = evaluate("--model nb tan --replicas 2 --report r.html --json").json
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert (page.texts("h1"), page.texts("h2")) == (["weather.csv"], ["nb", "tan"])
    assert f"{result['models']['tan']['accuracy']:.2%}" in page.texts("td")


def test_thresholds_are_those_of_the_tracker_in_each_form(evaluate):
    flags = "--model kdb --replicas 0 --miss-cost 5 --precision 0.99 --recall 0.8"
    tracker = Tracker(sb.KDBClassifier())
    tracker.update_many(X, Y)
    curve, result = tracker.thresholds(), evaluate(f"{flags} --json").json
    assert result["thresholds"]["kdb"] == {
        "positive": "yes",
        "rows": 399,
        "table": [point.to_dict() for point in curve.table()],
        "miss_cost": curve.cheapest(miss=5).to_dict(),
        "precision": None,
        "recall": curve.for_recall(0.8).to_dict(),
    }
    assert "diagnosis" not in result
    (line,) = (
        line for line in evaluate(f"{flags} --report r.html").out.splitlines() if "miss cost 5" in line
    )
    assert float(line.split()[0]) == pytest.approx(curve.cheapest(miss=5).threshold, rel=0.01)
    assert {"miss cost 5", "precision 0.99"} <= set(
        Page(Path("r.html").read_text(encoding="utf-8")).texts("td")
    )
    assert "need two classes" in evaluate("--model nb --replicas 0 --target sky --thresholds").err


@pytest.mark.slow
def test_the_loss_of_the_probabilities_is_split(evaluate):
    expected = bias_variance(sb.AnDEClassifier(), X, Y, repeats=2, seed=0, loss="brier")
    result = evaluate("--model ande --cv --repeats 2 --loss brier --json").json
    assert result["models"]["ande"] == expected.to_dict()
    flags = "--model ande --replicas 2"
    usual = evaluate(f"{flags} --json").json["models"]["ande"]["log_bias_variance"]
    lines = [line.split() for line in evaluate(f"{flags} --loss log --report r.html").out.splitlines()]
    (variances,) = (line[2:] for line in lines if line[:2] == ["its", "variance"])
    assert variances[0] == f"{usual['variance']:.4f}" != variances[1]
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert {"Log loss, bias and variance over time", "Members and ensemble"} <= set(page.texts("h3"))


@pytest.mark.slow
def test_the_flags_of_a_diagnosis_can_be_pasted(cli):
    name = "<b>paid 'out'"
    write_csv("a.csv", [row | {name: row["play"] == "yes"} for row in weather(600)])
    command = "evaluate a.csv --target play --replicas 0"
    out = cli(f"{command} --model nb tan --report r.html").out
    assert out.count("A column may leak the label (nb, tan)") == 1
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert (page.texts("strong"), page.texts("b")) == (["nb, tan: A column may leak the label."], [])
    command += out.splitlines()[-1]
    before = cli(f"{command} --model nb --json").json
    (finding,) = before["diagnosis"]["nb"]
    assert finding["kind"] == "too_simple"
    (after,) = cli(f"{command} {finding['flags']} --no-diagnosis --json").json["models"].values()
    assert after["log_loss"] < 0.9 * before["models"]["nb"]["log_loss"]


@pytest.mark.slow
def test_bad_rows_are_counted_and_no_model_learns_them(cli):
    rows = [row | {"w": 1} for row in ROWS]
    rows[5]["w"], rows[9]["play"] = -1, ""
    write_csv("a.csv", rows)
    result = cli("evaluate a.csv --target play --weight w --model nb tan --rejects bad.jsonl --json").json
    assert (result["rows"], result["rejected"], result["unlabelled"]) == (398, 2, 0)
    assert [(each["rows"], each["unpredicted"]) for each in result["models"].values()] == [(397, 1)] * 2
    assert len(json_lines("bad.jsonl")) == 2


def test_an_unknown_positive_class_falls_back_with_a_warning(evaluate):
    result = evaluate("--model nb --replicas 0 --positive maybe --json")
    assert result.json["models"]["nb"]["positive"] == "yes"
    assert "--positive maybe is none of the labels" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model adaptiv", "did you mean 'adaptive'"),
        ("--model kdb:kk=3", "no setting 'kk'"),
        ("--model nb tan --set k=3", "none of the models has the setting 'k'"),
        ("--model ht:k=3", "bad setting for the model ht"),
        ("--precision 90", "between 0 and 1, such as 0.9"),
        ("--miss-cost nan", "a number above 0"),
        ("--cv --thresholds", "cannot be had with --cv"),
        ("--replicas 1", "2 or more"),
        ("--cv --delay 5", "--cv cannot be used with --delay"),
        ("--model nb --cv --folds 500", "500 folds need at least 500 rows"),
        ("--report weather.csv", "also an input"),
        ("--report nowhere/r.html", "does not exist"),
    ],
)
def test_a_mistake_gets_one_line(evaluate, flags, message):
    result = evaluate(flags)
    assert message in result.error
    assert result.out == ""


def test_two_stray_labels_leave_the_pr_area(cli):
    write_csv("clean.csv", rows := weather(1500))
    clean = cli("learn clean.csv --target play --model nb --delay 0 --json --out clean.sbnc").json["rolling"]
    rows[300]["play"], rows[1400]["play"] = "Yes", "reversed"
    write_csv("strays.csv", rows)
    command = "strays.csv --target play --model nb --json"
    learned = cli(f"learn {command} --delay 0 --out m.sbnc").json["rolling"]
    evaluated = cli(f"evaluate {command} --replicas 0 --no-diagnosis --miss-cost 3 --positive yes")
    assert "--positive" not in evaluated.err
    assert learned["positive"] == evaluated.json["thresholds"]["nb"]["positive"] == "yes"
    assert learned["pr_auc"] == pytest.approx(evaluated.json["models"]["nb"]["rolling"]["pr_auc"])
    assert learned["pr_auc"] == pytest.approx(clean["pr_auc"], abs=0.01)
