"""Small streams for the tests of evaluation and reports."""

import numpy as np
import pyarrow as pa


def noisy_stream(n_rows, labels=("no", "yes", "maybe"), seed=0):
    """A table of three numbers that hint at the label, and the labels, of which the first is commonest."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, len(labels) + 1)
    kinds = rng.choice(len(labels), n_rows, p=shares / shares.sum())
    columns = {
        name: kinds + rng.normal(0, spread, n_rows) for name, spread in [("u", 0.7), ("v", 1), ("w", 3)]
    }
    return pa.table(columns), [labels[kind] for kind in kinds]


def flipping_stream(n_before, n_after):
    """A label that copies one column, and from row `n_before` on is its opposite."""
    rng = np.random.default_rng(0)
    signal, noise = rng.integers(2, size=(2, n_before + n_after))
    flipped = np.arange(len(signal)) >= n_before
    return pa.table({"signal": signal, "noise": noise}), (signal ^ flipped).tolist()


def chunks(X, y, size):
    for start in range(0, len(y), size):
        yield X.slice(start, size), y[start : start + size]


def flatten(figures, path=""):
    """Nested figures as one flat dict, which pytest.approx can compare."""
    if isinstance(figures, list):
        figures = dict(enumerate(figures))
    if not isinstance(figures, dict):
        return {path: figures}
    return {k: v for key, part in figures.items() for k, v in flatten(part, f"{path}/{key}").items()}


DAY = 86_400.0


def payments(n_rows=12_000, seed=0):
    """120 days of 2% fraud, reported in 5 days on average and 30 at most.

    Returns the table, whether each row is a fraud, its time, its report's time, and its true probability.
    """
    rng = np.random.default_rng(seed)
    is_large = rng.random(n_rows) < 0.06
    chances = np.where(is_large, 0.2, 0.008)
    time = np.sort(rng.uniform(0, 120 * DAY, n_rows)).round()
    reported = time + (rng.exponential(5 * DAY, n_rows) % (30 * DAY)).round()
    table = pa.table({"size": np.where(is_large, "large", "small"), "shop": rng.choice(list("abc"), n_rows)})
    return table, rng.random(n_rows) < chances, time, reported, chances
