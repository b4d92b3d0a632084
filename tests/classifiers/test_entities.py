"""An entity's own past: its latest labels, and a number against its usual one."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import streambnc as sb
from streambnc._kernels.entities import LASTING, OTHERS
from streambnc.scoring.adaptive.entities import Entities
from streambnc_connectors.forgetting import forget
from tests.export.test_onnx import assert_agrees

pytestmark = pytest.mark.slow
N_ROWS, N_LATER, N_CARDS, BLOCK = 10_000, 3000, 150, 100


def payments(n_rows):
    """A shop is spoilt for spells of 15 visits. Other frauds are 5 times the card's usual amount."""
    rng = np.random.default_rng(0)
    card, shop = rng.integers(N_CARDS, size=n_rows), (N_CARDS * rng.random(n_rows) ** 3).astype(int)
    usual, is_large = np.exp(rng.uniform(1, 7, N_CARDS)), rng.random(n_rows) < 0.1
    spell = pd.Series(shop).groupby(shop).cumcount() // 15
    is_spoilt = (rng.random((N_CARDS, spell.max() + 1)) < 0.2)[shop, spell]
    amount = usual[card] * np.exp(rng.normal(0, 0.2, n_rows)) * np.where(is_large, 5, 1)
    X = pd.DataFrame({"card": [f"c{n}" for n in card], "shop": [f"s{n}" for n in shop], "amount": amount})
    return X, pd.Series(is_large | is_spoilt), usual


ALL, LABELS, USUAL = payments(N_ROWS + N_LATER)
X, Y = ALL[:N_ROWS], LABELS[:N_ROWS]


def in_blocks(model, X, y):
    for start in range(0, len(y), BLOCK):
        model.predict_proba_many(X[start : start + BLOCK])
        model.learn_many(X[start : start + BLOCK], y[start : start + BLOCK])
    return model


@pytest.fixture(scope="module")
def trained():
    return in_blocks(sb.AdaptiveKDBClassifier(seed=0), X, Y)


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained)


def chance(model, shop, card=0, times=1.0):
    return model.predict_proba_one({"card": f"c{card}", "shop": shop, "amount": USUAL[card] * times})[True]


def visit(model, shop, labels):
    rows = pd.DataFrame(
        {"card": [f"c{n}" for n in range(len(labels))], "shop": shop, "amount": USUAL[: len(labels)]}
    )
    in_blocks(model, rows, pd.Series(labels))
    return rows


def cells_of(model, name, value):
    state = model._engine.current()
    feature = state.schema.by_name[name]
    return state.scorer.entities.by_chain()[feature.main,][feature.codes[value]][:, state.schema.class_order]


def test_the_latest_labels_count_however_long_ago(model):
    visit(model, "rising", [False] * 4 + [True] * 4)
    visit(model, "falling", [True] * 4 + [False] * 4)
    in_blocks(model, ALL[N_ROWS:], LABELS[N_ROWS:])
    assert chance(model, "rising") > 3 * chance(model, "falling")


@pytest.mark.parametrize("predicts", [True, False])
def test_an_amount_is_read_against_the_usual_one(model, predicts):
    if not predicts:
        model = sb.AdaptiveKDBClassifier(seed=0)
        model.learn_many(X, Y)
    usual, large = ([chance(model, "new", card, times) for card in range(N_CARDS)] for times in (1, 5))
    assert np.mean(large) > 0.75
    assert np.mean(usual) < 0.25


