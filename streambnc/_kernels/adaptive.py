"""The adaptive scorer's way through a row. docs/adaptive.md says why it is so."""

from __future__ import annotations

from functools import partial

import numpy as np

from streambnc._kernels.adaptive_state import ROUND, Bound
from streambnc._kernels.binding import BoundKernel, call, copy_bytes
from streambnc._kernels.changes import (
    follow_concept,
    follow_order,
    follow_shares,
    has_shares_of_its_part,
    is_on_trial,
)
from streambnc._kernels.compiler import RolledLibrary, helper, inlined
from streambnc._kernels.entities import N_PARTS, OTHERS, add_pasts, fit_pasts, read_pasts, regime_of, visit
from streambnc._kernels.heads import (
    FREQUENCIES,
    LATE,
    OF_STEADY,
    OF_TIMELY,
    PROMPT,
    STEADY_MEAN,
    UNPREDICTED,
    draw,
    pooled,
    softmax,
    weigh,
)
from streambnc._kernels.memory import (
    keep,
)
from streambnc._kernels.ratios import in_rows, read_counts, to_ratios
from streambnc._kernels.row_loop import EVERY_ROW, UNLEARNED_ROWS, finish_row, next_row
from streambnc._kernels.steady import fit_steady, n_steady_rates, owe_steps, read_words
from streambnc._kernels.timely import (
    correction_weight,
    follow_labels,
    judge,
    match_prediction,
    maturity_of,
    next_late_slot,
    release,
    remember,
    sampling_weight,
    write_prediction,
)
from streambnc._kernels.waiting import has_early_class

# A class is rare below this share of the mean class's rows.
_RARE = 0.05
# A stray row moves the unit of weight no more than one of so many units would.
_HEAVIEST = 100.0
# Heads that were fitted to another unit need about so many rows to follow it.
_EASING_ROWS = 8000


@partial(BoundKernel, library=RolledLibrary)
def run(bound: Bound) -> None:
    rows, lag = bound.rows, bound.lag
    progress = rows.progress[0]
    while True:
        fit_steady(bound)
        if not next_row(rows):
            return
        row = progress.row
        if rows.votes.shape[1]:
            call(*bound.vote)
        is_learned = rows.block.weights[row] > 0
        is_predicted = progress.predicted == EVERY_ROW or (
            progress.predicted == UNLEARNED_ROWS and not is_learned
        )
        is_remembered = is_predicted and lag.delay < 0
        if progress.is_scored:
            _score(bound, False, is_remembered)
            _answer(bound)
        if is_remembered:
            remember(bound)
        if is_learned:
            _learn(bound)
        finish_row(rows)
        if is_learned:
            owe_steps(bound)


@helper
def _score(bound: Bound, is_lagged: bool, is_remembered: bool) -> None:
    """Fill in the inputs, and the scores that the pool weighs."""
    rows, reading, heads, scores = bound.rows, bound.reading, bound.heads, bound.scores
    regime, n_rates = bound.status[0].regime, len(reading.starts) - 1
    steady_rates = n_steady_rates(bound)
    if regime == UNPREDICTED and not is_remembered:
        n_rates = steady_rates
    read_counts(rows.tables, reading, rows.known, rows.progress[0].clock, n_rates)
    if is_lagged:
        call(*bound.take_out_latest)
    to_ratios(reading, n_rates)
    read_words(bound, rows.block.cells, rows.progress[0].row, -1)
    weigh(heads.weights[STEADY_MEAN], reading.inputs, reading.starts[steady_rates], scores[OF_STEADY])
    # In that regime the pool gives it no say.
    n_timely = reading.starts[n_rates] if regime != UNPREDICTED or is_remembered else 0
    weigh(heads.weights[min(regime, LATE)], reading.inputs, n_timely, scores[OF_TIMELY])
    for c in range(scores.shape[1]):
        scores[FREQUENCIES, c] = reading.inputs[c, 0]
        scores[OF_STEADY, c] -= reading.inputs[c, 0]
        scores[OF_TIMELY, c] -= reading.inputs[c, 0]
    if len(scores) > N_PARTS:
        # A busy cell has the latest class shares, and the answer must not count those twice.
        for c in range(scores.shape[1]):
            scores[N_PARTS + OTHERS, c] = scores[FREQUENCIES, c] + bound.kept.classes[c].drift
        read_pasts(bound.pasts, rows.tables, rows.known, rows.progress[0].clock, scores)
        pooled(bound.pools, regime, scores, scores[N_PARTS + OTHERS])
        # With the class's own term, which offsets the others' mean. Or scaling them would move the rate.
        for c in range(scores.shape[1]):
            scores[N_PARTS + OTHERS, c] -= scores[FREQUENCIES, c]


