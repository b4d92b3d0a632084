"""Splitting the error of repeated predictions into bias and variance."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from streambnc._kernels.metrics import count_right_and_variance
from streambnc.evaluation.batch import read_present_labels
from streambnc.evaluation.classes import NO_CLASS, ClassCodes

Definition = Literal["paper", "by_row"]
Loss = Literal["zero_one", "log", "brier"]
LOSS_NAMES = {"zero_one": "error", "log": "log loss", "brier": "Brier score"}


@dataclass(frozen=True)
class BiasVariance:
    """A mean loss and its two parts: `error` is `bias` plus `variance`.

    With the `loss` "zero_one" they are shares of all predictions; else `error` is a log loss or Brier score.
    `members` holds the same figures for each member of an ensemble, and is empty for other models.
    """

    error: float
    bias: float
    variance: float
    members: tuple[BiasVariance, ...] = ()
    loss: Loss = "zero_one"

    def __str__(self) -> str:
        return (
            f"{LOSS_NAMES[self.loss]} {self.error:.4f} = bias {self.bias:.4f} + variance {self.variance:.4f}"
        )

    def to_dict(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"error": self.error, "bias": self.bias, "variance": self.variance}
        if self.loss != "zero_one":
            figures["loss"] = self.loss
        if self.members:
            figures["members"] = [member.to_dict() for member in self.members]
        return figures


def decompose(
    predictions: Sequence[Sequence[Any]], y: Sequence[Any], *, definition: Definition = "paper"
) -> BiasVariance:
    """Bias and variance of predictions that were made elsewhere, such as by scikit-learn.

    Parameters
    ----------
    predictions
        For each repeat, a predicted label for every row. None is no prediction, and counts as wrong.
    y
        The true labels.
    definition
        See `bias_variance`.

    Examples
    --------
    >>> print(decompose([["a", "b"], ["a", "b"], ["b", "b"]], ["a", "a"]))
    error 0.6667 = bias 0.5000 + variance 0.1667

    """
    check_definition(definition)
    classes = ClassCodes()
    truth = classes.encode(read_present_labels(y))
    if not len(truth) or not len(predictions) or any(len(repeat) != len(truth) for repeat in predictions):
        raise ValueError(
            f"predictions must be one or more sequences of {len(truth)} labels, one for each row"
        )
    votes = [np.fromiter(map(classes.code, repeat), np.int32)[:, np.newaxis] for repeat in predictions]
    counts = count_votes(votes, truth, len(classes), definition)
    return from_counts(counts.sum(axis=0), len(truth) * len(votes))


def count_votes(
    votes: Sequence[NDArray[np.integer]], truth: NDArray[np.int32], n_classes: int, definition: Definition
) -> NDArray[np.int32]:
    """From each repeat's rows x voters, a row of (predictions right, wrong through variance) for each voter.

    Bias is what is left. A member that does not exist yet thus needs only zeros: it predicts nothing.
    """
    n_voters = max(repeat.shape[1] for repeat in votes)
    stacked = np.full((len(votes), len(truth), n_voters), NO_CLASS, np.int32)
    for layer, repeat in zip(stacked, votes, strict=True):
        layer[:, : repeat.shape[1]] = repeat
    tally = np.zeros(n_classes + 1, np.int64)
    counts = np.empty((len(truth), 2 * n_voters), np.int32)
    count_right_and_variance(stacked, truth, definition == "by_row", tally, counts)
    return counts


def from_counts(counts: NDArray[Any], n_predictions: float) -> BiasVariance:
    """The figures for summed rows of `count_votes`. With no predictions there is no error."""
    n_right, n_variance = np.reshape(counts, (-1, 2)).T
    n_wrong = n_predictions - n_right
    shares = np.column_stack([n_wrong, n_wrong - n_variance, n_variance]) / max(n_predictions, 1)
    (error, bias, variance), *members = shares.tolist()
    if len(members) == 1:
        members = []  # a single network is its own only member
    return BiasVariance(error, bias, variance, tuple(BiasVariance(*member) for member in members))


def check_definition(definition: str) -> None:
    if definition not in get_args(Definition):
        raise ValueError(f"definition must be 'paper' or 'by_row', not {definition!r}")


def check_loss(loss: str) -> None:
    if loss not in get_args(Loss):
        raise ValueError(f"loss must be 'zero_one', 'log' or 'brier', not {loss!r}")


def check_at_least(minimum: int, **parameters: Any) -> None:
    for name, value in parameters.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
            raise ValueError(f"{name} must be a whole number, {minimum} or more, not {value!r}")
