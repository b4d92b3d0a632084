"""Partial evidence, against a known network and against the rows themselves."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import streambnc as sb
from streambnc.export import query

NAMES = ["class", "a", "b", "c", "d"]


def known_network(seed):
    """The joint distribution of a class and a chain of four features, each of which also depends on it."""
    random = np.random.default_rng(seed)
    tables = [random.dirichlet([2] * shape[-1], shape[:-1]) for shape in [(2,), (2, 3), *[(2, 3, 3)] * 3]]
    return np.einsum("y,ya,yab,ybc,ycd->yabcd", *tables)


def drawn(joint, n_rows, seed):
    cells = np.random.default_rng(seed).choice(joint.size, n_rows, p=joint.ravel())
    return pd.DataFrame(np.column_stack(np.unravel_index(cells, joint.shape)), columns=NAMES)


def learned(model, rows):
    model.learn_many(rows.drop(columns="class"), rows["class"])
    return model


def questions(joint, seed):
    """Each variable given each subset of the others, at values drawn from the network, and the truth."""
    subsets = [
        (asked, names)
        for asked in NAMES
        for size in range(5)
        for names in itertools.combinations([name for name in NAMES if name != asked], size)
    ]
    for (asked, names), row in zip(subsets, drawn(joint, len(subsets), seed).to_dict("records"), strict=True):
        part = joint[tuple(slice(row[n], row[n] + 1) if n in names else slice(None) for n in NAMES)]
        truth = part.sum(axis=tuple(i for i, name in enumerate(NAMES) if name != asked))
        yield asked, {name: row[name] for name in names}, truth / truth.sum()


@pytest.mark.parametrize("make", [lambda: sb.AdaptiveKDBClassifier(seed=0), sb.TANClassifier])
def test_answers_approach_the_truth_and_intervals_cover_it(make):
    errors, covered = {500: [], 20_000: []}, []
    for seed, n_rows in [(0, 500), (1, 500), (2, 500), (0, 20_000)]:
        joint = known_network(seed)
        model = learned(make(), drawn(joint, n_rows, seed))
        for asked, given, truth in questions(joint, seed):
            answer = query(model, asked, given)
            errors[n_rows] += [abs(answer[state] - p) for state, p in enumerate(truth)]
            covered += [
                low <= p <= high for p, (low, high) in zip(truth, answer.intervals.values(), strict=True)
            ]
    assert np.mean(errors[20_000]) < min(0.012, np.mean(errors[500]) / 3)
    assert 0.92 < np.mean(covered) < 0.985


@cache
def twins():
    """`copy` repeats `cause`, so the model splits their weight. `gap` is missing mostly in one class."""
    random = np.random.default_rng(0)
    cause = random.choice(["low", "high", "rare"], 4000, p=[0.7, 0.295, 0.005])
    y = random.random(4000) < np.where(cause == "low", 0.1, 0.8)
    gap = np.where(random.random(4000) < np.where(y, 0.6, 0.1), None, random.choice(["p", "q"], 4000))
    hours = np.where(random.random(4000) < 0.1, 40.0, random.uniform(0, 80, 4000))
    rows = pd.DataFrame({"cause": cause, "copy": cause, "gap": gap, "hours": hours, "class": y})
    return rows, learned(sb.AdaptiveKDBClassifier(seed=0), rows)


@pytest.mark.parametrize(
    "given", [{}, {"cause": "high"}, {"gap": None}, {"hours": 40}, {"copy": "low", "gap": "p"}]
)
def test_what_is_left_out_is_summed_over_and_none_is_known_to_be_missing(given):
    rows, model = twins()
    for name, value in given.items():
        rows = rows[rows[name].isna() if value is None else rows[name] == value]
    answer, interval = query(model, "class", given), binomtest(rows["class"].sum(), len(rows)).proportion_ci
    assert (answer.rows, answer.counts[True], answer.given) == (len(rows), rows["class"].sum(), given)
    assert answer[True] == pytest.approx(rows["class"].mean(), abs=0.01)
    assert answer.intervals[True] == pytest.approx(interval(method="wilson"), abs=1e-6)


def test_a_thin_answer_leans_on_the_model_and_is_seen_as_thin():
    model = twins()[1]
    unseen = query(model, "class", {"cause": "high", "copy": "rare"})
    assert (unseen.rows, unseen.intervals[True]) == (0, pytest.approx((0, 1)))
    assert unseen[True] > 0.6
    rare = query(model, "class", {"hours": 12.3})
    low, high = map(float, rare.given["hours"].strip("(]").split(", "))
    assert rare.rows == twins()[0].hours.between(low, high).sum()


def test_a_model_without_its_rows_answers_from_its_tables(tmp_path):
    rows, model = twins()
    model.save(tmp_path / "m.sbnc", replay=False)
    model, high = sb.load(tmp_path / "m.sbnc"), rows[rows.cause == "high"]
    answer = query(model, "class", {"cause": "high"})
    assert (answer.rows, answer[True]) == (len(high), pytest.approx(high["class"].mean(), abs=0.01))
    assert query(model, "cause", {"class": True}).counts["high"] == high["class"].sum()


def test_the_tables_of_pairs_reach_beyond_the_buffer():
    rows = drawn(known_network(0), 6000, 0)
    model = learned(sb.TANClassifier(replay_size=0.001), rows)
    for asked, given in [("class", {"a": 1, "d": 2}), ("d", {"a": 1}), ("a", {"class": 1, "d": 0})]:
        matching = rows[(rows[list(given)] == pd.Series(given)).all(axis=1)]
        assert query(model, asked, given).counts == matching[asked].value_counts().to_dict()
    assert (
        0 < query(model, "class", {"a": 1, "b": 1, "d": 2}).rows < len(rows.query("a == b == 1 and d == 2"))
    )


@pytest.mark.parametrize("forgetting", [{"window": 300}, {"half_life": 100}])
def test_rows_are_counted_as_forgetting_has_left_them(forgetting):
    rows = drawn(known_network(0), 1000, 0)
    model = learned(sb.NaiveBayesClassifier(**forgetting), rows)
    ages = np.arange(1000)[::-1]
    weights = (ages < forgetting.get("window", math.inf)) * 0.5 ** (
        ages / forgetting.get("half_life", math.inf)
    )
    expected = weights[(rows.a == 1) & (rows.b == 0) & (rows.c == 2)].sum()
    assert query(model, "class", {"a": 1, "b": 0, "c": 2}).rows == pytest.approx(expected)


def test_an_interval_holds_both_the_rows_and_a_network_that_is_wrong_about_them():
    rows = twins()[0]
    answer = query(learned(sb.NaiveBayesClassifier(), rows), "class", {"cause": "high", "copy": "high"})
    low, high = answer.intervals[True]
    assert low < answer.counts[True] / answer.rows < 0.85 < 0.95 < answer[True] == high


def test_adult(data_dir):
    rows = pd.read_csv(data_dir / "uci/adult.csv.gz", na_values="?", nrows=20_000)
    model, errors = learned(sb.AdaptiveKDBClassifier(seed=0), rows), []
    for name in rows.columns.drop("class"):
        shares = (rows["class"] == ">50K").groupby(rows[name], dropna=False).agg(["mean", "size"])
        for value, share in shares["mean"][shares["size"] >= 400].items():
            errors.append(abs(query(model, "class", {name: value})[">50K"] - share))
    assert len(errors) > 80
    assert max(errors) < 0.02
