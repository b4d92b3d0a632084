"""Every snippet of the README and docs, every example, and the benchmarks' quick modes really run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.connectors.processes import ROOT, run_script

README = ROOT / "README.md"
PAGES = [ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# The connectors' own tests run these, against their broker and their Spark session.
NEEDS_A_SERVICE = {"kafka.md", "spark.md", "spark_job.py"}
SLOW = {"adaptive", "bias_variance", "cli", "diabetes", "evaluation", "mlflow", "models", "versions"}
# Pages run the demo for its data alone. Its steps are run by cli/test_demo.py.
SHORT_DEMO = "__import__('streambnc.cli.demo').cli.demo.STEPS.clear()\n"


def cases(paths):
    return [
        pytest.param(path, id=path.name, marks=[pytest.mark.slow] if path.stem in SLOW else [])
        for path in paths
        if path.name not in NEEDS_A_SERVICE
    ]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "Agg")


def through_bash(command):
    return f"__import__('subprocess').run(['bash', '-o', 'pipefail', '-c', {command!r}], check=True)"


def without_a_new_process(command):
    """Each start of streambnc takes seconds. A line that needs the shell still gets it."""
    if not re.fullmatch(r"streambnc [-\w\s=:,./]+", line := command.replace("\\\n", "")):
        return through_bash(command)
    return f"assert __import__('streambnc.cli.main').cli.main.run({line.split()[1:]!r}) == 0"


def script_of(page, step_of=through_bash):
    """The page's Python blocks and `$ ` commands, in order, as one program."""
    steps = []
    for language, block in re.findall(
        r"^```(python|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            steps.append(block)
        else:
            steps += map(step_of, re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.MULTILINE))
    return "\n".join(steps)


@pytest.mark.slow
def test_the_readme_in_fresh_processes(tmp_path):
    command = [sys.executable, "-c", script_of(README)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    assert (tmp_path / "predictions.csv").exists()


@pytest.mark.parametrize("page", cases(filter(script_of, PAGES)))
def test_snippets(page, tmp_path):
    (tmp_path / "snippets.py").write_text(SHORT_DEMO + script_of(page, without_a_new_process))
    run_script(tmp_path / "snippets.py", folder=tmp_path)


def test_a_command_that_fails_fails_its_page(tmp_path):
    (page := tmp_path / "page.md").write_text("```console\n$ streambnc inspect absent.sbnc\n```")
    with pytest.raises(AssertionError, match=r"error: .*absent\.sbnc"):
        test_snippets(page, tmp_path)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("example", cases(sorted((ROOT / "examples").glob("*.py"))))
def test_examples(example, tmp_path):
    assert run_script(example, folder=tmp_path).strip()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["speed", "memory", "gaps", "adaptive", "tables", "replicas", "serving"])
def test_benchmarks(name, tmp_path, request, monkeypatch):
    if name in ("adaptive", "tables", "serving"):
        monkeypatch.setenv("STREAMBNC_DATA", str(request.getfixturevalue("data_dir")))
    assert "|---" in run_script(ROOT / "benchmarks" / f"{name}.py", "--quick", folder=tmp_path)
