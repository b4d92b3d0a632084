"""Each row is counted exactly once, or the query is refused."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from pyarrow import fs
from pyspark.errors import StreamingQueryException

import streambnc as sb
from streambnc_connectors import spark
from streambnc_connectors.errors import RunError
from streambnc_connectors.spark.model_files import ModelPath
from tests.connectors.spark.streams import TIMEOUT, finish, read_files, start, write_files
from tests.distributed.test_shards import assert_same, learn_here, nominal

TABLE = nominal(6000)


@pytest.fixture(scope="module")
def killed(java, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    write_files(folder / "rows", TABLE, 6)
    job = subprocess.run(
        [sys.executable, "-m", "tests.connectors.spark.killed_job", folder],
        cwd=Path(__file__).parents[3],
        start_new_session=True,
        timeout=3 * TIMEOUT,
    )
    assert job.returncode == -signal.SIGKILL
    return folder


@pytest.fixture(scope="module")
def undisturbed(killed, session):
    finish(read_files(session, killed / "rows"), sb.KDBClassifier(), killed / "undisturbed")
    return killed / "undisturbed"


@pytest.mark.parametrize(
    ("moment", "saved", "learned"), [("before-saving", 0, [1, 2]), ("after-saving", 1, [2])]
)
def test_a_killed_job_restarts_to_the_exact_counts(killed, request, moment, saved, learned):
    # Asked for only now, so that the killed job's Spark is gone before the shared one starts.
    session, undisturbed = map(request.getfixturevalue, ("session", "undisturbed"))
    folder, model = killed / moment, sb.KDBClassifier()
    assert spark.status(sb.load(folder / "model.sbnc"))["batch_id"] == saved
    assert (folder / "checkpoint/offsets/1").exists()
    assert not (folder / "checkpoint/commits/1").exists()

    batches = finish(read_files(session, killed / "rows"), model, folder)
    assert [batch["batch_id"] for batch in batches] == learned
    assert model._summary().classes == learn_here(model.clone(), TABLE)._summary().classes
    assert_same(model, sb.load(undisturbed / "model.sbnc"), TABLE)
    assert_same(sb.load(folder / "model.sbnc"), model, TABLE)


def test_a_checkpoint_and_a_model_that_do_not_belong_together_are_refused(
    killed, undisturbed, session, tmp_path
):
    rows = read_files(session, killed / "rows")

    def refused(message, model=None, **options):
        with pytest.raises(RunError, match=message):
            start(rows, model or sb.KDBClassifier(), undisturbed, **options)

    refused("another query.*is new", checkpoint=tmp_path / "new")
    refused("another query.*belongs to query", checkpoint=killed / "after-saving" / "checkpoint")
    refused("a gap.*up to 2.*none of them", model_path=tmp_path / "lost.sbnc")
    refused("k was 2, not 3", sb.KDBClassifier(k=3))
    refused("was KDBClassifier, not TANClassifier", sb.TANClassifier())
    refused("learned the target 'class', not 'a'", target="a")

    stale = sb.load(undisturbed / "model.sbnc")
    stale.metadata["spark"]["batch_id"] = 1
    stale.save(tmp_path / "stale.sbnc")
    refused("a gap.*only up to batch 1", model_path=tmp_path / "stale.sbnc")

    older = shutil.copytree(undisturbed / "checkpoint", tmp_path / "older")
    for log in ("offsets", "commits"):
        (older / log / "2").unlink()
    refused("older than", checkpoint=older)
    assert not session.streams.active


def test_a_retried_task_counts_once(session, tmp_path):
    def fail_at_first(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().attemptNumber() == 0 and TaskContext.get().partitionId() == 1:
            (tmp_path / "failed").touch()
            raise OSError("this task has counted its rows, and now fails")

    write_files(tmp_path / "rows", TABLE, 2)
    rows, model = read_files(session, tmp_path / "rows"), sb.NaiveBayesClassifier()
    finish(rows.mapInArrow(fail_at_first, rows.schema), model, tmp_path)
    assert (tmp_path / "failed").exists()
    assert_same(model, learn_here(model.clone(), TABLE), TABLE)


def test_operators_that_keep_state_work_upstream_even_when_a_batch_is_skipped(session, tmp_path):
    table, model = TABLE.append_column("id", [range(len(TABLE))]), sb.NaiveBayesClassifier()
    write_files(tmp_path / "rows", table[:4000], 2)
    rows = read_files(session, tmp_path / "rows").dropDuplicates(["id"]).drop("id")
    finish(rows, model, tmp_path)
    for commit in (tmp_path / "checkpoint" / "commits").iterdir():
        commit.unlink()
    write_files(tmp_path / "rows", table[2000:], 2)
    assert [batch["batch_id"] for batch in finish(rows, model, tmp_path)] == [1]
    assert_same(model, learn_here(model.clone(), TABLE), TABLE)


def test_a_failed_save_undoes_the_batch_on_another_file_system(session, tmp_path):
    write_files(tmp_path / "rows", TABLE, 2)
    rows, model, files = (
        read_files(session, tmp_path / "rows"),
        sb.NaiveBayesClassifier(),
        fs._MockFileSystem(),
    )
    place = {"model_path": "bucket/model.sbnc", "filesystem": files}
    with files.open_output_stream("bucket"):
        pass  # a file where the folder should be
    with pytest.raises(StreamingQueryException, match=r"cannot write bucket/model\.sbnc"):
        finish(rows, model, tmp_path, **place)
    assert (model.n_rows, spark.status(model)["batch_id"]) == (0, None)

    files.delete_file("bucket")
    finish(rows, model, tmp_path, **place)
    assert_same(ModelPath("bucket/model.sbnc", files).load(), learn_here(model.clone(), TABLE), TABLE)


def test_a_model_is_found_when_its_writer_died_between_deleting_and_renaming(tmp_path):
    path = ModelPath("model.sbnc", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    (tmp_path / "model.sbnc.next").write_bytes(b"\x89SBN")
    assert path.load() is None
    path.save(learn_here(sb.TANClassifier(), TABLE))
    (tmp_path / "model.sbnc").rename(tmp_path / "model.sbnc.next")
    assert path.load().n_rows == 6000
    assert ModelPath((tmp_path / "model.sbnc").as_uri()).load().n_rows == 6000
