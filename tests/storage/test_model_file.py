import copy
import datetime as dt
import enum
import errno
import os
import pickle
import struct
import uuid
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambnc as sb
from streambnc.classifiers.loading import from_file_state
from streambnc.storage.container import pack, unpack
from tests.streams import assert_same_model, build, by_chunks, by_rows, every_classifier, unruly_stream

ROWS, LABELS = unruly_stream(150)


@pytest.fixture(scope="module")
def model():
    return by_rows(sb.KDBClassifier(k=3, max_size=1), ROWS, LABELS)


@pytest.fixture(scope="module")
def data(model):
    return b"".join(pack(model._file_state()))


@every_classifier
def test_a_pickle_goes_on_learning_as_the_original_does(kind):
    original = by_rows(build(kind), ROWS[:70], LABELS[:70])
    twin = pickle.loads(pickle.dumps(original))
    assert_same_model(
        by_rows(original, ROWS[70:], LABELS[70:]), by_rows(twin, ROWS[70:], LABELS[70:]), ROWS, tolerance=0
    )


def test_the_file_does_not_show_how_the_stream_was_cut(data):
    assert (
        b"".join(pack(by_chunks(sb.KDBClassifier(k=3, max_size=1), ROWS, LABELS, 11)._file_state())) == data
    )


def test_without_replay_it_predicts_the_same_holds_no_rows_and_learns_on(model, tmp_path):
    model.save(tmp_path / "m", replay=False)
    loaded = sb.load(tmp_path / "m")
    assert_same_model(model, loaded, ROWS, tolerance=0)
    assert not unpack((tmp_path / "m").read_bytes(), "m", 1e9)["engine"]["replay"]["pieces"]
    loaded.restructure()
    assert by_rows(loaded, ROWS, LABELS).n_rows == 300


def test_names_values_labels_and_metadata_keep_their_types(tmp_path):
    values = [
        "$tuple",
        "\ud800",
        b"\xff",
        (1, ("a", None)),
        frozenset("ab"),
        dt.date(2020, 1, 2),
        dt.datetime(2020, 1, 2, tzinfo=dt.UTC),
        dt.time(3),
        dt.timedelta(microseconds=1),
        uuid.UUID(int=1),
        Decimal("0.1"),
        10**30,
        0.25,
        True,
    ]
    model = sb.NaiveBayesClassifier(nominal_attributes=values)
    for value in values:
        model.learn_one({value: value}, value)
    model.metadata = {"$array": 1, 2: {"deep": [(1,)]}}
    model.save(tmp_path / "m")
    loaded = sb.load(tmp_path / "m")
    assert [(type(label), label) for label in loaded.classes] == [
        (type(label), label) for label in model.classes
    ]
    assert (loaded._summary().features, loaded.metadata) == (model._summary().features, model.metadata)


def test_a_value_that_needs_pickle_is_refused_before_the_old_file_is_touched(model, tmp_path):
    model.save(tmp_path / "m")
    odd = sb.NaiveBayesClassifier()
    odd.learn_one({"colour": enum.Enum("Colour", "RED").RED}, 1)
    with pytest.raises(sb.ModelFileError, match="Colour"):
        odd.save(tmp_path / "m")
    assert sb.load(tmp_path / "m").n_rows == 150


def test_a_full_disk_leaves_the_old_file_whole(model, tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model.save(tmp_path / "m")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        sb.KDBClassifier().save(tmp_path / "m")
    assert sb.load(tmp_path / "m").n_rows == 150
    assert sorted(os.listdir(tmp_path)) == ["m", "m.private"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a streambnc model"),
        (lambda data: pickle.dumps(1), "not a streambnc model"),
        (lambda data: data[:12], "cut short"),
        (lambda data: data[:-1], "checksum"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (lambda data: data[:8] + struct.pack("<I", 99) + data[12:], "format 99.*upgrade"),
        (lambda data: data[:20] + struct.pack("<Q", 2**50) + data[28:], "limit is 4,096 MiB"),
    ],
)
def test_a_bad_file_gets_a_clear_error(data, spoil, message, tmp_path):
    (tmp_path / "m").write_bytes(spoil(data))
    with pytest.raises(sb.ModelFileError, match=message):
        sb.load(tmp_path / "m")


def places(node):
    """Every (container, key) in a state."""
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(
    st.randoms(use_true_random=False),
    st.sampled_from([-1, 0, 1, 3, 10**6, 2**70, 0.5, float("nan"), None, "x", [], {}, True]),
)
def test_contents_that_lie_under_a_good_checksum_give_a_model_or_our_error(data, rng, junk):
    state = copy.deepcopy(unpack(data, "m", 1e9))
    node, key = rng.choice(list(places(state)))
    if isinstance(node[key], np.ndarray) and node[key].size and junk in (-1, 0, 3, 10**6):
        node[key].flat[rng.randrange(node[key].size)] = np.array(junk).astype(node[key].dtype)
    else:
        node[key] = junk
    try:
        loaded = from_file_state(unpack(b"".join(pack(state)), "m", 1e9), "m")
    except sb.ModelFileError:
        return
    assert len(loaded.predict_proba_one(ROWS[0])) == len(loaded.classes)
    loaded.restructure()
