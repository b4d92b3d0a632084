"""numpy arrays in the batch methods."""

import numpy as np
import pandas as pd
import pytest

import streambnc as sb

rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=(300, 3))
Y = np.where(NUMBERS[:, 0] + NUMBERS[:, 1] > 0, "up", "down")
GAPS = rng.random(NUMBERS.shape) < 0.1
WITH_GAPS = np.where(GAPS, np.nan, NUMBERS)
MIXED = np.column_stack([WITH_GAPS.astype(object), np.where(NUMBERS[:, 0] > 1, "high", None)])


@pytest.mark.parametrize(
    ("array", "frame"),
    [
        (WITH_GAPS, pd.DataFrame(WITH_GAPS)),
        (np.asfortranarray(NUMBERS, np.float32), pd.DataFrame(NUMBERS.astype(np.float32))),
        (NUMBERS > 0, pd.DataFrame(NUMBERS > 0)),
        (np.where(NUMBERS > 0, "a", "b"), pd.DataFrame(np.where(NUMBERS > 0, "a", "b"))),
        (MIXED, pd.DataFrame(MIXED)),
        (np.ma.array(NUMBERS, mask=GAPS), pd.DataFrame(WITH_GAPS)),
        (np.rec.fromarrays(NUMBERS.T, names="a,b,c"), pd.DataFrame(NUMBERS, columns=list("abc"))),
    ],
    ids=["gaps", "float32", "bool", "text", "objects", "masked", "structured"],
)
def test_an_array_gives_what_its_frame_gives(array, frame):
    ours, theirs = sb.KDBClassifier(k=1), sb.KDBClassifier(k=1)
    along = ours.predict_then_learn_many(array, Y), theirs.predict_then_learn_many(frame, Y)
    np.testing.assert_array_equal(along[0], along[1].to_numpy(), strict=True)
    np.testing.assert_array_equal(ours.predict_proba_many(array), theirs.predict_proba_many(frame).to_numpy())
    assert ours.predict_many(array).tolist() == theirs.predict_many(frame).tolist()
    assert ours.structure == theirs.structure


@pytest.mark.parametrize("labels", [[3, 7], ["no", "yes"], [1, "1"], [(0, 1), (1, 0)]])
def test_predicted_labels_keep_their_type(labels):
    model, X = sb.NaiveBayesClassifier(), np.array([[0], [1]] * 5)
    assert model.predict_many(X[:2]).tolist() == [None, None]
    model.learn_many(X, labels * 5)
    assert model.predict_many(X[:2]).tolist() == labels


def test_a_flat_array_is_refused():
    with pytest.raises(sb.DataError, match=r"two dimensions.*\(3,\)"):
        sb.NaiveBayesClassifier().learn_many(np.zeros(3), [0, 1, 0])
