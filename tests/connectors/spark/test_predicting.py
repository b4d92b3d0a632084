import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator

import streambnc as sb
from streambnc_connectors import spark
from streambnc_connectors.errors import RunError
from streambnc_connectors.spark.ml import StreamBNCEstimator
from tests.connectors.spark.streams import frame
from tests.distributed.test_shards import learn_here, nominal, numeric, probabilities
from tests.streams import by_rows
from tests.values.ways import raw_table


def test_predictions_are_the_models_own(session):
    table = nominal(3000)
    model = learn_here(sb.RandomKDBClassifier(seed=1), table)
    result = spark.predict(frame(session, table), model, prediction_col="guess")
    assert result.columns == [*table.column_names, "guess", "probability"]
    rows = result.collect()
    assert [tuple(row[:-2]) for row in rows] == [tuple(row.values()) for row in table.to_pylist()]
    assert [row.guess for row in rows] == model.predict_many(table).to_pylist()
    maps = [row.probability for row in rows]
    np.testing.assert_allclose([[row[c] for c in model.classes] for row in maps], probabilities(model, table))


def test_text_is_read_by_the_models_types(session):
    model = sb.NaiveBayesClassifier()
    for x, y in [({"code": "1", "size": 1}, True), ({"code": "x", "size": 9}, False)]:
        model.learn_one(x, y)
    df = frame(session, pa.table({"CODE": [1, None, 1], "size": [None, "9", "big"]}))
    assert [row.prediction for row in spark.predict(df, model).collect()] == [True, False, None]


def test_what_cannot_be_predicted_is_refused(session):
    df, model = session.range(3), sb.NaiveBayesClassifier()
    with pytest.raises(RunError, match="learned no rows"):
        spark.predict(df, model)
    model.learn_one({"x": 1}, "a")
    with pytest.raises(sb.DataError, match="none of the model's features, which are 'x'"):
        spark.predict(df, model)
    with pytest.raises(sb.DataError, match="another prediction_col"):
        spark.predict(df, model, prediction_col="id")


def test_a_pipeline_saves_and_loads_before_and_after_fitting(session, tmp_path):
    table = numeric(3000)
    df = frame(session, table)
    estimator = StreamBNCEstimator(
        sb.KDBClassifier(k=0, n_bins=6), inputCols=["ab", "noise"], labelCol="class", predictionCol="guess"
    )
    Pipeline(stages=[VectorAssembler(inputCols=["a", "b"], outputCol="ab"), estimator]).save(
        str(tmp_path / "new")
    )
    pipeline = Pipeline.load(str(tmp_path / "new"))
    pipeline.fit(df, {pipeline.getStages()[1].settings: {"k": 2}}).save(str(tmp_path / "fitted"))
    fitted = PipelineModel.load(str(tmp_path / "fitted"))

    model = fitted.stages[1].classifier
    assert (model.k, model.n_bins, model.n_rows, estimator.classifier.n_rows) == (2, 6, 3000, 0)
    result = fitted.transform(df)
    expected = probabilities(model, table.rename_columns({"a": "ab.0", "b": "ab.1"}))
    np.testing.assert_allclose([row.probability.toArray() for row in result.collect()], expected)
    evaluator = MulticlassClassificationEvaluator(
        labelCol="class", predictionCol="guess", metricName="accuracy"
    )
    assert evaluator.evaluate(result) == pytest.approx(np.mean(expected.argmax(axis=1) == table["class"]))


def test_cross_validation_ranks_the_settings_and_adds_no_feature(session):
    a, b = np.random.default_rng(0).integers(0, 2, (2, 400))
    df = frame(session, pa.table({"a": a, "b": b, "label": a ^ b}))
    estimator = StreamBNCEstimator(sb.KDBClassifier())
    grid = [{estimator.settings: {"k": k}} for k in (0, 1)]
    tuned = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=grid,
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
        collectSubModels=True,
    ).fit(df)
    assert tuned.avgMetrics[0] < 0.7 < 0.99 < tuned.avgMetrics[1]
    assert set(tuned.subModels[0][0].classifier.structure) == {"a", "b"}


@pytest.mark.parametrize("form", ["typed", "cells"])
def test_a_raw_table_is_read_as_everywhere(session, form):
    table = raw_table(0)
    df = frame(session, pa.Table.from_pylist(table.labelled(getattr(table, form))))
    plain, here = sb.KDBClassifier(), sb.KDBClassifier()
    for model, rows in ((plain, table.plain), (here, table.records)):
        by_rows(model, rows, table.labels).restructure()
    expected = plain.predict_proba_many(pa.Table.from_pylist(table.plain))
    for model in (here, spark.learn(df, sb.KDBClassifier(), target="y")):
        maps = [row.probability for row in spark.predict(df, model).collect()]
        np.testing.assert_allclose([[row["a"], row["b"]] for row in maps], expected, atol=1e-6)
        np.testing.assert_allclose(model.predict_proba_many(table.frame()), expected, atol=1e-6)
