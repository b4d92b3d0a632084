"""What the adaptive scorer proposes at a check: the entities to follow, and the tables to have."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.changes import BY_CLASS
from streambnc._kernels.heads import PROMPT, STEADY
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.encoding.bins import CODE_GRID
from streambnc.scoring.adaptive import growth, memory, recurring
from streambnc.scoring.adaptive.growth import Chain
from streambnc.scoring.scorer import Change
from streambnc.scoring.terms import Model
from streambnc.structure.networks import Network
from streambnc.structure.packing import packed_kdbs
from streambnc.structure.statistics import StructureStatistics

if TYPE_CHECKING:
    from streambnc.scoring.adaptive.scorer import AdaptiveScorer

_JUDGED_CELLS = 100_000
# With more classes, candidates are judged on fewer rows.
_FEW_CLASSES = 25
_LONGEST_TRIAL, _SORTED_TRIAL_CHECKS, _SORTED_AGE = 3000, 2.5, 2000
# A sorted table has so many times the judging rows, and the room for tables.
_SORTED_ROWS, _SORTED_ROOM = 4, 4 / 3


def _worth(scorer: AdaptiveScorer) -> np.ndarray:
    """For each term, about how much log loss it saves: its weights squared, times their curvature."""
    assert scorer.inputs is not None
    status, total = scorer.status[0], np.zeros(scorer.sizes.n_inputs)
    spans = {
        STEADY: min(status["n_steady"], scorer.constants.steady_memory_steps),
        PROMPT: min(status["n_prompt"], scorer.constants.memory_steps),
    }
    for head, n_steps in spans.items():
        if head == STEADY or status["regime"] == PROMPT:
            saved = np.einsum("ci,ci,ci->i", scorer.weights[head], scorer.weights[head], scorer.squares[head])
            total += saved / (2 * max(n_steps, 1))
    return np.bincount(scorer.inputs.term_of, total)[: len(scorer.born)]


def _check_constants(scorer: AdaptiveScorer) -> Constants:
    """What a sorted table's newest part calls for shows in few of the kept rows, so more of them judge."""
    constants, status = scorer.present_constants, scorer.status[0]
    if not status["whole_from"] or status["is_fitted"]:
        return constants
    # Each segment needs tables of its own. Those for classes are large, and would soon fill the budget.
    room = 1 if status["order"] == BY_CLASS else _SORTED_ROOM
    return constants._replace(
        n_judging_rows=constants.n_judging_rows * _SORTED_ROWS,
        most_deep_tables=constants.most_deep_tables * room,
    )


