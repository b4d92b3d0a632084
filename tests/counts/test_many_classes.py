"""With many classes, a sparse table keeps for each cell only those that it has had."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streambnc as sb
from streambnc._kernels.records import HASHED, LISTED
from streambnc.counts import store
from tests.distributed.test_shards import assert_same, learn_here, learn_stream
from tests.reference import Counts
from tests.streams import assert_same_model, build, by_chunks, by_rows


def stream(n_rows, n_classes=100, n_values=40, seed=0):
    """Classes go on arriving, and a value is sometimes missing."""
    random = np.random.default_rng(seed)
    values = random.integers(n_values, size=(n_rows, 3))
    values[:, 1:] = (values[:, :1] + values[:, 1:] % 3) % n_values
    labels = (values[:, 0] + 7 * values[:, 1] + random.integers(3, size=n_rows)) % n_classes
    rows = [
        {name: f"v{value}" for name, value in zip("abc", row, strict=True) if random.random() > 0.03}
        for row in values.tolist()
    ]
    return rows, np.minimum(labels, 10 + np.arange(n_rows) // 4).tolist()


ROWS, LABELS = stream(1200)
PROBES = [*ROWS[::100], {"a": "v1", "b": "v20", "c": "v30"}, {"c": "v3"}]


def forms(model):
    return set(model._engine.state.store.tables.layout["form"].tolist())


@pytest.mark.parametrize("smoothing", ["laplace", "backoff"])
def test_the_posterior_is_the_slow_implementations(smoothing):
    model, counts = by_chunks(sb.KDBClassifier(smoothing=smoothing), ROWS, LABELS, 500), Counts(ROWS, LABELS)
    assert LISTED in forms(model)
    for row in PROBES:
        joint = counts.joint(row, model.structure, smoothing)
        total = sum(joint.values())
        assert model.predict_proba_one(row) == pytest.approx({y: p / total for y, p in joint.items()})


@pytest.mark.parametrize(
    ("kind", "forgetting"),
    [
        *itertools.product(
            [sb.KDBClassifier, sb.AnDEClassifier, sb.AdaptiveKDBClassifier],
            [{}, {"half_life": 300}, {"window": 400}],
        ),
        (sb.AnDEClassifier, {"half_life": 1.5}),  # which passes the end of an epoch
    ],
)
def test_lists_give_what_whole_rows_give_however_the_stream_is_cut(kind, forgetting, monkeypatch):
    # So few rows might not earn the adaptive model a table that is large enough for lists.
    options = forgetting | ({"required_edges": [("a", "b")]} if kind is sb.AdaptiveKDBClassifier else {})
    model = by_chunks(build(kind, **options), ROWS[:700], LABELS[:700], 333)
    model = by_rows(pickle.loads(pickle.dumps(model)), ROWS[700:], LABELS[700:])
    assert LISTED in forms(model)
    monkeypatch.setattr(store, "MANY_CLASSES", 10**6)
    whole = by_chunks(build(kind, **options), ROWS, LABELS, 1200)
    assert LISTED not in forms(whole)
    assert_same_model(model, whole, PROBES, 1e-5 if kind is sb.AdaptiveKDBClassifier else 1e-9)


def test_a_model_saved_with_whole_rows_goes_on_with_lists(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(store, "MANY_CLASSES", 10**6)
        saved = pickle.dumps(by_chunks(sb.KDBClassifier(), ROWS[:250], LABELS[:250], 250))
    model = pickle.loads(saved)
    assert HASHED in forms(model)
    assert LISTED in forms(by_rows(model, ROWS[250:], LABELS[250:]))
    assert_same_model(model, by_chunks(sb.KDBClassifier(), ROWS, LABELS, 1200), PROBES)


def test_lists_merge_and_add_up_over_partitions():
    def learned(part):
        return by_chunks(sb.AnDEClassifier(n=2), ROWS[part], LABELS[part], 1200)

    merged = learned(slice(150)).merge(learned(slice(700, None))).merge(learned(slice(150, 700)))
    assert LISTED in forms(merged)
    whole = learned(slice(None))
    for row in PROBES:
        assert merged.predict_proba_one(row) == pytest.approx(whole.predict_proba_one(row))

    table, model = (
        pa.Table.from_pandas(pd.DataFrame(ROWS).assign(**{"class": LABELS})),
        sb.AnDEClassifier(n=2),
    )
    learn_stream(model, table, 2)
    assert LISTED in forms(model)
    assert_same(model, learn_here(model.clone(), table), table)


def test_a_deep_tables_size_follows_its_rows_and_not_the_classes():
    def deepest_bytes(n_classes):
        random = np.random.default_rng(0)
        X = pd.DataFrame(random.integers(16, size=(3000, 3)))
        model = sb.AnDEClassifier(n=2)
        model.learn_many(X, pd.Series(np.arange(3000) % n_classes))
        layout = model._engine.state.store.tables.layout
        return 8 * (layout["n_slots"] * layout["row_width"])[layout["arity"] == 3].max()

    assert deepest_bytes(400) <= deepest_bytes(100) < 16**3 * 100 * 8 / 4


@pytest.mark.parametrize("link", [1.0, -5.0, 1e18])
def test_wrong_links_cannot_lead_out_of_the_table_or_round_for_ever(link):
    model = by_chunks(sb.KDBClassifier(), ROWS, LABELS, 1200)
    tables = model._engine.state.store
    for key in tables.keys:
        tables.columns(key).places[:, :-1] = link
    answer = pickle.loads(pickle.dumps(model)).predict_proba_one(ROWS[-1])
    assert sum(answer.values()) == pytest.approx(1)


def test_few_new_classes_lay_the_tables_out_again(monkeypatch):
    model, calls, apply = sb.NaiveBayesClassifier(), [], store.TableStore.apply
    monkeypatch.setattr(store.TableStore, "apply", lambda *arguments: calls.append(1) or apply(*arguments))
    by_rows(model, [{"a": "v"}] * 500, list(range(500, 0, -1)))
    assert len(calls) < 100
    assert model.predict_proba_one({"a": "v"}) == pytest.approx(dict.fromkeys(range(1, 501), 1 / 500))
    assert model.classes == list(range(1, 501))


def test_a_table_without_its_lists_starts_cannot_stall_a_new_layout():
    model = by_chunks(sb.KDBClassifier(), ROWS, LABELS, 1200)
    tables = model._engine.state.store
    key = max(tables.keys, key=lambda key: len(key.variables))
    slowest, _, _, places = tables.columns(key)
    contexts = np.arange(1024) * tables.tables.layout["context_rows"][tables.index[key]]
    slowest[:], places[:] = 0, 0
    slowest[:1024], places[:1024, 1] = 1, (contexts + 1) * (tables.tables.n_classes + 1) + 2
    model = by_rows(pickle.loads(pickle.dumps(model)), ROWS[:60], list(range(1000, 1060)))
    assert sum(model.predict_proba_one(ROWS[0]).values()) == pytest.approx(1)
