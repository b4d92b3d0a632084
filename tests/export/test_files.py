"""Files that pgmpy reads back."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.models import DiscreteBayesianNetwork

import streambnc as sb
from streambnc.export import Ensemble, ExportError, write
from streambnc.export.names import Namer
from tests.export.cases import MODELS, ask, learn, near, stream

every_format = pytest.mark.parametrize("format", ["bif", "xmlbif", "xdsl", "net"])

AWKWARD_NAMES = [
    *(
        "Class",
        "class_2",
        "a.b",
        "a(b)",
        "A_B",
        "",
        3,
        ("t", 1),
        "价格",
        "<script>alert(1)</script>",
        "$x^2$",
    ),
    # Words of the formats themselves, some of which pgmpy's readers find inside longer names.
    *("defaulted", "table1", "vegetable", "default", "anode", "node", "variable", "probability", "data"),
    *("states", "potential", "// c", '/* "q" */\n}'),
]
AWKWARD_VALUES = [
    "<=1",
    ">1",
    "é",
    "ü",
    "e",
    "E",
    "_",
    "#",
    "(1.5, 2.0]",
    "01",
    1,
    -2,
    1.5,
    "table1",
    "node",
    "日",
]


def read(path):
    return DiscreteBayesianNetwork.load(str(path))


def assert_same_answers(model, network, rows, target="class"):
    for x, _ in rows:
        answer = ask(network, target, model.to_evidence(x, safe_names=True))
        assert list(answer.values()) == near(list(model.predict_proba_one(x).values()))


@pytest.mark.parametrize("format", ["xmlbif", "xdsl"])  # pgmpy's other readers are slow
@pytest.mark.parametrize("kind", ["kdb", "aode", "rkdb", "aode-vote", "adaptive", "bn-parents"])
def test_every_form_reads_back(kind, format, tmp_path):
    rows = [({name: x[name] for name in ("age", "job", "owner")}, y) for x, y in stream(100)]
    model = learn(MODELS[kind](), rows)
    networks = [read(path) for path in write(model, tmp_path / f"model.{format}")]
    network = Ensemble(networks, [1 / 3] * 3, combine="vote") if kind == "aode-vote" else networks[0]
    assert_same_answers(model, network, rows[:2])


@every_format
def test_commas_in_states(format, tmp_path):
    rows = [
        ({"unit price": i * 0.37 - 5, "tag": ["x,y", "x y", "x_y"][i % 3]}, i % 4 == 0) for i in range(90)
    ]
    model = learn(sb.KDBClassifier(), rows)
    network = read(*write(model, tmp_path / f"model.{format}"))
    assert network.states["tag"] == ["x_y_2", "x_y_3", "x_y"]
    assert len(network.states["unit_price"]) == 8
    assert_same_answers(model, network, rows[:3])


@pytest.mark.slow
@every_format
def test_whatever_the_names_contain(format, tmp_path):
    draw = np.random.default_rng(0)
    rows = [
        ({name: int(draw.integers(2)) for name in AWKWARD_NAMES} | {"v": value}, ["a,b", "a b", 0][i % 3])
        for i, value in enumerate(AWKWARD_VALUES * 2)
    ]
    model = learn(sb.KDBClassifier(k=1, nominal_attributes=["v"]), rows)
    network = read(*write(model, tmp_path / f"model.{format}", target="the label"))
    assert len(network.nodes) == len(AWKWARD_NAMES) + 2
    assert len(set(network.states["v"])) == len(AWKWARD_VALUES)
    assert_same_answers(model, network, rows[:3], "the_label")


@every_format
def test_tables_keep_every_digit(format, tmp_path):
    model = sb.KDBClassifier()
    for i in range(20):
        model.learn_one({"anode": i % 2, "cathode": i % 2, "diode": i % 3}, i % 2, w=1e25)
    expected = model.to_pgmpy(safe_names=True)
    network = read(*write(model, tmp_path / f"model.{format}"))
    assert min(cpd.values.min() for cpd in expected.cpds) < 1e-20
    for cpd in expected.cpds:
        assert network.get_cpds(cpd.variable).state_names == cpd.state_names
        assert network.get_cpds(cpd.variable).variables == cpd.variables
        assert np.array_equal(network.get_cpds(cpd.variable).values, cpd.values)


def test_net_brackets_nest_once_for_each_parent(tmp_path):
    """pgmpy ignores the nesting, which the format asks for."""
    model = learn(sb.KDBClassifier(), [({"a": i % 3, "b": i % 3 // 2}, i % 4) for i in range(40)])
    (path,) = write(model, tmp_path / "model.net")
    expected = model.to_pgmpy()
    for name, data in re.findall(r"potential \((\w+).*?data =(.*?);", path.read_text(), re.DOTALL):
        nested = eval(re.sub(r"(?<=[\d)])\s+", ",", data).replace("(", "[").replace(")", "]").strip())
        assert np.array_equal(nested, np.moveaxis(expected.get_cpds(name).values, 0, -1))


def test_the_format_comes_from_the_suffix_unless_given(tmp_path):
    model = learn(sb.NaiveBayesClassifier(), stream(5))
    assert write(model, tmp_path / "a.XML")[0].read_text().startswith("<?xml")
    assert write(model, str(tmp_path / "a.txt"), format="net")[0].read_text().startswith("net")
    with pytest.raises(ExportError, match=r"\.bif, \.xmlbif, \.xdsl, \.net"):
        write(model, tmp_path / "b.txt")
    with pytest.raises(ExportError, match="'uai'"):
        write(model, tmp_path / "b.bif", format="uai")


@pytest.mark.slow
@given(st.lists(st.text(max_size=6) | st.integers() | st.floats(allow_nan=False), unique=True), st.booleans())
def test_safe_names_are_distinct_identifiers(names, of_nodes):
    safe = Namer(is_safe=True, of_nodes=of_nodes).claim(names)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) for name in safe)
    assert len({name.lower() if of_nodes else name for name in safe}) == len(names)


def test_safe_states_are_readable():
    spelt = {
        "(-inf, -1.5]": "upto_m1p5",
        "(-1.5, 2e+06]": "from_m1p5_to_2e06",
        "(2e+06, inf)": "above_2e06",
        "<=50K": "le_50K",
        ">50K": "gt_50K",
        "Côte d'Or": "Cote_d_Or",
        -2.5: "m2p5",
        3: "is_3",
        True: "True",
    }
    assert Namer(is_safe=True, of_nodes=False).claim(spelt) == list(spelt.values())