def networks(
    scorer: AdaptiveScorer, model: Model, statistics: StructureStatistics, change: Change
) -> tuple[list[Network], float]:
    """And how much the best candidates promised, as `best_candidates` gives it."""
    schema, constants, n_offered = model.schema, _check_constants(scorer), scorer.status["n_offered"].item()
    worth: dict[Chain, float] = {(v,): 0.0 for feature in schema.features for v in feature.variables_in_use()}
    untried, before = set[Chain](), set[Chain]()
    # A grid that has gone out of use gives way to its feature's main bins.
    in_use = [
        v if (v,) in worth else schema.features[each.feature].main for v, each in enumerate(schema.variables)
    ]
    trial = min(n_offered // 3, _LONGEST_TRIAL)
    if scorer.status["whole_from"]:
        # Its checks are many, and tables on trial would crowd out those that have proved themselves.
        trial = min(trial, _SORTED_TRIAL_CHECKS * model.check_gap)
    if scorer.inputs is not None:
        for term, value, born in zip(
            scorer.inputs.terms, _worth(scorer).tolist(), scorer.born.tolist(), strict=True
        ):
            if term.child >= 0:
                chain = tuple(map(in_use.__getitem__, (term.child, *term.parents)))
                worth[chain] = value
                before.add(chain)
                if n_offered - born < trial:
                    untried.add(chain)
    _choose_entities(scorer, model, statistics, change)
    for chain in [*growth.required_chains(schema, statistics), *scorer.entities.chains]:
        for depth in range(2, len(chain) + 1):
            worth.setdefault(chain[:depth], 0.0)
            untried.add(chain[:depth])
    rows, found_share = _residuals(scorer, model, change, constants.n_judging_rows), 0.0
    if rows is not None:
        # In a merge, several checks come at one row.
        n_steps = scorer.status["n_steady"].item() * bool(scorer.status["merged_order"])
        random = np.random.default_rng(
            [scorer.seed, model.n_rows + n_steps * bool(model.history.replay.first)]
        )
        n_candidates = int(constants.n_candidates)
        candidates = growth.drawn_candidates(schema, worth, scorer.options.k, n_candidates, random)
        candidates = growth.allowed(schema, statistics, candidates)
        # Each class that comes calls for tables of its own, and the last leave few checks to find them.
        is_young = scorer.status["whole_from"] and scorer.status["order"] == BY_CLASS
        age = min(n_offered, _SORTED_AGE) if is_young else n_offered
        margin = constants.margin * min(age / constants.margin_rows, 1)
        best, found_share = (
            growth.best_candidates(schema, candidates, rows, margin, constants) if candidates else ([], 0.0)
        )
        for chain in best:
            for depth in range(2, len(chain) + 1):
                worth.setdefault(chain[:depth], 0.0)
                untried.add(chain[:depth])
        worth = growth.pruned(worth, untried, constants)
    if model.networks and set(worth) == before and model.networks == model.index.networks:
        return model.networks, found_share
    return _packed(scorer, model, statistics, worth), found_share


def _choose_entities(
    scorer: AdaptiveScorer, model: Model, statistics: StructureStatistics, change: Change
) -> None:
    """A window promises that older rows have no say, so it has none."""
    schema, used, options = model.schema, scorer.used(), scorer.options
    if model.history.window or not recurring.candidates(schema) or not len(used.kept_rows):
        return
    slots = np.argsort(-used.kept_rows["clock"], kind="stable")[: _JUDGED_CELLS // len(schema.classes)]
    if not len(slots := slots[used.kept_cells[slots, WEIGHT_COLUMN] > 0]):
        return
    cells = np.ascontiguousarray(memory.recoded_cells(used.kept_cells[slots], change).T)
    chances = used.kept_chances[slots, : len(schema.classes)] * (
        used.kept_rows["scored_clock"][slots, None] >= 0
    )
    random, edges = np.random.default_rng([scorer.seed, model.n_rows]), statistics if options.k else None
    moved = {*change.state_maps, *change.heirs}
    chosen = recurring.chosen(scorer.entities, schema, edges, cells, chances, moved, random)
    held = scorer.entities.holding(chosen, model, options.max_bytes)
    scorer.take_entities(held.aged(model.n_rows / (model.n_rows + model.check_gap)))


def _residuals(
    scorer: AdaptiveScorer, model: Model, change: Change, most_rows: float
) -> growth.Residuals | None:
    used, n_classes = scorer.used(), len(model.schema.classes)
    clocks = used.kept_rows["scored_clock"]
    n_rows = min(int(most_rows * _FEW_CLASSES / max(n_classes, _FEW_CLASSES)), int((clocks >= 0).sum()))
    if n_rows < 20 or n_classes < 2:
        return None
    # The latest first. Sorting numbers that end in their slots is far quicker than an argsort.
    slots = np.sort(np.arange(len(clocks)) - clocks * len(clocks))[:n_rows] % len(clocks)
    cells = np.ascontiguousarray(memory.recoded_cells(used.kept_cells[slots], change).T)
    states = model.schema.states(cells)[0]
    return growth.Residuals(
        states, cells[LABEL_COLUMN], cells[WEIGHT_COLUMN], used.kept_chances[slots, :n_classes]
    )


def _packed(
    scorer: AdaptiveScorer, model: Model, statistics: StructureStatistics, worth: dict[Chain, float]
) -> list[Network]:
    schema, options, ends = model.schema, scorer.options, growth.chain_ends(worth)
    ends.sort(key=lambda chain: -sum(worth.get(chain[:depth], 0.0) for depth in range(2, len(chain) + 1)))
    seen = {
        v: (f, n_bins) for f, feature in enumerate(schema.features) for n_bins, v in feature.variables.items()
    }
    # Each copy of a required family goes to another member.
    required = growth.required_chains(schema, statistics)
    ends = required * options.n_members + [chain for chain in ends if chain not in required]
    families = ([seen[v] for v in chain] for chain in ends)
    has_codes = any(CODE_GRID in feature.variables for feature in model.schema.features)
    grids = (*options.grids, *[CODE_GRID] * has_codes)
    return packed_kdbs(statistics.features, families, options.n_members, grids)
