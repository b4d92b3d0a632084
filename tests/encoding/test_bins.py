import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambnc as sb
from streambnc.encoding.bins import exact_bins, quantile_bins

numbers = st.lists(
    st.one_of(st.floats(allow_nan=False), st.sampled_from([0.0, 1.0, 7.0])), min_size=1, max_size=80
)


@settings(max_examples=200)
@given(numbers, st.integers(2, 12))
def test_bins_are_few_enough_and_none_is_empty(values, n_bins):
    bins = quantile_bins(np.array(values), np.ones(len(values)), n_bins)
    assert len(bins) <= n_bins
    assert set(bins.states_of(np.array(values))) == set(range(len(bins)))


@settings(max_examples=200)
@given(numbers)
def test_each_exact_value_has_its_own_state(values):
    values = np.unique(values)
    assert exact_bins(values).states_of(values).tolist() == list(range(len(values)))


@pytest.mark.parametrize("heavy", [-1, 49.5, 1000])
def test_a_heavy_value_has_a_bin_to_itself_and_the_rest_share_evenly(heavy):
    values = np.append(np.arange(100.0), np.full(300, heavy))
    states = quantile_bins(values, np.ones(400), 5).states_of(values)
    assert sorted(np.bincount(states)) == [25, 25, 25, 25, 300]


def test_few_distinct_numbers_keep_a_state_each_and_more_are_binned():
    model = sb.NaiveBayesClassifier(n_bins=4)
    for i in range(200):
        model.learn_one({"rank": 13 - i % 13, "age": i % 40}, i % 2)
    model.restructure()
    states = {feature.name: feature.states for feature in model._summary().features}
    assert states == {
        "rank": list(range(1, 14)),
        "age": ["(-inf, 9.5]", "(9.5, 19.5]", "(19.5, 29.5]", "(29.5, inf)"],
    }
