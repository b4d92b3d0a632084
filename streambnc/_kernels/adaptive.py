"""The adaptive scorer's way through a row. docs/adaptive.md says why it is so."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from streambnc._kernels.binding import Address, BoundKernel, Callee, call, copy_bytes
from streambnc._kernels.compiler import RolledLibrary, array_of, helper, inlined, unsigned
from streambnc._kernels.encode import row_to_states
from streambnc._kernels.heads import (
    FREQUENCIES,
    LATE,
    OF_STEADY,
    OF_TIMELY,
    PROMPT,
    STEADY,
    STEADY_MEAN,
    UNPREDICTED,
    Heads,
    Pools,
    blend,
    descend,
    draw,
    pooled,
    softmax,
    weigh,
)
from streambnc._kernels.lag import Lag
from streambnc._kernels.memory import (
    INPUT_STEP,
    PREDICTION,
    Kept,
    Predictions,
    find_prediction,
    keep,
    move,
    staleness_of,
    stalest,
)
from streambnc._kernels.ratios import LEAST, Reading, read_counts, single, to_ratios
from streambnc._kernels.records import (
    WEIGHT_LANE,
    Codes2,
    Floats,
    Floats2,
    Floats4,
    Ints,
    floats_and_ints,
)
from streambnc._kernels.rows import EVERY_ROW, UNLEARNED_ROWS, Rows, finish_row, mask_unseen, next_row

STATUS = floats_and_ints(
    (
        "mean_weight",
        "steps_owed",  # to the steady head
        "prompt_share",  # of the latest labels
        "fresh_share",  # of the latest labels with a prediction: those with one made since the label before
        "lateness",  # of the latest late labels, in rows
        "mean_gap",  # unpredicted labels for each predicted one
        "lifetime",  # the staleness at which predictions have lately been dropped, or 0
    ),
    (
        "regime",
        "n_offered",  # rows that this kernel has learned, which on Spark are a sample
        "n_kept",
        "n_predicted",
        "n_waiting",
        "n_prompt",  # steps of the prompt head
        "n_late_steps",
        "n_late",  # predictions that have joined the ring
        "n_steady",  # steps of the steady head
        "n_unpredicted",  # labels in a row
    ),
)
# The running shares of labels follow about this many.
_RECENT_LABELS = 16
# Means and fading are brought up to date once in so many steps.
_ROUND = 32


class Constants(NamedTuple):
    backoff: float = 8.0
    recent_backoff: float = 4.0
    # For each head, AdaGrad's step for shared weights and for the classes' own, and the floor of the latter.
    prompt_step: float = 0.08
    prompt_class_step: float = 0.04
    prompt_class_floor: float = 100.0
    late_step: float = 0.03
    late_class_step: float = 0.01
    late_class_floor: float = 100.0
    steady_step: float = 0.03
    steady_class_step: float = 0.02
    steady_class_floor: float = 30.0
    lasting_floor: float = 0.3
    recent_floor: float = 5.0
    # Squared gradients fade over so many steps, so that an old model moves as readily as a young one.
    memory_steps: float = 5000.0
    steady_memory_steps: float = 20_000.0
    mean_steps: float = 1600.0
    # A feature's first weight is this over the root of their number; that of a table with parents.
    first_weight: float = 1.2
    first_deep_weight: float = 0.1
    # The steady head reads the rates at which every table is kept, but up to so many rows only the first.
    steady_rates_rows: float = 8000.0
    # It takes a step a row; more while it is young or the classes come in runs, fewer if labels are prompt.
    young_rows: float = 8000.0
    most_young_steps: float = 8.0
    most_run_steps: float = 16.0
    prompt_steps: float = 0.25
    # A label is prompt if at most so many others came since its row's prediction.
    prompt_rows: float = 8.0
    pool_step: float = 0.1
    pool_steps: float = 2.0
    pool_memory_steps: float = 4000.0
    # With prompt labels, every other step of the pool is on one of so many latest.
    pool_recent_rows: float = 64.0
    most_caution: float = 0.1
    # However little the heads are trusted, the steady one still ranks the classes.
    least_power: float = 0.05
    # A check draws so many tables, judges them on so many rows, and adds a few of the best.
    n_candidates: float = 150.0
    n_judging_rows: float = 4000.0
    n_added: float = 8.0
    shrinkage: float = 2.0
    # A table must gain this many standard errors, reached at so many rows. Before, breadth pays more.
    margin: float = 2.5
    margin_rows: float = 10_000.0
    most_deep_tables: float = 120.0
    # A table goes when it saves less than this share of the log loss that all of them save.
    least_share: float = 1e-4
    gap_share: float = 0.3


class Track(NamedTuple):
    """For the prompt and the late regime, a ring of labelled predictions as they were made."""

    records: Annotated[np.ndarray, array_of(PREDICTION, 2)]
    scores: Floats4


class Arguments(NamedTuple):
    rows: Rows
    status: Annotated[np.ndarray, array_of(STATUS)]
    constants: Constants
    seed: int
    # Rows older than this have left the window, and the class shares fade by this factor a row.
    window: int
    fading: float
    steady_rates: int
    reading: Reading
    heads: Heads
    steps: Floats2
    pools: Pools
    kept: Kept
    predictions: Predictions
    track: Track
    lag: Lag
    number_lanes: Ints
    # Kernels that few models need, and so are compiled apart.
    vote: Callee
    take_out_latest: Callee
    # For the row in hand, by class code; and for a kept row.
    scores: Floats2
    chances: Floats
    other_chances: Floats
    other_cells: Floats2
    other_states: Codes2
    other_known: Ints


Bound = Annotated[Any, Address(Arguments)]


@partial(BoundKernel, library=RolledLibrary)
def run(bound: Bound) -> None:
    rows, lag = bound.rows, bound.lag
    progress = rows.progress[0]
    while next_row(rows):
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
            _remember(bound)
        if is_learned:
            _learn(bound)
        finish_row(rows)
        if is_learned:
            _fit_steady(bound)


@helper
def _score(bound: Bound, is_lagged: bool, is_remembered: bool) -> None:
    """Fill in the inputs, and the scores that the pool weighs."""
    rows, reading, heads, scores = bound.rows, bound.reading, bound.heads, bound.scores
    regime, n_rates = bound.status[0].regime, len(reading.starts) - 1
    steady_rates = bound.steady_rates
    if regime == UNPREDICTED and not is_remembered:
        n_rates = steady_rates
    read_counts(rows.tables, reading, rows.known, rows.progress[0].clock, n_rates)
    if is_lagged:
        call(*bound.take_out_latest)
    to_ratios(reading, n_rates)
    weigh(heads.weights[STEADY_MEAN], reading.inputs, reading.starts[steady_rates], scores[OF_STEADY])
    weigh(heads.weights[min(regime, LATE)], reading.inputs, reading.starts[n_rates], scores[OF_TIMELY])
    for c in range(scores.shape[1]):
        scores[FREQUENCIES, c] = reading.inputs[c, 0]
        scores[OF_STEADY, c] -= reading.inputs[c, 0]
        scores[OF_TIMELY, c] -= reading.inputs[c, 0]


@inlined
def _answer(bound: Bound) -> None:
    rows, pools, regime = bound.rows, bound.pools, bound.status[0].regime
    chances, frequencies, caution = bound.chances, bound.other_chances, pools[regime].caution
    pooled(pools, regime, bound.scores, chances)
    copy_bytes(frequencies, bound.scores, 8 * len(chances))
    softmax(frequencies)
    for j, c in enumerate(rows.class_order):
        rows.probabilities[rows.progress[0].row, j] = (1 - caution) * chances[c] + caution * frequencies[c]


@helper
def _fingerprint(bound: Bound) -> int:
    block, row = bound.rows.block, bound.rows.progress[0].row
    fingerprint = block.keys[row]
    for lane in bound.number_lanes:
        if block.cells[lane, row] == block.cells[lane, row]:
            fingerprint ^= draw(np.float64(block.cells[lane, row] + 0.0).view(np.int64), lane)  # type: ignore[arg-type]
    return fingerprint


@inlined
def _remember(bound: Bound) -> None:
    status, predictions, fingerprint = bound.status[0], bound.predictions, _fingerprint(bound)
    slot, last = status.n_waiting, max(status.n_waiting - 1, 0)
    is_same = predictions.fingerprints[last] == fingerprint
    if slot and is_same and predictions.records[last].clock == bound.rows.progress[0].clock:
        return  # as when one asks for the probabilities and then for the class
    if slot == len(predictions.fingerprints):
        slot = stalest(predictions, status.n_predicted)
        dropped = staleness_of(predictions, slot, status.n_predicted)
        status.lifetime += (dropped - status.lifetime) / (_RECENT_LABELS if status.lifetime else 1)
    else:
        status.n_waiting += 1
        status.lifetime += status.lifetime > 0
    predictions.fingerprints[slot] = fingerprint
    _write_prediction(bound, slot)
    status.n_predicted += 1


@helper
def _write_prediction(bound: Bound, slot: int) -> None:
    predictions, inputs, scores = bound.predictions, bound.reading.inputs, bound.scores
    record, status = predictions.records[slot], bound.status[0]
    record.clock, record.serial = bound.rows.progress[0].clock, status.n_predicted
    record.regime, record.n_classes = status.regime, len(inputs)
    for c in range(len(inputs)):
        source, target = inputs[c], predictions.inputs[slot, c]
        for i in range(len(source)):
            target[i] = np.int32(source[i] * single(1 / INPUT_STEP))
        for part in range(3):
            predictions.scores[slot, part, c] = scores[part, c]


@inlined
def _learn(bound: Bound) -> None:
    """Keep the row in hand, and learn from its prediction if there was one."""
    rows, status, kept, lag = bound.rows, bound.status[0], bound.kept, bound.lag
    row, clock = rows.progress[0].row, rows.progress[0].clock
    label, weight = rows.block.labels[row], rows.block.weights[row]
    status.n_offered += 1
    status.mean_weight += (weight - status.mean_weight) / min(status.n_offered, 4096)
    for c in range(len(kept.classes)):
        of_class = kept.classes[c]
        of_class.n_offered = of_class.n_offered * bound.fading + (c == label)
        of_class.recent_share += ((c == label) - of_class.recent_share) / min(status.n_offered, 50)
    place = keep(kept, status.n_kept, label)
    status.n_kept = max(status.n_kept, place + 1)
    kept.rows[place].label, kept.rows[place].clock, kept.rows[place].scored_clock = label, clock, -1
    for lane in range(kept.cells.shape[1]):
        kept.cells[place, lane] = rows.block.cells[lane, row] if lane < len(rows.block.cells) else np.nan

    slot, lateness, weight = -1, lag.delay, weight / status.mean_weight
    if lag.delay < 0:
        slot = _find_prediction(bound)
        made = bound.predictions.records[max(slot, 0)]
        lateness = clock - made.clock
        if status.lifetime:  # it stands for those of its age that were dropped
            weight *= min(max((status.n_predicted - made.serial) / status.lifetime, 1.0), _RECENT_LABELS)
    elif clock > lag.delay and clock % (len(lag.labels) // _ROUND + 1) == 0:
        if lag.delay or not rows.progress[0].is_scored:
            _score(bound, lag.delay > 0, True)
        slot = 0
        _write_prediction(bound, slot)
    if len(lag.labels):
        at = clock % len(lag.labels)
        lag.labels[at], lag.weights[at] = label, rows.block.weights[row]
        for v in range(len(rows.state)):
            lag.states[at, v] = rows.state[v]
    if slot >= 0:
        record = bound.predictions.records[slot]
        record.label, record.weight = label, weight
        if label < record.n_classes:
            _judge(bound, slot, lateness, place)
    if lag.delay < 0:
        _follow_labels(bound, slot, lateness)


@inlined
def _find_prediction(bound: Bound) -> int:
    """Rows may repeat. Labels then go to the oldest, unless each has lately followed its own prediction."""
    status, clock = bound.status[0], bound.rows.progress[0].clock
    if not status.n_waiting:
        return -1
    oldest, fresh = find_prediction(bound.predictions, status.n_waiting, _fingerprint(bound), clock)
    if oldest >= 0:
        status.fresh_share += ((fresh >= 0) - status.fresh_share) / _RECENT_LABELS
    return fresh if fresh >= 0 and status.fresh_share > 0.9 else oldest


@inlined
def _follow_labels(bound: Bound, slot: int, lateness: int) -> None:
    """Free the label's prediction, and settle the regime for the next."""
    status, predictions = bound.status[0], bound.predictions
    is_prompt = slot >= 0 and lateness <= bound.constants.prompt_rows
    status.prompt_share += (is_prompt - status.prompt_share) / min(
        max(status.n_offered - 1, 1), _RECENT_LABELS
    )
    if slot >= 0:
        status.n_waiting -= 1
        predictions.fingerprints[slot] = predictions.fingerprints[status.n_waiting]
        move(predictions, status.n_waiting, slot)
        # Gaps are to be expected only as far as predictions had to be dropped.
        gap = min(status.n_unpredicted, lateness / status.lifetime) if status.lifetime else 0.0
        status.mean_gap += (gap - status.mean_gap) / _RECENT_LABELS
        status.n_unpredicted = 0
        status.regime = PROMPT if status.prompt_share > 0.8 else LATE
    else:
        status.n_unpredicted += 1
        if status.n_unpredicted > _RECENT_LABELS + 8 * status.mean_gap:
            status.regime = UNPREDICTED
        elif status.regime == PROMPT and status.prompt_share <= 0.8:
            status.regime = LATE


