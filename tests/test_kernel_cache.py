import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streambnc

SCRIPT = """
import numpy as np
from streambnc.counts import replay
replay.Replay().append(np.ones((2, 3)))
print(replay.__file__, sum(replay.pack_lanes.stats.cache_hits.values()))
"""


@pytest.fixture
def run_read_only(tmp_path):
    """Runs a copy of the package in which even root cannot cache, since `__pycache__` is a file."""
    package = tmp_path / "site" / "streambnc"
    shutil.copytree(Path(streambnc.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()

    def run(home):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
        environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        output = subprocess.check_output(
            [sys.executable, "-c", SCRIPT], cwd=package.parent, env=environment, text=True
        )
        path, hits = output.rsplit(maxsplit=1)
        assert Path(path).is_relative_to(package)
        return int(hits)

    return run


def test_a_read_only_install_caches_in_the_users_folder(run_read_only, tmp_path):
    assert [run_read_only(tmp_path / "home") for _ in range(2)] == [0, 1]


def test_it_still_runs_with_nowhere_to_cache(run_read_only, tmp_path):
    (tmp_path / "home").touch()
    assert run_read_only(tmp_path / "home") == 0
