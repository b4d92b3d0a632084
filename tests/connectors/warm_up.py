"""Imported by the fork server, so that its children start with everything loaded."""

import contextlib
import io
import tempfile

from streambnc.cli.main import run
from streambnc.cli.models import MODELS
from tests.cli.running import weather, write_csv

with contextlib.suppress(ImportError):
    import streambnc_connectors.kafka  # noqa: F401

with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
    write_csv(f"{folder}/rows.csv", weather(600))
    for model in MODELS:
        for _ in range(2):
            flags = ["--target", "play", "--model", model, "--out", f"{folder}/{model}.sbnc", "--resume"]
            with contextlib.redirect_stderr(io.StringIO()):
                run(["learn", f"{folder}/rows.csv", *flags])
