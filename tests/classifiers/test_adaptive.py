"""The adaptive model: its arithmetic, and its answers when labels are late or out of order."""

import itertools
import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import evaluate, metrics

import streambnc as sb
from streambnc._kernels.heads import PROMPT, STEADY_MEAN
from streambnc.storage.container import pack
from tests.streams import as_frame, assert_same_model, by_chunks, by_rows, nominal_stream, unruly_stream


def new(**parameters):
    return sb.AdaptiveKDBClassifier(seed=0, **parameters)


def file_of(model):
    return b"".join(pack(model._file_state()))


def log_loss(probabilities, y):
    return -np.log(probabilities.to_numpy()[np.arange(len(y)), probabilities.columns.get_indexer(y)]).mean()


def accuracy(model, X, y):
    return (model.predict_then_learn_many(X, y).idxmax(axis=1) == y).to_numpy()


def looped(model, rows, labels, delay=0):
    """Each row's probabilities, with `delay` other labels between its prediction and its own."""
    answers = []
    for i, row in enumerate(rows):
        answers.append(model.predict_proba_one(row))
        if i >= delay:
            model.learn_one(rows[i - delay], labels[i - delay])
    return as_frame(answers).fillna(0)


def runs(n_rows, length, seed=0):
    """Labels that come in runs of about `length`, and features that say a little."""
    rng = np.random.default_rng(seed)
    y = pd.Series(np.cumsum(rng.random(n_rows) < 1 / length) % 2)
    return pd.DataFrame({"weak": rng.normal(0.5 * y), "noise": rng.random(n_rows)}), y


def fraud(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"amount": rng.normal(size=n_rows), "hour": rng.integers(24, size=n_rows)})
    X["country"] = rng.choice(list("abcdefgh"), n_rows)
    odds = np.exp(-5 + 1.2 * X["amount"] + (X["hour"] < 5) + (X["country"] == "c"))
    return X, pd.Series(rng.random(n_rows) < odds / (1 + odds))


def slow_inputs(state, rows, labels, x):
    """Class by input, from the formulas in docs/adaptive.md."""
    classes, terms = list(state.schema.class_codes), list(state.index.terms)
    name = [state.schema.names[variable.feature] for variable in state.schema.variables]

    def chances(names, half_life, base, weight):
        counts = Counter()
        for age, (row, label) in enumerate(zip(rows[::-1], labels[::-1], strict=True)):
            if all(row[n] == x[n] for n in names):
                counts[label] += 0.5 ** (age / half_life)
        return (np.array([counts[y] for y in classes]) + weight * base) / (counts.total() + weight)

    even = np.full(len(classes), 1 / len(classes))
    lasting, inputs = {(): chances((), math.inf, even, len(classes))}, []
    chains = [tuple(name[v] for v in (term.child, *term.parents) if v >= 0) for term in terms]
    for chain in chains:
        if chain:
            lasting[chain] = chances(chain, math.inf, lasting[chain[:-1]], 8)
        inputs.append(lasting[chain] / (lasting[chain[:-1]] if chain else even))
    for rate, half_life in enumerate(state.store.half_lives[1:]):
        read = [chain for chain in chains if len(chain) <= 2 or rate == 0]
        inputs += [chances(chain, half_life, lasting[chain], 4) / lasting[chain] for chain in read]
    return np.log(inputs).T, lasting[()], classes


