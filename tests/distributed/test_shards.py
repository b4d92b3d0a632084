"""Learning from partitioned batches, with plain function calls in place of a cluster."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import streambnc as sb
from streambnc.distributed.driver import batch_update, run_updates
from streambnc.distributed.shards import ShardCounter, ShardSpec
from streambnc.encoding.frames import read_frame, read_labels, read_weights

CLASSIFIERS = sorted(name for name in sb.__all__ if name.endswith("Classifier"))


def rows_of(table):
    X = table.select([name for name in table.column_names if name not in ("class", "w")])
    weights = table["w"] if "w" in table.column_names else 1.0
    return read_frame(X), read_labels(table["class"]), read_weights(weights, len(table))


def sent(value):
    return pickle.loads(pickle.dumps(value))


def count(spec, table, n_parts):
    """Shards are added two at a time, so that sums of shards are added too."""
    bounds = np.linspace(0, len(table), n_parts + 1).astype(int)
    shards = []
    for part in range(n_parts):
        counter = ShardCounter(sent(spec), part, n_parts)
        counter.count(*rows_of(table[bounds[part] : bounds[part + 1]]))
        shards.append(sent(counter.finish()))
    while len(shards) > 1:
        counter = ShardCounter(spec)
        counter.add(shards.pop(0))
        counter.add(shards.pop(0))
        shards.append(sent(counter.finish()))
    return shards[0]


def learn_batch(model, table, n_parts=3, sample_rows=300, is_whole=False, pilot=True):
    """Returns the number of passes."""
    passes = []

    def one_pass(specs):
        passes.append(specs)
        return {key: count(spec, table, n_parts) for key, spec in specs.items()}

    head = rows_of(table[:sample_rows]) if pilot else None
    model._engine = run_updates({0: batch_update(model._engine, head, sample_rows, is_whole)}, one_pass)[0]
    return len(passes)


def learn_stream(model, table, n_batches, **options):
    size = len(table) // n_batches
    return [
        learn_batch(model, table[start : start + size], **options) for start in range(0, len(table), size)
    ]


def learn_here(model, table):
    model.learn_many(*rows_of(table))
    return model


def probabilities(model, table):
    return model._score(rows_of(table)[0]).probabilities


def assert_same(model, expected, table):
    assert (model.n_rows, model.classes) == (expected.n_rows, expected.classes)
    np.testing.assert_allclose(probabilities(model, table), probabilities(expected, table), rtol=0, atol=1e-9)


def accuracy(model, table):
    predicted = np.array(model.classes)[probabilities(model, table).argmax(axis=1)]
    return np.mean(predicted == table["class"].to_numpy())


def nominal(n_rows, seed=0):
    """A chain of features with gaps. Some values, classes and a column first appear late, in one part."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n_rows)
    y[int(0.80 * n_rows) :][:40], y[-30:] = 4, 3
    columns, value = {}, y
    for i, name in enumerate("abcde"):
        is_noise = random.random(n_rows) < 0.2 + 0.1 * i
        value = np.where(is_noise, random.integers(4, size=n_rows), (value + y * (i % 2)) % 4)
        shown = value.copy()
        shown[int((0.5 + 0.1 * i) * n_rows) :][:50] = 9 - i
        is_missing = random.random(n_rows) < 0.05
        if name == "d":
            is_missing[: int(0.6 * n_rows)] = True
        columns[name] = pa.array(shown if name == "b" else [f"v{v}" for v in shown], mask=is_missing)
    return pa.table({**columns, "flag": (y + random.integers(4, size=n_rows)) > 2, "class": y})


def numeric(n_rows, seed=0):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, n_rows))
    return pa.table({"a": a, "b": b, "noise": noise, "class": (a + np.abs(b) > 0.8).astype(int)})


@pytest.mark.parametrize("smoothing", ["backoff", "laplace"])
@pytest.mark.parametrize(
    "model",
    [sb.NaiveBayesClassifier(), sb.TANClassifier(), sb.AnDEClassifier(), sb.AnDEClassifier(n=2)],
    ids=str,
)
def test_a_stream_equals_the_single_process_model(model, smoothing):
    table, model = nominal(12_000), model.clone({"smoothing": smoothing})
    expected = learn_here(model.clone(), table)
    learn_stream(model, table, 4)
    model.restructure()
    expected.restructure()
    assert_same(model, expected, table)


