"""Models as Bayesian networks: for pgmpy, in files, and to answer questions. Also as ONNX graphs."""

from streambnc.export.ensemble import Ensemble
from streambnc.export.errors import ExportError
from streambnc.export.files import write
from streambnc.export.questions import Answer, query

__all__ = ["Answer", "Ensemble", "ExportError", "query", "write"]