def test_the_posterior_and_a_prompt_step_match_a_slow_computation():
    rows, labels = nominal_stream(1501)
    model = new()
    looped(model, rows[:-1], labels[:-1])
    state = model._engine.snapshot()
    scorer, (inputs, frequencies, classes) = (
        state.scorer,
        slow_inputs(state, rows[:-1], labels[:-1], rows[-1]),
    )
    assert max(len(term.parents) for term in state.index.terms) >= 2
    steady, timely = (
        ((head[:-1] + head[-1]) * inputs).sum(axis=1) for head in scorer.weights[[STEADY_MEAN, PROMPT]]
    )
    pool, prior = scorer.pools[PROMPT], inputs[:, 0]
    odds = np.exp(pool["powers"] @ [prior, steady - prior, timely - prior])
    expected = (1 - pool["caution"]) * odds / odds.sum() + pool["caution"] * frequencies
    assert model.predict_proba_one(rows[-1]) == pytest.approx(
        dict(zip(classes, expected, strict=True)), abs=2e-4
    )

    model.learn_one(rows[-1], labels[-1])
    errors = (np.array(classes) == labels[-1]) - np.exp(timely) / np.exp(timely).sum()
    gradient, constants = errors @ inputs, scorer.constants
    floors = np.where(
        np.arange(len(gradient)) < len(state.index.terms), constants.lasting_floor, constants.recent_floor
    )
    step = constants.prompt_step * gradient / np.sqrt(scorer.squares[PROMPT, -1] + gradient**2 + floors)
    moved = model._engine.snapshot().scorer.weights[PROMPT, -1] - scorer.weights[PROMPT, -1]
    assert np.abs(step).max() > 2e-4
    np.testing.assert_allclose(moved, step, atol=1e-5)


@pytest.mark.parametrize("label_delay", [None, 0, 3, 70])
@settings(max_examples=4)
@given(seed=st.integers(0, 99), size=st.integers(2, 150), stop=st.integers(1, 299))
def test_a_predicting_loop_equals_the_batch_however_it_is_cut(label_delay, seed, size, stop):
    rows, labels = unruly_stream(300, seed)
    loop, batched, parts = new(label_delay=label_delay), new(label_delay=label_delay), []
    expected = looped(loop, rows, labels)
    for start, end in itertools.pairwise(sorted({*range(0, 300, size), stop, 300})):
        parts.append(batched.predict_then_learn_many(as_frame(rows[start:end]), labels[start:end]))
        if end == stop:
            batched = pickle.loads(pickle.dumps(batched))
    np.testing.assert_allclose(pd.concat(parts).fillna(0)[expected.columns], expected, atol=1e-9)
    assert_same_model(loop, batched, rows[::9])


@pytest.mark.parametrize("label_delay", [0, 5, 200])
def test_with_a_stated_delay_predicting_changes_nothing(label_delay):
    rows, labels = unruly_stream(400)
    predicting = new(label_delay=label_delay)
    looped(predicting, rows, labels)
    assert file_of(predicting) == file_of(by_chunks(new(label_delay=label_delay), rows, labels, 90))


@pytest.mark.parametrize("delay", [0, 30])
def test_rows_that_are_never_learned_change_no_later_answer(delay):
    (rows, labels), (ghosts, _) = unruly_stream(400), unruly_stream(400, seed=1)
    expected, haunted, answers = looped(new(), rows, labels, delay), new(), []
    for i, row in enumerate(rows):
        answers.append(haunted.predict_proba_one(row))
        haunted.predict_one(ghosts[i] if i % 2 else row | {"town": "nowhere"})
        if i % 19 == 0:  # after each label, the reasons are slow to prepare
            haunted.debug_one(rows[i - 1])
        if i >= delay:
            haunted.learn_one(rows[i - delay], labels[i - delay])
    np.testing.assert_array_equal(as_frame(answers).fillna(0), expected)


def test_predictions_that_wait_are_saved_unless_the_rows_are_left_out(tmp_path):
    (X, y), model = runs(3000, 300), new()
    for start in range(0, 2000, 100):
        model.predict_many(X[start : start + 100])
        model.learn_many(X[start : start + 100], y[start : start + 100])
    model.predict_many(X[2000:2500])
    model.save(tmp_path / "whole")
    model.save(tmp_path / "bare", replay=False)
    whole, bare = sb.load(tmp_path / "whole"), sb.load(tmp_path / "bare")
    assert [each._engine.current().scorer.status["n_waiting"].item() for each in (whole, bare)] == [500, 0]
    assert not bare._engine.current().scorer.memory.kept.cells.any()
    assert_same_model(model, bare, X[-5:].to_dict("records"))
    for each in (model, whole):
        each.learn_many(X[2000:2500], y[2000:2500])
    assert_same_model(model, whole, X[2500::50].to_dict("records"))


