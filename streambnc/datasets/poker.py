"""Random five-card poker hands, labelled by the rules of the game."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from river.datasets import base

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["PokerHands"]

HAND_SIZE = 5
N_RANKS = 13
DECK_SIZE = 52
FEATURES = [f"{part}{card}" for card in range(1, HAND_SIZE + 1) for part in ("suit", "rank")]

# Hands are always dealt in whole blocks, so that a short data set is the start of a longer one.
BLOCK_ROWS = 16_384

NOTHING, PAIR, TWO_PAIRS, THREE, STRAIGHT, FLUSH, FULL_HOUSE, FOUR, STRAIGHT_FLUSH, ROYAL_FLUSH = range(10)

# Of the ten ways to pick two cards, the number with equal ranks identifies the hand. Five cannot occur.
HAND_BY_EQUAL_PAIRS = np.array([NOTHING, PAIR, TWO_PAIRS, THREE, FULL_HOUSE, -1, FOUR])
ACE_HIGH_RANKS = sum(1 << rank for rank in (10, 11, 12, 13, 1))


class PokerHands(base.SyntheticDataset):
    """Five cards dealt from a shuffled deck, to be classified as a poker hand.

    The columns and labels are those of the UCI Poker Hand data. `suit1` to `suit5` run from 1 to 4, and
    `rank1` to `rank5` from 1 (ace) to 13 (king). The label is 0 for nothing, then one pair, two pairs,
    three of a kind, straight, flush, full house, four of a kind, straight flush, and 9 for a royal flush.
    No single column says anything about the label, which makes it a test of learning dependencies.

    Parameters
    ----------
    n_samples
        The number of hands. With the same seed, a shorter data set is the start of a longer one.
    seed
        Random seed. Without one, each instance has its own hands, and gives the same ones every time.

    Examples
    --------
    >>> from streambnc.datasets import PokerHands
    >>> PokerHands(1000, seed=1).to_arrow().shape
    (1000, 11)

    """

    def __init__(self, n_samples: int, seed: int | None = None) -> None:
        if not isinstance(n_samples, numbers.Integral) or n_samples < 0:
            raise ValueError(f"n_samples must be a whole number, 0 or more, not {n_samples!r}")
        super().__init__(task=base.MULTI_CLF, n_features=len(FEATURES), n_samples=n_samples, n_classes=10)
        self.seed = seed
        self._entropy: np.random.SeedSequence = np.random.SeedSequence(seed)

    def __iter__(self) -> Iterator[tuple[dict[str, int], int]]:
        for block in self._blocks():
            for *cards, label in block.T.tolist():
                yield dict(zip(FEATURES, cards, strict=True)), label

    def to_arrow(self) -> pa.Table:
        """All the hands as one table, with the label in the column "class"."""
        import pyarrow as pa

        columns = np.empty((len(FEATURES) + 1, self.n_samples), dtype=np.int64)
        for start, block in zip(itertools.count(0, BLOCK_ROWS), self._blocks(), strict=False):
            columns[:, start : start + BLOCK_ROWS] = block
        return pa.table(list(columns), names=[*FEATURES, "class"])

    def _blocks(self) -> Iterator[NDArray[np.int8]]:
        """Arrays with a row for each feature and a last one for the label."""
        rng = np.random.default_rng(self._entropy)
        for start in range(0, self.n_samples, BLOCK_ROWS):
            cards = deal(rng, BLOCK_ROWS)[:, : self.n_samples - start]
            suits, ranks = cards // N_RANKS + 1, cards % N_RANKS + 1
            block = np.empty((len(FEATURES) + 1, cards.shape[1]), dtype=np.int8)
            block[0:-1:2], block[1:-1:2], block[-1] = suits, ranks, classify(suits, ranks)
            yield block


def deal(rng: np.random.Generator, n_hands: int) -> NDArray[np.int8]:
    """Five rows of distinct card numbers from 0 to 51, with every ordered hand equally likely."""
    cards = np.stack([rng.integers(DECK_SIZE - i, size=n_hands, dtype=np.int8) for i in range(HAND_SIZE)])
    # Each draw is a position among the cards left. Putting earlier cards back makes it one in the deck.
    for earlier in reversed(range(HAND_SIZE - 1)):
        cards[earlier + 1 :] += cards[earlier + 1 :] >= cards[earlier]
    return cards


def classify(suits: NDArray[np.integer], ranks: NDArray[np.integer]) -> NDArray[np.integer]:
    """The label of each hand, given five rows of suits and five of ranks."""
    equal_pairs = np.zeros(ranks.shape[1], dtype=np.int8)
    for first, second in itertools.combinations(ranks, 2):
        equal_pairs += first == second
    ace_high = np.bitwise_or.reduce(1 << ranks.astype(np.int16)) == ACE_HIGH_RANKS
    straight = ace_high | ((equal_pairs == 0) & (np.ptp(ranks, axis=0) == HAND_SIZE - 1))
    flush = (suits == suits[0]).all(axis=0)
    return np.select(
        [flush & ace_high, flush & straight, flush, straight],
        [ROYAL_FLUSH, STRAIGHT_FLUSH, FLUSH, STRAIGHT],
        default=HAND_BY_EQUAL_PAIRS[equal_pairs],
    )
