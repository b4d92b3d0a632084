"""A model is written only where the old one survives a failure."""

import os

import pytest
from pyarrow import fs

import streambnc as sb
from streambnc.storage import files
from streambnc.storage.stores import Address, without_credentials
from streambnc_connectors.errors import RunError
from streambnc_connectors.run import Checkpoints


def test_hdfs_is_refused_before_anything_is_sent_or_learned(monkeypatch):
    monkeypatch.setattr("streambnc.storage.stores._Store.connect", lambda self: pytest.fail("it connected"))
    with (
        pytest.raises(RunError, match=r"cannot write hdfs:.*local disk"),
        Checkpoints("hdfs://127.0.0.1:1/m"),
    ):
        pass
    with pytest.raises(OSError, match="a crash would lose it"):
        files.replace_atomically("hdfs://127.0.0.1:1/m", [b""])


def test_an_hdfs_path_may_hold_an_at_sign():
    url = "hdfs://127.0.0.1:8020/user/ann@example/rows.csv"
    assert (Address(url).key, without_credentials(url)) == ("user/ann@example/rows.csv", url)


def test_a_store_that_cannot_rename_is_refused_at_the_start(tmp_path):
    class Flat(fs.SubTreeFileSystem):
        type_name = "abfs"

        def move(self, source, target):
            raise NotImplementedError

    place = Address.on(Flat(str(tmp_path), fs.LocalFileSystem()), "m.sbnc")
    with pytest.raises(RunError, match=r"cannot rename.*local disk"), Checkpoints(place):
        pass
    assert os.listdir(tmp_path) == []


def test_a_save_waits_for_readers_as_on_windows(tmp_path, monkeypatch):
    model, replace, refusals = sb.NaiveBayesClassifier(), os.replace, iter([1, 1, 0, 1, 0, 1, 0])

    def reluctantly(*paths):
        if next(refusals, 1):
            raise PermissionError(13, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(files, "_PAUSES", [0, 0])
    monkeypatch.setattr(os, "replace", reluctantly)
    model.learn_one({"x": 1}, "a")
    model.save(tmp_path / "m")
    model.learn_one({"x": 2}, "b")
    with pytest.raises(PermissionError):
        model.save(tmp_path / "m")
    assert sb.load(tmp_path / "m").n_rows == 1


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(tmp_path):
    class Failing(fs.SubTreeFileSystem):
        def get_file_info(self, selector):
            """As HDFS does."""
            if selector.allow_not_found:
                return []
            raise OSError("the node is down")

    with pytest.raises(OSError, match="the node is down"):
        Address.on(Failing(str(tmp_path), fs.LocalFileSystem()), "rows").below()
