import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import base, dummy, ensemble, forest, naive_bayes, tree

import streambnc as sb
from streambnc.errors import DataError
from streambnc.evaluation import BiasVariance, RollingBiasVariance, bias_variance, decompose
from tests.evaluation.streams import chunks, flipping_stream, noisy_stream
from tests.evaluation.textbook import parts, split_of


class Constant(base.Classifier):
    def __init__(self, label):
        self.label = label

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return self.label


class Witness(base.Classifier):
    """Predicts the label it learned last. Its copies note what they learn and predict."""

    copies: ClassVar[list] = []

    def __init__(self):
        self.learned, self.predicted, self.last, self.restructured_at = [], {}, None, None
        self.copies.append(self)

    def learn_one(self, x, y):
        self.learned.append(x["row"])
        self.last = y

    def restructure(self):
        self.restructured_at = (len(self.learned), len(self.predicted))

    def predict_one(self, x):
        assert x["row"] not in self.learned
        self.predicted[x["row"]] = self.last
        return self.last


@pytest.fixture
def witness():
    model = Witness()
    Witness.copies.clear()
    return model


def numbered_rows(n_rows):
    return [{"row": row} for row in range(n_rows)], noisy_stream(n_rows)[1]


@pytest.mark.parametrize("definition", ["paper", "by_row"])
def test_cross_validation_follows_the_paper(witness, definition):
    X, y = numbered_rows(31)
    result = bias_variance(witness, X, y, seed=0, definition=definition)
    assert len(Witness.copies) == 30
    assert len({tuple(sorted(copy.learned)) for copy in Witness.copies}) == 30
    for copy in Witness.copies:
        assert sorted([*copy.learned, *copy.predicted]) == list(range(31))
        assert copy.restructured_at in [(20, 0), (21, 0)]
    repeats = [a.predicted | b.predicted | c.predicted for a, b, c in np.reshape(Witness.copies, (10, 3))]
    assert result == decompose(
        [[repeat[row] for row in range(31)] for repeat in repeats], y, definition=definition
    )
    assert witness.learned == []


@pytest.mark.parametrize("definition", ["paper", "by_row"])
def test_replicas_learn_two_thirds_each_and_the_figures_cover_the_window(witness, definition):
    X, y = numbered_rows(900)
    rolling = RollingBiasVariance(witness, window=70, n_replicas=5, seed=0, definition=definition)
    rolling.update_many(X, y)
    assert [len(copy.learned) for copy in Witness.copies] == pytest.approx([600] * 5, abs=50)
    assert len(set(Witness.copies[0].learned) & set(Witness.copies[1].learned)) == pytest.approx(400, abs=50)
    predictions = [list(copy.predicted.values()) for copy in Witness.copies]
    assert rolling.get() == decompose(
        [repeat[-70:] for repeat in predictions], y[-70:], definition=definition
    )
    assert parts(rolling.overall()) == split_of([each[1:] for each in predictions], y[1:], definition)
    last_point = [values[-1] for values in rolling.history().values()]
    assert last_point == [900, rolling.get().error, rolling.get().bias, rolling.get().variance]


def test_each_member_has_its_own_figures():
    X, y = numbered_rows(40)
    model = ensemble.VotingClassifier(
        [Constant("no"), Constant("no"), Constant("yes")], use_probabilities=False
    )
    rolling = RollingBiasVariance(model)
    rolling.update_many(X, y)
    no, yes = (sum(label != guess for label in y) / 40 for guess in ("no", "yes"))
    members = (BiasVariance(no, no, 0), BiasVariance(no, no, 0), BiasVariance(yes, yes, 0))
    assert bias_variance(model, X, y) == rolling.get() == BiasVariance(no, no, 0, members)
    assert bias_variance(model, X, y, members=False).members == ()


