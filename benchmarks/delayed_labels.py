"""What `learn --labels` predicts, with default settings, when only frauds are reported and the rest time out.

    python benchmarks/delayed_labels.py cold [--seeds 3]    # a new model, against the true probabilities
    python benchmarks/delayed_labels.py warm                # a good model goes live, against itself frozen
    python benchmarks/delayed_labels.py retail              # real returns. Needs STREAMBNC_DATA

On generated logs the loss is the expected one, given each payment's true probability, so that it does not
depend on the luck of the few frauds that are scored. Figures are means over the seeds.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table

from streambnc.cli.main import run

DAY, START, TIMEOUT, PER_DAY = 86_400, 1_700_000_000, 30, 500
SHOP_OPENS, TRAFFIC_TRIPLES = 70, 100
# The days from a fraud to its report. What takes longer than the timeout is drawn again.
DELAYS = {
    "5 days": lambda rng, n: rng.exponential(5, n),
    "short": lambda rng, n: rng.exponential(0.25, n),
    "long-tailed": lambda rng, n: rng.lognormal(np.log(3), 1.3, n),
    "weekly files": lambda rng, n: rng.exponential(3, n),
}
JOIN = "learn events.parquet --labels labels.parquet --key id --target state --time at"


def payments(rate, seed, days, delays="5 days", attack_from=np.inf):
    """Fraud rises with the amount. An attack goes for small amounts through the app, and adds to the rate."""
    rng = np.random.default_rng([seed, days.start])
    per_day = [PER_DAY * (3 if days.start <= TRAFFIC_TRIPLES <= day else 1) for day in days]
    day = np.sort(np.repeat(days, per_day) + rng.random(n := sum(per_day)))
    size, channel = rng.normal(size=n), rng.choice(["web", "app", "till"], n)
    is_new = (day > SHOP_OPENS) & (rng.random(n) < 0.15)
    sample, scales = np.exp(0.8 * np.random.default_rng(0).normal(size=(2000, 1))), np.geomspace(1e-4, 1, 200)
    scale = np.interp(rate, (1 - 1 / (1 + scales * sample)).mean(axis=0), scales)
    chance = 1 - 1 / (1 + scale * np.exp(0.8 * size))
    chance += (day > attack_from) * (channel == "app") * (size < -0.5) * min(10 * rate, 0.5)
    drawn = DELAYS[delays](rng, 2 * n)
    reported = day + drawn[drawn < TIMEOUT - 7 * (delays == "weekly files")][:n]
    if delays == "weekly files":
        reported = np.ceil(reported / 7) * 7
    return pd.DataFrame(
        {
            "id": [f"p{days.start}-{number}" for number in range(n)],
            "at": START + DAY * day,
            "amount": np.round(np.exp(3.5 + size), 2),
            "shop": np.where(is_new, "new", rng.choice(list("abcdef"), n)),
            "channel": channel,
            "hour": rng.integers(24, size=n),
            "state": np.where(rng.random(n) < chance, "fraud", "honest"),
            "reported_at": START + DAY * reported,
            "day": day,
            "chance": chance,
        }
    )


def streambnc(command):
    with (
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        status = run(command.split())
    assert status == 0, errors.getvalue()
    return output.getvalue()


def write_events(log):
    log[["id", "at", "amount", "shop", "channel", "hour"]].to_parquet("events.parquet")


def joined(log, flags="", holds_all=False):
    """Each payment's chance of fraud, as predicted when it came."""
    write_events(log)
    labels = log if holds_all else log[log["state"] == "fraud"]
    labels = labels.assign(at=labels["at"] + TIMEOUT * DAY if holds_all else labels["reported_at"])
    labels[labels["at"] <= log["at"].max()][["id", "at", "state"]].to_parquet("labels.parquet")
    flags += " --label-timeout never" if holds_all else f" --label-timeout {TIMEOUT}d --default-label honest"
    streambnc(f"{JOIN} --predictions said.parquet --out live.sbnc --overwrite {flags}")
    return pd.read_parquet("said.parquet")["p_fraud"].fillna(0).to_numpy()


def loss(true, said):
    said = np.clip(said, 1e-15, 1 - 1e-15)
    return float(-np.mean(true * np.log(said) + (1 - true) * np.log1p(-said)))


