"""Imported by the fork server, so that its children start with everything loaded."""

import contextlib
import gc
import io
import tempfile

from streambnc.cli.main import run
from streambnc.cli.models import MODELS
from tests.cli.running import weather, write_csv

with contextlib.suppress(ImportError):
    import streambnc_connectors.kafka
with contextlib.suppress(ImportError):
    import uvicorn.loops.uvloop
    import uvicorn.protocols.http.httptools_impl  # noqa: F401

    import streambnc.report.page  # noqa: F401
    import streambnc_connectors.serving.app
    import streambnc_connectors.serving.learning
    import streambnc_connectors.serving.server  # noqa: F401

with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
    write_csv(f"{folder}/rows.csv", weather(600))
    for model in MODELS:
        for _ in range(2):
            flags = ["--target", "play", "--model", model, "--out", f"{folder}/{model}.sbnc", "--resume"]
            with contextlib.redirect_stderr(io.StringIO()):
                run(["learn", f"{folder}/rows.csv", *flags])

# A child's collector would otherwise go through all of this, and so copy every page.
gc.collect()
gc.freeze()
