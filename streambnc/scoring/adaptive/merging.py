"""Two adaptive models' rows as one table. It is taken to be sorted, so neither counts as the later."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from streambnc._kernels.changes import BY_CLASS, BY_FEATURE
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.encoding.schema import StateMaps
from streambnc.scoring.adaptive.scorer import AdaptiveScorer, stand_in_weight
from streambnc.scoring.terms import Model

# The sum of the differences between two models' class shares from which they are as if sorted by class.
_SKEWED = 0.1


def merged_order(ours: AdaptiveScorer, model: Model, theirs: AdaptiveScorer, other: Model) -> int:
    shares = []
    for scorer, each in (ours, model), (theirs, other):
        counts = scorer.memory.kept.classes["n_offered"]
        shares.append(dict(zip(each.schema.class_codes, counts / (counts.sum() or 1), strict=False)))
    skew = sum(abs(shares[0].get(y, 0) - shares[1].get(y, 0)) for y in shares[0] | shares[1])
    return BY_CLASS if skew > _SKEWED else BY_FEATURE


def pool_weights(ours: AdaptiveScorer, n_ours: float, theirs: AdaptiveScorer, n_theirs: float) -> None:
    """The mean weights become those of both models' rows. A released model has no unit yet."""
    for name in "unit", "mean_weight":
        own, other = (
            each.status[name].item() or each.status["mean_weight"].item() for each in (ours, theirs)
        )
        ours.status[name] = (own * n_ours + other * n_theirs) / (n_ours + n_theirs)


def pool_entities(
    ours: AdaptiveScorer,
    model: Model,
    theirs: AdaptiveScorer,
    variables: np.ndarray,
    states: StateMaps,
    classes: np.ndarray,
) -> None:
    other = theirs.entities.translated(dict(enumerate(variables.tolist())), states)
    ours.take_entities(ours.entities.joined(other, classes, model, ours.options.max_bytes))


def pool(
    ours: AdaptiveScorer,
    model: Model,
    theirs: AdaptiveScorer,
    other: Model,
    translated: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray | None:
    """Keep rows of both, in proportion. Returns cells that stand for the rows that `other`'s buffer has lost.

    If either has kept none, nothing changes, and it returns None. An empty model takes all of the other's.
    """
    used, their_used, random = ours.used(), theirs.used(), np.random.default_rng(ours.options.seed)
    is_learned = their_used.kept_cells[:, WEIGHT_COLUMN : WEIGHT_COLUMN + 1].any(axis=1)
    if not is_learned.any() or (model.n_rows and not len(used.kept_rows)):
        return None
    rows, cells = their_used.kept_rows[is_learned], translated(their_used.kept_cells[is_learned].T.copy()).T
    cells = np.pad(cells, ((0, 0), (0, ours.sizes.n_columns - cells.shape[1])), constant_values=np.nan)
    rows["label"] = cells[:, LABEL_COLUMN]
    n_ours, n_theirs, first = model.n_rows, other.n_rows, other.history.replay.first
    capacity = len(ours.memory.kept.rows)
    rate = min(capacity / (n_ours + n_theirs), len(rows) / n_theirs)
    rate = min(rate, len(used.kept_rows) / n_ours) if n_ours else rate
    own = random.permutation(len(used.kept_rows))[: int(rate * n_ours + 1e-6)]
    is_taken = random.permutation(len(rows)) < int(rate * n_theirs + 1e-6)

    # A row that is fitted on must have been counted once, or leaving it out would not hide its label.
    end = max(first, theirs.status["whole_from"].item() or n_theirs)
    is_spare = rows["clock"] < first if len(rows) == n_theirs else ~is_taken & (rows["clock"] < end)
    stand_ins = cells[is_spare][np.argsort(rows["clock"][is_spare])[:first]].T.copy()
    stand_ins[WEIGHT_COLUMN] *= stand_in_weight(
        first / max(stand_ins.shape[1], 1), ours.status["merged_order"].item()
    )

    rows["clock"] += n_ours
    rows = np.append(used.kept_rows[own], rows[is_taken])
    cells = np.vstack([used.kept_cells[own].reshape(-1, cells.shape[1]), cells[is_taken]])
    rows["scored_clock"] = -1
    ours.hold(
        used._replace(kept_rows=rows, kept_cells=cells, kept_chances=np.zeros((len(rows), 0), np.float32))
    )
    if n_ours or not ours.status["n_offered"]:
        status, classes = ours.status[0], ours.memory.kept.classes
        codes = [model.schema.class_codes[y] for y in other.schema.class_codes]
        classes["n_offered"][codes] += their_used.kept_classes["n_offered"][: len(codes)]
        classes["n_before"] = classes["drift"] = classes["excess"] = status["n_before"] = status[
            "changed_at"
        ] = 0
        status["n_offered"] += theirs.status["n_offered"].item()
        status["order"], status["order_rows"] = status["merged_order"], status["order_rows"] + n_theirs
        # The rows before this are as many as would be from before the buffer, had all been drawn evenly.
        status["whole_from"] = np.quantile(rows["clock"], (n_ours + first) / (n_ours + n_theirs)) + 1
    return stand_ins
