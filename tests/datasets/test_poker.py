import itertools

import numpy as np
import pyarrow.csv
import pytest
from scipy import stats

from streambnc.datasets import PokerHands
from streambnc.datasets.poker import BLOCK_ROWS, classify

# How many of the 2,598,960 possible hands are of each kind, from "nothing" to the royal flush.
TEXTBOOK_COUNTS = [1_302_540, 1_098_240, 123_552, 54_912, 10_200, 5_108, 3_744, 624, 36, 4]


def suits_and_ranks(table):
    return [np.stack([table[f"{part}{i}"].to_numpy() for i in range(1, 6)]) for part in ("suit", "rank")]


def test_labels_of_all_possible_hands_have_the_textbook_counts():
    hands = itertools.chain.from_iterable(itertools.combinations(range(52), 5))
    cards = np.fromiter(hands, dtype=np.int8).reshape(-1, 5).T
    assert np.bincount(classify(cards // 13 + 1, cards % 13 + 1)).tolist() == TEXTBOOK_COUNTS


def test_columns_and_labels_match_the_uci_file(data_dir):
    published = pyarrow.csv.read_csv(data_dir / "streams" / "poker-hand-train.csv.gz")
    assert PokerHands(1).to_arrow().schema == published.schema
    assert classify(*suits_and_ranks(published)).tolist() == published["class"].to_pylist()


def test_deals_are_fair_and_never_repeat_a_card():
    suits, ranks = suits_and_ranks(PokerHands(100_000, seed=0).to_arrow())
    cards = (suits - 1) * 13 + ranks - 1
    for first, second in itertools.combinations(cards, 2):
        counts = np.bincount(first * 52 + second, minlength=52 * 52).reshape(52, 52)
        assert counts.trace() == 0
        assert stats.chisquare(counts[~np.eye(52, dtype=bool)]).pvalue > 1e-4


@pytest.mark.parametrize("seed", [3, None])
def test_rows_and_table_hold_the_same_hands(seed):
    hands = PokerHands(BLOCK_ROWS + 5, seed=seed)
    assert [{**x, "class": y} for x, y in hands] == hands.to_arrow().to_pylist()


def test_a_short_data_set_starts_a_longer_one_with_the_same_seed():
    short = PokerHands(100, seed=1).to_arrow()
    assert short == PokerHands(40_000, seed=1).to_arrow().slice(0, 100)
    assert short != PokerHands(100, seed=2).to_arrow()


def test_no_hands_give_an_empty_table():
    assert PokerHands(0).to_arrow().shape == (0, 11)
    assert "n_samples" in repr(PokerHands(0))


@pytest.mark.parametrize("n_samples", [-1, 2.5, None])
def test_a_bad_size_is_refused(n_samples):
    with pytest.raises(ValueError, match="n_samples"):
        PokerHands(n_samples)