@pytest.mark.parametrize("pilot", [True, False])
@pytest.mark.parametrize("model", [sb.KDBClassifier(k=3), sb.RandomKDBClassifier(seed=1)], ids=str)
def test_two_passes_give_the_batch_model(model, pilot):
    table, model = nominal(12_000), model.clone()
    expected = learn_here(model.clone(), table)
    expected.restructure()
    assert learn_batch(model, table, is_whole=True, pilot=pilot) == 2
    assert [m.structure for m in model.members] == [m.structure for m in expected.members]
    assert_same(model, expected, table)


def test_weights_count_and_a_row_without_weight_brings_nothing():
    table = nominal(3000)
    weights = np.random.default_rng(0).choice([0, 0.5, 3], len(table)) * (table["class"].to_numpy() != 4)
    table, model = table.append_column("w", [weights]), sb.NaiveBayesClassifier()
    learn_stream(model, table, 2)
    assert 4 not in model.classes
    assert_same(model, learn_here(model.clone(), table), table)


def test_sparse_tables_add_up():
    random = np.random.default_rng(0)
    table = pa.table(
        {name: np.char.add("v", random.integers(150, size=6000).astype(str)) for name in "abc"}
        | {"class": np.arange(6000) % 3}
    )
    model = sb.AnDEClassifier(n=2, smoothing="laplace")
    learn_stream(model, table, 2)
    assert model._engine.state.store.tables.layout["form"].any()
    assert_same(model, learn_here(model.clone(), table), table)


def test_a_settled_stream_takes_one_pass_a_batch():
    passes = learn_stream(sb.KDBClassifier(), numeric(60_000), 6, sample_rows=5000)
    assert passes[2:] == [1] * 4


@pytest.mark.parametrize("spread", ["within a part", "between parts"])
def test_bins_are_agreed_when_a_column_gains_many_values(spread):
    rows = np.arange(6000)
    late = np.random.default_rng(0).normal(size=6000) * 5 if spread == "within a part" else rows // 200 + 0.0
    table = pa.table({"x": np.append(rows % 4, late), "class": np.append(rows % 2, late > 3)})
    model = sb.NaiveBayesClassifier(smoothing="laplace")
    assert learn_batch(model, table[:6000]) == 1
    model._engine.state.schedule = model._engine.state.schedule._replace(next_check=10**9)
    # new bins could not be given the first batch's exact counts
    assert learn_batch(model, table[6000:]) == 2

    edges = model._engine.state.schema.variables[0].bins.edges
    assert 4 < len(edges) < 8
    binned = table.set_column(0, "x", [np.searchsorted(edges, table["x"].to_numpy())])
    expected = learn_here(model.clone(), binned)
    np.testing.assert_allclose(probabilities(model, table), probabilities(expected, binned), atol=1e-9)


def test_bins_from_the_head_of_a_sorted_batch_are_replaced():
    table = numeric(30_000).sort_by("a")
    model = sb.KDBClassifier()
    learn_batch(model, table, sample_rows=3000)
    shares = np.histogram(table["a"], [-9, *model._engine.state.schema.variables[0].bins.edges, 9])[0] / len(
        table
    )
    # Some edges have moved to where the class changes. The others lie at eighths of the whole table.
    assert np.count_nonzero(np.abs(shares.cumsum()[:-1, None] - np.arange(1, 8) / 8).min(axis=1) < 0.02) >= 5
    assert shares.max() < 0.4
    assert accuracy(model, numeric(5000, seed=1)) > 0.9


@pytest.mark.parametrize("half_life", [None, 20_000])
def test_a_table_that_is_new_after_a_batch_gets_the_whole_batch(half_life):
    random = np.random.default_rng(0)
    a, b, c, d = random.integers(2, size=(4, 24_000))
    y = random.integers(2, size=24_000)
    is_late = np.arange(24_000) >= 4000
    columns = {
        "a": np.where(a * b, y, c),
        "b": np.where(a * c * d, y, b),
        "c": c,
        "d": np.where(is_late, a, d),
    }
    table = pa.table({**columns, "e": np.where(is_late, c * b, a), "class": y})
    model = sb.KDBClassifier(half_life=half_life)
    learn_batch(model, table[:4000], sample_rows=4000)  # all of these reach the replay buffer
    before = set(model._engine.state.store.keys)
    assert learn_batch(model, table[4000:]) == 2

    store = model._engine.state.store
    assert any(len(key.variables) == 3 for key in set(store.keys) - before)
    masses = np.array([mass(store, table) for table in range(len(store.keys))])
    # With forgetting, the replay buffer has been thinned as well.
    assert masses == pytest.approx(masses.max(), rel=0.1 if half_life else 1e-12)