@helper
def class_shift(bound: Bound, c: int) -> float:
    """What is added to the pool's log odds of a class that has drifted, is reported early, or is rare."""
    regime, weights = bound.status[0].regime, bound.heads.weights
    of_class, powers = bound.kept.classes[c], bound.pools[regime].powers
    shift = of_class.shift + of_class.drift * powers[OF_STEADY] * (1 - bound.status[0].drift_explained)
    if len(bound.class_prior):
        shift = np.log(bound.class_prior[c]) - bound.scores[FREQUENCIES, c]
    if not of_class.doubt:
        return shift
    excess = powers[FREQUENCIES] - 1
    for head, part in ((STEADY_MEAN, OF_STEADY), (min(regime, LATE), OF_TIMELY)):
        excess += powers[part] * (np.float64(weights[head, c, 0] + weights[head, -1, 0]) - 1)
    excess *= 1 + bound.pasts.weights[regime_of(bound.pasts, regime, bound.status[0].is_alone), OTHERS]
    return shift - of_class.doubt * excess * bound.scores[FREQUENCIES, c]


@inlined
def _answer(bound: Bound) -> None:
    rows, pools, regime = bound.rows, bound.pools, bound.status[0].regime
    chances, frequencies, caution = bound.chances, bound.other_chances, pools[regime].caution
    pooled(pools, regime, bound.scores, chances)
    if len(bound.scores) > N_PARTS:
        of_pasts = bound.pasts.weights[regime_of(bound.pasts, regime, bound.status[0].is_alone)]
        add_pasts(of_pasts, bound.scores, chances)
    for c in range(len(chances)):
        chances[c] += class_shift(bound, c)
    softmax(chances)
    copy_bytes(frequencies, bound.scores, 8 * len(chances))
    softmax(frequencies)
    copy_bytes(frequencies, bound.class_prior, 8 * len(bound.class_prior))
    for j, c in enumerate(rows.class_order):
        rows.probabilities[rows.progress[0].row, j] = (1 - caution) * chances[c] + caution * frequencies[c]


@inlined
def _follow_classes(bound: Bound, label: int, weight: float) -> None:
    """A rare class is in doubt until it has a few rows: what was fitted without it may give it any share."""
    status, classes, total, squares = bound.status[0], bound.kept.classes, 0.0, 0.0
    for c, of_class in enumerate(classes):
        of_class.n_offered = of_class.n_offered * bound.fading + (c == label)
        of_class.n_before = min(of_class.n_before * bound.fading, of_class.n_offered)
        of_class.recent_share += ((c == label) - of_class.recent_share) / min(status.n_offered, 50)
        total, squares = total + of_class.n_offered, squares + of_class.n_offered**2
    unit = status.unit if status.unit else status.mean_weight
    if status.n_easing:
        status.n_easing -= 1
        status.unit = unit * (status.mean_weight / unit) ** (1 / _EASING_ROWS)
    else:
        status.unit = unit + (min(weight, _HEAVIEST * unit) - unit) / total
    status.impurity = max(1 - squares / total**2, 0.0)
    most = min(bound.constants.rare_rows, _RARE * total / len(classes))
    for of_class in classes:
        of_class.doubt = max(1 - max(of_class.n_offered - 1, 0.0) / most, 0.0) if most > 1 else 0.0


@inlined
def _keep_row(bound: Bound, label: int) -> int:
    """Returns the slot of the row in hand, or -1 if a sample of the whole stream has no place for it."""
    status, kept, cells, drawn = bound.status[0], bound.kept, bound.rows.block.cells, -1
    row, n_rows = bound.rows.progress[0].row, status.n_offered - status.n_before
    if status.whole_from and n_rows > status.n_kept == len(kept.rows):
        drawn = draw(bound.seed + 2, status.n_offered) % n_rows
        if drawn >= status.n_kept and kept.classes[label].n_kept:
            return -1
        drawn %= status.n_kept
    place = keep(kept, status.n_kept, label, drawn)
    status.n_kept = max(status.n_kept, place + 1)
    record = kept.rows[place]
    record.label, record.clock, record.scored_clock = label, bound.rows.progress[0].clock, -1
    for column in range(kept.cells.shape[1]):
        kept.cells[place, column] = cells[column, row] if column < len(cells) else np.nan
    return place


