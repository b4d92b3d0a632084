"""Each row is counted exactly once, or the query is refused."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from pyspark.errors import StreamingQueryException

import streambnc as sb
from streambnc.classifiers.loading import from_file_state
from streambnc.storage.files import read_state
from streambnc.storage.stores import Address
from streambnc_connectors import spark
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.rollback import roll_back
from tests.connectors.processes import eventually
from tests.connectors.spark import test_joining as joining
from tests.connectors.spark.streams import RELEASED, TIMEOUT, finish, read_files, start, write_files
from tests.distributed.test_shards import assert_same, learn_here, nominal

TABLE = nominal(6000)
PAYMENTS = joining.payments(15, 200)


@pytest.fixture(scope="module")
def killed(java, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    write_files(folder / "rows", TABLE, 6)
    for day in (0, 5, 10):
        for name in ("join", "undisturbed-join"):
            joining.add_days(folder / name, PAYMENTS, day, day + 5)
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


def test_a_killed_join_restarts_to_the_undisturbed_model(killed, session):
    assert spark.status(sb.load(killed / "join" / "model.sbnc"))["batch_id"] == 0
    ours, theirs = sb.KDBClassifier(), sb.KDBClassifier()
    (batch,) = joining.finish(session, killed / "join", ours, 1)
    expected = joining.finish(session, killed / "undisturbed-join", theirs, 1)[2]
    assert batch | {"query_id": None} == expected | {"query_id": None}
    assert (joining.fraud_chances(ours, PAYMENTS) == joining.fraud_chances(theirs, PAYMENTS)).all()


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
    stale.metadata["run"]["position"]["batch_id"] = 1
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
    with pytest.raises(StreamingQueryException, match=r"cannot write mock://bucket/model\.sbnc"):
        finish(rows, model, tmp_path, **place)
    assert (model.n_rows, spark.status(model)["batch_id"]) == (0, None)

    files.delete_file("bucket")
    finish(rows, model, tmp_path, **place)
    assert_same(sb.load(Address.on(files, "bucket/model.sbnc")), learn_here(model.clone(), TABLE), TABLE)


def test_a_query_locks_its_model_and_goes_on_from_a_rollback(session, tmp_path):
    write_files(tmp_path / "rows", TABLE[:2000], 2)
    rows, model = read_files(session, tmp_path / "rows", 1), sb.NaiveBayesClassifier()
    query = start(rows, model, tmp_path, model_path=(tmp_path / "model.sbnc").as_uri(), available_now=False)
    with pytest.raises(RunError, match="another learner is writing"):
        start(rows, model.clone(), tmp_path, checkpoint=tmp_path / "other")
    query.processAllAvailable()
    query.stop()

    def is_rolled_back():
        with suppress(RunError):
            return roll_back(tmp_path / "model.sbnc", 1, skip_to_end=True)

    eventually(is_rolled_back)
    write_files(tmp_path / "rows", TABLE[2000:3000], 1)
    finish(rows, model, tmp_path)
    kept = TABLE.take([*range(1000), *range(2000, 3000)])
    assert_same(model, learn_here(model.clone(), kept), kept)


def test_a_query_that_a_release_started_goes_on(session, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    for log in (folder / "checkpoint" / "sources" / "0").iterdir():
        log.write_text(log.read_text().replace("file:///tmp/frozen", folder.as_uri()))
    for number, file in enumerate(sorted((folder / "rows").iterdir())):
        os.utime(file, (1.7e9 + number,) * 2)  # Spark knows files by their times too, which git does not keep
    assert spark.status(sb.load(folder / "model.sbnc")) == json.loads((folder / "status.json").read_text())

    model = sb.NaiveBayesClassifier()
    (batch,) = finish(read_files(session, folder / "rows", 1), model, folder, score=True, window=50)
    assert (batch["batch_id"], batch["rows"], batch["unlabelled"], batch["scores"]["rows"]) == (
        2,
        882,
        18,
        588,
    )
    table = pq.read_table(folder / "rows").drop_null()
    winds = [float(text.replace(",", ".")) for text in table["wind"].to_pylist()]
    table = table.set_column(2, "wind", [winds])
    assert_same(model, learn_here(model.clone(), table), table)


def test_a_released_model_that_another_run_taught_too_keeps_both_positions():
    state = read_state(RELEASED / "model.sbnc")
    state["metadata"]["run"] = {"format": 1, "source": {"paths": ["a.csv"]}, "reading": {}, "rows": 7}
    model = from_file_state(state, "model.sbnc")
    assert spark.status(model) == json.loads((RELEASED / "status.json").read_text())
    assert RunRecord.of(model).rows == 7