def mass(store, table):
    start, n_slots, width = store.tables.layout[["start", "n_slots", "row_width"]][table]
    return store.tables.counts[start : start + n_slots * width].reshape(-1, width)[:, :2].sum()


def test_forgetting_by_batch_keeps_the_weight_of_each_batch():
    table = pa.table({"x": np.arange(9000) % 3, "class": np.arange(9000) // 3000})
    model = sb.NaiveBayesClassifier(half_life=2000)
    learn_stream(model, table, 3)
    assert model._summary().classes == pytest.approx(learn_here(model.clone(), table)._summary().classes)


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("data", [nominal, numeric])
def test_every_classifier_comes_close_to_the_single_process_one(name, data, tmp_path):
    kind = getattr(sb, name)
    model = kind(seed=1) if "seed" in kind()._get_params() else kind()
    shuffled = data(24_000).take(np.random.default_rng(0).permutation(24_000))
    table, unseen = shuffled[:18_000], shuffled[18_000:]
    learn_stream(model, table, 3, sample_rows=2000)
    assert accuracy(model, unseen) > accuracy(learn_here(model.clone(), table), unseen) - 0.02

    model.save(tmp_path / "model.sbnc")
    resumed = sb.load(tmp_path / "model.sbnc")
    for each in (model, resumed):
        learn_batch(each, unseen[:3000])
        learn_here(each, unseen[3000:])
    assert_same(resumed, model, unseen)


@pytest.mark.slow
def test_streaming_kdb_on_a_million_poker_hands_is_within_a_point():
    table = sb.datasets.PokerHands(1_000_000, seed=1).to_arrow()
    unseen = sb.datasets.PokerHands(50_000, seed=2).to_arrow()
    model = sb.KDBClassifier(k=3)
    learn_stream(model, table, 20, n_parts=2, sample_rows=16_384)
    assert accuracy(model, unseen) > accuracy(learn_here(model.clone(), table), unseen) - 0.01


def test_the_sample_is_bounded_and_uniform_over_uneven_parts():
    table = pa.table({"row": np.arange(40_000.0), "class": np.zeros(40_000, int)})
    spec = ShardSpec.of(sb.NaiveBayesClassifier()._engine.state, 1000)
    total = ShardCounter(spec)
    for part, rows in enumerate([table[:2000], table[2000:2000], table[2000:]]):
        counter = ShardCounter(spec, part, 3)
        counter.count(*rows_of(rows))
        total.add(counter.finish())
    shard = total.finish()
    sampled = shard.sampled_rows()[0].columns["row"].numbers
    assert (shard.n_counted, len(set(sampled))) == (39_000, 1000)
    assert np.histogram(sampled, 4, (0, 40_000))[0] == pytest.approx([250] * 4, abs=50)


def test_an_id_column_stays_within_the_budget():
    table = nominal(30_000)
    table = table.append_column("id", [np.char.add("user", np.arange(30_000).astype(str))])
    model = sb.KDBClassifier(max_size=2)
    learn_stream(model, table, 3)
    assert model._engine.state.schema.by_name["id"].is_full
    assert model._engine.state.n_bytes <= 2 * 2**20
    assert sum(model._summary().classes.values()) == 30_000


def test_a_failed_pass_leaves_the_model_as_it_was():
    table, model = nominal(6000), sb.KDBClassifier()
    learn_batch(model, table[:3000])
    before = pickle.dumps(model)
    steps = batch_update(model._engine, sample_rows=300)
    assert isinstance(steps.send(count(next(steps), table[3000:], 2)), ShardSpec)
    steps.close()
    assert pickle.dumps(model) == before


def test_an_empty_batch_changes_nothing():
    table, model = nominal(600), sb.TANClassifier()
    learn_batch(model, table[:0])
    assert (model.n_rows, model.classes) == (0, [])
    learn_batch(model, table)
    learn_batch(model, table[:0])
    assert model.n_rows == 600


def test_too_many_classes_are_refused():
    table = pa.table({"x": np.zeros(12_000), "class": np.arange(12_000)})
    with pytest.raises(sb.DataError, match="classes"):
        learn_batch(sb.NaiveBayesClassifier(), table, pilot=False)


@pytest.mark.parametrize("option", [{"window": 100}, {"drift_detector": "ADWIN"}])
def test_options_that_need_an_order_of_rows_are_refused_by_name(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} cannot"):
        learn_batch(sb.KDBClassifier(**option), nominal(100))
