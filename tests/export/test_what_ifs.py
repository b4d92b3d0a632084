"""Partial evidence, against a known network and against the rows themselves."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination
from scipy.stats import binomtest

import streambnc as sb
from streambnc.export import ExportError, query, write
from tests.streams import build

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


def test_an_interval_is_that_of_the_rows_and_a_network_that_is_wrong_about_them_is_told():
    rows = twins()[0]
    model, high = learned(sb.NaiveBayesClassifier(), rows), rows["class"][rows.cause == "high"]
    answer = query(model, "class", {"cause": "high", "copy": "high"})
    assert answer.intervals[True] == pytest.approx(
        binomtest(high.sum(), len(high)).proportion_ci(method="wilson")
    )
    assert answer[True] > 0.95
    assert "lies outside the interval" in answer.warning
    assert query(model, "class", {"cause": "high"}).warning is None


@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AdaptiveKDBClassifier])
def test_rows_are_counted_whatever_their_weights(kind):
    rows = drawn(known_network(0), 3000, 0)
    model, weights = build(kind), 1 + 9 * rows["class"] + rows.b
    model.learn_many(rows.drop(columns="class"), rows["class"], weights)
    model.unlearn_one(dict(rows.drop(columns="class").iloc[0]), rows["class"][0], weights[0])
    is_met = (rows.a == rows.a[0]) & (rows.index > 0)
    answer, weights, labels = query(model, "class", {"a": rows.a[0]}), weights[is_met], rows["class"][is_met]
    assert answer.counts == labels.value_counts().to_dict()
    share, n_effective = np.average(labels, weights=weights), weights.sum() ** 2 / (weights**2).sum()
    reach = 1.96 * math.sqrt(share * (1 - share) / n_effective)
    assert answer.intervals[1] == pytest.approx((share - reach, share + reach), abs=0.004)
    assert answer[1] == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(
    "given", [{}, {"b": {0, 2}}, {"a": (1, None), "d": 0}, {"b": range(2), "class": [0, 1], "a": [1]}]
)
@pytest.mark.parametrize("kind", [sb.TANClassifier, sb.AnDEClassifier])
def test_sets_ranges_and_several_variables_are_sums_of_pgmpys_joint(kind, given):
    rows, asked = drawn(known_network(0), 600, 0), ["c", *(["class"] * ("class" not in given))]
    model = learned(kind(**{"combine": "joint"} if kind is sb.AnDEClassifier else {}), rows)
    factor = VariableElimination(model.to_pgmpy()).query(NAMES)
    joint = pd.DataFrame(
        itertools.product(*map(factor.state_names.get, factor.variables)), columns=factor.variables
    )
    joint["p"] = factor.values.ravel()
    for name, value in given.items():
        allowed = [1, 2] if value == (1, None) else [value] if isinstance(value, int) else value
        joint, rows = joint[joint[name].isin(allowed)], rows[rows[name].isin(allowed)]
    answer, expected = query(model, asked, given), joint.groupby(asked).p.sum() / joint.p.sum()
    assert list(answer.values()) == pytest.approx(expected.tolist(), abs=1e-9)
    assert answer.counts == rows[asked].value_counts().to_dict()


@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AdaptiveKDBClassifier])
def test_a_range_of_binned_numbers_has_just_its_rows_and_its_part_of_each_bin(kind):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"age": random.integers(20, 68, 6000), "job": random.choice(list("abc"), 6000)})
    rows["class"] = random.random(6000) < (rows.age - 20) / 60 + 0.2 * (rows.job == "a")
    model = learned(build(kind), rows)
    for ages, text in [((25, 33), "[25, 33]"), ((60, None), "[60, inf]"), ((21, 22), "[21, 22]")]:
        labels = rows["class"][rows.age.between(ages[0], ages[1] or 99) & (rows.job != "c")]
        answer = query(model, "class", {"age": ages, "job": {"b", "a"}})
        assert (answer.rows, answer.given) == (len(labels), {"age": text, "job": ["a", "b"]})
        assert answer[True] == pytest.approx(labels.mean(), abs=0.05)
    assert query(model, "class", {"age": (90, 95)})[True] > 0.6


@pytest.mark.parametrize(
    ("asked", "given", "message"),
    [
        ("class", {"hours": (9, 1)}, "a low and a high number"),
        ("class", {"hours": ("few", 1)}, "a low and a high number"),
        ("class", {"cause": []}, "no value to choose from"),
        ("class", {"cause": ["low", "hihg"]}, "did you mean 'high'"),
        ("class", {"huors": (1, 2)}, "did you mean 'hours'"),
        (["gap", "gap"], {}, "asked twice"),
        ([], {}, "ask about variables"),
    ],
)
@pytest.mark.filterwarnings("ignore::streambnc.errors.DataWarning")
def test_a_bad_question_is_told_why(asked, given, message):
    with pytest.raises(ExportError, match=message):
        query(twins()[1], asked, given)


def test_a_general_networks_class_has_its_own_name(tmp_path):
    model = learned(sb.BayesianNetworkClassifier(target="chd"), drawn(known_network(0), 300, 0))
    assert set(model.to_pgmpy()) == set(model.sample(1)) == {"chd", *"abcd"}
    assert "class" in model.to_pgmpy(target="class")
    assert query(model, "chd").rows == 300
    assert "variable chd" in write(model, tmp_path / "m.bif")[0].read_text()


def test_adult(data_dir):
    rows = pd.read_csv(data_dir / "uci/adult.csv.gz", na_values="?", nrows=20_000)
    model, errors = learned(sb.AdaptiveKDBClassifier(seed=0), rows), []
    for name in rows.columns.drop("class"):
        shares = (rows["class"] == ">50K").groupby(rows[name], dropna=False).agg(["mean", "size"])
        for value, share in shares["mean"][shares["size"] >= 400].items():
            errors.append(abs(query(model, "class", {name: value})[">50K"] - share))
    assert len(errors) > 80
    assert max(errors) < 0.02
