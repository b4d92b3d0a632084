"""Counts and times of requests."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Traffic:
    """For one thread. Prometheus's own counters take locks, which would cost a tenth of a request."""

    def __init__(self) -> None:
        self._answered: Counter[tuple[str, int]] = Counter()
        self._buckets, self._seconds = [0] * (len(_BOUNDS) + 1), 0.0

    def count(self, route: str, status: int, seconds: float) -> None:
        self._answered[route, status] += 1
        if route == "/predict":
            self._buckets[bisect_left(_BOUNDS, seconds)] += 1
            self._seconds += seconds

    def families(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("streambnc_requests", "Requests answered.", labels=["route", "status"])
        for (route, status), count in self._answered.items():
            requests.add_metric([route, str(status)], count)
        yield requests
        buckets = list(zip([*map(str, _BOUNDS), "+Inf"], accumulate(self._buckets), strict=True))
        meaning = "Time from reading a request to /predict to its answer."
        yield HistogramMetricFamily("streambnc_predict_seconds", meaning, buckets, self._seconds)
