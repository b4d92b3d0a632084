"""Data sets that are generated on the spot."""

from streambnc.datasets.poker import PokerHands

__all__ = ["PokerHands"]
