"""Evaluation's loops over rows. Classes are small integer codes here, and -1 is no class."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, helper, scalar_kernel
from streambnc._kernels.records import Codes, Codes2, Flags, Floats, Floats2, Ints, Ints2

# A row's marks. The columns from UNPREDICTED up to ODDS are the ones that make sense as sums.
TRUTH, PREDICTED, CONFIDENCE, UNPREDICTED, RIGHT, LOSS, HAS_LOSS, MAJORITY_RIGHT, LAST_LABEL_RIGHT = range(9)
MAJORITY_LOSS, LAST_LABEL_LOSS, HAS_BASELINE_LOSS, ODDS = range(9, 13)
# From ODDS on come the odds on each of the first classes against all others, or -1 where they were not kept.
MOST_CURVES = 8
N_MARKS = ODDS + MOST_CURVES

SMALLEST_PROBABILITY = 1e-15  # as in River, so that one confident mistake costs 34.5 and not infinity
CALIBRATION_BINS = 10
ODDS_BINS_A_SIDE = 2048
ODDS_SCALE = 4.0  # half of the bins are spent on log odds smaller than this
CERTAIN = 1e300  # the odds on a class that has all the probability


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
def odds_bin(odds: float) -> int:
    """A bin that rises with the odds, and still tells 1 - 1e-20 from 1 - 1e-30."""
    if odds <= 0 or odds >= CERTAIN:
        return 0 if odds <= 0 else 2 * ODDS_BINS_A_SIDE
    log_odds = math.log(odds)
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
    marks: Floats2,
) -> None:
    """Fill a row of `marks` for each scored row, and let the two baselines learn each weighted row.

    `column_of` gives each class's column of `probabilities`. `baselines` holds the majority class, the last
    label, how often that has been right, and out of how many. It and `class_weights` are updated; a negative
    weight takes a label back. The odds are left out if `marks` has no room for them.
    """
    majority, last_label, n_repeats, n_tries = baselines[0], baselines[1], baselines[2], baselines[3]
    at, total = 0, 0.0
    for weight in class_weights:
        total += weight
    for row in range(len(truth)):
        label, guess = truth[row], predicted[row]
        if scored[row]:
            for column in range(marks.shape[1]):
                marks[at, column] = 0.0
            marks[at, TRUTH], marks[at, PREDICTED], marks[at, UNPREDICTED] = label, guess, guess < 0
            p_label = 0.0
            if guess >= 0 and column_of[guess] >= 0:
                confidence = marks[at, CONFIDENCE] = probabilities[row, column_of[guess]]
                if column_of[label] >= 0:
                    p_label = probabilities[row, column_of[label]]
                marks[at, LOSS], marks[at, HAS_LOSS] = -math.log(max(p_label, SMALLEST_PROBABILITY)), 1.0
                if marks.shape[1] > ODDS:
                    doubt = 0.0  # summed, since 1 - confidence would round to 0
                    for column in range(probabilities.shape[1]):
                        doubt += probabilities[row, column] * (column != column_of[guess])
                    for code in range(min(len(column_of), MOST_CURVES)):
                        p = probabilities[row, column_of[code]] if column_of[code] >= 0 else 0.0
                        rest = doubt if code == guess else confidence + (doubt - p)
                        marks[at, ODDS + code] = p / rest if p < rest * CERTAIN else CERTAIN
            if guess >= 0:
                # A class that is new to the baselines is as impossible to them as to the model. If the model
                # knew it from elsewhere, they count it as half a row.
                own, whole = class_weights[label], total
                if own <= 0 and p_label > 0:
                    own, whole = 0.5, total + 1
                # The last label gets the share of rows in which it has come again; the rest go by frequency.
                share, chance = 0.0, 0.0
                if own > 0:
                    share, chance = own / max(whole, own), (n_repeats + 1) / (n_tries + 2)
                    if label != last_label:
                        others = whole - (class_weights[last_label] if last_label >= 0 else 0.0)
                        chance = (1 - chance) * own / max(others, own)
                marks[at, RIGHT] = guess == label
                marks[at, MAJORITY_RIGHT] = majority == label
                marks[at, LAST_LABEL_RIGHT] = last_label == label
                marks[at, MAJORITY_LOSS] = -math.log(max(share, SMALLEST_PROBABILITY))
                marks[at, LAST_LABEL_LOSS] = -math.log(max(chance, SMALLEST_PROBABILITY))
                marks[at, HAS_BASELINE_LOSS] = 1.0
                n_repeats += last_label == label
                n_tries += 1
            at += 1
        total += weights[row]
        class_weights[label] += weights[row]
        if weights[row] > 0:
            last_label = label
            if majority < 0 or class_weights[label] > class_weights[majority]:
                majority = label
        elif weights[row] < 0:
            for code in range(len(class_weights)):
                if class_weights[code] > class_weights[majority]:
                    majority = code
    baselines[0], baselines[1], baselines[2], baselines[3] = majority, last_label, n_repeats, n_tries


@scalar_kernel
def tally_marks(
    marks: Floats2,
    sums: Floats,
    by_class: Ints2,
    confusion: Ints2,
    calibration: Annotated[np.ndarray, array_of(np.float64, 3)],
    odds: Annotated[np.ndarray, array_of(np.int64, 3)],
) -> None:
    """Add marked rows to the arrays of a `Totals`."""
    n_curves = min(len(odds), marks.shape[1] - ODDS)
    for row in range(marks.shape[0]):
        label, guess = int(marks[row, TRUTH]), int(marks[row, PREDICTED])
        for column in range(UNPREDICTED, ODDS):
            sums[column] += marks[row, column]
        by_class[label, 0] += marks[row, UNPREDICTED] == 0
        if guess >= 0:
            by_class[guess, 1] += 1
            by_class[guess, 2] += guess == label
            if max(label, guess) < confusion.shape[0]:
                confusion[label, guess] += 1
        if marks[row, CONFIDENCE] > 0:
            for curve in range(n_curves + 1):
                p, came_true = marks[row, CONFIDENCE], guess == label
                if curve:
                    own = marks[row, ODDS + curve - 1]
                    if own < 0:
                        continue
                    p, came_true = own / (1 + own), curve - 1 == label
                    odds[curve - 1, int(came_true), odds_bin(own)] += 1
                level = min(int(p * CALIBRATION_BINS + 1e-9), CALIBRATION_BINS - 1)
                calibration[curve, level, 0] += 1
                calibration[curve, level, 1] += p
                calibration[curve, level, 2] += came_true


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
