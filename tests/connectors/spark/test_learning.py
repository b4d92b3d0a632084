import datetime as dt
import os
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as sql

import streambnc as sb
from streambnc.values.options import ReadOptions
from streambnc_connectors import spark
from streambnc_connectors.errors import RunError
from streambnc_connectors.spark import passes
from tests.classifiers.test_knowledge import KNOWLEDGE, assert_knows, people
from tests.connectors.spark.streams import finish, frame, read_files, start, write_files
from tests.connectors.values.reading import normalise_table
from tests.distributed.test_shards import accuracy, assert_same, learn_here, nominal, numeric

TABLE = nominal(12_000)


def static(session, folder, table, n_files=2):
    write_files(folder, table, n_files)
    return session.read.parquet(str(folder))


def test_tasks_run_on_two_executor_jvms(session):
    def jvm(_):
        with open(f"/proc/{os.getppid()}/stat") as daemon:  # a Python worker's parent is its JVM's child
            return [daemon.read().rpartition(")")[2].split()[1]]

    jvms = set(session.sparkContext.parallelize(range(8), 8).mapPartitions(jvm).collect())
    assert len(jvms) == 2
    assert str(session.sparkContext._gateway.proc.pid) not in jvms


@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.TANClassifier, sb.AnDEClassifier])
def test_a_stream_equals_the_single_process_model(session, tmp_path, kind):
    write_files(tmp_path / "rows", TABLE, 6)
    model, expected = kind(), learn_here(kind(), TABLE)
    batches = finish(read_files(session, tmp_path / "rows"), model, tmp_path)
    assert [batch["rows"] for batch in batches] == [4000, 8000, 12_000]
    model.restructure()
    expected.restructure()
    assert_same(model, expected, TABLE)


@pytest.mark.parametrize("model", [sb.KDBClassifier(k=3), sb.RandomKDBClassifier(seed=1)], ids=str)
def test_a_static_frame_gives_the_two_pass_model(session, tmp_path, model):
    expected = learn_here(model.clone(), TABLE)
    expected.restructure()
    model = spark.learn(static(session, tmp_path, TABLE), model.clone(), target="CLASS", sample_rows=200)
    assert spark.status(model)["passes"] == 2
    assert_same(model, expected, TABLE)


def test_what_the_user_knows_holds(session, tmp_path):
    X, y = people(3000)
    rows = static(session, tmp_path, pa.table(X.assign(**{"class": y})))
    model = spark.learn(rows, sb.KDBClassifier(**KNOWLEDGE), target="class", sample_rows=200)
    assert_knows(model)
    predicted = spark.predict(rows, model).toPandas()
    assert predicted["prediction"].tolist() == model.predict_many(predicted[list(X)]).tolist()


def test_streaming_kdb_on_a_million_poker_hands_is_within_a_point(session, tmp_path):
    table = sb.datasets.PokerHands(1_000_000, seed=1).to_arrow()
    unseen = sb.datasets.PokerHands(50_000, seed=2).to_arrow()
    write_files(tmp_path / "rows", table, 10)
    model = sb.KDBClassifier(k=3)
    finish(read_files(session, tmp_path / "rows"), model, tmp_path, sample_rows=16_384)
    ours, single = accuracy(model, unseen), accuracy(learn_here(model.clone(), table), unseen)
    print(f"accuracy {ours:.4f} on Spark, {single:.4f} in one process")
    assert ours > single - 0.01


def test_many_partitions_are_added_in_a_tree(session, tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "FAN_IN", 2)
    received, add_reports = [], passes.add_reports
    monkeypatch.setattr(
        passes, "add_reports", lambda order, reports: add_reports(order, received.extend(reports) or received)
    )
    df = static(session, tmp_path, TABLE).repartition(5)
    model = spark.learn(df, sb.NaiveBayesClassifier(), target="class", sample_rows=200)
    assert len(received) == 2
    assert_same(model, learn_here(model.clone(), TABLE), TABLE)


def test_the_driver_receives_about_as_much_from_a_batch_ten_times_larger(session, tmp_path):
    hands = sb.datasets.PokerHands(400_000, seed=1).to_arrow()
    for n_rows in (2000, 40_000, 400_000):
        write_files(tmp_path / "rows", hands[:n_rows], 2)
    # TAN, because it never needs a second pass over a batch.
    batches = finish(read_files(session, tmp_path / "rows"), sb.TANClassifier(), tmp_path, sample_rows=16_384)
    _, small, large = (batch["bytes_received"] for batch in batches)
    assert large < 1.2 * small


def test_scores_are_those_of_the_model_before_each_batch(session, tmp_path):
    table = numeric(12_000)
    write_files(tmp_path / "rows", table[:8000], 4)
    rows, model = read_files(session, tmp_path / "rows"), sb.AdaptiveKDBClassifier(seed=1)
    first, second = finish(rows, model, tmp_path, bias_variance=True, window=500)
    assert first["scores"] is None
    assert (second["scores"]["rows"], second["scores"]["rolling"]["rows"]) == (4000, 500)
    for figures in (second["scores"], second["scores"]["rolling"]):
        split = figures["bias_variance"]
        assert 0 < split["variance"] < split["error"] < 0.2

    n_right = 4000 * (second["scores"]["accuracy"] + accuracy(model, table[8000:]))
    write_files(tmp_path / "rows", table[8000:], 2)
    (third,) = finish(rows, sb.AdaptiveKDBClassifier(), tmp_path, score=True, window=500)
    assert (third["scores"]["rows"], third["scores"]["accuracy"]) == (8000, pytest.approx(n_right / 8000))


