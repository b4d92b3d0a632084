"""A weighted sum of each term's log ratio to its base, with an AdaGrad step before each row is counted."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from streambnc._kernels import weighted
from streambnc._kernels.row_loop import Rows
from streambnc.scoring.scorer import Change, Scorer, Translation
from streambnc.scoring.term_index import TermIndex
from streambnc.scoring.terms import Model, product_arguments, term_values

WEIGHT, SQUARES = 0, 1


class Constants(NamedTuple):
    # Up to here a stream is a short table: its weights are fitted again after each restructuring, and
    # classes get no weights of their own, which on so few rows would only fit noise.
    short_table_rows: float = 4096
    shared_step: float = 0.06
    class_step: float = 0.04
    # AdaGrad divides by the root of these plus the squared gradients, so a larger one asks for more evidence.
    first_squares: float = 0.3
    first_recent_squares: float = 5.0
    first_class_squares: float = 100.0
    # The plain networks count related features twice, and so are overconfident.
    first_tempering: float = 0.8


class WeightedScorer(Scorer):
    kind, kernel, rows_per_term = "weighted", weighted.run, 4
    reads_recent_totals = True

    def __init__(self, constants: Constants | None = None) -> None:
        self.constants = constants or Constants()
        # Weights, then their summed squared gradients: 2 by rate by (class code, then all classes) by term.
        self.weights = np.zeros((2, 0, 1, 0))

    def arguments(self, model: Model, rows: Rows) -> weighted.Arguments:
        plan, terms, flat_values, products = product_arguments(model, len(model.store.half_lives))
        constants = self.constants
        steps = constants.shared_step, constants.class_step, int(constants.short_table_rows)
        ratios = np.empty((len(terms.values), len(plan.class_order), len(plan.terms)))
        scratch = ratios, np.zeros(len(plan.class_order)), np.empty(len(plan.terms))
        fit = weighted.Fit(self.weights[WEIGHT], self.weights[SQUARES], *steps, *scratch)
        voter = weighted.vote.address if rows.votes.shape[1] else 0
        return weighted.Arguments(rows, plan, terms, voter, flat_values, products, fit)

    def follow(self, model: Model, before: TermIndex, change: Change) -> None:
        """Terms that stay keep their weights, and new ones must earn theirs."""
        old_weights, after = self.weights, model.index
        if after is before and old_weights.shape[2] == model.schema.class_capacity + 1:
            return
        self.weights = fresh = self._plain_weights(model)
        if before.terms:
            fresh[WEIGHT] = 0
        pairs = [(before.terms[term], new) for term, new in after.terms.items() if term in before.terms]
        if pairs:
            old, new = np.array(pairs).T
            fresh[:, :, : old_weights.shape[2] - 1, new] = old_weights[:, :, :-1, old]
            fresh[:, :, -1, new] = old_weights[:, :, -1, old]

    def _plain_weights(self, model: Model) -> np.ndarray:
        """Those of a tempered geometric mean of the members, with nothing on the forgetting tables."""
        index, constants, n_terms = model.index, self.constants, len(model.index.terms)
        uses, shorter = np.zeros(n_terms + 1), np.append(index.term_rows["shorter"], n_terms)
        for network in range(len(index.networks)):
            chain = index.leaves(network)
            while len(chain := chain[chain < n_terms]):
                np.add.at(uses, chain, 1 / len(index.networks))
                chain = shorter[chain]
        weights = np.zeros((2, len(model.store.half_lives), model.schema.class_capacity + 1, n_terms))
        weights[WEIGHT, 0, -1] = uses[:-1] * constants.first_tempering
        weights[SQUARES] = constants.first_class_squares
        weights[SQUARES, 0, -1] = constants.first_squares
        weights[SQUARES, 1:, -1] = constants.first_recent_squares
        return weights

    def may_restructure_freely(self, model: Model) -> bool:
        """Weights that cannot be fitted again are too costly to give up."""
        return model.history.replay.first == 0

    def finish_check(self, model: Model, is_explicit: bool, has_changed: bool, has_retired: bool) -> None:
        is_worth_a_pass = is_explicit or has_retired or model.n_rows <= self.constants.short_table_rows
        if has_changed and is_worth_a_pass and model.history.replay.first == 0:
            self.weights = self._plain_weights(model)
            model.learn_again()

    def contributions(
        self, model: Model, states: np.ndarray, variables: np.ndarray | None = None, term: int | None = None
    ) -> np.ndarray:
        ratios = np.log(term_values(model, states, variables, term, as_ratios=True))
        weights = self.weights[WEIGHT] if term is None else self.weights[WEIGHT, :, :, term : term + 1]
        return np.einsum("rntc,rct->ntc", ratios, weights[:, : ratios.shape[3]] + weights[:, -1:])

    def state(self, model: Model, with_rows: bool) -> dict[str, Any]:
        return {"constants": self.constants._asdict(), "weights": self.weights.copy()}

    def restore(self, model: Model, state: dict[str, Any]) -> None:
        self.constants = Constants(**{name: float(value) for name, value in state["constants"].items()})
        if not model.n_rows:
            return
        self.weights = np.array(state["weights"], float, order="C")
        shape = (2, len(model.store.half_lives), model.schema.class_capacity + 1, len(model.index.terms))
        if self.weights.shape != shape or not all(0 <= value < 2**53 for value in self.constants):
            raise ValueError("inconsistency in the weights")

    def emptied(self) -> Self:
        return type(self)(self.constants)

    def merge(self, model: Model, other: Self, translation: Translation, is_first: bool) -> None:
        if is_first and self.weights.shape == other.weights.shape:
            self.weights = other.weights.copy()
