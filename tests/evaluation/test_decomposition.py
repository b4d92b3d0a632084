import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambnc.evaluation import decompose
from tests.evaluation.textbook import parts, split_of


@st.composite
def experiments(draw, labels="abcd", guesses=(*"abcd", None)):
    y = draw(st.lists(st.sampled_from(labels), min_size=1, max_size=12))
    repeat = st.lists(st.sampled_from(guesses), min_size=len(y), max_size=len(y))
    return draw(st.lists(repeat, min_size=1, max_size=8)), y


def test_a_case_worked_out_on_paper():
    # truth  predictions  central  wrong  paper: bias, variance  by row: bias, variance
    #   a    a a a a b       a       1            0      1                0      1
    #   a    b b b c a       b       4            3      1                4      0
    #   c    a b b a c       a       4            2      2                4      0
    #   b    b b b b b       b       0            0      0                0      0
    predictions = list(zip("aaaab", "bbbca", "abbac", "bbbbb", strict=True))
    paper = decompose(predictions, list("aacb"))
    by_row = decompose(predictions, list("aacb"), definition="by_row")
    assert (paper.error, paper.bias, paper.variance) == (9 / 20, 5 / 20, 4 / 20)
    assert (by_row.error, by_row.bias, by_row.variance) == (9 / 20, 8 / 20, 1 / 20)
    assert str(paper) == "error 0.4500 = bias 0.2500 + variance 0.2000"


@given(experiments(), st.sampled_from(["paper", "by_row"]))
def test_error_bias_and_variance_each_follow_their_definition(experiment, definition):
    assert parts(decompose(*experiment, definition=definition)) == split_of(*experiment, definition)


@given(experiments("ab", "ab"))
def test_the_definitions_agree_on_two_classes(experiment):
    assert decompose(*experiment) == decompose(*experiment, definition="by_row")


@pytest.mark.parametrize("predictions", [[], [["a"]], [["a", "b"], ["a"]]])
def test_ragged_predictions_are_refused(predictions):
    with pytest.raises(ValueError, match="one for each row"):
        decompose(predictions, ["a", "b"])


def test_an_unknown_definition_is_refused():
    with pytest.raises(ValueError, match="'paper' or 'by_row'"):
        decompose([["a"]], ["a"], definition="kohavi")
