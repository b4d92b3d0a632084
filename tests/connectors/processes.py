"""Commands in processes of their own, to be signalled and killed.

They are forked from a server that has loaded the compiled kernels, which saves seconds on each start.
"""

import multiprocessing
import os
import random
import shlex
import sys
import time
from pathlib import Path

import pytest

PATIENCE = 180  # seconds; only a failing test waits this long
ROOT = Path(__file__).parents[2]


def need(is_there, what):
    if not is_there:
        pytest.skip(f"needs {what}")


def eventually(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


def file_version(path):
    return Path(path).exists() and Path(path).stat().st_mtime_ns


def _run(arguments, folder, log, file_size_limit):
    from streambnc.cli.main import run

    os.chdir(folder)
    with open(log, "w", buffering=1, encoding="utf-8") as sys.stdout:
        sys.stderr = sys.stdout
        if file_size_limit:
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
        os._exit(run(arguments))


class Command:
    def __init__(self, arguments, log, file_size_limit):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "tests.connectors.warm_up"])
        self._log = log
        log.touch()
        self._process = context.Process(target=_run, args=(arguments, os.getcwd(), log, file_size_limit))
        with pytest.MonkeyPatch.context() as patched:
            patched.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
            self._process.start()

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    def wait_for(self, condition):
        def holds():
            was_alive = self._process.is_alive()
            result = condition()
            assert result or was_alive, self.output
            return result

        return eventually(holds)

    def wait(self):
        eventually(lambda: not self._process.is_alive())
        return self._process.exitcode

    def end(self, signal):
        if self._process.is_alive():
            os.kill(self._process.pid, signal)
        return self.wait()

    def kill_at_work(self, model, draw: random.Random):
        """SIGKILL, mostly soon after a checkpoint so that the run moves on, but sometimes before any."""
        version = file_version(model)
        if draw.random() < 0.8:
            self.wait_for(lambda: file_version(model) != version)
        time.sleep(draw.uniform(0, 0.1))
        return self.end(9)


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Starts a command line in the background, in an empty folder."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork and signals")
    monkeypatch.chdir(tmp_path)
    commands = []

    def start(command, *more, file_size_limit=None):
        log = tmp_path / f"command-{len(commands)}.log"
        commands.append(Command([*shlex.split(command), *map(str, more)], log, file_size_limit))
        return commands[-1]

    yield start
    for command in commands:
        command.end(9)