def test_it_exploits_runs_only_as_far_as_the_labels_are_prompt():
    X, y = runs(8000, 100)
    rows, labels = X.to_dict("records"), y.tolist()
    loss = {delay: log_loss(looped(new(), rows, labels, delay)[2000:], y[2000:]) for delay in (0, 20, 500)}
    assert loss[0] < 0.25 < loss[20] < 0.6 < loss[500] < math.log(2)
    # Trusting the last labels, as a model that is told that they are prompt does, is what fails.
    assert log_loss(looped(new(label_delay=0), rows, labels, 500)[2000:], y[2000:]) > 1


@pytest.mark.parametrize(("delay", "most"), [(0, 0.25), (20, 0.6), (500, math.log(2))])
def test_a_stated_delay_does_as_well_without_seeing_predictions(delay, most):
    X, y = runs(8000, 100)
    answers = looped(new(label_delay=delay), X.to_dict("records"), y.tolist(), delay)
    assert log_loss(answers[2000:], y[2000:]) < most


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_label_finds_its_prediction_though_every_row_has_a_new_category():
    X, y = runs(3000, 400)
    X["id"] = [f"row {i}" for i in range(len(X))]
    assert accuracy(new(), X, y).mean() > 0.95


def test_asking_twice_and_rows_that_repeat_leave_labels_prompt():
    (_, y), model, n_right = runs(3000, 400), new(), 0
    model.learn_one({"bit": 0}, 0)
    model.predict_many(pd.DataFrame({"bit": [0, 1] * 200}))
    for i, label in enumerate(y):
        model.predict_proba_one({"bit": i % 2})
        n_right += model.predict_one({"bit": i % 2}) == label
        model.learn_one({"bit": i % 2}, label)
    assert n_right > 0.95 * len(y)


def test_a_sample_of_predictions_outlasts_a_delay_far_longer_than_its_memory():
    (X, y), model = runs(12_000, 300), new(max_size=1)
    answers = looped(model, X.to_dict("records"), y.tolist(), 3000)
    scorer = model._engine.current().scorer
    assert len(scorer.memory.predictions.fingerprints) < 200
    assert scorer.status["n_late_steps"] > 10  # keeping just the newest would leave none
    assert log_loss(answers[6000:], y[6000:]) < 1.05 * math.log(2)


def test_rivers_delayed_validation_needs_no_glue():
    X, y = runs(5000, 100)
    stream = zip(X.to_dict("records"), y.astype(bool), strict=True)
    assert evaluate.progressive_val_score(stream, new(), metrics.LogLoss(), delay=400).get() < 0.75


@pytest.mark.parametrize("period", [3000, None])
def test_a_burst_of_one_label_does_little_harm(period):
    (X, y), held_out = fraud(21_000, 0), fraud(20_000, 1)
    stretch = np.arange(len(y)) // 3000
    order = np.lexsort((y & (period is not None or stretch == stretch[-1]), stretch))
    calm, bursty = new(), new()
    calm.learn_many(X, y)
    bursty.learn_many(X.iloc[order], y.iloc[order])
    before, after = (log_loss(model.predict_proba_many(held_out[0]), held_out[1]) for model in (calm, bursty))
    assert after < 1.05 * before < 0.95 * -np.log(np.where(y, y.mean(), 1 - y.mean())).mean()


def test_trust_in_prompt_labels_ends_with_a_file_of_chargebacks():
    (X, y), (later, truth), model = fraud(12_000, 0), fraud(20_000, 1), new()
    model.predict_then_learn_many(X, y)
    before = log_loss(model.predict_proba_many(later[:10_000]), truth[:10_000])
    chargebacks = later[10_000:][truth[10_000:]][:60]
    model.learn_many(chargebacks, [True] * 60)
    assert log_loss(model.predict_proba_many(later[:10_000]), truth[:10_000]) < 1.1 * before


@pytest.mark.slow
def test_a_table_sorted_by_class_is_learned_as_well_as_a_shuffled_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40_000, 4)))
    y = pd.Series(np.digitize(X[0] + X[1] * X[2] + rng.normal(0, 0.3, len(X)), [-0.7, 0.7]))
    scores = []
    for order in (np.arange(35_000), np.argsort(y[:35_000].to_numpy(), kind="stable")):
        model = new()
        model.learn_many(X.iloc[order], y.iloc[order])
        scores.append((model.predict_many(X[35_000:]) == y[35_000:]).mean())
    assert scores[1] > scores[0] - 0.02 > 0.72


