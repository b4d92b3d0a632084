"""What the project's other packages may ask of a classifier, beyond its public methods.

Only this module reaches for a classifier's private names; ruff's SLF001 holds the others to that.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streambnc.engine import Engine
    from streambnc.inspection.marginals import Marginals
    from streambnc.inspection.overview import Overview
    from streambnc.inspection.summary import ModelSummary
    from streambnc.scoring.scores import Scores
    from streambnc.values.column_types import ColumnTypes


def has_engine(model: Any) -> bool:
    """Whether the rest of this module applies to `model`, which may be any River classifier."""
    return hasattr(model, "_summary")


def engine_of(model: Any) -> Engine:
    return model._engine


def columns_of(model: Any) -> ColumnTypes:
    """How it reads raw values."""
    return model._columns


def input_names(model: Any) -> list[Hashable]:
    """The raw columns that it has learned from, in the order in which it met them."""
    return model._columns.raw_names(model._engine.current().schema.names)


class _Unchosen(str):
    """A default that can be told from the same name when that is passed."""


TARGET: Hashable = _Unchosen("class")


def target_of(model: Any, chosen: Hashable = TARGET) -> Hashable:
    """The class's name among the variables. Unless one is chosen, a general network has its own."""
    return getattr(model, "target", "class") if chosen is TARGET else chosen


def swap_engine(model: Any, engine: Engine) -> Engine:
    """Have the model go on from `engine`, and return the one that it had."""
    before, model._engine = model._engine, engine
    return before


def finish_learning(model: Any) -> None:
    """Promise that the model will only predict. Its answers stay the same, and cost less."""
    engine = model._engine
    engine.step(lambda: setattr(engine.state.scorer, "is_final", True))


def summary_of(model: Any) -> ModelSummary:
    return model._summary()


def is_sparse(model: Any) -> bool:
    """Whether it counts keys that are not its features, as words."""
    return model._engine.state.schema.is_sparse


def marginals_of(model: Any, most_features: int | None = None) -> Marginals:
    return model._marginals(most_features)


def overview_of(model: Any) -> Overview:
    """What each feature adds on rows that are left out of the counts. It takes up to a few seconds."""
    return model._overview()


def parameters_of(model: Any) -> dict[str, Any]:
    return model._parameters()


def score(model: Any, X: Any, members: bool = False, is_prediction: bool = False) -> Scores:
    """`predict_proba_many` as arrays, with each member's vote if asked. Only a prediction leaves a trace."""
    return model._score(X, members, is_prediction)


def score_then_learn(
    model: Any, X: Any, y: Any, w: Any = 1.0, members: bool = False, predicted: int = 0
) -> Scores:
    """`predict_then_learn_many`, likewise. `predicted` is NO_ROW, EVERY_ROW, UNLEARNED_ROWS or IN_BLOCKS."""
    return model._learn(X, y, w, scored=True, members=members, predicted=predicted)


def check_labels(model: Any, labels: Collection[Hashable]) -> None:
    """Raise DataError if the model cannot take these classes as well as its own."""
    model._check_labels(labels)


def check_features(model: Any, names: Iterable[Hashable]) -> None:
    """Raise DataError if the model cannot take these features as well as its own."""
    model._check_features(names)


def public_state(model: Any) -> dict[str, Any]:
    """That of a model file, with no row and no rare value."""
    return model._file_states(replay=False)[0]


def lacks_private_file(model: Any) -> bool:
    """Whether it was saved with one, and loaded without."""
    return getattr(model, "_lacks_private", False)


def file_state(model: Any, replay: bool = True) -> dict[str, Any]:
    """What `storage.container.pack` turns into bytes. Its rare values are in the clear."""
    return model._file_state(replay)


def take_over(model: Any, saved: Any) -> None:
    """Make `model` a copy of `saved`, which is of its class."""
    model._restore(saved._state(replay=True))