@helper
def _learn_pasts(bound: Bound, slot: int, sampled_weight: float, is_withheld: bool) -> None:
    """Fit the entities' weights on the prediction in `slot`, and count the label beside what was expected."""
    rows, status, pasts = bound.rows, bound.status[0], bound.pasts
    made = bound.predictions.records[max(slot, 0)]
    row, clock, n_classes = rows.progress[0].row, rows.progress[0].clock, len(bound.chances)
    label, weight = rows.block.labels[row], min(in_rows(pasts.unit, rows.block.weights[row]), _HEAVIEST)
    pool, scores, expected = status.regime, bound.scores, bound.chances
    if slot >= 0 and made.n_classes == n_classes:
        pool, scores = min(made.regime, LATE), bound.predictions.scores[slot]
        step = sampled_weight * maturity_of(bound, pool, made.clock) * (not is_withheld)
        fit_pasts(pasts, pool, bound.pools, pool, scores, n_classes, label, step)
    elif regime_of(pasts, pool, status.is_alone) != UNPREDICTED:
        _score(bound, False, False)
    else:
        expected = expected[:0]
        if pasts.has_numbers and not (is_withheld or has_shares_of_its_part(bound)):
            _score(bound, False, False)
            for c, of_class in enumerate(bound.kept.classes):
                scores[OF_STEADY, c] += of_class.drift * (1 - status.drift_explained)
            fit_pasts(pasts, UNPREDICTED, bound.pools, pool, scores, n_classes, label, weight)
    pooled(bound.pools, pool, scores, expected)
    softmax(expected)
    visit(pasts, rows.tables, rows.state, clock, label, weight, expected)


@inlined
def _learn(bound: Bound) -> None:
    """Keep the row in hand, and learn from its prediction if there was one."""
    rows, status, lag = bound.rows, bound.status[0], bound.lag
    row, clock = rows.progress[0].row, rows.progress[0].clock
    label, weight = rows.block.labels[row], rows.block.weights[row]
    status.n_offered += 1
    status.mean_weight += (weight - status.mean_weight) / min(status.n_offered, 4096)
    _follow_classes(bound, label, weight)
    follow_order(bound)
    follow_shares(bound, label)
    if is_on_trial(bound, False):
        if not rows.progress[0].is_scored:
            _score(bound, False, False)
        follow_concept(bound, label)
    place = _keep_row(bound, label)

    slot, lateness, weight = -1, lag.delay, weight / status.mean_weight
    is_correction = is_unscored = is_withheld = is_own = False
    is_sampled = clock % (len(lag.labels) // ROUND + 1) == 0
    if lag.delay < 0:
        slot = match_prediction(bound)
        made = bound.predictions.records[max(slot, 0)]
        lateness, is_correction = clock - made.clock, slot >= 0 and made.labelled > 0
        sampled = 1.0 if is_correction else sampling_weight(bound, slot)
        is_withheld = status.n_predicted > 0 and has_early_class(bound, slot, label, sampled, is_correction)
        is_own = slot < 0 and status.is_alone > 0 and status.lag_rows > 0 and is_sampled and not is_withheld
        weight *= 1.0 if is_own else sampled
        if is_correction:
            weight = correction_weight(bound, slot, label, weight)
            is_unscored = weight > 0 and not made.n_classes
            lateness *= not (is_unscored and status.regime == PROMPT)
    elif clock > lag.delay and is_sampled:
        slot, is_unscored = 0, True
    if is_own:
        slot, lateness, is_unscored = next_late_slot(bound), status.lag_rows, True
    if is_unscored:
        if lag.delay or not rows.progress[0].is_scored:
            _score(bound, lag.delay > 0 or is_own, True)
        write_prediction(bound, slot)
        if is_own and is_on_trial(bound, True):
            follow_concept(bound, label)
    if len(bound.scores) > N_PARTS:
        _learn_pasts(bound, -1 if is_own or not bound.pasts.is_timed else slot, weight, is_withheld)
    if len(lag.labels):
        at = clock % len(lag.labels)
        lag.labels[at], lag.weights[at] = label, rows.block.weights[row]
        for v in range(len(rows.state)):
            lag.states[at, v] = rows.state[v]
    if slot >= 0:
        record = bound.predictions.records[slot]
        record.label, record.weight, record.labelled = label, weight, clock + 1
        if label < record.n_classes and not is_withheld:
            judge(bound, slot, lateness, place, ROUND * is_own)
        if lag.delay < 0 and not is_own:
            release(bound, slot)
    if is_withheld:
        status.regime, status.is_alone = UNPREDICTED, 0
    elif lag.delay < 0 and not is_correction:
        follow_labels(bound, -1 if is_own else slot, lateness)
