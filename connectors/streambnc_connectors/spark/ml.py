"""Any streambnc classifier as a stage of a `pyspark.ml` Pipeline."""

from __future__ import annotations

import base64
import re
from typing import Any, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import (
    HasInputCols,
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
    HasWeightCol,
)
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLWritable
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StringType

from streambnc import protocol
from streambnc.storage.container import pack
from streambnc_connectors.spark.columns import column, find_column
from streambnc_connectors.spark.learning import check_model, learn
from streambnc_connectors.spark.models import unpacked
from streambnc_connectors.spark.predicting import predict

__all__ = ["StreamBNCEstimator", "StreamBNCModel"]

# The random numbers by which Spark's tuners split the rows, and which they leave in.
_SPLITTERS_COLUMN = re.compile(r"\w+_[0-9a-f]{12}_rand")


class _Stage(HasPredictionCol, HasProbabilityCol, HasRawPredictionCol, MLReadable, MLWritable):
    """A stage that holds a classifier, and saves it in its metadata as the bytes of a model file."""

    classifier: Any

    def write(self) -> _Writer:
        return _Writer(self)

    @classmethod
    def read(cls) -> _Reader:
        return _Reader(cls)

    def _take(self, classifier: Any, params: dict[str, Any]) -> Self:
        check_model(classifier)
        self.classifier = classifier
        return self._set(**{name: value for name, value in params.items() if value is not None})


class _Writer(DefaultParamsWriter):
    def saveImpl(self, path: str) -> None:
        stage: Any = self.instance
        model_file = base64.b64encode(b"".join(pack(protocol.public_state(stage.classifier)))).decode()
        DefaultParamsWriter.saveMetadata(stage, path, self.sc, {"modelFile": model_file})


class _Reader(DefaultParamsReader):
    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._kind = kind

    def load(self, path: str) -> Any:
        name = f"{self._kind.__module__}.{self._kind.__name__}"
        metadata = DefaultParamsReader.loadMetadata(path, self.sc, name)
        stage = self._kind(unpacked(base64.b64decode(metadata["modelFile"]), path))
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage


class StreamBNCModel(Model, _Stage):
    """Adds a prediction, and a vector of probabilities in the order of `classifier.classes`.

    Labels that are numbers or booleans are predicted as doubles, which Spark's evaluators need. They rank
    by `rawPredictionCol`, which has the same vector, unless its name is empty.
    """

    def __init__(
        self,
        classifier: Any,
        *,
        predictionCol: str | None = None,
        probabilityCol: str | None = None,
        rawPredictionCol: str | None = None,
    ) -> None:
        super().__init__()
        params = {"predictionCol": predictionCol, "probabilityCol": probabilityCol}
        self._take(classifier, params | {"rawPredictionCol": rawPredictionCol})

    def _transform(self, dataset: DataFrame) -> DataFrame:
        prediction, probability = self.getPredictionCol(), self.getProbabilityCol()
        result = predict(dataset, self.classifier, prediction_col=prediction, probability_col=probability)
        values = sql.map_values(column(probability))
        columns = {probability: sql.when(values.isNotNull(), array_to_vector(values))}
        if (raw := self.getRawPredictionCol()) and raw not in result.columns:  # an earlier stage's stays
            columns[raw] = columns[probability]
        if not isinstance(result.schema[prediction].dataType, StringType):
            columns[prediction] = column(prediction).cast("double")
        return result.withColumns(columns)


class StreamBNCEstimator(Estimator, _Stage, HasInputCols, HasLabelCol, HasWeightCol):
    """Fits an untrained copy of `classifier` with `learn`.

    Parameters
    ----------
    inputCols
        The features, which need no indexing or assembling. By default, all but the label and the weight.
    settings
        Parameters of the classifier to override, such as {"k": 3}: the way to tune it in a parameter grid.
    """

    settings: Param[dict[str, Any]] = Param(Params._dummy(), "settings", "classifier parameters to override")

    def __init__(
        self,
        classifier: Any,
        *,
        inputCols: list[str] | None = None,
        labelCol: str | None = None,
        weightCol: str | None = None,
        predictionCol: str | None = None,
        probabilityCol: str | None = None,
        settings: dict[str, Any] | None = None,
        rawPredictionCol: str | None = None,
    ) -> None:
        super().__init__()
        self._setDefault(settings={})
        params = {
            "inputCols": inputCols,
            "labelCol": labelCol,
            "weightCol": weightCol,
            "predictionCol": predictionCol,
            "probabilityCol": probabilityCol,
            "rawPredictionCol": rawPredictionCol,
            "settings": settings,
        }
        self._take(classifier, params)

    def _fit(self, dataset: DataFrame) -> StreamBNCModel:
        target = self.getLabelCol()
        weight = self.getWeightCol() if self.isSet(self.weightCol) else None
        if self.isSet(self.inputCols):
            roles = {
                "labelCol": [target],
                "weightCol": [weight] if weight else [],
                "inputCols": self.getInputCols(),
            }
            names = [find_column(dataset, role, name) for role, given in roles.items() for name in given]
            dataset = dataset.select(*map(column, dict.fromkeys(names)))
        dataset = dataset.drop(*filter(_SPLITTERS_COLUMN.fullmatch, dataset.columns))
        classifier = self.classifier.clone(self.getOrDefault(self.settings))
        learn(dataset, classifier, target=target, weight=weight)
        return self._copyValues(StreamBNCModel(classifier))
