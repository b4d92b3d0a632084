"""What evaluation costs: ten replicas against one model, and the tracker's own work per row.

    python benchmarks/replicas.py [--rows N] [--quick]

Times are CPU seconds, the least of three runs. The exit status is 1 if the replicas cost more than 5 times
one model; --quick runs too briefly to judge that.
"""

import argparse
import sys
from collections.abc import Callable

import numpy as np
from common import least_seconds

import streambnc as sb
from streambnc.evaluation import RollingBiasVariance, Tracker

N_REPLICAS = 10
MOST_TIMES_ONE_MODEL = 5


def measure(n_rows: int, repeats: int) -> dict[str, float]:
    hands = sb.datasets.PokerHands(n_rows, seed=0).to_arrow()
    X, y = hands.drop_columns("class"), hands["class"]
    model = sb.KDBClassifier(k=2)
    predictions = model.predict_then_learn_many(X, y)
    probabilities = np.column_stack([column.to_numpy() for column in predictions.columns])
    jobs: dict[str, Callable[[], object]] = {
        "one model": lambda: model.clone().predict_then_learn_many(X, y),
        "replicas": lambda: RollingBiasVariance(model, n_replicas=N_REPLICAS, seed=0).update_many(X, y),
        "tracker alone": lambda: Tracker(model).record(y, probabilities, model.classes),
    }
    return least_seconds(jobs, repeats, enough=60)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    n_rows = 2000 if arguments.quick else arguments.rows

    measure(1000, repeats=1)  # compiles the kernels
    seconds = measure(n_rows, repeats=1 if arguments.quick else 3)
    print(f"kDB k=2 on {n_rows:,} poker hands, {N_REPLICAS} replicas\n")
    print("| | CPU seconds | µs a row | times one model |\n|---|---|---|---|")
    for name, spent in seconds.items():
        print(f"| {name} | {spent:.3f} | {spent / n_rows * 1e6:.2f} | {spent / seconds['one model']:.2f} |")
    return int(not arguments.quick and seconds["replicas"] > MOST_TIMES_ONE_MODEL * seconds["one model"])


if __name__ == "__main__":
    sys.exit(main())
