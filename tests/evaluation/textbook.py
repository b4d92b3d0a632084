"""Bias and variance, the slow and obvious way."""

import statistics

import pytest


def split_of(predictions, y, definition="paper"):
    """The error, bias and variance of each repeat's predictions. Each of the three is counted by itself."""
    wrong = bias = variance = 0
    for truth, row in zip(y, zip(*predictions, strict=True), strict=True):
        central = statistics.mode(row)  # of tied values, the first met
        for guess in row:
            is_bias = guess == central if definition == "paper" else central != truth
            wrong += guess != truth
            bias += guess != truth and is_bias
            variance += guess != truth and not is_bias
    return pytest.approx([part / (len(y) * len(predictions)) for part in (wrong, bias, variance)], abs=1e-12)


def parts(result):
    return [result.error, result.bias, result.variance]
