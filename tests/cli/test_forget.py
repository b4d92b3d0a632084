"""`streambnc forget`. test_privacy.py has the search of every file after a whole job."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc import protocol
from streambnc_connectors.forgetting import forget
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.pipeline.stamps import Stamp
from streambnc_connectors.run import Checkpoints
from tests.cli.running import json_lines, write_csv
from tests.cli.test_privacy import JOIN, STORE, people, traces, unpacked, write_join

FROZEN = Path(__file__).parents[1] / "storage"
pytestmark = pytest.mark.filterwarnings("ignore:.*looks like an id")
LEARN = "learn rows --target left --out m.sbnc --model nb --resume --rejects kept/bad.jsonl --ignore id"


def learned(model, rows):
    frame = pd.DataFrame(rows)
    model.learn_many(frame.drop(columns="left"), frame["left"])
    return model


def class_weight(path):
    state = protocol.engine_of(sb.load(path)).snapshot()
    return state.pairs.store.cells(state.schema.names.index("team"), state.n_rows)[1].sum()


def visits(n_rows):
    draw = np.random.default_rng(0)
    for i in range(n_rows):
        user = int(draw.integers(70300, 70320))
        yield {
            "user_id": user,
            "team": "abc"[i % 3],
            "size": 7.25 if user == 70301 else i % 4,
            "note": f"seen {'often' if i % 2 else 'once'}" + " by Ada Quill" * (user == 70301),
            "left": draw.random() < (0.9 if user == 70301 else 0.3),
        }


@pytest.mark.parametrize("where", ["user_id=70301.0", "USER_ID=70301", "size=7.250", "note=quill, Ada"])
def test_the_model_is_then_one_that_never_met_them(cli, where):
    rows = list(visits(300))
    others = [row for row in rows if row["user_id"] != 70301]
    learned(sb.NaiveBayesClassifier(text_attributes=["note"]), rows).save("m.sbnc")
    removed = cli("forget m.sbnc --json --where", where).json["removed"]
    assert removed == {"m.sbnc": {"rows": len(rows) - len(others), "values": 5}}
    asked = pd.DataFrame(rows).drop(columns="left")
    expected = learned(sb.NaiveBayesClassifier(text_attributes=["note"]), others).predict_proba_many(asked)
    np.testing.assert_allclose(sb.load("m.sbnc").predict_proba_many(asked), expected)
    assert not any(each in unpacked(Path("m.sbnc.private")) for each in (b"70301", b"7.25", b"quill"))
    assert "found nowhere" in cli("forget m.sbnc --where", where).out


@pytest.mark.parametrize(
    ("model", "replay"),
    [
        (sb.AdaptiveKDBClassifier(seed=0), True),
        (sb.AdaptiveKDBClassifier(seed=0, replay_size=0.001), True),
        (sb.KDBClassifier(half_life=200, missing="informative"), False),
        (sb.TANClassifier(window=200), True),
    ],
    ids=["adaptive", "past the buffer", "hashed", "window"],
)
def test_their_value_is_as_one_never_seen_and_learning_goes_on(cli, model, replay):
    rows = [{k: v for k, v in row.items() if k != "note"} for row in visits(1500 if replay else 300)]
    learned(model, rows).save("m.sbnc", replay=replay)
    theirs, new = ({"user_id": user, "team": "a", "size": 1} for user in (70301, 99999))
    assert model.predict_proba_one(theirs) != model.predict_proba_one(new)
    assert "m.sbnc" in forget("m.sbnc", "user_id", "70301").removed
    model = sb.load("m.sbnc")
    assert model.predict_proba_one(theirs) == model.predict_proba_one(new)
    assert Path("m.sbnc.private").exists() == replay
    learned(model, [row for row in rows[:200] if row["user_id"] != 70301]).restructure()
    assert model.predict_proba_one(theirs) == model.predict_proba_one(new)


@pytest.mark.parametrize("step", [1, 10])
def test_a_number_that_acts_as_a_code_loses_its_cells(cli, step):
    """Also the counts of rows that the model no longer holds."""
    users = np.random.default_rng(0).integers(100, 200, 2500)
    rows = [{"holder": user * step, "left": user % 2 == 0} for user in users.tolist()]
    learned(sb.AdaptiveKDBClassifier(seed=0), rows).save("m.sbnc", replay=False)

    def chances():
        return [sb.load("m.sbnc").predict_proba_one({"holder": user * step})[True] for user in (120, 122)]

    assert min(chances()) > 0.9
    assert "removed 1 value" in cli(f"forget m.sbnc --where holder={120 * step}").out
    theirs, anothers = chances()
    assert theirs < 0.75 and anothers > 0.9
    assert "found nowhere" in cli(f"forget m.sbnc --where holder={120 * step}").out


@pytest.mark.filterwarnings("ignore:the model reached max_size")
def test_a_column_that_had_no_room_for_them_is_told_of(cli):
    rows = [{name: row[name] for name in ("email", "salary", "bonus", "left")} for row in people(400)]
    learned(sb.NaiveBayesClassifier(max_size=0.05), rows).save("m.sbnc")
    assert "no room for every value of email" in cli(f"forget m.sbnc --where email={rows[-1]['email']}").out
    assert traces(rows[-1:], but=())
    assert "no room" not in cli(f"forget m.sbnc --where salary={rows[-1]['salary']}").out
    assert not traces(rows[-1:], but=())


def test_mistakes_are_named_and_change_nothing(cli):
    learned(sb.NaiveBayesClassifier(), list(people(20))).save("m.sbnc")
    before = Path("m.sbnc").read_bytes()
    assert "did you mean 'email'" in cli("forget m.sbnc --where emial=a").error
    assert "COLUMN=VALUE" in cli("forget m.sbnc --where email").error
    assert "counts as missing" in cli("forget m.sbnc --where salary=NA").error
    assert "no model" in cli("forget n.sbnc --where email=a").error
    assert "found nowhere" in cli("forget m.sbnc --where email=a@b.org").out
    with Checkpoints("m.sbnc", resume=True):
        assert "stop it" in cli("forget m.sbnc --where team=sales").error
    Path("m.sbnc.private").write_bytes(b"another model's")
    assert "m.sbnc.private is unreadable" in cli("forget m.sbnc --where team=sales").error
    assert Path("m.sbnc").read_bytes() == before


@pytest.mark.slow
def test_neither_resuming_nor_a_rollback_brings_them_back(cli):
    rows = list(people(120))
    person = rows[5]
    rows[45] = rows[85] = person
    for folder in ("rows", "kept"):
        os.mkdir(folder)
    for i in range(3):
        write_csv(f"rows/{i}.csv", rows[40 * i : 40 * i + 40])
        with open(f"rows/{i}.csv", "a") as file:
            file.write(f"x,{person['email'].upper()},,,,,,extra\nanother,,,,,,,extra\n")
        assert cli(LEARN, "--bias-variance").status == 0
    inputs = list(Path("rows").iterdir())
    shutil.copy("m.sbnc.private", "m.sbnc.versions/9.sbnc.private")  # as a kill leaves them
    shutil.copy("m.sbnc.private", ".m.sbnc.private.next.0123abcd.partial")
    before = Stamp.of(sb.load("m.sbnc"), Path("m.sbnc"))
    removed = cli(f"forget m.sbnc --json --where email={person['email']}").json["removed"]
    after = Stamp.of(sb.load("m.sbnc"), Path("m.sbnc"))
    assert after.number == before.number > 0 and after.checksum != before.checksum
    assert removed[os.path.abspath("kept/bad.jsonl")] == {"rows": 3} and "m.sbnc.replicas" in removed
    for command in (LEARN, "rollback m.sbnc 1", LEARN):
        assert cli(command).status == 0
        assert not traces([person], but=inputs) and "ZQ" not in Path("kept/bad.jsonl").read_text()
    assert class_weight("m.sbnc") == 117
    assert sum("another" in line.get("text", "") for line in json_lines("kept/bad.jsonl")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("n_writes", [0, 2, 4, 6, 99])
def test_by_the_key_of_a_join_and_after_a_kill(cli, monkeypatch, n_writes):
    rows = list(people(101))
    write_join(rows)
    inputs, person = list(Path().iterdir()), rows[100]
    assert cli(join := f"{JOIN} --model nb --predictions p.csv --resume --json").status == 0
    replace, writes = os.replace, iter(range(n_writes))

    def dying(*paths):
        if next(writes, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", dying)
        cli("forget m.sbnc --where id=e100")
    assert class_weight("m.sbnc") in (100, 101)
    assert cli("forget m.sbnc --where id=e100").status == 0
    assert cli(join).json["join"]["waiting"] == 0 and class_weight("m.sbnc") == 100
    assert not traces([person], but=inputs)
    assert not [path for path in Path().rglob("[mp].*") if path.is_file() and b"e100" in unpacked(path)]


def test_a_join_that_is_ahead_of_its_model_goes_on(cli):
    rows = list(people(60))
    keys, labels = [row.pop("id") for row in rows], [row.pop("left") for row in rows]
    person = rows[5] = rows[35] = rows[55] = rows[0]
    with Checkpoints("m.sbnc") as saving, LabelJoin(sb.NaiveBayesClassifier(), saving, timeout=None) as join:
        join.offer_events(keys[:30], rows[:30], [0] * 30)
        join.offer_labels(keys[:30], labels[:30], [0] * 30)
        join.checkpoint()
        join.offer_events(keys[30:], rows[30:], [1] * 30)
        join.offer_labels([*keys[30:50], "early"], labels[30:51], [1] * 21)
        join.commit()
        assert (sb.load("m.sbnc").n_rows, join.model.n_rows) == (30, 50)
    assert forget("m.sbnc", "email", person["email"]).removed[STORE] == {"messages": 4}
    assert forget("m.sbnc", "key", "early").removed == {STORE: {"messages": 1}}
    assert not traces([person], but=())
    with Checkpoints("m.sbnc", resume=True) as saving, LabelJoin(None, saving, timeout=None) as join:
        assert (join.figures()["waiting"], join.figures()["waiting_labels"]) == (9, 0)
        assert join.offer_labels(keys[54:56], labels[54:56], [2, 2]) == ["joined", "early"]
        join.checkpoint()
    assert class_weight("m.sbnc") == 48 and not traces([person], but=())


def test_events_that_are_still_to_be_sorted(cli, monkeypatch):
    write_join(rows := list(people(50)))
    inputs, join = list(Path().iterdir()), f"{JOIN} --model nb --checkpoint-every 1 --resume --json"
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr("streambnc_connectors.join.buffers.Sorter.load")
        cli(join)
    assert traces([rows[7]], but=inputs) == {STORE}
    assert STORE in forget("m.sbnc", "salary", f"{rows[7]['salary']:.3f}").removed
    assert cli(join).json["join"]["joined"] == 49 and not traces([rows[7]], but=inputs)


def test_rows_that_only_the_join_still_has_are_unlearned_once(cli, monkeypatch):
    rows = list(people(3000))
    keys, labels = [row.pop("id") for row in rows], [row.pop("left") for row in rows]
    with (
        Checkpoints("m.sbnc") as saving,
        LabelJoin(sb.NaiveBayesClassifier(replay_size=0.001), saving) as join,
    ):
        join.offer_events(keys, rows, [0] * 3000)
        join.offer_labels(keys, labels, [1] * 3000)
        join.checkpoint()
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr("streambnc_connectors.join.erasure.JoinErasure.remove")
        forget("m.sbnc", "key", "e1")
    assert forget("m.sbnc", "key", "e1").has_older_rows
    assert class_weight("m.sbnc") == 2999 and not traces([rows[1]], but=())


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        "format1/run/orders.sbnc",
        "format2/run/orders.sbnc",
        "format2/join/fraud.sbnc",
        "format2/spark/model.sbnc",
    ],
)
def test_the_files_of_releases(cli, run):
    shutil.copytree((FROZEN / run).parent, ".", dirs_exist_ok=True)
    model = sb.load(name := Path(run).name)
    feature = next(each for each in protocol.engine_of(model).current().schema.features if each.codes)
    value = next(iter(feature.codes))
    assert name in forget(name, feature.name, value).removed
    for path in Path().rglob("*.sbnc"):
        model = sb.load(path)
        assert model.predict_proba_one({feature.name: value}) == model.predict_proba_one(
            {feature.name: "new"}
        )
    for path in Path().rglob("*.sbnc*"):
        held = unpacked(path).replace(b"\\", b"").replace(b" ", b"") if path.is_file() else b""
        assert json.dumps({feature.name: value}, separators=",:")[1:-1].encode() not in held


def test_a_column_that_rows_are_kept_without_is_not_said_to_lack_them(cli):
    write_csv("a.csv", [{"id": i, "no": i, "at": f"2024-01-0{i}", "left": i % 2} for i in range(1, 9)])
    cli("learn a.csv --target left --ignore id,no --calendar at --model nb --no-score --out m.sbnc")
    for where in ("id=5", "at=2024-01-05"):
        result = cli(f"forget m.sbnc --where {where}")
        assert "any of theirs remain" in result.err
        assert "found nowhere" not in result.out
