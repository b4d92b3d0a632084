"""Where each term's inputs lie: all terms at the slowest rate, any words, numbers, then each faster rate."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.contributions import tabulate_inputs
from streambnc._kernels.ratios import Reading
from streambnc._kernels.records import GIVEN_CLASS
from streambnc._kernels.tables import SHALLOW_ARITY
from streambnc._kernels.vectors import LANES
from streambnc._kernels.words import WordReading
from streambnc.counts.words import word_reading
from streambnc.encoding.bins import CODE_GRID
from streambnc.scoring.term_index import Term
from streambnc.scoring.terms import Model

N_WORD_INPUTS = 3
# The smooth inputs of more numbers than this are scaled down, so that together they move a score no more.
_FULL_NUMBERS = 8
# Most cells were written within so many epochs.
_TABULATED_EPOCHS = 256


class Inputs(NamedTuple):
    # Fewest parents first. The class's own is the very first.
    terms: Mapping[Term, int]
    depths: np.ndarray
    # The bounds of each rate's inputs, and each input's term. Those of words follow the last term.
    starts: np.ndarray
    term_of: np.ndarray
    # The terms that also have an input that is smooth in their number. After those comes the intercept.
    smooth: tuple[int, ...]

    @classmethod
    def of(cls, model: Model, terms: Mapping[Term, int], smooth: tuple[int, ...]) -> Inputs:
        depths = np.array([len(term.parents) for term in terms], np.int64)
        n_rates, n_deep_rates = len(model.store.half_lives), model.store.tables.n_deep_rates
        n_shallow = np.count_nonzero(depths < SHALLOW_ARITY)
        counts = [len(depths) if rate < n_deep_rates else n_shallow for rate in range(n_rates)]
        counts[0] += N_WORD_INPUTS * bool(model.schema.words.columns)
        term_of = [np.arange(n) for n in counts]
        term_of[0] = np.append(term_of[0], np.array(smooth + (0,) * bool(smooth), np.int64))
        return cls(terms, depths, np.cumsum([0, *map(len, term_of)]), np.concatenate(term_of), smooth)

    @property
    def of_numbers(self) -> slice:
        return slice(self.starts[1] - len(self.smooth) - bool(self.smooth), self.starts[1])

    @property
    def presence(self) -> float:
        """Each number bears this part of the intercept, unless it is missing. Its multiples are exact."""
        return 0.5 ** (max(len(self.smooth), 1).bit_length() - 1)

    @property
    def of_words(self) -> range:
        return range(len(self.depths), self.of_numbers.start)

    def word_reading(self, model: Model, constants: Constants, unit: np.ndarray) -> WordReading:
        rates = (0, 0, len(model.words.rates) - 1)
        backoffs = constants.light_word_backoff, constants.heavy_word_backoff, constants.recent_word_backoff
        return word_reading(model.schema, rates[: len(self.of_words)], backoffs[: len(self.of_words)], unit)

    def sources(self, before: Inputs) -> np.ndarray:
        """Where each input lay `before`, or -1."""
        words = before.of_words or [-1] * N_WORD_INPUTS
        old = np.array([*(before.terms.get(term, -1) for term in self.terms), *words], np.int64)[self.term_of]
        sources = np.where(old < 0, -1, old + np.repeat(before.starts[:-1], np.diff(self.starts)))
        places = dict(zip(before.smooth, itertools.count(before.of_numbers.start), strict=False))
        sources[self.of_numbers] = [places.get(term, -1) for term in old[self.of_numbers].tolist()]
        if self.smooth:
            sources[self.starts[1] - 1] = before.starts[1] - 1 if before.smooth else -1
        return sources

    def first_weights(self, model: Model, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
        """For each term: its weight before any row, and its share of its feature's say.

        Related features count twice, and so do a number's grids.
        """
        schema, is_alone = model.schema, self.depths[1:] == 0
        features = [schema.variables[term.child].feature for term in self.terms if term.child >= 0]
        shares = np.where(is_alone, 1 / np.maximum(np.bincount(features, is_alone)[features], 1), 1)
        of_feature = constants.first_weight / math.sqrt(max(sum(map(schema.varies, schema.features)), 1))
        weights = np.where(is_alone, of_feature * shares, constants.first_deep_weight)
        return np.append(1, weights), np.append(1, shares)

    def reading(
        self, model: Model, constants: Constants, unit: np.ndarray, term: int | None = None
    ) -> tuple[Reading, np.ndarray]:
        """Of all terms, or of one and its bases; and the inputs that it has."""
        rows, n_classes = model.index.term_rows, len(model.schema.classes)
        chosen, bases, starts = np.arange(len(rows)), rows["shorter"] % len(rows), self.starts
        smooth = self.smooth
        if term is not None:
            chain = [term]
            while chain[0]:
                chain.insert(0, bases[chain[0]])
            chosen, bases = np.array(chain), np.maximum(np.arange(len(chain)) - 1, 0)
            starts = np.cumsum([0, *np.searchsorted(chosen, np.diff(starts))])
            smooth = (term,) * (term in smooth)
            starts[1:] += 2 * len(smooth)
        variables = rows["child"][list(smooth)].astype(np.int64)
        scores = [
            np.empty(0, np.float32),
            *(model.schema.variables[v].bins.scores for v in variables.tolist()),
        ]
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
            variables,
            np.cumsum(list(map(len, scores))),
            np.concatenate(scores) * np.float32(min(_FULL_NUMBERS / max(len(self.smooth), 1), 1) ** 0.5),
            np.zeros(len(smooth) + bool(smooth), np.float32),
            self.presence,
        )
        if term is None:
            return reading, np.arange(starts[-1])
        is_read = np.isin(self.term_of, chosen)
        is_read[self.of_numbers] = self.term_of[self.of_numbers] == term if smooth else False
        is_read[self.starts[1] - 1] |= bool(smooth)
        return reading, np.flatnonzero(is_read)


def tabulated(
    model: Model,
    reading: Reading,
    states: np.ndarray,
    variables: np.ndarray | None,
    left_out: tuple[np.ndarray, np.ndarray] = (np.empty(0, np.int64), np.empty(0)),
) -> np.ndarray:
    """Rows by class codes by inputs. `left_out` may give each row's label and own count."""
    variables = model.schema.grids.variables if variables is None else variables
    out, known = (
        np.empty((states.shape[1], *reading.inputs.shape), np.float32),
        np.empty(len(variables), np.int64),
    )
    tabulate_inputs(model.store.tables, reading, variables, known, model.n_rows, states, *left_out, out)
    return out


def smooth_terms(model: Model) -> tuple[int, ...]:
    """For each number of more than two states, the term of its finest grid that is not one of codes."""
    schema, terms, finest = model.schema, model.index.terms, []
    n_numbers = schema.grids.variables["n_numbers"].tolist()
    for feature in schema.features:
        if n_numbers[feature.variables[None]] > 2:
            grids = [
                (schema.variables[v].n_bins, terms.get(Term(GIVEN_CLASS, v, ())))
                for v in feature.variables_in_use()
            ]
            if grids := [(n_bins, term) for n_bins, term in grids if term and n_bins != CODE_GRID]:
                finest.append(max(grids)[1])
    return tuple(finest)


@functools.lru_cache(maxsize=16)
def _fading(half_lives: tuple[float, ...], epoch_rows: int) -> np.ndarray:
    return np.exp2(np.outer(1 / np.array(half_lives), -np.arange(float(_TABULATED_EPOCHS)) * epoch_rows))
