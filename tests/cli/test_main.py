import subprocess
import sys

import pytest

import streambnc as sb
from streambnc.cli.models import MODELS, build_model, short_name
from streambnc.errors import StreamBNCError
from streambnc.escapes import harmless


def test_help_lists_the_commands_and_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streambnc", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert shown.returncode == 0
    assert all(command in shown.stdout for command in ("learn", "predict", "inspect"))
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "scipy", "pyarrow", "river", "kafka", "matplotlib", "pandas"}


def test_the_quick_exit_runs_exit_handlers_and_keeps_the_status():
    script = (
        "import atexit, sys; atexit.register(print, 'last', end='')\n"
        "from streambnc.cli.main import main; sys.argv[1:] = ['predict']\n"
        "atexit.register(lambda: print('streambnc.cli.learn' in sys.modules)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "False\nlast")


def test_version(cli):
    assert cli("--version").out.startswith("streambnc 0.")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lern", "No such command"),
        ("learn a.csv --target y", "--out"),
        ("learn a.csv --out m.sbnc", "--target"),
        ("learn a.csv --target y --out m.sbnc --window 0", "--window"),
        ("inspect absent.sbnc", "absent.sbnc"),
    ],
)
def test_a_mistake_gets_one_line(cli, command, message):
    result = cli(command)
    assert message in result.error
    assert (result.out, result.err.count("\n")) == ("", 1)


def test_what_a_terminal_would_act_on_is_spelt_out():
    assert harmless("a\x1b[2J\n\x9b\u202e\ud800 é日本") == r"a\x1b[2J\n\x9b\u202e\ud800 é日本"


@pytest.mark.parametrize("name", MODELS)
def test_every_name_builds_its_model(name):
    model = build_model(name, [])
    assert type(model) is getattr(sb, MODELS[name])
    assert short_name(model) == name
    assert model._get_params().get("seed", 0) == 0


def test_settings_get_their_types():
    settings = ["k=3", "parent-fraction=0.5", "smoothing=laplace", "window=None", "seed=7"]
    parameters = build_model("rkdb", [*settings, "nominal_attributes=1,b"], nominal=["a"])._get_params()
    expected = {"k": 3, "parent_fraction": 0.5, "smoothing": "laplace", "window": None, "seed": 7}
    assert {name: parameters[name] for name in expected} == expected
    assert sorted(parameters["nominal_attributes"]) == ["1", "a", "b"]


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("kbd", "k=1", "there is no model 'kbd'"),
        ("kdb", "smothing=laplace", "did you mean 'smoothing'"),
        ("kdb", "k", "NAME=VALUE"),
        ("kdb", "k=-1", "bad setting for the model kdb"),
        ("kdb", "k=two", "bad setting for the model kdb"),
        ("kdb", "drift_detector=adwim", "ADWIN"),
    ],
)
def test_bad_settings(name, setting, message):
    with pytest.raises(StreamBNCError, match=message):
        build_model(name, [setting])