@pytest.mark.slow
@pytest.mark.parametrize("change", ["flip", "parity"])
def test_an_old_model_recovers_about_as_soon_as_a_young_one(change):
    X = pd.DataFrame(np.random.default_rng(0).integers(4, size=(230_000, 6)))
    first = X[0] + X[1] > 3
    second = ~first if change == "flip" else (X[3] + X[4] + X[5]) % 2 == 0
    needed = []
    for age in (10_000, 200_000):
        model = new()
        model.predict_then_learn_many(X[:age], first[:age])
        right = accuracy(model, X[200_000:], second[200_000:]).reshape(-1, 500).mean(axis=1)
        needed.append(1 + np.flatnonzero(right > 0.9)[0])
    assert needed[1] <= 2 * needed[0]


def test_tables_are_added_where_they_remove_loss_and_go_when_they_stop():
    X = pd.DataFrame(np.random.default_rng(0).integers(3, size=(90_000, 8)), columns=list("abcdefgh"))
    model = new()

    def pairs():
        state = model._engine.current()
        return {frozenset(state.schema.names[v] for v in key.variables) for key in state.store.keys}

    model.predict_then_learn_many(X[:30_000], (X["a"] == X["b"])[:30_000])
    assert any(pair >= {"a", "b"} for pair in pairs())
    assert any(
        member.structure["a"][:1] == ("b",) or member.structure["b"][:1] == ("a",) for member in model.members
    )
    model.predict_then_learn_many(X[30_000:], (X["g"] == X["h"])[30_000:])
    assert any(pair >= {"g", "h"} for pair in pairs())
    assert len(pairs()) < 60


@pytest.mark.parametrize("k", [0, 1, 3])
def test_members_are_whole_kdbs(k):
    rows, labels = unruly_stream(600)
    model = by_rows(new(k=k, n_models=3), rows, labels)
    assert len(model.members) == 3
    for member in model.members:
        order = list(member.structure)
        assert sorted(order) == sorted({name for row in rows for name in row})
        assert all(set(parents) <= set(order[:i]) for i, parents in enumerate(member.structure.values()))
        assert max(map(len, member.structure.values())) <= k
    assert any(model.structure.values()) == (k > 0)


@pytest.mark.parametrize("value", [-1, 1.5, "late", True])
def test_a_bad_delay_is_refused_by_name(value):
    with pytest.raises(ValueError, match="label_delay"):
        new(label_delay=value)


def test_a_young_model_gives_new_numbers_their_states_at_checks_and_loses_no_row():
    numbers = [i % 3 for i in range(200)] + [7, 9, 7, 0] * 100
    rows, labels = [{"n": n} for n in numbers], [n == 7 for n in numbers]

    def states(model):
        return model._summary().features[0].states

    model = by_rows(new(), rows[:202], labels[:202])
    assert states(model) == [0, 1, 2]
    model = by_rows(pickle.loads(pickle.dumps(model)), rows[202:], labels[202:])
    assert states(model) == [0, 1, 2, 7, 9]
    assert_same_model(model, by_chunks(new(), rows, labels, 77), rows[198:204])
    # The number decides the label, so a row left under a neighbour's state would lower this.
    entropy = -sum(share * math.log(share) for share in (1 / 3, 2 / 3))
    assert model._summary().features[0].information == pytest.approx(entropy)


def test_a_young_model_saved_without_its_rows_keeps_its_counts_when_a_new_number_comes(tmp_path):
    numbers = [i % 4 for i in range(600)]
    by_rows(new(), [{"n": n} for n in numbers], [n == 1 for n in numbers]).save(tmp_path / "m", replay=False)
    model = by_rows(sb.load(tmp_path / "m"), [{"n": 9}] + [{"n": 0}] * 400, [False] * 401)
    assert model.predict_proba_one({"n": 1})[True] > 0.9