def test_one_seed_repeats_an_experiment_with_an_unseeded_forest():
    X, y = noisy_stream(90)
    model = forest.ARFClassifier(n_models=3, grace_period=10)
    first, again, other = (bias_variance(model, X, y, repeats=2, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first.members) == 3


@given(st.integers(1, 50), st.integers(1, 60), st.integers(0, 99))
def test_the_rolling_parts_are_the_textbooks_however_the_rows_are_cut(size, window, seed):
    X, y = noisy_stream(50, seed=seed)
    by_row, by_chunk = (RollingBiasVariance(dummy.PriorClassifier(), window, 4, seed) for _ in range(2))
    rows = []
    for x, label in zip(X.to_pylist(), y, strict=True):
        if any(guesses := [replica.predict_one(x) for replica in by_row.replicas]):
            rows.append((label, *guesses))
        by_row.update(x, label)
    truth, *predictions = zip(*rows[-window:], strict=True)
    assert parts(by_row.get()) == split_of(predictions, truth)
    for chunk in chunks(X, y, size):
        by_chunk.update_many(*chunk)
    assert by_chunk.get() == by_row.get()


def test_rolling_bias_of_a_tree_jumps_within_one_window_of_a_flip():
    X, y = flipping_stream(1000, 200)
    rolling = RollingBiasVariance(tree.HoeffdingTreeClassifier(grace_period=50), window=200, seed=0)
    rolling.update_many(X.slice(0, 1000), y[:1000])
    assert rolling.get().bias < 0.02
    rolling.update_many(X.slice(1000), y[1000:])
    assert rolling.get().bias > 0.5


def test_rolling_memory_is_constant():
    rolling, sizes = RollingBiasVariance(Constant(0), window=50, n_replicas=2), []
    assert rolling.get() == BiasVariance(0, 0, 0)
    for _ in range(10):
        rolling.update_many([{}] * 600, [0, 1] * 300)
        sizes.append(len(pickle.dumps(rolling)))
    assert sizes[-1] - sizes[0] < 20
    assert len(rolling.history()["row"]) <= 1024


def test_bad_arguments_are_refused():
    model, (X, y) = naive_bayes.GaussianNB(), numbered_rows(2)
    with pytest.raises(DataError, match="3 folds need at least 3 rows"):
        bias_variance(model, X, y)
    with pytest.raises(ValueError, match="folds"):
        bias_variance(model, X, y, folds=1)
    with pytest.raises(ValueError, match="n_replicas"):
        RollingBiasVariance(model, n_replicas=1)
    with pytest.raises(TypeError, match="River classifier"):
        RollingBiasVariance(naive_bayes.GaussianNB)


@pytest.mark.slow
def test_overlapping_samples_show_a_third_of_the_variance_of_fresh_ones():
    """Replicas and folds both take two thirds of the same rows, and so differ less than fresh samples do."""
    hands, model = sb.datasets.PokerHands(23_000, seed=0).to_arrow(), sb.NaiveBayesClassifier()
    X, y, logs = hands.drop_columns("class"), hands["class"].to_numpy() > 0, []
    for start in range(3000, 23_000, 2000):
        (copy := model.clone()).learn_many(X[start : start + 2000], y[start : start + 2000])
        logs.append(np.log(copy.predict_proba_many(X[:1000]).to_pandas()))
    fresh = -np.log(np.exp(np.mean(logs, axis=0)).sum(axis=1)).mean()
    rolling = RollingBiasVariance(model, seed=0, loss="log")
    rolling.update_many(X[:3500], y[:3500])
    folded = bias_variance(model, X[:3000], y[:3000], seed=0, loss="log")
    assert [rolling.get().variance, folded.variance] == pytest.approx([fresh / 3] * 2, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.KDBClassifier, sb.RandomKDBClassifier])
@pytest.mark.parametrize("name", ["chess-krkopt", "contraceptive", "mfeat-morphological"])
def test_rolling_figures_agree_with_cross_validation_at_the_same_size(data_dir, name, kind):
    """The last 1,000 rows are the window, and cross-validation takes those up to its middle.

    On these tables the variance is large enough for one window to measure it.
    """
    X = pd.read_csv(data_dir / f"uci/{name}.csv.gz").sample(frac=1, random_state=0)[:3000]
    y, model = X.pop("class"), kind()
    rolling = RollingBiasVariance(model, seed=0, members=False)
    rolling.update_many(X, y)
    found, folded = rolling.get(), bias_variance(model, X[:-500], y[:-500], seed=0, members=False)
    assert (found.bias, found.variance) == pytest.approx((folded.bias, folded.variance), rel=0.25)
