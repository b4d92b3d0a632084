"""Learning and predicting on Spark: executors count, and the driver adds the counts up.

The stages for `pyspark.ml` are in `streambnc_connectors.spark.ml`.
"""

from importlib.util import find_spec

from streambnc.errors import missing_extra

if find_spec("pyspark") is None or find_spec("pandas") is None:
    raise ImportError(missing_extra("Spark", "spark"), name="pyspark")

from streambnc_connectors.spark.joining import learn_joined
from streambnc_connectors.spark.learning import learn, status
from streambnc_connectors.spark.messages import json_columns
from streambnc_connectors.spark.predicting import predict
from streambnc_connectors.spark.sessions import session
from streambnc_connectors.spark.streaming import learn_stream

__all__ = ["json_columns", "learn", "learn_joined", "learn_stream", "predict", "session", "status"]