@inlined
def _judge(bound: Bound, slot: int, lateness: int, place: int) -> None:
    """Learn from a prediction whose label has come: its pool, and the head that made it."""
    status, predictions, constants = bound.status[0], bound.predictions, bound.constants
    track, heads, inputs = bound.track, bound.heads, bound.reading.inputs
    regime, n_classes = min(predictions.records[slot].regime, LATE), predictions.records[slot].n_classes
    pool = bound.pools[regime]
    at = pool.n_records % track.records.shape[1]
    track.records[regime, at] = predictions.records[slot]
    copy_bytes(track.scores[regime, at], predictions.scores[slot], predictions.scores.strides[0])
    pool.n_records += 1
    for _ in range(int(constants.pool_steps) * min(len(bound.lag.labels) // _ROUND + 1, 4)):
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
        move(predictions, slot, first + status.n_late % n_slots)
        status.n_late += 1
        n_steps = status.n_late_steps = status.n_late_steps + 1
        status.lateness += (lateness - status.lateness) / min(n_steps, 256)
        reach = min(status.n_late, n_slots, int(_RECENT_LABELS * (status.lateness + 1)))
        slot = first + (status.n_late - 1 - draw(bound.seed, ~n_steps) % reach) % n_slots
        chances = bound.chances[: predictions.records[slot].n_classes]
    for c in range(len(chances)):
        source, target = predictions.inputs[slot, c], inputs[c]
        for i in range(len(source)):
            target[i] = single(source[i]) * single(INPUT_STEP)
    if regime == LATE:
        weigh(heads.weights[LATE], inputs, inputs.shape[1], chances)
    softmax(chances)
    record = predictions.records[slot]
    descend(heads, regime, inputs, inputs.shape[1], chances, record.label, record.weight, bound.steps[regime])
    if n_steps % _ROUND == 0:
        blend(
            heads.squares[regime], heads.squares[regime], inputs.shape[1], 1, -_ROUND / constants.memory_steps
        )
    if regime == PROMPT:
        _note_chances(bound, place, chances)


@helper
def _note_chances(bound: Bound, place: int, chances: Floats) -> None:
    kept = bound.kept
    kept.rows[place].scored_clock = bound.status[0].n_offered
    for c in range(kept.chances.shape[1]):
        kept.chances[place, c] = chances[c] if c < len(chances) else 0.0


@inlined
def _fit_pool(bound: Bound, regime: int) -> None:
    """A step on one labelled prediction: AdaGrad for the powers, and expectation maximisation for caution."""
    pool, track, constants = bound.pools[regime], bound.track, bound.constants
    pool.n_steps += 1
    reach = min(pool.n_records, track.records.shape[1])
    if regime == PROMPT and pool.n_steps % 2:
        reach = min(reach, int(constants.pool_recent_rows) + 1)
    at = (pool.n_records - 1 - draw(bound.seed + 1, pool.n_steps) % reach) % track.records.shape[1]
    record, scores = track.records[regime, at], track.scores[regime, at]
    chances, label = bound.other_chances[: record.n_classes], record.label
    pooled(bound.pools, regime, scores, chances)
    of_row = (1 - pool.caution) * chances[label]
    share = of_row / (of_row + pool.caution * np.exp(scores[FREQUENCIES, label]) / len(chances))
    rate = min(record.weight / min(pool.n_steps + 50, constants.pool_memory_steps / 4), 0.5)
    pool.caution = min(max(pool.caution + (1 - share - pool.caution) * rate, 1e-4), constants.most_caution)
    for part in range(3):
        slope = scores[part, label]
        for c in range(len(chances)):
            slope -= chances[c] * scores[part, c]
        slope *= share * record.weight
        pool.squares[part] += slope * slope - pool.squares[part] / constants.pool_memory_steps
        step = constants.pool_step * slope / np.sqrt(pool.squares[part] + 10)
        pool.powers[part] = max(pool.powers[part] + step, constants.least_power * (part == OF_STEADY))


@inlined
def _fit_steady(bound: Bound) -> None:
    status, constants, classes = bound.status[0], bound.constants, bound.kept.classes
    # After a load without rows, the first few may all be of one class.
    if status.n_kept < min(status.n_offered, len(bound.kept.rows) // 4):
        return
    total = runs = 0.0
    for c in range(len(classes)):
        total += classes[c].n_offered
        runs += classes[c].recent_share ** 2 / max(classes[c].n_offered, 1.0)
    # About 1 if the latest classes are mixed as usual.
    runs = min(max(runs * total - len(classes) / 100, 1.0), constants.most_run_steps)
    youth = min(max(constants.young_rows / status.n_offered, 1.0), constants.most_young_steps)
    status.steps_owed += constants.prompt_steps if status.regime == PROMPT else min(runs * youth, _ROUND)
    while status.steps_owed >= 1:
        status.steps_owed -= 1
        _step_steady(bound)


@inlined
def _step_steady(bound: Bound) -> None:
    """On a kept row drawn at random, scored as the tables now stand but for its own count."""
    rows, status, kept, reading = bound.rows, bound.status[0], bound.kept, bound.reading
    heads, constants, chances, clock = (
        bound.heads,
        bound.constants,
        bound.other_chances,
        rows.progress[0].clock,
    )
    status.n_steady += 1
    place = draw(bound.seed, status.n_steady) % status.n_kept
    label, weight, age = (
        kept.rows[place].label,
        kept.cells[place, WEIGHT_LANE],
        clock - 1 - kept.rows[place].clock,
    )
    copy_bytes(bound.other_cells, kept.cells[place], kept.cells.strides[0])
    row_to_states(rows.grids, bound.other_cells, bound.other_states)
    mask_unseen(rows.grids.variables, bound.other_states, 0, bound.other_known)
    n_rates = bound.steady_rates if status.n_offered > constants.steady_rates_rows else 1
    read_counts(rows.tables, reading, bound.other_known, clock, n_rates)
    for rate in range(n_rates if age < bound.window else 0):
        own, inputs = (
            single(min(weight * 2.0 ** (-age * rows.tables.rates[rate]), 1e30)),
            reading.inputs[label],
        )
        for i in range(unsigned(reading.starts[rate]), unsigned(reading.starts[rate + 1])):
            inputs[i] = max(inputs[i] - own, single(LEAST))
    to_ratios(reading, n_rates)
    n_inputs = reading.starts[n_rates]
    weigh(heads.weights[STEADY], reading.inputs, n_inputs, chances)
    softmax(chances)
    _note_chances(bound, place, chances)
    weight = min(weight / status.mean_weight, 1e4)
    descend(heads, STEADY, reading.inputs, n_inputs, chances, label, weight, bound.steps[STEADY])
    if status.n_steady % _ROUND == 0:
        # Leaving a row out makes a table of noise seem to speak against its label, which is no use.
        shared = heads.weights[STEADY, -1]
        for i in range(reading.starts[1]):
            shared[i] = max(shared[i], single(0))
        blend(
            heads.squares[STEADY], heads.squares[STEADY], n_inputs, 1, -_ROUND / constants.steady_memory_steps
        )
        share = min(max(_ROUND / constants.mean_steps, 100 / status.n_offered), 1.0)
        blend(heads.weights[STEADY_MEAN], heads.weights[STEADY], n_inputs, 1 - share, share)
        for head in range(2):  # until it has predictions to learn from, a timely head is the steady one
            if not (status.n_late_steps if head == LATE else status.n_prompt):
                blend(heads.weights[head], heads.weights[STEADY_MEAN], n_inputs, 0, 1)
