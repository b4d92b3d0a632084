from pathlib import Path

import streambnc as sb
from tests.cli.running import learned, weather, write_csv


def test_json_holds_what_was_learned_and_from_what(cli):
    write_csv("train.csv", weather(600))
    run = cli("learn train.csv --target play --model kdb --set k=1 --out m.sbnc --json").json
    facts = cli("inspect m.sbnc --json").json
    assert (facts["model"], facts["settings"]["k"], facts["rows"]) == ("kdb", 1, 600)
    assert sum(each["weight"] for each in facts["classes"]) == 600
    assert {f["name"]: f["type"] for f in facts["features"]} == {
        "sky": "text",
        "wind": "text",
        "day": "text",
        "heat": "number",
    }
    structure = sb.load("m.sbnc").structure
    assert facts["networks"][0]["parents"] == {child: list(parents) for child, parents in structure.items()}
    assert (facts["run"]["target"], facts["run"]["accuracy"]) == ("play", run["accuracy"])
    assert "KDBClassifier(k=1)" in cli("inspect m.sbnc").out


def test_an_ensemble_saved_from_python(cli):
    learned(sb.AnDEClassifier(), weather(300)).save("m.sbnc")
    assert cli("inspect m.sbnc --json").json["run"] is None
    shown = cli("inspect m.sbnc --member 1 --top 2").out
    assert "parents in network 1" in shown
    assert "and 2 less informative features" in shown
    assert "--member must be below 4" in cli("inspect m.sbnc --member 4").error


def test_a_model_that_has_learned_nothing(cli):
    sb.TANClassifier().save("m.sbnc")
    assert "0 learned" in cli("inspect m.sbnc").out
    assert "has learned no rows" in cli("predict m.sbnc -").error


def test_names_from_the_data_stay_text(cli):
    model = sb.NaiveBayesClassifier()
    model.learn_one({"[bold]a[/b] :smile:": 1, "\x1b]0;title\x07": 2}, "[red]\x1b[2J")
    model.save("m.sbnc")
    shown = cli("inspect m.sbnc").out
    assert all(text in shown for text in ("[bold]a[/b] :smile:", r"\x1b]0;title\x07", r"[red]\x1b[2J"))
    assert "\x1b" not in shown + cli("inspect m.sbnc --json").out


def test_a_damaged_file(cli):
    learned(sb.NaiveBayesClassifier(), weather(50)).save("m.sbnc")
    Path("m.sbnc").write_bytes(Path("m.sbnc").read_bytes()[:-9])
    assert "m.sbnc" in cli("inspect m.sbnc").error


def test_an_id_is_last_and_named_and_the_model_is_drawn(cli):
    write_csv("train.csv", [{"ticket": f"t{i * 7 % 311}", **row} for i, row in enumerate(weather(600))])
    cli("learn train.csv --target play --out m.sbnc")
    result = cli("inspect m.sbnc --draw m.svg")
    last = cli("inspect m.sbnc --json").json["features"][-1]
    assert (last["name"], last["is_id"]) == ("ticket", True)
    assert "say nothing of new rows: ticket" in result.err
    assert "What carries the decisions" in Path("m.svg").read_text()
    assert ".png, .svg, .pdf" in cli("inspect m.sbnc --draw m.sbnc").error
