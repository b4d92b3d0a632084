"""The probabilities of a join in which one class is reported sooner than another."""

import numpy as np
import pandas as pd
import pytest

DAY = 86_400
JOIN = (
    "learn events.csv --labels labels.csv --key id --target state --time at --out m.sbnc --predictions p.csv"
)


pytestmark = [pytest.mark.slow, pytest.mark.parametrize("model", ["nb", "adaptive"])]


def payments(days, seed=0):
    """300 a day, of which 4% are frauds, reported after three days on average. A shop opens on day 25."""
    rng = np.random.default_rng(seed)
    day = np.sort(rng.uniform(days.start, days.stop, n := 300 * len(days)))
    is_large, is_new = rng.random(n) < 0.2, (day > 25) & (rng.random(n) < 0.3)
    chance = np.where(is_large, 0.12, 0.02)
    log = {"id": range(n), "at": DAY * day, "size": np.where(is_large, "large", "small")}
    log |= {"shop": np.where(is_new, "new", rng.choice(["a", "b"], n)), "day": day, "chance": chance}
    log |= {"state": np.where(rng.random(n) < chance, "fraud", "honest")}
    return pd.DataFrame(log | {"delay": np.minimum(rng.exponential(3, n), 19)})


def joined(cli, log, labels, flags):
    """The run's result, and the log with the chance of fraud that was given to each payment."""
    log[["id", "at", "size", "shop"]].to_csv("events.csv", index=False)
    labels = labels.assign(at=labels["at"] + DAY * labels["delay"])
    labels[labels["at"] < log["at"].max()][["id", "at", "state"]].to_csv("labels.csv", index=False)
    result = cli(f"{JOIN} --json {flags}").json
    return result, log.assign(said=pd.read_csv("p.csv")["p_fraud"])


def loss(true, said):
    said = np.clip(said, 1e-15, 1 - 1e-15)
    return -np.mean(true * np.log(said) + (1 - true) * np.log1p(-said))


def assert_near_the_truth(log, excess):
    assert log["said"].notna().all()
    assert loss(log["chance"], log["said"]) < (1 + excess) * loss(log["chance"], log["chance"])
    assert log["said"].mean() == pytest.approx(log["chance"].mean(), rel=0.25)


def test_a_cold_start_when_only_frauds_are_reported(cli, model):
    log = payments(range(35))
    flags = f"--model {model} --label-timeout 20d --default-label honest"
    result, log = joined(cli, log, log[log["state"] == "fraud"], flags)
    assert_near_the_truth(log[log["day"].between(8, 20)], 0.1)

    whole = log[log["day"] < log["day"].max() - 20]
    scored = whole.dropna()
    assert (result["join"]["open"], result["unpredicted"]) == (
        len(log) - len(whole),
        len(whole) - len(scored),
    )
    is_fraud = scored["state"] == "fraud"
    assert result["log_loss"] == pytest.approx(loss(is_fraud, scored["said"]), rel=1e-4)
    assert result["accuracy"] == pytest.approx(np.mean(is_fraud == (scored["said"] > 0.5)))


def test_a_new_shop_when_only_frauds_are_reported(cli, model, tmp_path_factory, monkeypatch):
    """Over three logs, as the luck of one shop's 20 reported frauds is about as large as the bound."""
    flags, shops = f"--model {model} --label-timeout 20d --default-label honest", []
    for seed in range(3):
        monkeypatch.chdir(tmp_path_factory.mktemp("log"))
        log = payments(range(35), seed)
        shops.append(joined(cli, log, log[log["state"] == "fraud"], flags)[1].query("shop == 'new'"))
    assert_near_the_truth(pd.concat(shops), 0.08)


def test_two_reported_classes_with_unlike_delays(cli, model):
    log = payments(range(35))
    log.loc[log["state"] == "honest", "delay"] = 5 + 2 * log["delay"]
    _, log = joined(cli, log, log, f"--model {model} --label-timeout 60d")
    assert_near_the_truth(log[log["day"] > 12], 0.1)
    assert_near_the_truth(log[log["shop"] == "new"], 0.1)


def test_a_good_model_that_goes_live_stays_good(cli, model):
    payments(range(30, 70), seed=1)[["size", "shop", "state"]].to_csv("history.csv", index=False)
    assert cli(f"learn history.csv --target state --model {model} --out warm.sbnc").status == 0
    log = payments(range(70, 90))
    flags = "--start-from warm.sbnc --default-label honest"
    _, log = joined(cli, log, log[log["state"] == "fraud"], flags)
    log["frozen"] = [float(row["p_fraud"]) for row in cli("predict warm.sbnc events.csv").rows]
    for _, days in log.groupby(log["day"] // 4):
        assert loss(days["chance"], days["said"]) < 1.04 * loss(days["chance"], days["frozen"])
    assert loss(log["chance"], log["said"]) < 1.025 * loss(log["chance"], log["frozen"])
