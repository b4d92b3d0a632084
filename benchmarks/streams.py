"""The real and synthetic streams on which the adaptive model meets its peers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import data_folder, load
from river.datasets import synth

REAL = ("electricity", "noaa-weather", "bank-marketing", "connect-4", "poker-hand-test-part", "covertype")
TEN = (
    "airlines",
    "rialto",
    "nomao",
    "hotel-bookings",
    "talkingdata-clicks",
    "airline-tweets",
    "movielens",
    "eeg-eye-state",
    "gas-drift",
    "kdd99",
)
LOGS = (
    "events/algebra",
    "events/movielens",
    "events/retail",
    "events/simulated_card_fraud",
    "streams/flights-timed",
)
SYNTHETIC_ROWS = 30_000
_GRADUAL_ROWS = 4000


class Stream(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    # Columns of numbers that stand for categories. Both learners are told.
    nominal: list[Any]


def real_stream(name: str) -> Stream:
    X, y = load("streams", name)
    # Digits are read as numbers, as the command line reads them. That also keeps River in its native code.
    digits = [name for name in X.select_dtypes(exclude="number") if X[name].str.isdigit().all()]
    return Stream(X[:100_000].astype(dict.fromkeys(digits, int)), y[:100_000], [])


def first_rows(name: str) -> Stream:
    X, y = load("streams", name)
    return Stream(X[:30_000], y[:30_000], [])


def log_rows(path: str) -> Stream:
    """Without its times."""
    log = pd.read_parquet(data_folder() / f"{path}.parquet")[:100_000]
    return Stream(log.drop(columns=["predicted_at", "labelled_at", "class"]), log["class"], [])


def _drifting(concepts: list[Any], width: int, seed: int) -> list[Any]:
    """Equal stretches of each concept, each giving way to the next over about `width` rows."""
    sources, rows = [iter(concept) for concept in concepts], np.arange(SYNTHETIC_ROWS)
    blurred = rows + np.random.default_rng(seed).logistic(0, width / 4, len(rows))
    picks = np.clip(blurred * len(concepts) // len(rows), 0, len(concepts) - 1).astype(int)
    return [next(sources[pick]) for pick in picks]


# Each gives the generator of its i-th concept.
_SWITCHING: dict[str, tuple[Callable[[int, int], Any], list[Any]]] = {
    "SEA": (lambda i, seed: synth.SEA(variant=i, noise=0.1, seed=seed), []),
    "Sine": (lambda i, seed: synth.Sine(classification_function=i, seed=seed), []),
    "Agrawal": (
        lambda i, seed: synth.Agrawal(classification_function=i + 1, perturbation=0.05, seed=seed),
        ["elevel", "car", "zipcode"],
    ),
    "STAGGER": (
        lambda i, seed: synth.STAGGER(classification_function=i % 3, seed=seed),
        ["size", "color", "shape"],
    ),
    "LED": (
        lambda i, seed: synth.LEDDrift(
            seed=seed, noise_percentage=0.1, irrelevant_features=True, n_drift_features=2 * i
        ),
        list(range(24)),
    ),
}
_MOVING: dict[str, Callable[[int], Any]] = {
    "Hyperplane, moving": lambda seed: synth.Hyperplane(seed=seed, n_drift_features=10, mag_change=0.001),
    "RBF, moving": lambda seed: synth.RandomRBFDrift(seed, seed, n_classes=4, change_speed=0.0001),
}
SYNTHETIC = (*(f"{name}, {how}" for name in _SWITCHING for how in ("abrupt", "gradual")), *_MOVING)


def synthetic_stream(name: str, seed: int = 1) -> Stream:
    nominal: list[Any] = []
    if name in _MOVING:
        rows = list(_MOVING[name](seed).take(SYNTHETIC_ROWS))
    else:
        generator, how = name.split(", ")
        concept, nominal = _SWITCHING[generator]
        rows = _drifting(
            [concept(i, 10 * seed + i) for i in range(4)], _GRADUAL_ROWS if how == "gradual" else 1, seed
        )
    return Stream(pd.DataFrame([x for x, _ in rows]), pd.Series([y for _, y in rows]), nominal)
