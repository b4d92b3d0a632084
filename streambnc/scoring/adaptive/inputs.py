"""Where each term's inputs lie: all terms at the slowest rate, any words, then each faster rate."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.ratios import Reading
from streambnc._kernels.tables import SHALLOW_ARITY
from streambnc._kernels.vectors import LANES
from streambnc._kernels.words import WordReading
from streambnc.counts.words import word_reading
from streambnc.scoring.term_index import Term
from streambnc.scoring.terms import Model

N_WORD_INPUTS = 3
# Most cells were written within so many epochs.
_TABULATED_EPOCHS = 256


class Inputs(NamedTuple):
    # Fewest parents first. The class's own is the very first.
    terms: Mapping[Term, int]
    depths: np.ndarray
    # The bounds of each rate's inputs, and each input's term. Those of words follow the last term.
    starts: np.ndarray
    term_of: np.ndarray

    @classmethod
    def of(cls, model: Model, terms: Mapping[Term, int]) -> Inputs:
        depths = np.array([len(term.parents) for term in terms], np.int64)
        n_rates, n_deep_rates = len(model.store.half_lives), model.store.tables.n_deep_rates
        n_shallow = np.count_nonzero(depths < SHALLOW_ARITY)
        counts = [len(depths) if rate < n_deep_rates else n_shallow for rate in range(n_rates)]
        counts[0] += N_WORD_INPUTS * bool(model.schema.words.columns)
        return cls(terms, depths, np.cumsum([0, *counts]), np.concatenate([np.arange(n) for n in counts]))

    @property
    def of_words(self) -> range:
        return range(len(self.depths), self.starts[1])

    def word_reading(self, model: Model, constants: Constants, unit: np.ndarray) -> WordReading:
        rates = (0, 0, len(model.words.rates) - 1)
        backoffs = constants.light_word_backoff, constants.heavy_word_backoff, constants.recent_word_backoff
        return word_reading(model.schema, rates[: len(self.of_words)], backoffs[: len(self.of_words)], unit)

    def sources(self, before: Inputs) -> np.ndarray:
        """Where each input lay `before`, or -1."""
        words = before.of_words or [-1] * N_WORD_INPUTS
        old = np.array([*(before.terms.get(term, -1) for term in self.terms), *words], np.int64)[self.term_of]
        return np.where(old < 0, -1, old + np.repeat(before.starts[:-1], np.diff(self.starts)))

    def reading(
        self, model: Model, constants: Constants, unit: np.ndarray, term: int | None = None
    ) -> tuple[Reading, np.ndarray]:
        """Of all terms, or of one and its bases; and the terms that it has."""
        rows, n_classes = model.index.term_rows, len(model.schema.classes)
        chosen, bases, starts = np.arange(len(rows)), rows["shorter"] % len(rows), self.starts
        if term is not None:
            chain = [term]
            while chain[0]:
                chain.insert(0, bases[chain[0]])
            chosen, bases = np.array(chain), np.maximum(np.arange(len(chain)) - 1, 0)
            starts = np.cumsum([0, *np.searchsorted(chosen, np.diff(starts))])
        tables, depths = model.store.tables, self.depths[chosen]
        room, n_inputs = (len(chosen) // LANES + 2) * LANES, n_classes * starts[-1]
        reading = Reading(
            rows["table"][chosen],
            np.append(bases, np.zeros(LANES, np.int64)),
            np.append(1, np.searchsorted(depths, np.arange(depths[-1] + 1), side="right")),
            starts,
            constants.backoff,
            constants.recent_backoff,
            unit,
            _fading(model.store.half_lives, tables.epoch_rows),
            np.zeros((len(tables.rates), n_classes, room), np.float32),
            np.zeros(n_inputs + LANES, np.float32)[:n_inputs].reshape(n_classes, starts[-1]),
            np.zeros((n_classes, room), np.float32),
            np.zeros((n_classes, room), np.float32),
            np.zeros(room, np.int64),
            np.zeros(room, np.int64),
            np.zeros(room),
            np.zeros((len(tables.rates), room), np.float32),
            np.empty(tables.n_classes),
        )
        return reading, chosen


@functools.lru_cache(maxsize=16)
def _fading(half_lives: tuple[float, ...], epoch_rows: int) -> np.ndarray:
    return np.exp2(np.outer(1 / np.array(half_lives), -np.arange(float(_TABULATED_EPOCHS)) * epoch_rows))
