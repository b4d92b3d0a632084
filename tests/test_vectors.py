"""The vector operations of the kernels, against numpy."""

import numba
import numpy as np
import pytest

from streambnc._kernels.ratios import _log
from streambnc._kernels.vectors import (
    LANES,
    at_most,
    columns,
    gather,
    load,
    load_first,
    store,
    summed,
    widened,
)


def test_each_lane_rounds_as_the_scalar_operation_does():
    @numba.njit
    def run(a, b, places, out):
        x, y = load(a, 3), gather(b, 2, places, 1)
        store(out, 0, at_most((x + y) * x / y - 0.1, 4.0))

    random, out = np.random.default_rng(0), np.zeros(LANES + 1, np.float32)
    a, b = random.uniform(0.5, 3, (2, 20)).astype(np.float32)
    places = random.permutation(12)
    run(a, b, places, out)
    x, y = a[3:11], b[2 + places[1:9]]
    assert out.tolist() == [*np.minimum((x + y) * x / y - np.float32(0.1), 4).tolist(), 0]
    assert 0 < (out == 4).sum() < LANES


def test_a_part_of_a_vector_is_summed_in_double_precision():
    run = numba.njit(lambda values, n: summed(widened(load_first(values, 1, n))))
    values = np.array([np.nan, 2**30, *range(1, 8), np.nan], np.float32)
    assert [run(values, n) for n in range(11)] == [sum(values[1:9][:n].tolist()) for n in range(11)]


def test_rows_become_columns():
    @numba.njit
    def run(pool, n_wanted, places, factors, out):
        for c, vector in enumerate(columns(pool, 5, n_wanted, places, factors, 2, 0.25)):
            store(out, c * LANES, vector)

    random, out = np.random.default_rng(0), np.zeros((4, LANES), np.float32)
    pool, places, factors = random.random(100), random.integers(0, 90, 10), random.random(10)
    for n_wanted in range(1, 7):
        run(pool, n_wanted, places, factors, out)
        c = np.arange(4)[:, None]
        expected = pool[5 + c + places[2:]] * factors[2:] * (c < n_wanted) + 0.25
        assert out.tolist() == expected.astype(np.float32).tolist()


def test_the_logarithm_is_as_close_as_it_says():
    @numba.njit
    def run(values, out):
        for i in range(0, len(values), LANES):
            store(out, i, _log(load(values, i)))

    values = np.geomspace(1e-18, 1e4, 80_000).astype(np.float32)
    out = np.empty_like(values)
    run(values, out)
    assert out == pytest.approx(np.log(values.astype(float)), abs=4e-5)