def cold(seeds):
    def figures(log):
        day, true, said = log["day"].to_numpy(), log["chance"].to_numpy(), joined(log)
        parts = [
            (day >= 12) & (day < 30),
            (day >= 30) & (day < 60),
            log["shop"] == "new",
            day >= TRAFFIC_TRIPLES,
        ]
        return [
            [loss(true[rows], said[rows]) / loss(true[rows], true[rows]) - 1 for rows in parts],
            [said[rows].mean() / true[rows].mean() for rows in parts],
            [loss(true, true.mean()) / loss(true, true) - 1] * len(parts),
        ]

    def row(rate, delays):
        logs = (payments(rate, seed, range(120), delays) for seed in seeds)
        excess, ratio, constant = np.mean([figures(log) for log in logs], axis=0)
        cells = [f"{more:+.1%}, {times:.2f}" for more, times in zip(excess, ratio, strict=True)]
        return [f"{rate:.1%}", delays, *cells, f"{constant[0]:+.1%}"]

    print("Log loss above the true probabilities', and the mean probability over the true rate\n")
    header = [
        "Fraud",
        "Delays",
        "Days 12 to 30",
        "Second month",
        "New shop",
        "Traffic tripled",
        "The true rate",
    ]
    print_table(header, (row(rate, delays) for rate in (0.02, 0.002, 0.3) for delays in DELAYS))


def warm(seeds):
    def figures(rate, seed, delays):
        payments(rate, seed, range(200, 320)).iloc[:, 2:7].to_parquet("history.parquet")
        streambnc("learn history.parquet --target state --out warm.sbnc --overwrite")
        log = payments(rate, seed, range(320, 370), delays)
        write_events(log)
        streambnc("predict warm.sbnc events.parquet --out frozen.parquet")
        frozen = pd.read_parquet("frozen.parquet")["p_fraud"].to_numpy()
        true, said = log["chance"].to_numpy(), joined(log, "--start-from warm.sbnc")
        periods = np.array_split(np.arange(len(log)), 10)
        worst = max(loss(true[rows], said[rows]) / loss(true[rows], frozen[rows]) for rows in periods) - 1
        log = payments(rate, seed, range(320, 370), delays, attack_from=330)
        true, rows = log["chance"].to_numpy(), log["day"].between(340, 360).to_numpy()
        answers = [joined(log, "--start-from warm.sbnc", holds_all) for holds_all in (False, True)]
        return worst, *(loss(true[rows], each[rows]) for each in (*answers, true))

    def row(rate, delays):
        found = np.array([figures(rate, seed, delays) for seed in seeds])
        return [f"{rate:.1%}", delays, f"{found[:, 0].max():+.1%}", *map("{:.4f}".format, found.mean(0)[1:])]

    header = ["Fraud", "Delays", "Worst 5 days of any seed, against frozen", "Days 10 to 30 of an attack"]
    cases = [(0.02, delays) for delays in DELAYS] + [(0.002, "5 days"), (0.3, "5 days")]
    print_table([*header, "Held to the timeout", "True probabilities"], (row(*case) for case in cases))


def retail(_seeds):
    log = pd.read_parquet(Path(os.environ["STREAMBNC_DATA"], "events", "retail.parquet"))[:100_000]
    log = log.rename(columns={"class": "state", "predicted_at": "at"}).reset_index(names="id")
    log.drop(columns=["state", "labelled_at"]).to_parquet("events.parquet")
    labels = log.assign(at=log["labelled_at"])[["id", "at", "state"]][log["labelled_at"] <= log["at"].max()]
    is_returned = (log["state"] == "returned").to_numpy()

    def row(name, labels, flags):
        labels.to_parquet("labels.parquet")
        result = json.loads(
            streambnc(f"{JOIN} --predictions said.parquet --out m --overwrite --json {flags}")
        )
        said = pd.read_parquet("said.parquet")["p_returned"].to_numpy()[-65_400:]
        true = is_returned[-65_400:]
        cells = loss(true, said), loss(true, true.mean()), said.mean() / true.mean()
        return [name, f"{result['rows']:,}", *map("{:.4f}".format, cells)]

    rows = [
        ("Returns alone", labels[labels["state"] == "returned"], "--default-label kept"),
        ("Both classes", labels, ""),
    ]
    header = ["Labels", "Rows learned", "Log loss, last 65,400", "Constant", "Mean probability over the rate"]
    print_table(header, (row(*each) for each in rows))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (cold, warm, retail)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        jobs[options.job](range(options.seeds))
