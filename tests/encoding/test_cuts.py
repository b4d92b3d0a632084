import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.encoding.bins import Bins, quantile_bins
from streambnc.encoding.cuts import Cuts

N_ROWS = 5000
NUMBERS = np.random.default_rng(0).permutation(N_ROWS).astype(float)
COINS = np.random.default_rng(1).integers(2, size=N_ROWS)
ONES, NO_PARENT = np.ones(N_ROWS), np.zeros(N_ROWS)
EVEN = quantile_bins(NUMBERS, ONES, 8)


def edges(labels, parents=NO_PARENT):
    return Cuts(NUMBERS, ONES, labels.astype(int), parents).improved(EVEN, 8, 1).edges


@pytest.mark.parametrize("threshold", [19.5, 2222.5, 4979.5])
def test_an_edge_moves_to_a_threshold_and_the_others_stay(threshold):
    found = edges(threshold < NUMBERS)
    assert len(found) == 7 and np.setdiff1d(found, EVEN.edges).tolist() == [pytest.approx(threshold, abs=2)]


@pytest.mark.parametrize("first", [4977.5, 4979.01, 4979.99, 4980.5, *np.arange(4982.5, 4999)])
def test_an_edge_that_fewer_rows_put_near_a_threshold_goes_there(first):
    bins = Bins(np.append(EVEN.edges[:-1], first), None, EVEN.shares)
    found = Cuts(NUMBERS, ONES, (NUMBERS > 4979.5).astype(int), NO_PARENT).improved(bins, 8, 1).edges
    assert 4979.5 in found
    assert np.diff(found).min() >= 1


def test_noise_moves_no_edge():
    assert edges(COINS, np.arange(N_ROWS) % 8) is EVEN.edges


def test_a_threshold_that_shows_only_within_a_parent_is_found_there():
    labels = (NUMBERS > 4800.5) ^ COINS
    assert edges(labels) is EVEN.edges
    assert 4800.5 in edges(labels, COINS)


@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.KDBClassifier, sb.AdaptiveKDBClassifier])
def test_a_rule_for_one_row_in_250_is_learned(kind):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"amount": random.random(20_000), "hour": random.random(20_000)})
    model = kind()
    model.learn_many(X, pd.Series(random.random(len(X)) < np.where(X["amount"] > 0.996, 0.9, 0.01)))
    below, above = model.predict_proba_many(pd.DataFrame({"amount": [0.995, 0.997], "hour": 0.5}))[True]
    assert below < 0.05 and above > 0.7
