"""Events and their late labels, as two streams."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.errors import StreamingQueryException

import streambnc as sb
from streambnc.errors import DataError
from streambnc_connectors import spark
from streambnc_connectors.errors import RunError
from streambnc_connectors.join.store import Store
from streambnc_connectors.pipeline.checkpoints import Checkpoints
from tests.connectors.spark.streams import RELEASED, TIMEOUT, read_files, write_files
from tests.connectors.spark.streams import start as start_plain

DAY, START = 86_400, 1_700_000_000
FEATURES = ["amount", "shop"]


def payments(days, per_day, seed=0):
    """About 2% are frauds, more among the large, and each is reported after 5 days on average."""
    rng, n = np.random.default_rng(seed), days * per_day
    day, size = np.sort(rng.uniform(0, days, n)), rng.normal(size=n)
    chance = 1 - 1 / (1 + 0.015 * np.exp(0.8 * size))
    log = {"id": np.arange(n), "day": day, "amount": np.exp(3.5 + size).round(2), "chance": chance}
    log |= {"shop": rng.choice(list("abcdef"), n), "is_fraud": rng.random(n) < chance}
    return pd.DataFrame(log | {"reported": day + rng.exponential(5, n)})


def add(folder, rows, columns):
    at = pd.to_datetime((START + DAY * rows["day"]).astype("int64"), unit="s", utc=True)
    table = rows[columns].assign(at=at.astype("datetime64[us, UTC]"))
    write_files(folder, pa.Table.from_pandas(table, preserve_index=False), 1)


def add_days(folder, log, first, last, sides=("events", "labels")):
    labels = log[log["is_fraud"]].assign(day=log["reported"], state="fraud")
    for side, rows, columns in (("events", log, FEATURES), ("labels", labels, ["state"])):
        if side in sides:
            add(folder / side, rows[rows["day"].between(first, last, "left")], ["id", *columns])


def start(session, folder, model, files_a_batch=None, **options):
    usual = {"key": "id", "time": "at", "target": "state", "default_label": "honest", "available_now": True}
    usual |= {"model_path": folder / "model.sbnc", "checkpoint": folder / "checkpoint"}
    events, labels = (read_files(session, folder / side, files_a_batch) for side in ("events", "labels"))
    return spark.learn_joined(events, labels, model, **usual | options)


def finish(*arguments, **options):
    batches = []
    assert start(*arguments, on_batch=batches.append, **options).awaitTermination(TIMEOUT)
    return batches


def fraud_chances(model, rows):
    return model.predict_proba_many(rows[FEATURES])["fraud"].to_numpy()


def test_a_cold_start_gives_the_true_probabilities_long_before_the_timeout(session, tmp_path):
    log, unseen = payments(20, 1000), payments(10, 1000, seed=1)
    chance = unseen["chance"].to_numpy()

    def loss(said):
        return -np.mean(chance * np.log(said) + (1 - chance) * np.log1p(-said))

    for first, last in ((0, 12), (12, 20)):  # the second is a restart
        add_days(tmp_path, log, first, last)
        (batch,) = finish(session, tmp_path, model := sb.KDBClassifier())
        said = fraud_chances(model, unseen)
        print(
            f"day {last}: mean {said.mean():.4f} for {chance.mean():.4f}, loss {loss(said):.4f}",
            f"for {loss(chance):.4f}, constant {loss(chance.mean()):.4f}",
        )
        assert said.mean() == pytest.approx(chance.mean(), rel=0.25)
        assert loss(said) < min(1.05 * loss(chance), loss(chance.mean()))
        # No cohort is whole yet, and the frauds alone are no sample to score.
        assert (batch["scores"], batch["join"]["open"]) == (None, (log["day"] < last).sum())
    assert fraud_chances(sb.load(tmp_path / "model.sbnc"), unseen) == pytest.approx(said)


def test_streams_that_are_read_at_unlike_paces_are_joined_in_step(session, tmp_path):
    log = payments(30, 100).assign(
        is_fraud=lambda log: log["id"] % 10 == 0, reported=lambda log: log["day"] + 1
    )
    add_days(tmp_path, log, 0, 30, ["events"])
    for first in (0, 10, 20):
        add_days(tmp_path, log, first, first + 11 if first == 20 else first + 10, ["labels"])
    model = sb.NaiveBayesClassifier()
    first, *_, last = finish(session, tmp_path, model, 1, timeout="2 days")
    assert first["join"]["events"] == pytest.approx(1000, rel=0.1)
    assert [last["join"][name] for name in ("events", "joined", "late_labels")] == [3000, 300, 0]
    # The scores are over the events that are older than the timeout, of both classes.
    scored = {each["label"]: each["rows"] for each in last["scores"]["classes"]}
    assert scored["fraud"] / last["scores"]["rows"] == pytest.approx(0.1, abs=0.002)
    assert last["scores"]["rows"] + last["join"]["open"] + last["scores"]["unpredicted"] == 3000


def test_each_batch_counts_once_and_the_latest_label_stands(session, tmp_path, monkeypatch):
    log, model = payments(4, 100).assign(reported=lambda log: log["day"] + 0.5), sb.NaiveBayesClassifier()
    log["is_fraud"] = log["id"] % 10 == 0

    def run():
        return finish(session, tmp_path, model, timeout=5 * DAY)

    def fail(*_):
        raise OSError("the driver stops here")

    def stop_in(owner, name):
        before = model.n_rows, spark.status(model)
        with monkeypatch.context() as patch, pytest.raises(StreamingQueryException, match="stops here"):
            patch.setattr(owner, name, fail)
            run()
        assert (model.n_rows, spark.status(model)["batch_id"]) == (before[0], before[1]["batch_id"])

    add_days(tmp_path, log, 0, 5)
    stop_in(Store, "commit")
    stop_in(Checkpoints, "save")  # after the waiting events are committed, and before there is a model file
    assert run() == []
    assert spark.status(sb.load(tmp_path / "model.sbnc"))["batch_id"] == 0

    # Ten frauds are taken back, five come after the timeout, and a last event ends every wait.
    changes = {"id": [*range(0, 100, 10), *range(1, 6)], "state": ["honest"] * 10 + ["fraud"] * 5}
    add(tmp_path / "labels", pd.DataFrame(changes).assign(day=[5] * 10 + [9.5] * 5), ["id", "state"])
    add(tmp_path / "events", log[:1].assign(id=1000, day=9.4), ["id", *FEATURES])
    stop_in(Checkpoints, "save")
    model = sb.NaiveBayesClassifier()
    assert run() == []
    join = spark.status(model)["join"]
    names = ("events", "labels", "repeated_events", "corrections", "waiting", "provisional")
    assert [join[name] for name in names] == [401, 55, 0, 15, 1, 0]
    assert model._summary().classes == pytest.approx({"fraud": 35, "honest": 365})

    with pytest.raises(RunError, match="go on with learn_joined"):
        start_plain(read_files(session, tmp_path / "labels"), model, tmp_path, target="state")
    with pytest.raises(RunError, match=r"another query.*is new"):
        start(session, tmp_path, model, checkpoint=tmp_path / "new")
    (tmp_path / "model.sbnc.join.sqlite").unlink()
    with pytest.raises(RunError, match=r"is missing, with the model's waiting events.*new checkpoint"):
        run()


def test_what_cannot_be_joined_is_refused_before_the_query_starts(session, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    add_days(folder, payments(10, 100), 0, 10)

    def refused(kind, message, **options):
        with pytest.raises(kind, match=message):
            start(session, folder, sb.NaiveBayesClassifier(), **options)

    # A released checkpoint may hold the waiting events of a join in Spark's state.
    refused(RunError, "cannot take over the events")
    refused(RunError, "there is a gap", model_path=tmp_path / "new.sbnc")
    refused(RunError, "cannot take over", checkpoint=tmp_path / "new")
    refused(DataError, "label_time 'when' is not a column", label_time="when")
    refused(DataError, "must be different columns", target="id")
    for timeout in ("30", "a month"):
        refused(ValueError, "timeout must be seconds", timeout=timeout)
    assert not session.streams.active
