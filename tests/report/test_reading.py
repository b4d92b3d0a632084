"""Reports as people read them: in any script, on any screen, and with something to do next."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambnc.cli.main import run
from streambnc.escapes import quoted
from tests.cli.running import cli, weather, write_csv  # noqa: F401
from tests.connectors.processes import need
from tests.report.pages import Page

AS_WRITTEN = ["10\u00a0kg", "\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f469\u200d\U0001f4bb"]
JAPANESE, LONG = (
    "顧客が最初に登録した店舗の所在地と地域区分",
    "average_amount_over_the_last_thirty_days_in_euros",
)
# For each picture that is shown: its box, and each text's box and size on the screen.
PICTURES = """svgs => svgs.filter(svg => svg.checkVisibility()).map(svg => [
    svg.getBoundingClientRect(),
    [...svg.querySelectorAll("text")].map(text => {
        const {a, b} = text.getScreenCTM(), size = parseFloat(getComputedStyle(text).fontSize);
        return {text: text.textContent, size: size * Math.hypot(a, b), isLevel: Math.abs(b) < 1e-3,
                ...text.getBoundingClientRect().toJSON()};
    }),
])"""


def overlap(a, b):
    """A box has some empty space above and below its letters."""
    across, down = (
        min(a[end], b[end]) - max(a[start], b[start]) for start, end in (("left", "right"), ("top", "bottom"))
    )
    return across > 1 and down > 0.3 * min(a["height"], b["height"])


@pytest.mark.slow
@pytest.mark.browser
def test_long_and_japanese_names_are_readable_at_any_width(tmp_path):
    need(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    rng = np.random.default_rng(0)
    place, amount, member = rng.integers(3, size=1000), rng.normal(size=1000), rng.integers(2, size=1000)
    is_case = rng.logistic(size=1000) < amount + 3 * ((place == 0) ^ member) - 2
    columns = {JAPANESE: np.array([JAPANESE[3:], LONG, "x"])[place], LONG: amount, JAPANESE[::-1]: member}
    columns |= {JAPANESE[5:]: amount, "y": np.where(is_case, JAPANESE[2:], LONG)}
    pd.DataFrame(columns).to_csv(rows := tmp_path / "rows.csv", index=False)
    flags = f"--target y --model adaptive tan --baseline {JAPANESE[5:]} --by {JAPANESE} --no-diagnosis"
    assert run(["evaluate", str(rows), *flags.split(), "--report", str(tmp_path / "r.html")]) == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "r.html").as_uri())
        for width in (360, 800, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            pictures = page.eval_on_selector_all(".picture svg", PICTURES)
            assert len(pictures) == 11
            for box, texts in pictures:
                assert box["right"] <= width
                assert [t["text"] for t in texts if t["size"] < 9] == []
                assert [
                    t["text"] for t in texts if t["left"] < box["left"] - 1 or t["right"] > box["right"] + 1
                ] == []
                pairs = itertools.combinations([t for t in texts if t["isLevel"]], 2)
                assert [(a["text"], b["text"]) for a, b in pairs if overlap(a, b)] == []
            cut = "cells => cells.filter(c => c.scrollWidth > c.clientWidth + 1).map(c => c.textContent)"
            assert page.eval_on_selector_all("th, td", cut) == []


def test_spaces_and_joiners_are_shown_as_written_and_controls_are_not(cli, monkeypatch):  # noqa: F811
    names = [*AS_WRITTEN, "a\u202eb"]
    write_csv("a.csv", [{**dict.fromkeys(names, names[i % 4]), "y": names[i % 4]} for i in range(200)])
    shown = [cli("evaluate a.csv --target y --model nb --replicas 0 --no-diagnosis --report r.html").out]
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    cli("learn a.csv --target y --model nb --out m.sbnc")
    shown += [" ".join(page.texts("th")), " ".join(page.texts("text")), cli("inspect m.sbnc").out]
    shown.append(cli("learn a.csv --header --target absent --out n.sbnc").error)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    shown.append(cli("predict m.sbnc a.csv").out)
    for text in shown:
        assert [name for name in names if name in text] == AS_WRITTEN, text


@given(st.text(st.sampled_from("\\xu0a2'\"\n\u00a0\u200c\u202e\ud800\U000e0041")))
def test_a_quoted_value_reads_back_as_itself(text):
    assert eval(quoted(text)) == text
    assert [char for char in "\n\u00a0\u200c\u202e" if char in quoted(text)] == [
        c for c in "\u00a0\u200c" if c in text
    ]


def findings():
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    return [text for text in page.texts("strong") if not text.startswith("Do not trust")], page.texts("em")


@pytest.mark.slow
def test_the_report_of_learn_says_what_to_change(cli):  # noqa: F811
    write_csv("runs.csv", [{"noise": i * 7 % 5, "play": i // 150 % 2} for i in range(3000)])
    learn = "learn --target play --out m.sbnc --overwrite --report r.html"
    assert "do not trust" in cli(f"{learn} runs.csv --delay 150 --set label_delay=0").err
    assert "label_delay=None" in findings()[1][0]
    rows = [
        row | {"paid": row["play"] == "yes", "at": i, "told": i + 30} for i, row in enumerate(weather(600))
    ]
    write_csv("a.csv", rows)
    for flags in ("--ignore at,told --nominal sky", "--time at --label-time told"):
        cli(f"{learn} a.csv {flags}")
        assert findings()[0] == ["adaptive: A column may leak the label."]
