"""Remembering predictions, and fitting the timely heads and the pools when their labels come."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.adaptive_state import RECENT_LABELS, ROUND, SAMPLED_LABELS, Bound
from streambnc._kernels.binding import copy_bytes
from streambnc._kernels.compiler import helper, inlined
from streambnc._kernels.heads import (
    FREQUENCIES,
    LATE,
    OF_STEADY,
    OF_TIMELY,
    PROMPT,
    UNPREDICTED,
    blend,
    descend,
    draw,
    is_in_play,
    pooled,
    softmax,
    weigh,
)
from streambnc._kernels.likeness import find_likeness, is_newest_new, note_equal, note_sketch
from streambnc._kernels.memory import (
    INPUT_STEP,
    find_prediction,
    fingerprint_of,
    move,
    staleness_of,
    stalest,
)
from streambnc._kernels.ratios import single
from streambnc._kernels.steady import note_chances

_MOST_UNMET, _ERROR_ROWS = 4, 1000


@helper
def _fingerprint(bound: Bound) -> int:
    return fingerprint_of(bound.rows.block, bound.rows.progress[0].row, bound.number_columns)


@inlined
def remember(bound: Bound) -> None:
    status, predictions, fingerprint = bound.status[0], bound.predictions, _fingerprint(bound)
    slot, last = status.n_waiting, max(status.n_waiting - 1, 0)
    is_same = predictions.fingerprints[last] == fingerprint and not predictions.records[last].labelled
    if slot and is_same and predictions.records[last].clock == bound.rows.progress[0].clock:
        return  # as when one asks for the probabilities and then for the class
    if slot == len(predictions.fingerprints):
        slot = stalest(predictions, status.n_predicted, status.n_predicted)
        dropped = staleness_of(predictions, slot, status.n_predicted)
        status.lifetime += (dropped - status.lifetime) / (RECENT_LABELS if status.lifetime else 1)
    else:
        status.n_waiting += 1
        status.lifetime += status.lifetime > 0
    predictions.fingerprints[slot] = fingerprint
    note_sketch(bound, slot)
    write_prediction(bound, slot)
    status.n_predicted += 1


@helper
def write_prediction(bound: Bound, slot: int) -> None:
    predictions, inputs, scores = bound.predictions, bound.reading.inputs, bound.scores
    record, status = predictions.records[slot], bound.status[0]
    record.clock, record.serial = bound.rows.progress[0].clock, status.n_predicted
    record.regime, record.n_classes, record.labelled = status.regime, len(inputs), 0
    for c in range(len(inputs)):
        source, target = inputs[c], predictions.inputs[slot, c]
        for i in range(len(source)):
            target[i] = min(max(np.int32(source[i] * single(1 / INPUT_STEP)), -32767), 32767)
        for part in range(len(scores)):
            predictions.scores[slot, part, c] = scores[part, c]
    for c in range(len(inputs), predictions.inputs.shape[1]):
        for i in range(inputs.shape[1]):
            predictions.inputs[slot, c, i] = 0


@inlined
def match_prediction(bound: Bound) -> int:
    """Rows may repeat. Labels then go to the oldest, unless each has lately followed its own prediction."""
    status, clock = bound.status[0], bound.rows.progress[0].clock
    if not status.n_waiting:
        return -1
    oldest, fresh = find_prediction(bound.predictions, status.n_waiting, _fingerprint(bound), clock)
    records = bound.predictions.records
    if oldest >= 0 and records[oldest].labelled:
        return oldest
    # In a run of equal rows a late label seems to follow its prediction too, so only a new row can tell.
    if is_newest_new(bound) if fresh >= 0 else oldest >= 0 or records[status.n_waiting - 1].clock == clock:
        status.fresh_share += ((fresh >= 0) - status.fresh_share) / RECENT_LABELS
    if oldest < 0:
        return find_likeness(bound)
    note_equal(bound)
    return fresh if fresh >= 0 and status.fresh_share > 0.9 else oldest


@inlined
def sampling_weight(bound: Bound, slot: int) -> float:
    """A prediction stands for those of its age that were dropped. A label with none counts for 0."""
    status, weight = bound.status[0], 1.0 * (slot >= 0)
    if slot >= 0 and status.lifetime:
        age = status.n_predicted - bound.predictions.records[slot].serial
        weight = min(max(age / status.lifetime, 1.0), RECENT_LABELS)
    status.n_sampled = 1 if status.regime == UNPREDICTED else min(status.n_sampled + 1, SAMPLED_LABELS)
    status.sampled_weight += (weight - status.sampled_weight) / status.n_sampled
    status.sampled_share += ((slot >= 0) - status.sampled_share) / status.n_sampled
    return weight


@inlined
def correction_weight(bound: Bound, slot: int, label: int, weight: float) -> float:
    """Corrections must weigh as much as other labels do, though fewer of them find their predictions.

    So the weight of those that do not is carried to the next that does. When it has grown to that of several
    sampled labels, it goes to the row in hand all the same, which must then be scored anew.
    """
    status, of_class = bound.status[0], bound.kept.classes[label]
    weight = of_class.unmet_weight + weight * status.sampled_weight
    is_overdue = weight * status.sampled_share > _MOST_UNMET * status.sampled_weight
    is_met = bound.predictions.records[slot].n_classes > 0 or is_overdue
    of_class.unmet_weight = 0.0 if is_met else weight
    return weight * is_met


@helper
def release(bound: Bound, slot: int) -> None:
    status, predictions = bound.status[0], bound.predictions
    status.n_waiting -= 1
    predictions.fingerprints[slot] = predictions.fingerprints[status.n_waiting]
    for i in range(predictions.sketches.shape[1]):
        predictions.sketches[slot, i] = predictions.sketches[status.n_waiting, i]
    move(predictions, status.n_waiting, slot)


@inlined
def follow_labels(bound: Bound, slot: int, lateness: int) -> None:
    """Settle the regime for the next label."""
    status = bound.status[0]
    is_prompt = slot >= 0 and lateness <= bound.constants.prompt_rows
    status.prompt_share += (is_prompt - status.prompt_share) / min(
        max(status.n_offered - 1, 1), RECENT_LABELS
    )
    status.is_alone = 0
    if slot >= 0:
        # Gaps are to be expected only as far as predictions had to be dropped.
        gap = min(status.n_unpredicted, lateness / status.lifetime) if status.lifetime else 0.0
        status.mean_gap += (gap - status.mean_gap) / RECENT_LABELS
        status.n_unpredicted = 0
        status.regime = PROMPT if status.prompt_share > 0.8 else LATE
    else:
        status.n_unpredicted += 1
        if status.n_unpredicted > RECENT_LABELS + 8 * status.mean_gap:
            status.regime, status.is_alone = LATE if status.lag_rows else UNPREDICTED, 1
        elif status.regime == PROMPT and status.prompt_share <= 0.8:
            status.regime = LATE


@inlined
def maturity_of(bound: Bound, regime: int, clock: int) -> float:
    """The errors of a much younger model are not today's, and making up for them would overshoot.

    That is so above all where a class is rare. Among mixed classes, they soon show how far to trust a head.
    """
    ratio = (clock + 1) / (bound.rows.progress[0].clock + 1)
    calm, power = (
        min(bound.status[0].impurity / bound.constants.calm_impurity, 1.0),
        bound.constants.maturity_power,
    )
    return ratio ** (power + (1 - power) * calm**2) if regime == LATE else 1.0


@inlined
def next_late_slot(bound: Bound) -> int:
    first = len(bound.predictions.fingerprints)
    return first + bound.status[0].n_late % (len(bound.predictions.records) - first)


@inlined
def judge(bound: Bound, slot: int, lateness: int, place: int, n_spared: int) -> None:
    """Learn from a prediction whose label has come: its pool, and the head that made it.

    The late head is spared so many of the latest, where it is to score rows as if it had not met them yet.
    """
    status, predictions, constants = bound.status[0], bound.predictions, bound.constants
    track, heads, inputs = bound.track, bound.heads, bound.reading.inputs
    regime, n_classes = min(predictions.records[slot].regime, LATE), predictions.records[slot].n_classes
    pool = bound.pools[regime]
    at = pool.n_records % track.records.shape[1]
    track.records[regime, at] = predictions.records[slot]
    copy_bytes(track.scores[regime, at], predictions.scores[slot], track.scores.strides[1])
    pool.n_records += 1
    for _ in range(int(constants.pool_steps) * min(len(bound.lag.labels) // ROUND + 1, 4)):
        _fit_pool(bound, regime)

    if regime == PROMPT:
        if lateness > constants.prompt_rows:
            return  # such labels come in runs, which would sway a head that follows the last few
        status.n_prompt += 1
        n_steps, chances = status.n_prompt, bound.chances[:n_classes]
        for c in range(n_classes):
            chances[c] = predictions.scores[slot, FREQUENCIES, c] + predictions.scores[slot, OF_TIMELY, c]
    else:
        # Late labels come in an order of their own, so the step is on one drawn from many.
        first, n_slots = (
            len(predictions.fingerprints),
            len(predictions.records) - len(predictions.fingerprints),
        )
        move(predictions, slot, next_late_slot(bound))
        status.n_late += 1
        n_spared = min(n_spared, n_slots - 1)
        if status.n_late <= n_spared:
            return
        n_steps = status.n_late_steps = status.n_late_steps + 1
        status.lateness += (lateness - status.lateness) / min(n_steps, 256)
        reach = min(min(status.n_late, n_slots) - n_spared, int(RECENT_LABELS * (status.lateness + 1)))
        slot = first + (status.n_late - n_spared - 1 - draw(bound.seed, ~n_steps) % reach) % n_slots
        chances = bound.chances[: predictions.records[slot].n_classes]
    record = predictions.records[slot]
    if regime == PROMPT:
        softmax(chances)
        status.prompt_error += (1 - chances[record.label] - status.prompt_error) / min(n_steps, _ERROR_ROWS)
    for c in range(len(chances)):
        if regime == LATE or is_in_play(chances, c, record.label, record.weight):
            source, target = predictions.inputs[slot, c], inputs[c]
            for i in range(len(source)):
                target[i] = single(source[i]) * single(INPUT_STEP)
    if regime == LATE:
        weigh(heads.weights[LATE], inputs, inputs.shape[1], chances)
        # It answers beside the steady head, so it is fitted there, and learns what that one lacks.
        scores, share = predictions.scores[slot], min(pool.powers[OF_STEADY], 0.5)
        for c in range(len(chances)):
            chances[c] += share * (scores[FREQUENCIES, c] + scores[OF_STEADY, c] - chances[c])
        softmax(chances)
    steps, pace = bound.steps[regime], maturity_of(bound, regime, record.clock)
    descend(heads, regime, inputs, inputs.shape[1], chances, record.label, record.weight, steps, pace)
    if n_steps % ROUND == 0:
        blend(
            heads.squares[regime], heads.squares[regime], inputs.shape[1], 1, -ROUND / constants.memory_steps
        )
    if regime == PROMPT and place >= 0:
        note_chances(bound, place, chances)


@inlined
def _fit_pool(bound: Bound, regime: int) -> None:
    """A step on one labelled prediction: AdaGrad for the powers, and expectation maximisation for caution."""
    status, pool, track, constants = bound.status[0], bound.pools[regime], bound.track, bound.constants
    pool.n_steps += 1
    reach = min(pool.n_records, track.records.shape[1])
    if regime == PROMPT and pool.n_steps % 2:
        reach = min(reach, int(constants.pool_recent_rows) + 1)
    at = (pool.n_records - 1 - draw(bound.seed + 1, pool.n_steps) % reach) % track.records.shape[1]
    record, scores = track.records[regime, at], track.scores[regime, at]
    chances, label = bound.other_chances[: record.n_classes], record.label
    pooled(bound.pools, regime, scores, chances)
    softmax(chances)
    of_row = (1 - pool.caution) * chances[label]
    share = of_row / (of_row + pool.caution * np.exp(scores[FREQUENCIES, label]) / len(chances))
    rate = min(record.weight / min(pool.n_steps + 50, constants.pool_memory_steps / 4), 0.5)
    least = max(status.is_alone * constants.unmet_rows / status.n_offered, 1e-4)
    pool.caution = min(max(pool.caution + (1 - share - pool.caution) * rate, least), constants.most_caution)

    memory, maturity = constants.pool_memory_steps, maturity_of(bound, regime, record.clock)
    calm = min(status.impurity / constants.calm_impurity, 1.0)
    # The frequencies and a warm model's heads count as well tried, or the first late labels would sway them.
    n_warm = (
        min(status.n_offered - status.n_answered, memory) * (status.n_predicted > 0) * (1 - status.is_alone)
    )
    if regime == LATE and n_warm + pool.n_steps <= memory + 1:
        pool.powers[OF_STEADY] += constants.grown_power * (n_warm if pool.n_steps == 1 else 1) / memory
    for part in range(3):
        mean = square = 0.0
        for c in range(len(chances)):
            mean, square = mean + chances[c] * scores[part, c], square + chances[c] * scores[part, c] ** 2
        slope = (scores[part, label] - mean) * share * record.weight
        pool.squares[part] += slope * slope - pool.squares[part] / memory
        n_tried, pace = (memory, calm) if part == FREQUENCIES else (n_warm, np.sqrt(calm))
        granted = max(n_tried - pool.n_steps, 0.0) * (square - mean**2) if regime == LATE else 0.0
        step = constants.pool_step * slope / np.sqrt(pool.squares[part] + 10 + granted) * pace * maturity
        pool.powers[part] = max(pool.powers[part] + step, constants.least_power * (part == OF_STEADY))
    # Rows that it scores for itself are easier than those to come, so they may only lessen its trust.
    trust = max(pool.powers[OF_STEADY] + pool.powers[OF_TIMELY], 1.0) if status.is_alone else 1.0
    pool.powers[OF_STEADY] /= trust
    pool.powers[OF_TIMELY] /= trust
