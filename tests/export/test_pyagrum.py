"""Files that pyAgrum reads back."""

import pyagrum
import pytest
from pgmpy.models import DiscreteBayesianNetwork

import streambnc as sb
from streambnc.export import write
from tests.export.cases import MODELS, ask, learn, near, stream
from tests.export.test_files import AWKWARD_NAMES, AWKWARD_VALUES

# Its readers of BIF and NET keep single precision.
TOLERANCES = {"bifxml": 1e-9, "bif": 1e-6, "net": 1e-6}
every_format = pytest.mark.parametrize("format", TOLERANCES)
WORDS = "network variable probability property type discrete default table net potential data".split()  # noqa: SIM905


def assert_same_answers(model, path, rows, target="class"):
    network = pyagrum.loadBN(str(path))
    for x, _ in rows:
        evidence = model.to_evidence(x, safe_names=True)
        posterior = pyagrum.getPosterior(network, evs=evidence, target=target).tolist()
        expected = list(model.predict_proba_one(x).values())
        assert posterior == pytest.approx(expected, rel=0, abs=TOLERANCES[path.suffix[1:]])


@every_format
@pytest.mark.parametrize("kind", ["kdb", "aode", "rkdb", "adaptive", "bn-parents"])
def test_every_form_reads_back(kind, format, tmp_path):
    rows = [({name: x[name] for name in ("age", "job", "owner")}, y) for x, y in stream(100)]
    model = learn(MODELS[kind](), rows)
    assert_same_answers(model, *write(model, tmp_path / f"model.{format}"), rows[:3])


@pytest.mark.slow
@every_format
def test_whatever_the_names_contain(format, tmp_path):
    names, values = list(dict.fromkeys([*WORDS, *AWKWARD_NAMES])), [*WORDS, *AWKWARD_VALUES]
    rows = [
        ({name: (i * j) % 5 % 2 for j, name in enumerate(names, 1)} | {"v": value}, WORDS[i % 3])
        for i, value in enumerate(values)
    ]
    model = learn(sb.KDBClassifier(k=1, nominal_attributes=["v"]), rows)
    assert_same_answers(model, *write(model, tmp_path / f"model.{format}", target="y"), rows[:3], "y")


@every_format
def test_a_constant_column_in_both_programs(format, tmp_path):
    rows = [({"a": i % 2, "constant": "k", "z": 0}, i % 3) for i in range(20)]
    model = learn(sb.KDBClassifier(k=2), rows)
    assert "constant" in model.structure["z"]
    (path,) = write(model, tmp_path / f"model.{format}")
    assert_same_answers(model, path, rows[:2])
    network = DiscreteBayesianNetwork.load(str(path), filetype=format.replace("bifxml", "xmlbif"))
    answer = ask(network, "class", model.to_evidence(rows[0][0], safe_names=True))
    assert list(answer.values()) == near(list(model.predict_proba_one(rows[0][0]).values()))


@every_format
def test_chances_below_single_precision(format, tmp_path):
    model = sb.KDBClassifier()
    for i in range(20):
        model.learn_one({"a": i % 2, "b": i % 2, "c": i % 3}, i % 2, w=1e25)
    assert_same_answers(model, *write(model, tmp_path / f"model.{format}"), [({"a": 1, "b": 1, "c": 0}, 1)])


def test_xdsl_is_refused_rather_than_misread(tmp_path):
    (path,) = write(learn(sb.KDBClassifier(), stream(50)), tmp_path / "model.xdsl")
    with pytest.raises(pyagrum.GumException, match="extensions"):
        pyagrum.loadBN(str(path))
