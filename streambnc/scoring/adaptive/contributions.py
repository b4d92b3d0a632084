"""The adaptive scorer's answer as one sum over its terms, for reasons and exports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from streambnc._kernels.adaptive_state import WORD_SCALE
from streambnc._kernels.entities import N_PARTS, OTHERS
from streambnc._kernels.heads import LATE, OF_STEADY, STEADY_MEAN, UNPREDICTED
from streambnc.scoring.adaptive import entities
from streambnc.scoring.adaptive.inputs import tabulated
from streambnc.scoring.scorer import Caution
from streambnc.scoring.terms import Model

if TYPE_CHECKING:
    from streambnc.scoring.adaptive.scorer import AdaptiveScorer


def _past_weights(scorer: AdaptiveScorer) -> np.ndarray:
    is_timed = scorer.options.label_delay <= 0 and not scorer.status["is_alone"]
    return scorer.entities.weights[scorer.status["regime"].item() if is_timed else UNPREDICTED]


def _inputs(
    scorer: AdaptiveScorer, model: Model, states: np.ndarray, variables: np.ndarray | None, term: int | None
) -> Any:
    """Rows by class codes by inputs, and which inputs those are."""
    assert scorer.inputs is not None
    reading, which = scorer.inputs.reading(model, scorer.constants, scorer.status["unit"], term)
    return tabulated(model, reading, states, variables), which


def _pooled_weights(scorer: AdaptiveScorer, n_classes: int) -> np.ndarray:
    """By class code and input: the one weighted sum that the pool and the entities make of the heads."""
    regime = scorer.status["regime"].item()
    of_frequencies, of_steady, of_timely = scorer.pools["powers"][regime]
    steady, timely = (
        (head[:n_classes] + head[-1]).astype(float)
        for head in scorer.weights[[STEADY_MEAN, min(regime, LATE)]]
    )
    weights = of_steady * steady + of_timely * timely
    weights[:, 0] += of_frequencies - of_steady - of_timely
    weights *= 1 + (of_others := _past_weights(scorer)[OTHERS])
    weights[:, 0] -= of_others
    weights[:, 0] += scorer.memory.kept.classes["doubt"][:n_classes] * (1 - weights[:, 0])
    return weights


def of_terms(
    scorer: AdaptiveScorer,
    model: Model,
    states: np.ndarray,
    variables: np.ndarray | None = None,
    term: int | None = None,
) -> np.ndarray:
    assert scorer.inputs is not None
    inputs, which = _inputs(scorer, model, states, variables, term)
    n_classes, weights = inputs.shape[1], _pooled_weights(scorer, inputs.shape[1])
    products, terms = (inputs * weights[:, which]).transpose(0, 2, 1), scorer.inputs.term_of[which]
    if len(numbers := np.flatnonzero(np.isin(which, np.r_[scorer.inputs.of_numbers]))):
        presence = (inputs[:, 0, numbers[:-1], None] != 0) * scorer.inputs.presence
        smooth = products[:, numbers[:-1]] + presence * weights[:, which[numbers[-1]]]
        products[:, numbers] = 0
        products[:, np.searchsorted(which[: numbers[0]], terms[numbers[:-1]])] += smooth
    if not term and len(model.class_prior):
        products[:, 0] += np.log(model.class_prior) - inputs[:, :, 0]
    elif not term:
        classes, status = scorer.memory.kept.classes[:n_classes], scorer.status[0]
        power = scorer.pools["powers"][status["regime"], OF_STEADY] * (1 - status["drift_explained"])
        products[:, 0] += classes["shift"] + power * classes["drift"]
    if term is not None:
        scores = products[:, terms == term].sum(axis=1, keepdims=True)
    else:
        scores = np.zeros((len(inputs), scorer.inputs.starts[1], n_classes))
        for start, stop in zip(scorer.inputs.starts[:-1], scorer.inputs.starts[1:], strict=True):
            scores[:, : stop - start] += products[:, start:stop]
        scores = scores[:, : len(scorer.born)]
    if scorer.sizes.n_parts > N_PARTS and len(inputs):
        pasts = scorer.pasts(model)
        frequencies = inputs[0, :, 0] + scorer.memory.kept.classes["drift"][:n_classes]
        entities.correct(scores, term, pasts, _past_weights(scorer), model, states, variables, frequencies)
    return scores


def of_words(scorer: AdaptiveScorer, model: Model, codes: np.ndarray) -> np.ndarray:
    assert scorer.inputs is not None
    reading = scorer.inputs.word_reading(model, scorer.constants, scorer.status["unit"])
    ratios = model.words.log_ratios(reading, codes, model.n_rows)
    weights = _pooled_weights(scorer, len(model.schema.classes))[:, scorer.inputs.of_words]
    return np.einsum("iwc,ci->wc", ratios[: weights.shape[1]], weights) * WORD_SCALE


def caution(scorer: AdaptiveScorer, model: Model) -> Caution | None:
    if not (share := scorer.pools["caution"][scorer.status["regime"].item()].item()):
        return None
    no_row = np.full((len(model.schema.variables), 1), -1, np.int32)
    odds = np.exp(_inputs(scorer, model, no_row, None, 0)[0][0, :, 0].astype(float))
    return Caution(share, model.class_prior if len(model.class_prior) else odds / odds.sum())
