"""Counts of each word with the class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streambnc._kernels.words import WordReading, Words, count_words
from streambnc.encoding.schema import Schema


class WordCounts(NamedTuple):
    """The fields of `Words`. Only `add` and the kernels write to them; other methods give new ones."""

    counts: np.ndarray
    clocks: np.ndarray
    rates: np.ndarray

    @classmethod
    def none(cls, half_lives: Sequence[float]) -> WordCounts:
        return cls(np.zeros((1, len(half_lives), 0)), np.zeros(1, np.int64), 1 / np.array(half_lives, float))

    def in_columns(self, schema: Schema, n_columns: int = 0) -> Words:
        """Cells that are only scored may have further columns, for more words than a learned row has had."""
        return Words(*self, np.array([*schema.words.columns, *range(schema.n_columns, n_columns)], np.int64))

    def add(self, schema: Schema, cells: np.ndarray, clock: int) -> None:
        if schema.words.columns:
            count_words(self.in_columns(schema), cells, clock)

    def fitted(self, schema: Schema) -> WordCounts:
        """With room for the schema's words and classes."""
        n_words, n_classes = schema.words.capacity + 1, schema.class_capacity
        if self.counts.shape[::2] == (n_words, n_classes):
            return self
        return self.of(np.arange(len(self.clocks) - 1), n_words, n_classes)

    def of(self, codes: np.ndarray, n_words: int = 0, n_classes: int = 0) -> WordCounts:
        """A copy in which these words are the first, and the only ones."""
        _, n_rates, had_classes = self.counts.shape
        counts = np.zeros((n_words or len(self.counts), n_rates, n_classes or had_classes))
        clocks = np.zeros(len(counts), np.int64)
        counts[: len(codes), :, :had_classes], counts[-1, :, :had_classes] = (
            self.counts[codes],
            self.counts[-1],
        )
        clocks[: len(codes)], clocks[-1] = self.clocks[codes], self.clocks[-1]
        return WordCounts(counts, clocks, self.rates)

    def copy(self) -> WordCounts:
        return WordCounts(self.counts.copy(), self.clocks.copy(), self.rates)

    def emptied(self) -> WordCounts:
        return WordCounts(np.zeros(self.counts.shape), np.zeros_like(self.clocks), self.rates)

    def at(self, clock: int) -> np.ndarray:
        """The counts as they stand once `clock` rows are learned."""
        ages = np.maximum(clock - 1 - self.clocks, 0)
        return self.counts * np.exp2(-ages[:, None] * self.rates)[:, :, None]

    def plus(self, counts: np.ndarray, codes: np.ndarray, classes: np.ndarray, clock: int) -> WordCounts:
        """With another's `at(clock)` added, whose words and classes have these codes here, or -1."""
        ours, theirs = self.at(clock), np.append(np.flatnonzero(codes >= 0), -1)
        places = np.ix_(np.append(codes, -1)[theirs], np.arange(len(self.rates)), classes)
        ours[places] += counts[theirs, :, : len(classes)]
        return WordCounts(ours, np.full_like(self.clocks, max(clock - 1, 0)), self.rates)

    def log_ratios(self, reading: WordReading, codes: np.ndarray, clock: int) -> np.ndarray:
        """What `sum_words` adds for each of these words: ways by words by class codes."""
        n_classes = len(reading.shares)
        counts = self.of(codes, len(codes) + 1).at(clock)[:, reading.rates, :n_classes].swapaxes(0, 1)
        counts = counts / (reading.unit[0] or 1)
        shares = (counts[:, -1:] + 1) / (counts[:, -1:] + 1).sum(axis=2, keepdims=True)
        counts, weights = counts[:, :-1], reading.backoffs[:, None, None] * n_classes
        return np.log1p(counts / (weights * shares)) - np.log1p(counts.sum(axis=2, keepdims=True) / weights)


def word_reading(
    schema: Schema, rates: Sequence[int], backoffs: Sequence[float], unit: np.ndarray
) -> WordReading:
    n_classes = len(schema.classes)
    return WordReading(
        np.array(rates, np.int64),
        np.array(backoffs, float),
        unit,
        np.zeros((len(rates), n_classes)),
        np.empty(n_classes),
    )
