"""Commands and scripts in processes of their own, to be signalled and killed.

They are forked from a server that has loaded the compiled kernels, which saves seconds on each start.
"""

import multiprocessing
import os
import random
import runpy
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


def _run_script(arguments, folder, log, environment):
    os.chdir(folder)
    os.environ.update(environment)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv, sys.stdout, sys.stderr = arguments, sys.__stdout__, sys.__stderr__
    sys.path.insert(0, os.path.dirname(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")


def _fork(function, *arguments):
    need("forkserver" in multiprocessing.get_all_start_methods(), "fork and signals")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.connectors.warm_up"])
    process = context.Process(target=function, args=arguments)
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        process.start()
    return process


def run_script(script, *arguments, folder):
    """As `python script arguments` in that folder. It must succeed, and its output is returned."""
    log = folder / "script.log"
    process = _fork(_run_script, [str(script), *arguments], folder, log, dict(os.environ))
    process.join()
    assert process.exitcode == 0, log.read_text(encoding="utf-8")[-6000:]
    return log.read_text(encoding="utf-8")


class Command:
    def __init__(self, arguments, log, file_size_limit):
        self._log = log
        log.touch()
        self._began = file_version(log)
        self._process = _fork(_run, arguments, os.getcwd(), log, file_size_limit)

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
        if draw.random() < 0.8:  # its only checkpoint may be older than this call
            self.wait_for(lambda: file_version(model) > self._began)
        time.sleep(draw.uniform(0, 0.1))
        return self.end(9)


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Starts a command line in the background, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    commands = []

    def start(command, *more, file_size_limit=None):
        log = tmp_path / f"command-{len(commands)}.log"
        commands.append(Command([*shlex.split(command), *map(str, more)], log, file_size_limit))
        return commands[-1]

    yield start
    for command in commands:
        command.end(9)
