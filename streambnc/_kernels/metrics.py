"""Evaluation's loops over rows. Classes are small integer codes here, and -1 is no class."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, helper, scalar_kernel
from streambnc._kernels.records import Codes, Codes2, Flags, Floats, Floats2, Ints, Ints2

# A row's marks. The columns from RIGHT on are the ones that make sense as sums.
TRUTH, PREDICTED, CONFIDENCE, ODDS_BIN, RIGHT, LOSS, HAS_LOSS, MAJORITY_RIGHT, LAST_LABEL_RIGHT = range(9)
MAJORITY_LOSS, LAST_LABEL_LOSS, HAS_BASELINE_LOSS = range(9, 12)
N_MARKS = 12

SMALLEST_PROBABILITY = 1e-15  # as in River, so that one confident mistake costs 34.5 and not infinity
CALIBRATION_BINS = 10
ODDS_BINS_A_SIDE = 2048
ODDS_SCALE = 4.0  # half of the bins are spent on log odds smaller than this


@scalar_kernel
def find_first_maxima(probabilities: Floats2, columns: Codes) -> None:
    """Write each row's likeliest column, or -1 for a row of zeros."""
    for row in range(probabilities.shape[0]):
        best, highest = -1, 0.0
        for column in range(probabilities.shape[1]):
            if probabilities[row, column] > highest:
                best, highest = column, probabilities[row, column]
        columns[row] = best


@helper
def odds_bin(p_first: float, p_second: float) -> int:
    """A bin that rises with the odds on the second class, and still tells 1 - 1e-20 from 1 - 1e-30."""
    log_odds = math.log(max(p_second, 1e-300) / max(p_first, 1e-300))
    return ODDS_BINS_A_SIDE + round(ODDS_BINS_A_SIDE * log_odds / (abs(log_odds) + ODDS_SCALE))


@scalar_kernel
def mark_rows(
    truth: Codes,
    weights: Floats,
    scored: Flags,
    predicted: Codes,
    probabilities: Floats2,
    column_of: Codes,
    class_weights: Floats,
    baselines: Ints,
    repeats: Floats,
    marks: Floats2,
) -> None:
    """Fill a row of `marks` for each scored row, and let the two baselines learn each weighted row.

    `column_of` gives each class's column of `probabilities`. `baselines` holds the majority class and the
    last label; `repeats`, how often the last label has been right, and out of how many. These two and
    `class_weights` are updated.
    """
    majority, last_label = baselines[0], baselines[1]
    has_odds = len(column_of) <= 2
    first = column_of[0]
    second = column_of[1] if len(column_of) == 2 else -1
    at, total = 0, 0.0
    for weight in class_weights:
        total += weight
    for row in range(len(truth)):
        label, guess = truth[row], predicted[row]
        if scored[row]:
            marks[at, TRUTH] = label
            marks[at, PREDICTED] = guess
            marks[at, RIGHT] = guess == label
            marks[at, MAJORITY_RIGHT] = majority == label
            marks[at, LAST_LABEL_RIGHT] = last_label == label
            marks[at, ODDS_BIN] = ODDS_BINS_A_SIDE
            marks[at, CONFIDENCE] = marks[at, LOSS] = marks[at, HAS_LOSS] = 0.0
            if guess >= 0 and column_of[guess] >= 0:
                marks[at, CONFIDENCE] = probabilities[row, column_of[guess]]
                if has_odds:
                    marks[at, ODDS_BIN] = odds_bin(
                        probabilities[row, first] if first >= 0 else 0.0,
                        probabilities[row, second] if second >= 0 else 0.0,
                    )
                if column_of[label] >= 0:
                    p_label = probabilities[row, column_of[label]]
                    # No model can give a chance to a class it has never been shown.
                    if p_label > 0 or class_weights[label] > 0:
                        marks[at, LOSS] = -math.log(max(p_label, SMALLEST_PROBABILITY))
                        marks[at, HAS_LOSS] = 1.0
            marks[at, MAJORITY_LOSS] = marks[at, LAST_LABEL_LOSS] = marks[at, HAS_BASELINE_LOSS] = 0.0
            if class_weights[label] > 0:
                # The last label gets the share of rows in which it has come again; the rest go by frequency.
                chance = (repeats[0] + 1) / (repeats[1] + 2)
                if label != last_label:
                    others = max(total - class_weights[last_label], class_weights[label])
                    chance = (1 - chance) * class_weights[label] / others
                marks[at, MAJORITY_LOSS] = -math.log(max(class_weights[label] / total, SMALLEST_PROBABILITY))
                marks[at, LAST_LABEL_LOSS] = -math.log(max(chance, SMALLEST_PROBABILITY))
                marks[at, HAS_BASELINE_LOSS] = 1.0
            repeats[0] += last_label == label
            repeats[1] += 1
            at += 1
        if weights[row] > 0:
            last_label = label
            total += weights[row]
            class_weights[label] += weights[row]
            if majority < 0 or class_weights[label] > class_weights[majority]:
                majority = label
    baselines[0], baselines[1] = majority, last_label


@scalar_kernel
def tally_marks(
    marks: Floats2, sums: Floats, by_class: Ints2, confusion: Ints2, calibration: Floats2, odds: Ints2
) -> None:
    """Add marked rows to the arrays of a `Totals`."""
    for row in range(marks.shape[0]):
        label, guess = int(marks[row, TRUTH]), int(marks[row, PREDICTED])
        for column in range(RIGHT, N_MARKS):
            sums[column] += marks[row, column]
        by_class[label, 0] += 1
        if guess >= 0:
            by_class[guess, 1] += 1
            by_class[guess, 2] += guess == label
            if max(label, guess) < confusion.shape[0]:
                confusion[label, guess] += 1
        confidence = marks[row, CONFIDENCE]
        if confidence > 0:
            level = min(int(confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)
            calibration[level, 0] += 1
            calibration[level, 1] += confidence
            calibration[level, 2] += marks[row, RIGHT]
        if label < 2:
            odds[label, int(marks[row, ODDS_BIN])] += 1


@scalar_kernel
def count_right_and_variance(
    votes: Annotated[np.ndarray, array_of(np.int32, 3)],
    truth: Codes,
    by_row: bool,
    tally: Ints,
    counts: Codes2,
) -> None:
    """For each row and voter, count the predictions that are right, and those wrong through variance.

    `votes` is repeats x rows x voters. The rest of the predictions are bias. `tally` is scratch space: zeros,
    one for each class and one for no class.
    """
    n_repeats, n_rows, n_voters = votes.shape
    for row in range(n_rows):
        label = truth[row]
        for voter in range(n_voters):
            for repeat in range(n_repeats):
                tally[votes[repeat, row, voter]] += 1
            n_right = tally[label]
            central, n_central = -1, 0
            for repeat in range(n_repeats):
                vote = votes[repeat, row, voter]
                if tally[vote] > n_central:  # strictly, so a tie goes to the earliest repeat
                    central, n_central = vote, tally[vote]
                tally[vote] = 0
            if central == label:
                n_variance = n_repeats - n_right
            elif by_row:
                n_variance = 0
            else:
                n_variance = n_repeats - n_right - n_central
            counts[row, 2 * voter] = n_right
            counts[row, 2 * voter + 1] = n_variance
