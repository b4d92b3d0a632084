"""How long a newcomer waits: the first `learn` after an install, and `predict` on 150 rows.

python benchmarks/startup.py --release FOLDER

FOLDER is a checkout of another version. This one is installed with pip, and is also run from its checkout.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from common import Usage, print_table, run_child
from sklearn.datasets import load_iris

CHECKOUT = Path(__file__).resolve().parents[1]


def streambnc(source: Path, cache: Path, *arguments: object) -> Usage:
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (source, source / "connectors")))
    os.environ["NUMBA_CACHE_DIR"] = str(cache)
    return run_child("-P", "-m", "streambnc", *arguments)


def main(release: Path, folder: Path) -> None:
    load_iris(as_frame=True).frame.to_csv(table := folder / "iris.csv", index=False)
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "building")
    install = run_child("-m", "pip", "install", "--no-deps", "--target", folder / "site", CHECKOUT)
    print(f"Building and installing took {install.wall:.0f} s.\n")

    sources = {"other version": release, "installed": folder / "site", "from a checkout": CHECKOUT}
    first, predicting = {}, {name: [] for name in sources}
    for name, source in sources.items():
        learn = "learn", table, "--target", "target", "--out", folder / f"{name}.sbnc"
        first[name] = streambnc(source, folder / name, *learn).wall
    for _ in range(5):
        for name, source in sources.items():
            predicting[name].append(
                streambnc(source, folder / name, "predict", folder / f"{name}.sbnc", table).cpu
            )
    least = {name: min(seconds) for name, seconds in predicting.items()}
    print_table(
        ["", "first `learn`, seconds", "ratio", "`predict`, CPU seconds", "ratio"],
        (
            [
                name,
                *(
                    f"{x:.2f}"
                    for each in (first, least)
                    for x in (each[name], each[name] / each["other version"])
                ),
            ]
            for name in sources
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:2] != ["--release"]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[2]).resolve(), Path(temporary))
