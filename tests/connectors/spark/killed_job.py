"""Runs three queries up to their second batch, and is killed before, after and amid saving it."""

import os
import signal
import sys
import threading
from pathlib import Path

import streambnc as sb
from streambnc_connectors import spark
from streambnc_connectors.pipeline.checkpoints import Checkpoints
from tests.connectors.spark import test_joining as joining
from tests.connectors.spark.conftest import LIGHT
from tests.connectors.spark.streams import TIMEOUT, read_files, start

reached = threading.Semaphore(0)
save = Checkpoints.save


def save_or_hang(checkpoints, model):
    is_fatal = spark.status(model)["batch_id"] == 1
    if not is_fatal or "after-saving" in str(checkpoints.path):
        save(checkpoints, model)
    if is_fatal:
        reached.release()
        threading.Event().wait()


def main(folder):
    Checkpoints.save = save_or_hang
    session = spark.session("local[2]", LIGHT)
    for moment in ("before-saving", "after-saving", "join"):
        if moment == "join":  # it has then committed its waiting events
            joining.start(session, folder / moment, sb.KDBClassifier(), 1)
        else:
            start(read_files(session, folder / "rows"), sb.KDBClassifier(), folder / moment)
        if not reached.acquire(timeout=TIMEOUT):
            break
    # The group that this process leads, with the JVM, so that it commits nothing.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
