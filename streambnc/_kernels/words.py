"""Counting a row's words, and what they say of its class.

A word is a word of a text, or a key that few rows have. A row's words lie as codes in columns of their own,
so the row costs what its words cost, whatever the vocabulary. Each word moves the log odds by

    log(P(class | word) / share),   P(class | word) = (count + weight * share) / (all counts + weight)

where `share` is the class's share of all words.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.compiler import helper, scalar_kernel
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN, Floats, Floats2, Floats3, Ints


class Words(NamedTuple):
    # By word (then one for all words), rate and class code; as they stood at the word's clock.
    counts: Floats3
    clocks: Ints
    # Halvings per row.
    rates: Floats
    columns: Ints


class WordReading(NamedTuple):
    """For each way to read the counts: the rate, and the back-off weight for each class that there is."""

    rates: Ints
    backoffs: Floats
    # Its one number is the weight of a row, or 0 for 1.
    unit: Floats
    # Ways by class codes: the sum over the row's words. And scratch for the classes' shares.
    sums: Floats2
    shares: Floats


@helper
def _add(words: Words, word: int, label: int, weight: float, clock: int) -> None:
    for rate in range(len(words.rates)):
        counts = words.counts[word, rate]
        if words.rates[rate] > 0:
            fading = 2.0 ** (min(words.clocks[word] - clock, 0) * words.rates[rate])
            for c in range(len(counts)):
                counts[c] = counts[c] * fading if counts[c] * fading > 1e-100 else 0.0
        left = counts[label] + weight
        counts[label] = left if left > -1e-9 * weight else 0.0  # a row that leaves may leave rounding
    words.clocks[word] = clock


@helper
def add_words(words: Words, cells: Floats2, row: int, sign: float, clock: int) -> None:
    label, weight, n_words = int(cells[LABEL_COLUMN, row]), sign * cells[WEIGHT_COLUMN, row], 0
    for column in words.columns:
        if cells[column, row] >= 0:
            _add(words, int(cells[column, row]), label, weight, clock)
            n_words += 1
    if n_words:
        _add(words, len(words.clocks) - 1, label, weight * n_words, clock)


@scalar_kernel
def count_words(words: Words, cells: Floats2, clock: int) -> None:
    for row in range(cells.shape[1]):
        add_words(words, cells, row, 1.0, clock + row)


@helper
def sum_words(words: Words, reading: WordReading, cells: Floats2, row: int, clock: int, age: int) -> None:
    """If `age` is not negative, the row was counted so many rows before the last, and is left out."""
    shares, label, n_classes = reading.shares, int(cells[LABEL_COLUMN, row]), len(reading.shares)
    unit = reading.unit[0] if reading.unit[0] else 1.0
    for way, rate in enumerate(reading.rates):
        sums, halving = reading.sums[way], words.rates[rate]
        own = cells[WEIGHT_COLUMN, row] * 2.0 ** (-age * halving) if age >= 0 else 0.0
        fading, total = 2.0 ** (min(words.clocks[-1] + 1 - clock, 0) * halving), 0.0
        for c in range(n_classes):
            sums[c], shares[c] = 0.0, words.counts[-1, rate, c] * fading + unit
            total += shares[c]
        for c in range(n_classes):
            shares[c] /= total
        weight = reading.backoffs[way] * n_classes * unit
        for column in words.columns:
            if not cells[column, row] >= 0:
                continue
            word, total = int(cells[column, row]), 0.0
            counts = words.counts[word, rate]
            fading = 2.0 ** (min(words.clocks[word] + 1 - clock, 0) * halving) if halving else 1.0
            for c in range(n_classes):
                total += max(counts[c] * fading - own * (c == label), 0.0)
            unseen = -np.log1p(total / weight)
            for c in range(n_classes):
                count = counts[c] * fading - own * (c == label)
                sums[c] += unseen + (np.log1p(count / (weight * shares[c])) if count > 0 else 0.0)