def test_columns_get_the_states_that_files_give(session):
    rows = range(60)  # so that no value is rare, and hidden
    table = pa.table(
        {
            "a.b": [f" {i % 3} " for i in rows],
            "code": [("007", "010", "?")[i % 3] for i in rows],
            "price": pa.array([Decimal("1.10") * (i % 4) for i in rows], pa.decimal128(5, 2)),
            "day": [dt.date(2024, 1, 1 + i % 2) for i in rows],
            "at": pa.array([dt.datetime(2024, 1, 1, i % 3) for i in rows], pa.timestamp("us", "UTC")),
            "small": pa.array([0.1 * (i % 2) for i in rows], pa.float32()),
            "nested": [{"flag": i % 2 == 0, "list": [i % 2, 1]} for i in rows],
            "zone": [i % 5 for i in rows],
            "w": [1.0 + i % 2 for i in rows],
            "class": [str(i % 2) for i in rows],
        }
    )
    model = sb.NaiveBayesClassifier(nominal_attributes=["zone"])
    spark.learn(frame(session, table), model, target="class", weight="w")
    values = normalise_table(table, ReadOptions(target="class"))
    expected = learn_here(model.clone(), values)
    assert_same(model, expected, values)
    for ours, theirs in zip(
        *(sorted(m._summary().features, key=lambda f: f.name) for m in (model, expected)), strict=True
    ):
        assert (ours.name, ours.kind, set(ours.states)) == (theirs.name, theirs.kind, set(theirs.states))

    predicted = spark.predict(frame(session, table), model).select("probability").collect()
    found = [[row.probability[label] for label in model.classes] for row in predicted]
    np.testing.assert_allclose(found, expected._score(values).probabilities)


def test_partitions_agree_on_a_column_of_text_that_some_take_for_numbers(session):
    row = sql.col("id")
    code = sql.when(row >= 1500, sql.when(row % 2 == 0, "x").otherwise("1")).when(row >= 500, "1")
    df = session.range(2000, numPartitions=2).select(code.alias("code"), (row % 2).alias("class"))
    model = spark.learn(df, sb.NaiveBayesClassifier(), target="class", sample_rows=100)
    assert sorted(model._summary().features[0].states) == ["1", "x"]
    assert spark.status(model)["rejected"] == 0


def test_bad_rows_are_counted_and_too_many_are_refused(session, caplog):
    table = pa.table({"x": [1, 2, 1, 2, 1], "w": [1, -1, None, 1, 1.0], "class": ["a", "b", "a", "b", None]})
    df, model = frame(session, table), sb.NaiveBayesClassifier()
    with pytest.raises(RunError, match=r"2 of 5 rows cannot be read.*weight.*max_rejected"):
        spark.learn(df, model, target="class", weight="w", max_rejected=0.1)
    assert (model.n_rows, model.metadata) == (0, {})
    status = spark.status(spark.learn(df, model, target="class", weight="w"))
    assert (model.n_rows, status["rejected"], status["unlabelled"]) == (2, 2, 1)
    assert "2 rows were rejected" in caplog.text


def test_a_model_never_stays_empty_in_silence(session):
    df = session.range(20_000, numPartitions=2).withColumn("class", sql.lit(None).cast("string"))
    with pytest.raises(RunError, match="none of the 20,000 rows read has a label in 'class'"):
        spark.learn(df, sb.TANClassifier(), target="class")
    with pytest.raises(RunError, match="no rows"):
        spark.learn(df.limit(0), sb.TANClassifier(), target="class")
    with pytest.raises(sb.DataError, match="is the target a number or an id"):
        spark.learn(df, sb.TANClassifier(), target="id", sample_rows=10)


def test_an_exhaustive_search_over_too_many_features_is_refused(session):
    model = sb.BayesianNetworkClassifier(search="exhaustive")
    with pytest.raises(sb.DataError, match="exhaustive search takes at most"):
        spark.learn(frame(session, TABLE[-50:]), model, target="class")


def test_mistakes_are_refused_before_any_job(session, tmp_path):
    df, model = session.range(5), sb.KDBClassifier()
    stream = session.readStream.format("rate").load()
    with pytest.raises(sb.DataError, match="target 'label' is not a column; the columns are 'id'"):
        spark.learn(df, model, target="label")
    with pytest.raises(sb.DataError, match="'id' appears 2 times"):
        spark.learn(df.select("id", "id"), model, target="id")
    with pytest.raises(RunError, match="use learn_stream"):
        spark.learn(stream, model, target="value")
    with pytest.raises(RunError, match=r"use learn$"):
        start(df, model, tmp_path, target="id")
    with pytest.raises(ValueError, match=r"^window cannot"):
        start(stream, sb.KDBClassifier(window=10), tmp_path, target="value")
    with pytest.raises(TypeError, match="streambnc classifier"):
        spark.learn(df, sb.KDBClassifier, target="id")
    with pytest.raises(TypeError, match="Spark DataFrame, not Table"):
        spark.learn(TABLE, model, target="class")


def test_spark_connect_is_refused(tmp_path):
    # The real class cannot be imported without Connect's own dependencies.
    remote = type("DataFrame", (), {"__module__": "pyspark.sql.connect.dataframe"})()
    with pytest.raises(RunError, match="Spark Connect"):
        start(remote, sb.KDBClassifier(), tmp_path)
