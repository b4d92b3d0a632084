"""Every snippet of the README and docs, every example, and the benchmarks' quick modes really run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# The connectors' own tests run these, against their broker and their Spark session.
NEEDS_A_SERVICE = {"kafka.md", "spark.md", "spark_job.py"}


def run(arguments, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def script_of(page):
    """The page's Python blocks and `$ ` commands, in order, as one program."""
    steps = []
    for language, block in re.findall(
        r"^```(python|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            steps.append(block)
        else:
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.MULTILINE)
            steps += [
                f"__import__('subprocess').run(['bash', '-o', 'pipefail', '-c', {c!r}], check=True)"
                for c in commands
            ]
    return "\n".join(steps)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in NEEDS_A_SERVICE and script_of(p)], ids=lambda p: p.name
)
def test_snippets(page, tmp_path):
    (tmp_path / "snippets.py").write_text(script_of(page))
    run(["snippets.py"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "example",
    [p for p in sorted((ROOT / "examples").glob("*.py")) if p.name not in NEEDS_A_SERVICE],
    ids=lambda p: p.name,
)
def test_examples(example, tmp_path):
    assert run([example], tmp_path).strip()


@pytest.mark.parametrize("name", ["speed", "memory", "adaptive", "replicas", "serving"])
def test_benchmarks(name, tmp_path, request, monkeypatch):
    if name in ("adaptive", "serving"):
        monkeypatch.setenv("STREAMBNC_DATA", str(request.getfixturevalue("data_dir")))
    assert "|---" in run([ROOT / "benchmarks" / f"{name}.py", "--quick"], tmp_path)
