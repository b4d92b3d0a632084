"""The guard against skipped tests can fail, wherever the skip comes from."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "test_calls.py": """
import pytest
from tests.skips import NO_DATA

@pytest.fixture
def tool():
    pytest.skip("in a fixture")

def test_fixture(tool): ...

def test_body():
    pytest.skip("in the body")

@pytest.mark.skipif(True, reason="by a mark")
def test_mark(): ...

@pytest.mark.xfail(reason="expected to fail")
def test_xfail():
    raise ValueError

def test_listed():
    pytest.skip(NO_DATA)

def test_passing(): ...
""",
    "test_module.py": "import pytest; pytest.importorskip('absent', reason='of a module')",
    "folder/conftest.py": "import pytest; pytest.importorskip('absent', reason='of a folder')",
    "folder/test_hidden.py": "def test_hidden(): ...",
}
REASONS = ["in a fixture", "in the body", "by a mark", "expected to fail", "of a module", "of a folder"]


def run_pytest(folder, ci, *flags):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    settings = {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.skips", "--continue-on-collection-errors", *flags]
    return subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize("flags", [[], ["-p", "xdist.plugin", "-n1"]], ids=["alone", "xdist"])
def test_in_ci_only_a_listed_skip_passes(tmp_path, flags):
    done = run_pytest(tmp_path, "true", *flags)
    assert done.returncode == 1
    assert "2 failed, 1 passed, 1 skipped, 4 errors" in done.stdout
    assert [reason for reason in REASONS if f"does not list: {reason}" not in done.stdout] == []


def test_elsewhere_a_skip_is_a_skip(tmp_path):
    done = run_pytest(tmp_path, "")
    assert (done.returncode, "1 passed, 6 skipped, 1 xfailed" in done.stdout) == (0, True)


def test_this_suite_has_the_guard(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tests.skips")