def test_a_sorted_tables_part_with_other_shares_does_not_move_the_weights(monkeypatch):
    monkeypatch.setattr(Entities, "aged", lambda self, _: self)
    model = sb.AdaptiveKDBClassifier(seed=0)
    model.learn_many(X.assign(part=np.arange(N_ROWS) // 5000), Y)
    frauds = ALL[N_ROWS:][LABELS[N_ROWS:]].assign(part=2)
    weights = []
    for rows in frauds[:200], frauds[200:]:
        model.learn_many(rows, pd.Series(True, rows.index))
        weights.append(model._engine.current().scorer.entities.weights.max())
    assert 0.5 < weights[0] == weights[1]


def test_ids_may_be_whole_numbers_with_any_name():
    numbered = ALL.assign(till=ALL["shop"].str[1:].astype(int)).drop(columns="shop")
    model = in_blocks(sb.AdaptiveKDBClassifier(seed=0), numbered[:N_ROWS], Y)
    rows = pd.DataFrame({"card": "c0", "amount": USUAL[0], "till": [100] * 8 + [101] * 8})
    in_blocks(model, rows, pd.Series([False] * 4 + [True] * 8 + [False] * 4))
    is_later = (numbered.index >= N_ROWS) & (numbered["till"] < 100)
    in_blocks(model, numbered[is_later], LABELS[is_later])
    rising, falling = model.predict_proba_many(rows[7:9])[True]
    assert rising > 3 * falling


def test_terms_and_reasons_agree_with_the_prediction(model):
    state, rows = model._engine.current(), X[-20:].assign(amount=X["amount"][-20:] * 3).to_dict("records")
    states = state.schema.states(np.array([state.schema.row_cells(row) for row in rows]).T.copy())[0]
    scorer, caution = state.scorer, state.scorer.caution(state)
    parts = scorer.contributions(state, states)
    singly = [scorer.contributions(state, states, term=term) for term in range(parts.shape[1])]
    np.testing.assert_allclose(np.hstack(singly), parts, atol=1e-9)
    summed = (1 - caution.share) * softmax(parts.sum(axis=1), axis=1) + caution.share * caution.chances
    said = [model.predict_proba_one(row)[True] for row in rows]
    np.testing.assert_allclose(summed[:, state.schema.class_codes[True]], said, atol=1e-6)
    assert scorer.dense_terms(state)

    visit(model, "rising", [False] * 4 + [True] * 4)
    why = model.explain_one({"card": "c0", "shop": "rising", "amount": USUAL[0]})
    assert why.reasons[0].feature == "shop"
    assert why.reasons[0].log_odds > 1


def test_chunks_and_a_restart_do_not_matter(tmp_path):
    whole, parts = (sb.AdaptiveKDBClassifier(seed=0) for _ in range(2))
    said = whole.predict_then_learn_many(X[:6000], Y[:6000])
    parts.predict_then_learn_many(X[:5003], Y[:5003])
    parts.save(tmp_path / "model")
    parts = sb.load(tmp_path / "model")
    for i, row in enumerate(X[5003:6000].to_dict("records"), 5003):
        assert parts.predict_proba_one(row)[True] == pytest.approx(said[True][i], abs=1e-6)
        parts.learn_one(row, Y[i])


def test_a_corrected_label_leaves_no_trace_in_the_cell(model):
    rows = visit(model, "new", [True] * 4)
    assert cells_of(model, "shop", "new")[LASTING] == pytest.approx([0, 4], abs=0.01)
    assert chance(model, "new") > 0.5
    model.unlearn_many(rows, [True] * 4)
    assert not cells_of(model, "shop", "new").any()
    model.learn_many(rows, [False] * 4)
    assert chance(model, "new") < 0.2


def test_unlearning_an_old_label_leaves_the_latest_ones(model):
    said = model.predict_proba_one(row := {"shop": "s0"})[True]
    latest = cells_of(model, "shop", "s0")[0].copy()
    first = X.index[X["shop"] == "s0"][:20]
    model.unlearn_many(X.loc[first], Y[first], at=first.to_numpy())
    np.testing.assert_allclose(cells_of(model, "shop", "s0")[0], latest, atol=1e-6)
    assert model.predict_proba_one(row)[True] == pytest.approx(said, rel=0.1)


def test_distrust_of_the_tables_leads_to_the_rate_and_not_past_it(model):
    weights = model._engine.current().scorer.entities.weights
    weights[:] = 0
    weights[:, OTHERS] = -1
    np.testing.assert_allclose(model.predict_proba_many(ALL[-50:])[True], Y.mean(), rtol=0.01)


def test_a_merge_keeps_the_cells_of_both():
    small = {"seed": 0, "replay_size": 0.02}
    first, second = (
        in_blocks(sb.AdaptiveKDBClassifier(**small), X[rows], Y[rows]) for rows in np.s_[:3000, 3000:6000]
    )
    expected = cells_of(first, "shop", "s7") + cells_of(second, "shop", "s7")
    first.merge(second)
    np.testing.assert_allclose(cells_of(first, "shop", "s7"), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:the model reached max_size")
def test_a_code_that_is_used_again_has_no_past():
    """With so little room, idle shops are evicted, and new ones get their codes."""
    rng, model = np.random.default_rng(0), sb.AdaptiveKDBClassifier(seed=0, max_size=1)
    for generation in range(12):
        shops = pd.DataFrame({"shop": [f"{generation}-{n}" for n in rng.integers(400, size=2000)]})
        model.predict_then_learn_many(shops, (rng.random(2000) < 0.9) == generation % 2)
    state = model._engine.current()
    feature, (cells,) = state.schema.by_name["shop"], state.scorer.entities.by_chain().values()
    assert feature.is_full
    assert "0-0" not in feature.codes
    assert not cells[len(feature.codes) :].any()
    assert state.n_bytes <= 2**20


def test_the_onnx_export_has_them(model, tmp_path):
    assert_agrees(model, ALL[-300:].assign(amount=ALL["amount"][-300:] * 3), tmp_path / "model.onnx")


def test_forgetting_a_value_removes_its_cell_and_no_other(model, tmp_path):
    def n_labels(model):
        state = model._engine.current()
        return state.scorer.entities.by_chain()[state.schema.by_name["shop"].main,][:, LASTING].sum()

    model.save(path := tmp_path / "model.sbnc")
    forget(path, "shop", "s7")
    left = sb.load(path)
    assert n_labels(left) == pytest.approx(n_labels(model) - cells_of(model, "shop", "s7")[LASTING].sum())
    for shop in set(X["shop"]) - {"s7"}:
        np.testing.assert_array_equal(cells_of(left, "shop", shop), cells_of(model, "shop", shop))
