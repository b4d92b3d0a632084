from pathlib import Path

import pytest

import streambnc as sb
from streambnc.cli.main import parser
from tests.cli.running import weather, write_csv


@pytest.mark.slow
def test_the_command_line_wins_over_the_environment_and_that_over_the_file(cli, monkeypatch):
    write_csv("a.csv", weather(50))
    Path("s.toml").write_text(
        '[learn]\ntarget = "play"\nout = "file.sbnc"\nmodel = "kdb"\nset = ["k=1", "half_life=500"]\n'
        'ignore = "day"\nno_score = true\njson = true\n[serve]\nport = 1\n'
    )
    first = cli("--config s.toml learn a.csv").json
    assert (first["out"], first["accuracy"]) == ("file.sbnc", None)
    model = sb.load("file.sbnc")
    assert (type(model), model.k, model.half_life) == (sb.KDBClassifier, 1, 500)
    assert set(model.structure) == {"sky", "wind", "heat"}
    for name, value in {"CONFIG": "s.toml", "LEARN_OUT": "env.sbnc", "LEARN_NO_SCORE": "false"}.items():
        monkeypatch.setenv(f"STREAMBNC_{name}", value)
    monkeypatch.setenv("STREAMBNC_VERSION", "1")
    second = cli("learn a.csv --delay 0").json
    assert second["out"] == "env.sbnc"
    assert second["accuracy"] > 0
    assert cli("learn a.csv --out line.sbnc").json["out"] == "line.sbnc"


def test_every_flag_has_the_variable_of_its_name(monkeypatch):
    program = parser()
    root = program.make_context("streambnc", ["learn"])
    for name in program.list_commands(root):
        command = program.get_command(root, name)
        context = command.make_context(name, [], parent=root, resilient_parsing=True)
        for flag in (each for each in command.params if each.opts[0].startswith("--")):
            monkeypatch.setenv(f"STREAMBNC_{name}_{flag.opts[0][2:]}".upper().replace("-", "_"), flag.opts[0])
            assert flag.resolve_envvar_value(context) == flag.opts[0]
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[lern]", "s.toml: there is no command 'lern'; did you mean 'learn'?"),
        ("[learn]\ntraget = 'y'", "s.toml: [learn] has no flag 'traget'; did you mean 'target'?"),
        ("target = 'y'", "'target' must stand under a command's name, such as [learn]"),
        ("[learn]\ntarget = ['a', 'b']", "target in [learn] takes one value"),
        ("[learn.set]\nk = 2", "set in [learn] takes a list"),
        ("[learn]\nwindow = 1.5", "(from --config)"),
        ("[learn\n", "line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(cli, text, message):
    Path("s.toml").write_text(text)
    assert message in cli("--config s.toml learn a.csv --out m.sbnc").error


def test_a_bad_variable_and_an_absent_file_are_named(cli, monkeypatch):
    monkeypatch.setenv("STREAMBNC_SERVE_PORT", "tcp://service:80")
    assert cli("serve m.sbnc").error.endswith("(from STREAMBNC_SERVE_PORT)")
    assert "absent.toml" in cli("--config absent.toml compile").error


@pytest.mark.parametrize("line", ["no-header = true", "header = false"])
def test_a_switch_is_set_by_either_of_its_names(cli, line):
    Path("a.csv").write_text("size,kind\n" + "1,a\n2,b\n" * 3)
    Path("s.toml").write_text(f"[learn]\n{line}")
    cli("--config s.toml learn a.csv --target 2 --model nb --no-score --out m.sbnc")
    assert list(sb.load("m.sbnc").structure) == ["c1"]
