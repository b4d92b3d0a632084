import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streambnc
from streambnc._kernels import compiler
from streambnc.cli.main import run as run_command

SCRIPT = """
from streambnc._kernels import transfer
transfer.copy_tables.prepare()
print(transfer.__file__, sum(transfer.copy_tables.stats.cache_hits.values()))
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


def test_a_read_only_install_caches_in_the_users_folder(run_read_only, tmp_path):
    assert [run_read_only(tmp_path / "home") for _ in range(2)] == [0, 1]


def test_it_still_runs_with_nowhere_to_cache(run_read_only, tmp_path):
    (tmp_path / "home").touch()
    assert run_read_only(tmp_path / "home") == 0


@pytest.mark.slow
def test_a_change_in_any_kernel_file_drops_the_cache(package, run_read_only, tmp_path):
    """Three are tried by running them. For the others, the stamp that does it is seen to change."""
    home, sources = tmp_path / "home", sorted((package / "_kernels").glob("*.py"))
    assert [run_read_only(home) for _ in range(2)] == [0, 1]
    stamps = {compiler.stamp_of(package / "_kernels")}
    for source in sources:
        source.write_text(source.read_text() + "# edited\n")
        stamps.add(compiler.stamp_of(package / "_kernels"))
        if source.stem in ("records", "tables", "product"):
            assert run_read_only(home) == 0
    assert len(stamps) == len(sources) + 1


def test_a_cache_whose_types_are_gone_is_not_opened(package, run_read_only, tmp_path):
    assert run_read_only(tmp_path / "home") == 0
    for index in (tmp_path / "home").rglob("*.nbi"):
        index.write_bytes(index.read_bytes().replace(b"npytypes", b"nowheres"))
    (package / "_kernels" / "added.py").write_text("# an upgrade")
    assert run_read_only(tmp_path / "home") == 0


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
        for kernel in compiler.kernels_in(name)
    )
