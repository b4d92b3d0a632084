"""The model file alone, and with the private file beside it."""

import datetime as dt
import os
import pickle
import random
import re
import shutil
from decimal import Decimal

import pandas as pd
import pytest

import streambnc as sb
from streambnc.encoding.hidden import hidden
from streambnc.storage import private
from streambnc.storage.files import read_state

SETTINGS = {"text_attributes": ["note"], "nominal_attributes": ["shop"]}


def people(n_rows, seed=0):
    """Each comes about twice, so that a rare value says something."""
    draw, rows = random.Random(seed), []
    for i in range(n_rows):
        who = draw.randrange(n_rows // 2)
        row = {
            "name": f"zq{who}",
            "shop": 7_000_000 + who,
            "team": draw.choice("ab"),
            "bonus": 0.0 if i > 2 else 5123.45 + 1111.11 * i,
            "note": f"hello zq{i // 2}",
        }
        rows.append((row, (who % 2 == 0) != (draw.random() < 0.1)))
    return rows


def taught(model, rows):
    for x, y in rows:
        model.predict_proba_one(x)
        model.learn_one(x, y)
    return model


def alone(model, folder):
    model.save(folder / "own.sbnc")
    return sb.load(shutil.copy(folder / "own.sbnc", folder / "handed.sbnc"))


def answers(model, rows):
    rows = [x for x, _ in rows]
    rows += [x | {"bonus": 100.0 * i, "name": "new"} for i, x in enumerate(rows[:80])]
    return [model.predict_proba_one(x) for x in rows], model.predict_proba_many(pd.DataFrame(rows)).to_dict()


@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.KDBClassifier, sb.AdaptiveKDBClassifier])
def test_the_file_alone_spells_nothing_rare_and_predicts_the_same(tmp_path, kind):
    model = taught(kind(**SETTINGS), rows := people(300))
    handed = alone(model, tmp_path)
    text = repr(read_state(tmp_path / "handed.sbnc"))
    assert "'hello'" in text and not re.findall(r".{30}(?:zq\d|\b7000\d{3}\b|5123\.45|2561\.72)", text)
    assert "zq" in repr(read_state(tmp_path / "own.sbnc.private"))
    assert os.stat(tmp_path / "own.sbnc.private").st_mode & 0o777 == 0o600
    expected = answers(sb.load(tmp_path / "own.sbnc"), rows)
    assert answers(pickle.loads(pickle.dumps(handed)), rows) == answers(handed, rows) == expected
    assert answers(model, rows) == expected


def test_rare_keys_of_sparse_rows_are_hidden(tmp_path):
    rows = [({f"zq{i // 2}": 1, f"zqq{i // 2}": "on", "all": 1}, i % 4 < 2) for i in range(600)]
    model = taught(sb.NaiveBayesClassifier(missing="informative"), rows)
    handed = alone(model, tmp_path)
    words = read_state(tmp_path / "handed.sbnc")["engine"]["schema"]["words"]
    assert len(words["keys"]) > 100 and "zq" not in repr(words)
    assert "zq299" not in repr(read_state(tmp_path / "handed.sbnc"))
    assert [handed.predict_proba_one(x) for x, _ in rows] == [model.predict_proba_one(x) for x, _ in rows]


@pytest.mark.parametrize("hides", [(True, False), (False, True), (True, True), None])
def test_hidden_values_go_on_counting_as_themselves(tmp_path, hides):
    rows = [({k: v for k, v in x.items() if k != "bonus"}, y) for x, y in people(300)]
    first, second, whole = (
        taught(sb.NaiveBayesClassifier(**SETTINGS), r) for r in (rows[:150], rows[150:], rows)
    )
    if hides is None:
        joined = taught(alone(first, tmp_path), rows[150:220])
        joined.learn_many(pd.DataFrame([x for x, _ in rows[220:]]), pd.Series([y for _, y in rows[220:]]))
    else:
        first, second = (
            alone(m, tmp_path) if hide else m for m, hide in zip((first, second), hides, strict=True)
        )
        joined = first.merge(second)
    for model in (joined, alone(joined, tmp_path), sb.load(tmp_path / "own.sbnc")):
        for x, _ in rows:
            assert model.predict_proba_one(x) == pytest.approx(whole.predict_proba_one(x))


def test_a_hash_is_of_the_value_and_its_column_and_never_changes():
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    equal = [
        (2, 2.0, Decimal("2.00")),
        (noon, pd.Timestamp(noon).tz_convert("Asia/Tokyo")),
        ((1, "a"), (1.0, "a")),
    ]
    assert [len({hidden("c", value) for value in values}) for values in equal] == [1, 1, 1]
    assert (
        len({hidden(c, value) for c in "cd" for value in (-1, -2, "-1", 0.5, float("inf"), "\ud800")}) == 12
    )
    assert hidden("email", "ann@example.org") == "(hidden ted0b9a7981d8deb5259e)"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("first_kill", range(3))
@pytest.mark.parametrize("second_kill", range(3))
def test_kills_at_any_rename_leave_a_whole_pair(tmp_path, monkeypatch, first_kill, second_kill):
    path, rows, model, replace = tmp_path / "m.sbnc", people(90), sb.NaiveBayesClassifier(), os.replace
    taught(model, rows[:30]).save(path)
    for n_renames, more in ((first_kill, rows[30:60]), (second_kill, rows[60:])):
        left = iter(range(n_renames))

        def dying(*paths, left=left, patch=monkeypatch):
            if next(left, None) is None:
                patch.setattr(private, "settle", lambda path: None)  # the dead tidy nothing up
                raise Killed
            replace(*paths)

        monkeypatch.setattr(os, "replace", dying)
        with pytest.raises(Killed):
            taught(model, more).save(path)
        monkeypatch.undo()
        loaded = sb.load(path)
        assert len(loaded._engine.current().history.replay) == loaded.n_rows
    model.save(path)
    assert sorted(os.listdir(tmp_path)) == ["m.sbnc", "m.sbnc.private"]


def test_another_models_private_file_is_passed_over_and_a_damaged_one_refused(tmp_path):
    for seed in (0, 1):
        taught(sb.NaiveBayesClassifier(), people(40, seed)).save(tmp_path / f"{seed}.sbnc")
    shutil.copy(own := tmp_path / "0.sbnc.private", tmp_path / "1.sbnc.private")
    assert len(sb.load(tmp_path / "1.sbnc")._engine.current().history.replay) == 0
    own.write_bytes(own.read_bytes()[:50] + own.read_bytes()[51:])
    with pytest.raises(sb.ModelFileError, match=r"0\.sbnc\.private is damaged"):
        sb.load(tmp_path / "0.sbnc")
    sb.load(tmp_path / "1.sbnc").save(tmp_path / "0.sbnc", replay=False)
    assert not own.exists()
