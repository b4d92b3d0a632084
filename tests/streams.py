"""Small seeded streams, and ways to feed and compare models."""

import random

import pandas as pd
import pytest

import streambnc as sb
from streambnc.inspection.summary import state_names

CLASSIFIERS = [getattr(sb, name) for name in sb.__all__ if name.endswith("Classifier")]
every_classifier = pytest.mark.parametrize("kind", CLASSIFIERS, ids=lambda kind: kind.__name__)


def build(kind, **parameters):
    return kind(**({"seed": 7} if "seed" in kind()._get_params() else {}) | parameters)


def nominal_stream(n_rows, seed=0, missing=0.0, n_features=5):
    """Each feature often copies the one before it or the label, so there is structure to find."""
    rng, rows, labels = random.Random(seed), [], []
    for _ in range(n_rows):
        label = rng.choices([0, 1, 2], [5, 3, 2])[0]
        row, previous = {}, rng.randrange(3)
        for i in range(n_features):
            previous = rng.choices(
                [previous, (previous + label) % 3, label, rng.randrange(2 + i)], [2, 2 + i, 1, 3]
            )[0]
            if rng.random() >= missing:
                row[f"f{i}"] = f"v{previous}"
        rows.append(row)
        labels.append("abc"[label])
    return rows, labels


def unruly_stream(n_rows, seed=0):
    """Gaps, a sorted number, a mixed column, many categories, and a feature and a class that come late."""
    rng, rows, labels = random.Random(seed), [], []
    for i in range(n_rows):
        label = rng.choice("ab" if i < n_rows // 2 else "ab0")
        row = {
            "price": round(rng.gauss("ab0".index(label), 1), 3),
            "clock": i,
            "grade": rng.randrange(4) + (label == "a") * rng.randrange(7),
            "town": f"t{int(rng.expovariate(0.1))}",
            "mixed": rng.choice([1, 2.5, "1", "n/a", label]),
        }
        if i > n_rows // 3:
            row["late"] = rng.random() < (0.8 if label == "b" else 0.3)
        rows.append({name: value for name, value in row.items() if rng.random() > 0.08})
        labels.append(label)
    return rows, labels


def first_states(model):
    """The first feature's, with the rare ones that a summary hides."""
    schema = model._engine.current().schema
    return state_names(schema, schema.features[0].main)


def by_rows(model, rows, labels, weights=None):
    for i, (row, label) in enumerate(zip(rows, labels, strict=True)):
        model.learn_one(row, label, 1.0 if weights is None else weights[i])
    return model


def by_chunks(model, rows, labels, size):
    for start in range(0, len(rows), size):
        model.learn_many(as_frame(rows[start : start + size]), pd.Series(labels[start : start + size]))
    return model


def as_frame(rows):
    return pd.DataFrame(rows, index=range(len(rows)))


def assert_same_model(a, b, rows, tolerance=1e-9):
    assert (a.n_rows, a.classes) == (b.n_rows, b.classes)
    assert [member.structure for member in a.members] == [member.structure for member in b.members]
    for row in rows:
        assert a.predict_proba_one(row) == pytest.approx(b.predict_proba_one(row), abs=tolerance)
