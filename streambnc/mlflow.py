"""An MLflow flavour: save, log and load a classifier, also as a `python_function`."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

import streambnc
from streambnc import protocol
from streambnc.encoding.frames import series_like
from streambnc.errors import DataError, missing_extra
from streambnc.values.names import flattened

if find_spec("mlflow") is None:
    raise ImportError(missing_extra("MLflow", "mlflow"), name="mlflow")

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature, infer_signature
from mlflow.types.schema import AnyType, ColSpec, Schema

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME = "streambnc"
_FOLDER, _FILE = "model", "model.sbnc"


def save_model(model: Any, path: str | os.PathLike[str], *, private: bool = False, **options: Any) -> None:
    """Write a classifier as an MLflow model, with its signature and requirements.

    Parameters
    ----------
    private
        Whether to add the private file, with its rows and rare values, so that learning can go on exactly.
    options
        As for `mlflow.pyfunc.save_model`, such as `signature`, `metadata` or `extra_pip_requirements`.

    """
    if not protocol.has_engine(model):
        raise TypeError(f"model must be one of streambnc's classifiers, not a {type(model).__name__}")
    if not model.n_rows:
        raise DataError("the model has learned no rows yet")
    options = {name: value for name, value in options.items() if value is not None}
    options.setdefault("signature", _signature(model))
    if options.keys().isdisjoint({"conda_env", "pip_requirements"}):
        extra = options.pop("extra_pip_requirements", [])
        extra = [f"-r {extra}"] if isinstance(extra, str) else extra
        options["pip_requirements"] = [f"streambnc=={streambnc.__version__}", *extra]
    options.setdefault("mlflow_model", Model()).add_flavor(
        FLAVOR_NAME, streambnc_version=streambnc.__version__, data=f"data/{_FOLDER}/{_FILE}"
    )
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be a row
        (folder := Path(scratch, _FOLDER)).mkdir()
        model.save(folder / _FILE, replay=private)
        mlflow.pyfunc.save_model(os.fspath(path), loader_module=__name__, data_path=str(folder), **options)


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log a classifier to the current run, and return MLflow's `ModelInfo`.

    The options are those of `save_model`, and MLflow's usual ones such as `registered_model_name`.
    """
    return Model.log(
        options.pop("artifact_path", None), sys.modules[__name__], name=name, model=model, **options
    )


def load_model(model_uri: str | os.PathLike[str], dst_path: str | None = None) -> Any:
    """The classifier itself, from a folder or a URI such as "models:/fraud/1". It can go on learning."""
    folder = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=dst_path)
    if (flavor := Model.load(folder).flavors.get(FLAVOR_NAME)) is None:
        raise streambnc.ModelFileError(f"{model_uri} is an MLflow model without the flavour {FLAVOR_NAME!r}")
    return streambnc.load(Path(folder, flavor["data"]))


class _Predictor:
    def __init__(self, model: Any) -> None:
        self.model = model

    def get_raw_model(self) -> Any:
        return self.model

    def predict(self, rows: Any, params: Any = None) -> pd.DataFrame:
        rows = pd.DataFrame(rows)
        if not protocol.columns_of(self.model).nested.isdisjoint(rows.columns):
            rows = pd.DataFrame(list(map(flattened, rows.to_dict("records"))), rows.index)
        scores = protocol.score(self.model, rows)
        answers = pd.DataFrame(scores.probabilities, rows.index, [f"p_{label}" for label in scores.classes])
        answers.insert(0, "prediction", series_like(rows, scores.predictions(), scores.classes))
        return answers


def _load_pyfunc(folder: str) -> _Predictor:
    return _Predictor(streambnc.load(Path(folder, _FILE)))


def _signature(model: Any) -> ModelSignature:
    """MLflow drops the columns that are not listed, so only a required one cannot be misspelt unnoticed.

    It refuses integers for doubles and NaN for text, so the types are left to the model.
    """
    names = protocol.input_names(model)
    has_free_keys = protocol.is_sparse(model) or protocol.columns_of(model).nested
    inputs: Any = [] if has_free_keys else [ColSpec(AnyType(), name) for name in names]  # type: ignore[arg-type]
    answers = _Predictor(model).predict(pd.DataFrame(dict.fromkeys(names), index=[0]))
    return ModelSignature(Schema(inputs) if inputs else None, infer_signature(answers).inputs)
