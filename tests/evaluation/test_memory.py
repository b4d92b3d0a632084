import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streambnc.evaluation.memory import History, Window

chunk_sizes = st.lists(st.integers(0, 40), min_size=1, max_size=12)


def feed(memory, sizes):
    rows = np.random.default_rng(0).integers(0, 9, size=(sum(sizes), 2))
    for chunk in np.split(rows, np.cumsum(sizes)):
        memory.extend(chunk)
    return rows


@given(chunk_sizes, st.integers(1, 30))
def test_a_window_holds_the_last_rows_in_order(sizes, size):
    window = Window(size, 2)
    rows = feed(window, sizes)
    assert window.rows().tolist() == rows[-size:].tolist()


@given(chunk_sizes, st.integers(1, 100))
def test_each_point_of_a_history_sums_the_rows_before_it(sizes, window):
    history = History(2, capacity=8)
    rows = feed(history, sizes)
    ends, n_covered, sums = history.rolling_sums(window)
    assert min(len(rows), 5) <= len(ends) <= 8
    previous = 0
    for end, n, total in zip(ends, n_covered, sums, strict=True):
        assert total.tolist() == rows[end - n : end].sum(axis=0).tolist()
        assert n >= end - previous  # no row falls between two points
        assert abs(n - min(window, end)) <= ends[0]
        previous = end
    assert previous == len(rows)
