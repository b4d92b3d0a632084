import itertools
import math
import subprocess
import sys
import unicodedata
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.patches import ConnectionStyle, FancyArrowPatch
from matplotlib.transforms import Bbox
from rich.cells import cell_len

import streambnc as sb
from streambnc.report import ring
from streambnc.report.network import draw
from streambnc.report.text import visible
from tests.report.pages import AWKWARD_NAMES, Page

CONTROLS = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def learned(model, names, n_rows=300):
    """Each feature is a noisy copy of the one before it, and the first of the label."""
    rng = np.random.default_rng(0)
    y, *columns = np.cumsum(rng.random((len(names) + 1, n_rows)) < 0.2, axis=0) % 2
    model.learn_many(pa.table(columns, names=list(names)), pa.array(y))
    model.restructure()
    return model


def arrows(picture):
    """Each arrow's width by the names nearest to its two ends."""
    (axes,) = picture.axes
    places = {text.get_text(): text.get_position() for text in axes.texts}
    found = {}
    for arrow in axes.findobj(FancyArrowPatch):
        points = arrow._posA_posB
        ends = tuple(min(places, key=lambda name: math.dist(places[name], point)) for point in points)
        found[ends] = arrow.get_arrowstyle().tail_width
    return found


def test_the_arrows_are_the_models_edges_and_stronger_ones_are_wider():
    model = learned(sb.KDBClassifier(k=2), "abcdef")
    drawn = arrows(model.draw())
    edges = {(parent, child) for child, parents in model.structure.items() for parent in ("class", *parents)}
    assert set(drawn) == edges
    strengths = model._summary().networks[0].strengths
    widths = [drawn[edge] for edge in sorted(strengths, key=strengths.get)]
    assert widths == sorted(widths)
    assert widths[-1] > 3 * widths[0]


def test_each_member_can_be_drawn():
    model = learned(sb.AnDEClassifier(), "abc")
    for index, member in enumerate(model.members):
        edges = {(parent, child) for child, parents in member.structure.items() for parent in parents}
        assert {ends for ends in arrows(model.draw(index)) if ends[0] != "class"} == edges
    with pytest.raises(ValueError, match="from 0 to 2"):
        model.draw(3)


def test_a_general_network_may_point_at_the_class():
    summary = learned(sb.NaiveBayesClassifier(), "abc")._summary()
    network = replace(summary.networks[0], class_parents=("a",), class_children=("b",))
    assert set(arrows(draw(replace(summary, networks=[network])))) == {("a", "class"), ("class", "b")}


def test_awkward_names_appear_as_they_are_written():
    svg = learned(sb.TANClassifier(), [*AWKWARD_NAMES, "bell\a\n"]).draw()._repr_svg_()
    texts = {text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")}
    assert {*AWKWARD_NAMES, r"bell\x07\n"} <= texts
    assert not Page(svg).texts("script")


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_saving_neither_follows_nor_changes_the_users_settings(tmp_path, suffix, start):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40}):
        learned(sb.TANClassifier(), [r"$\nope$", "b"]).draw().savefig(tmp_path / f"network.{suffix}")
        assert matplotlib.rcParams["font.size"] == 40
    assert (tmp_path / f"network.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("n_features", [1, 2, 9, 15, 16, 54])
def test_names_stay_in_the_picture_and_off_each_other(n_features):
    picture = learned(sb.TANClassifier(), [f"a rather long name {i}" for i in range(n_features)]).draw()
    (axes,) = picture.axes
    boxes = [artist.get_window_extent() for artist in [*axes.texts, axes.get_legend()]]
    assert Bbox.union([picture.bbox, *boxes]).bounds == pytest.approx(picture.bbox.bounds)
    if n_features <= 16:
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    else:  # the names are slanted, and closest where they start
        starts = [text.get_position() for text in axes.texts]
        assert (
            min(math.dist(*pair) for pair in itertools.combinations(starts, 2)) > 2 * axes.texts[1].get_size()
        )


def test_a_very_wide_model_shows_its_most_informative_features():
    summary = learned(sb.NaiveBayesClassifier(), [f"f{i}" for i in range(120)])._summary()
    texts = Page(draw(summary)._repr_svg_()).texts("text")
    assert [text for text in texts if text.startswith("f")] == [f.name for f in summary.features[:100]]
    assert "showing 100 of 120 features" in texts


def test_a_model_without_features_can_be_drawn():
    model = sb.KDBClassifier()
    assert "no features learned yet" in model.draw()._repr_svg_()
    model.learn_one({}, "a")
    assert "no features learned yet" in model.draw()._repr_svg_()


def test_drawing_needs_neither_pyplot_nor_the_evaluation_package():
    code = "import sys, streambnc.report.network; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"matplotlib.pyplot", "streambnc.evaluation", "streambnc.classifiers"}


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.floats(0, 1))))
def test_every_node_gets_one_place_on_the_ring(edges):
    acyclic = [edge for edge in edges if edge[0] > edge[1]]
    assert sorted(ring.ring_order(8, acyclic)) == list(range(8))


@given(st.floats(-7, 7), st.floats(0.05, 6.23))
def test_edges_stay_inside_the_ring_and_clear_of_the_class(start, turn):
    arc = ConnectionStyle.Arc3(ring.bend(start, start + turn))
    *_, (curve, _) = arc.connect(ring.on_ring(start), ring.on_ring(start + turn)).iter_bezier()
    distances = np.hypot(*curve(np.linspace(0, 1, 50)).T)
    assert distances.min() > 0.25
    assert distances.max() < 1 + 1e-9


@given(st.text(), st.integers(20, 60))
def test_any_name_becomes_short_printable_text(name, limit):
    text = visible(name, limit)
    assert not {unicodedata.category(char) for char in text if char not in "\u200c\u200d"} & CONTROLS
    assert text.strip()
    assert cell_len(text) <= limit
