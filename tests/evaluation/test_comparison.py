import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from streambnc.errors import DataError
from streambnc.evaluation import compare
from streambnc.evaluation.comparison import holm

ERRORS = {"a": [0.1, 0.2, 0.3, 0.1], "b": [0.2, 0.2, 0.1, 0.3], "c": [0.3, 0.4, 0.5, 0.2]}


def test_a_small_table_worked_out_on_paper():
    # Ranks by data set: a 1, 1.5, 2, 1; b 2, 1.5, 1, 3; c 3, 3, 3, 2.
    result = compare(ERRORS)
    assert [(s.name, s.rank, s.wins, s.ties, s.losses) for s in result.standings] == [
        ("a", 1.375, None, None, None),
        ("b", 1.875, 2, 1, 1),
        ("c", 2.75, 4, 0, 0),
    ]
    # The standard error is sqrt(3 * 4 / 24), so z is 0.7071 and 1.9445; Holm doubles the smaller p-value.
    assert [result["b"].p_value, result["c"].p_value] == pytest.approx([0.4795, 2 * 0.05183], abs=1e-4)
    assert "| b | 0.2000 | 1.88 | 0.48 | 2 | 1 | 1 |" in str(result)


@given(arrays(float, st.tuples(st.integers(3, 6), st.integers(2, 12)), elements=st.integers(0, 4)))
def test_friedman_agrees_with_scipy_also_with_ties(table):
    assume(np.ptp(table, axis=0).any())
    result = compare({str(learner): row for learner, row in enumerate(table)})
    expected = stats.friedmanchisquare(*table)
    assert (result.statistic, result.p_value) == pytest.approx(tuple(expected), abs=1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.5))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values, level):
    rejected = set()
    for step, p_value in enumerate(sorted(p_values)):
        if p_value * (len(p_values) - step) > level:
            break
        rejected.add(p_value)
    assert (holm(np.array(p_values)) <= level).tolist() == [p_value in rejected for p_value in p_values]


def test_two_learners_give_the_sign_test():
    result = compare({"a": [0] * 9 + [2], "b": [1] * 10})
    assert result.statistic == pytest.approx((9 - 1) ** 2 / 10)


def test_equal_learners_do_not_differ():
    result = compare({"a": [0.1 + 0.2, 1], "b": [0.3, 1]})
    assert (result.p_value, result["b"].p_value, result["b"].ties) == (1, 1, 2)


def test_accuracies_and_a_chosen_control():
    accuracies = {name: 1 - np.array(errors) for name, errors in ERRORS.items()}
    result = compare(accuracies, higher_is_better=True, control="c")
    assert [s.name for s in result.standings] == ["a", "b", "c"]
    assert (result["a"].wins, result["a"].losses, result["c"].p_value) == (0, 4, None)


def test_results_by_name_are_matched_by_name():
    by_name = {"a": {"iris": 1, "car": 5}, "b": {"car": 6, "iris": 2}}
    assert compare(by_name)["b"].wins == compare(pd.DataFrame(by_name))["b"].wins == 2


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"a": [1]}, "two learners"),
        ({"a": [], "b": []}, "one data set"),
        ({"a": [1, 2], "b": [1]}, "'b' has no result"),
        ({"a": {"car": np.nan}, "b": {"car": 1}}, "'a' has no result for the data set 'car'"),
    ],
)
def test_incomplete_results_are_refused(results, message):
    with pytest.raises(DataError, match=message):
        compare(results)
