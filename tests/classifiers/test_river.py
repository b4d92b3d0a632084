"""The classifiers inside River's own machinery."""

import math
import re

import pandas as pd
import pytest
from river import compose, datasets, ensemble, evaluate, metrics, preprocessing

import streambnc as sb
from tests.streams import as_frame, build, by_rows, every_classifier, unruly_stream


@pytest.mark.parametrize(
    "model",
    [
        sb.TANClassifier(),
        compose.Discard("is_popular") | preprocessing.MinMaxScaler() | sb.KDBClassifier(),
        ensemble.BaggingClassifier(sb.KDBClassifier(), n_models=2, seed=0),
        ensemble.AdaBoostClassifier(sb.NaiveBayesClassifier(), n_models=2, seed=0),
        ensemble.VotingClassifier(
            [sb.AnDEClassifier(), sb.TANClassifier(), sb.AdaptiveKDBClassifier(seed=0)]
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_progressive_validation(model):
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy(), delay=5).get() > 0.85
    )


def test_a_pipeline_passes_on_batches_and_weights():
    pipeline = compose.Select("a") | sb.NaiveBayesClassifier()
    X = pd.DataFrame({"a": ["x", "x"], "b": [1, 2]}, index=[7, 9])
    pipeline.learn_many(X, pd.Series(["p", "q"]), w=pd.Series([1, 5]))
    pipeline.learn_one({"a": "x"}, "p", w=2)
    assert pipeline.predict_proba_many(X).loc[9].to_dict() == pytest.approx({"p": 0.4, "q": 0.6})


@every_classifier
def test_debug_one_shows_the_reasons_and_their_total(kind):
    rows, labels = unruly_stream(600)
    model = build(kind)
    model.learn_many(as_frame(rows), labels)
    for row in rows[-5:]:
        first, second = sorted(model.predict_proba_one(row).values(), reverse=True)[:2]
        *shares, total = map(
            float, re.findall(r"^\S.* ([+-]\d+\.\d{3})\b(?: +\d+%)?$", model.debug_one(row), re.MULTILINE)
        )
        assert total == pytest.approx(math.log(first / second), abs=1e-3)
        why = model.explain_one(row)
        assert shares == pytest.approx([*(reason.log_odds for reason in why.reasons), why.base], abs=1e-3)


def test_debug_one_puts_the_deciding_feature_first_and_escapes_its_name():
    rows = [{"\x1b[2Jclue": i % 2, "noise": i % 3} for i in range(60)]
    text = by_rows(sb.NaiveBayesClassifier(), rows, [i % 2 for i in range(60)]).debug_one(rows[0])
    assert text.splitlines()[3].startswith(r"'\x1b[2Jclue'")
