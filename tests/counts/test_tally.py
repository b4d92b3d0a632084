"""Counting by histograms gives what counting row by row gives."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambnc._kernels.histograms import HistogramPlan
from streambnc._kernels.records import Block
from streambnc.counts.information import state_weights
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import tally
from streambnc.threads import run_calls


def counted(sizes, n_classes, keys, missing, is_weighted, half_life, n_rows, narrowed=(), seed=0):
    """A store that has tallied a random block, the block, and each row's faded weight."""
    rng = np.random.default_rng(seed)
    states = np.array([rng.integers(size, size=n_rows) for size in sizes], np.int32)
    for v in missing:
        states[v, rng.random(n_rows) < 0.2] = -1
    for v in narrowed:
        states[v] = states[v].clip(*np.sort(rng.choice(states[v], 2)))
    weights = rng.random(n_rows) + 0.5 if is_weighted else np.ones(n_rows)
    block = Block(states, rng.integers(n_classes, size=n_rows).astype(np.int32), weights)
    store = TableStore([half_life])
    store.apply(store.lay_out(keys, np.array(sizes), n_classes, 0, math.inf), 0, {}, 2**30)
    run_calls(tally(store, np.arange(len(keys)), block, 0))
    return store, block, weights * 0.5 ** (np.arange(n_rows)[::-1] / half_life)


def assert_counts_are_right(store, block, weights):
    for table, key in enumerate(store.keys):
        # A table's first variable varies fastest.
        axes = [*key.parents[::-1], *key.children[::-1]]
        expected = np.zeros([*store.sizes[axes], store.tables.n_classes])
        is_complete = (block.states[axes] >= 0).all(axis=0)
        np.add.at(
            expected, (*block.states[axes][:, is_complete], block.labels[is_complete]), weights[is_complete]
        )
        cells = state_weights(store, table, len(weights))
        np.testing.assert_allclose(cells.ravel(), expected.ravel(), rtol=1e-9, atol=1e-12)
        # Each context's row of totals lies just before its cells.
        totals = cells.base.reshape(len(cells), -1, store.tables.n_classes)[:, 0]
        np.testing.assert_allclose(totals, cells.sum(axis=1), rtol=1e-9, atol=1e-12)


def n_carried(store):
    return sum(cover.bounds[-1] for cover in store.cache.values() if isinstance(cover, HistogramPlan))


@st.composite
def jobs(draw):
    sizes = draw(st.lists(st.integers(1, 7), min_size=1, max_size=8))
    variable = st.integers(0, len(sizes) - 1)
    scopes = st.tuples(st.lists(variable, max_size=4, unique=True), st.integers(1, 2))
    keys = {
        TableKey(tuple(sorted(scope[:n])), tuple(sorted(scope[n:])))
        for scope, n in draw(st.lists(scopes, min_size=1, max_size=40))
    }
    return {
        "sizes": sizes,
        "n_classes": draw(st.integers(1, 5)),
        "keys": sorted(keys),
        "missing": draw(st.sets(variable)),
        "narrowed": draw(st.sets(variable)),
        "is_weighted": draw(st.booleans()),
        "half_life": draw(st.sampled_from([math.inf, 3000.0])),
        "n_rows": draw(st.sampled_from([100, 4096, 9001, 40_000])),
    }


@settings(max_examples=80)
@given(jobs())
def test_any_tables_get_the_rows_counts(job):
    assert_counts_are_right(*counted(**job))


@pytest.mark.parametrize(
    ("sizes", "n_classes", "missing"),
    [
        ([255, 2, 3], 2, []),
        ([255, 2, 3], 2, [0]),
        ([254, 2, 3], 2, [0]),
        ([300, 2, 3], 2, []),
        ([2, 2, 3], 255, [1]),
        ([1] * 20, 2, [3]),
        ([2] * 20, 2, []),
    ],
)
def test_at_the_limits_of_bytes_and_depth(sizes, n_classes, missing):
    singles = [TableKey((v,)) for v in range(len(sizes))]
    pairs = [TableKey((b,), (a,)) for b in range(len(sizes)) for a in range(b)]
    store, block, weights = counted(sizes, n_classes, singles + pairs, missing, False, math.inf, 65_536)
    assert n_carried(store)
    assert_counts_are_right(store, block, weights)


def test_a_block_that_has_only_some_states_of_each_variable():
    sizes = [250, 9, 3, *[2] * 12]
    pairs = [TableKey((b,), (a,)) for b in range(len(sizes)) for a in range(b)]
    store, block, weights = counted(sizes, 3, pairs, [2, 3, 4], False, math.inf, 65_536, range(len(sizes)))
    assert n_carried(store) and (np.ptp(block.states, axis=1) == 0).any() and block.states[0].min() > 0
    assert_counts_are_right(store, block, weights)


def test_more_classes_than_a_byte_holds():
    assert_counts_are_right(*counted([2, 2], 300, [TableKey((0,), (1,))], [], False, math.inf, 65_536))
