"""Measuring classifiers: test-then-train figures, bias and variance, and comparisons over many data sets."""

from streambnc.evaluation.comparison import Comparison, compare
from streambnc.evaluation.cross_validation import bias_variance
from streambnc.evaluation.decomposition import BiasVariance, decompose
from streambnc.evaluation.diagnosis import Finding
from streambnc.evaluation.figures import Figures
from streambnc.evaluation.rolling import RollingBiasVariance
from streambnc.evaluation.thresholds import Threshold, Thresholds
from streambnc.evaluation.tracker import Tracker

__all__ = [
    "BiasVariance",
    "Comparison",
    "Figures",
    "Finding",
    "RollingBiasVariance",
    "Threshold",
    "Thresholds",
    "Tracker",
    "bias_variance",
    "compare",
    "decompose",
]
