"""The networks' own posterior: each one's product of terms, combined over the members."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from streambnc._kernels import product
from streambnc._kernels.lookup import score_by_lookup
from streambnc._kernels.row_loop import Rows
from streambnc._kernels.words import WordReading
from streambnc.counts.words import word_reading
from streambnc.scoring.lookup import build_lookup, scratch_for
from streambnc.scoring.scorer import Change, Scorer
from streambnc.scoring.term_index import CLASS_TERM, TermIndex
from streambnc.scoring.terms import Model, product_arguments, term_values
from streambnc.structure.networks import Role


class ProductScorer(Scorer):
    kind, kernel, is_additive = "product", product.run, False

    def __init__(self, kept_loss: float = 0.25, word_backoff: float = 1.0) -> None:
        # The share of the losses that a check keeps, since deeper models keep gaining as rows arrive.
        self.kept_loss, self.word_backoff = kept_loss, word_backoff

    @property
    def needs_each_row(self) -> bool:
        return len(self.losses) > 0

    def arguments(self, model: Model, rows: Rows) -> product.Arguments:
        shares = model.class_prior
        prior = product.Prior(shares, shares.copy(), model.index.terms.get(CLASS_TERM, 0))
        return product.Arguments(rows, *product_arguments(model), self.losses, self._words(model), prior)

    def _words(self, model: Model) -> WordReading:
        return word_reading(model.schema, [0], [self.word_backoff], np.ones(1))

    def word_contributions(self, model: Model, codes: np.ndarray) -> np.ndarray:
        return model.words.log_ratios(self._words(model), codes, model.n_rows)[0]

    def batch_scorer(self, model: Model, n_rows: int) -> Callable[..., None] | None:
        lookup = None if model.schema.words.columns else build_lookup(model, n_rows)
        return lookup and (lambda *arrays: score_by_lookup(lookup, scratch_for(lookup), *arrays))

    def follow(self, model: Model, before: TermIndex, change: Change) -> None:
        n_audited = sum(network.role == Role.AUDITED for network in model.index.networks)
        n_runs = len(model.schema.features) + 1
        if len(self.losses) != n_audited:
            self.losses = np.zeros((n_audited, n_runs))
        elif self.losses.shape[1] != n_runs:
            # A new feature is last in each network, and has so far made no difference.
            self.losses = self.losses.take(np.minimum(np.arange(n_runs), self.losses.shape[1] - 1), axis=1)

    def finish_check(self, model: Model, is_explicit: bool) -> None:
        if not is_explicit:
            self.losses = self.losses * self.kept_loss

    def contributions(
        self, model: Model, states: np.ndarray, variables: np.ndarray | None = None, term: int | None = None
    ) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(term_values(model, states, variables, term)), -700.0)

    def state(self, model: Model, with_rows: bool) -> dict[str, Any]:
        return {"kept_loss": self.kept_loss, "word_backoff": self.word_backoff, "losses": self.losses.copy()}

    def restore(self, model: Model, state: dict[str, Any]) -> None:
        self.kept_loss, self.losses = float(state["kept_loss"]), np.array(state["losses"], float, order="C")
        self.word_backoff = float(state["word_backoff"])
        if self.losses.ndim != 2 or not 0 < self.word_backoff < np.inf:
            raise ValueError("inconsistency in the losses")

    def emptied(self) -> Self:
        return type(self)(self.kept_loss, self.word_backoff)

    def adopt(self, model: Model, other: Self, variables: np.ndarray) -> None:
        if self.losses.shape == other.losses.shape:
            self.losses = other.losses.copy()
