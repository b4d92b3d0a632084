import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streambnc
from streambnc._kernels import cache, preparing
from streambnc.cli.main import run as run_command
from streambnc.threads import n_threads

SCRIPT = """
from streambnc._kernels import transfer
transfer.copy_tables.prepare()
print(transfer.__file__, sum(transfer.copy_tables.stats.cache_hits.values()))
"""
HELPED = """
import time
from streambnc._kernels import preparing, replay, transfer

def wait_for_the_others():
    while not all(file for kernel in preparing.kernels_in("replay") for file in kernel.files()):
        time.sleep(0.05)

transfer.copy_tables.prepare = wait_for_the_others
preparing.prepare("replay", first=transfer.copy_tables)
assert replay.narrowest.stats.cache_hits and not replay.narrowest.stats.cache_misses
"""
# Each model needs all that the one before does, and more.
STREAM = """
import gc, warnings
import numpy as np, streambnc as sb
from streambnc._kernels.compiler import Kernel

def compiled():
    return {(f.__name__, types) for f in gc.get_objects() if isinstance(f, Kernel) for types in f.overloads}

warnings.simplefilter("ignore")
X = sb.datasets.PokerHands(24_000, seed=0).to_arrow().to_pandas()
y, noise = X.pop("class"), np.random.default_rng(0).random(len(X))
small = sb.AdaptiveKDBClassifier(n_models=1, k=1)
for model in small, sb.KDBClassifier(5), sb.SelectiveAnDEClassifier(n_models=2):
    model.learn_one({"first": 1}, 0)
    before = compiled()
    model = model.clone()
    model.learn_many(X, y)
    for kind in ("uint8", "int16", "int64", "uint64", "float32"):
        model.learn_many(X[:9000].astype(kind), y[:9000].astype(kind))
    model.learn_many(X[:9000], y[:9000], noise[:9000])
    model.predict_then_learn_many(X[:500].assign(town=noise[:500].round(1).astype(str)), y[:500])
    model.predict_proba_many(X), model.predict_proba_one({}), model.restructure()
    assert compiled() == before, compiled() - before
"""


@pytest.fixture
def package(tmp_path):
    """A copy in which even root cannot cache, since `__pycache__` is a file."""
    package = tmp_path / "site" / "streambnc"
    shutil.copytree(Path(streambnc.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    return package


@pytest.fixture
def run_read_only(package):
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


@pytest.mark.slow
def test_a_read_only_install_caches_in_the_users_folder_and_mends_it(run_read_only, tmp_path):
    assert [run_read_only(tmp_path / "home") for _ in range(2)] == [0, 1]
    (file,) = (tmp_path / "home").rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:500])
    assert run_read_only(tmp_path / "home") == 0


def test_it_still_runs_with_nowhere_to_cache(run_read_only, tmp_path):
    (tmp_path / "home").touch()
    assert run_read_only(tmp_path / "home") == 0


@pytest.mark.slow
def test_a_change_in_any_kernel_file_drops_the_cache(package, run_read_only, tmp_path):
    """One is tried by running it. For the others, the stamp that does it is seen to change."""
    home, sources = tmp_path / "home", sorted((package / "_kernels").glob("*.py"))
    assert run_read_only(home) == 0
    stamps = {cache.stamp_of(package / "_kernels")}
    for source in sources:
        source.write_text(source.read_text() + "# edited\n")
        stamps.add(cache.stamp_of(package / "_kernels"))
        if source.stem == "product":
            assert run_read_only(home) == 0
    assert len(stamps) == len(sources) + 1


@pytest.mark.slow
def test_an_upgrade_opens_no_old_file_and_leaves_none(package, run_read_only, tmp_path):
    assert run_read_only(tmp_path / "home") == 0
    (old,) = (tmp_path / "home").rglob("*.nbc")
    old.write_bytes(old.read_bytes().replace(b"npytypes", b"nowheres"))
    (package / "_kernels" / "added.py").write_text("# an upgrade")
    assert run_read_only(tmp_path / "home") == 0
    assert not old.exists()


@pytest.mark.slow
def test_a_read_only_container_uses_the_kernels_that_were_built_in(package, run_read_only, tmp_path):
    assert run_read_only(tmp_path / "builder") == 0
    (file,) = (tmp_path / "builder").rglob("*.nbc")
    file.parent.rename(package / "_kernels" / "built")
    (tmp_path / "home").touch()
    assert run_read_only(tmp_path / "home") == 1


@pytest.mark.slow
@pytest.mark.skipif(n_threads() < 2, reason="it needs two cores")
def test_another_process_compiles_while_this_one_is_busy(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CACHE_LOCATOR_CLASSES": ""}
    subprocess.run([sys.executable, "-c", HELPED], env=environment, check=True, timeout=300)


def test_no_compiled_function_lives_elsewhere():
    root = Path(streambnc.__file__).parent
    pattern = re.compile(r"^@(\w*[kK]ernel|\w*helper|inlined|compiled_with|numba)", re.M)
    assert {path.parent.name for path in root.rglob("*.py") if pattern.search(path.read_text())} == {
        "_kernels"
    }


@pytest.mark.slow
def test_nothing_compiles_after_the_first_row():
    subprocess.run([sys.executable, "-c", STREAM], check=True)


def test_the_compile_command_leaves_nothing_to_compile(capsys):
    assert run_command(["compile"]) == 0
    assert "ready in" in capsys.readouterr().out
    assert all(
        kernel.overloads
        for name in ("product", "metrics", "held_out")
        for kernel in preparing.kernels_in(name)
    )
