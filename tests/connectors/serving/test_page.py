"""The server's page, in Chromium."""

import json
import os
import random
import re
import shutil
import signal
from pathlib import Path
from urllib.parse import quote

import pytest

import streambnc as sb
from streambnc_connectors.pipeline.rollback import read_history
from tests.connectors.processes import PATIENCE, need
from tests.connectors.serving.servers import features, payments, taught
from tests.connectors.serving.test_learning import label, offer
from tests.report.pages import AWKWARD_NAMES


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE * 1000)
    page.urls, page.errors = [], []
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    yield page
    page.close()


def cells(page, table):
    page.wait_for_selector(f"{table} tbody tr")
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return {name: rest for name, *rest in page.eval_on_selector_all(f"{table} tbody tr", script)}


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= width


def test_live_figures_the_network_and_a_trial(serve, page):
    rows = payments(1500)
    taught(sb.AdaptiveKDBClassifier(seed=0), rows[:1000]).save("pay.sbnc")
    server = serve("pay.sbnc --learn")
    page.goto(server.url)
    page.get_by_text("No rows have been predicted since").wait_for()
    keys = "&".join(f"key={i}" for i in range(500))
    server.post(f"/predict?{keys}", [features(row) | {"country": "XX"} for row in rows[1000:]])
    server.post("/label", [{"key": i, "label": row["state"]} for i, row in enumerate(rows[1000:1400])])
    page.locator("#tiles div", has_text="Waiting events").get_by_text("100", exact=True).wait_for()
    page.get_by_text("the last 400 labels").wait_for()
    n_frauds = sum(row["state"] == "fraud" for row in rows[1000:1400])
    assert cells(page, "#classes")["fraud"][2] == f"{n_frauds / 400:.1%}"
    assert cells(page, "#features")["country"][:2] == ["0.0%", "100.0%"]
    assert sum(int(rest[0]) for rest in cells(page, "#calibration").values()) == 400
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 100)")

    page.get_by_label("amount").fill("420")
    page.get_by_label("new_card").fill("true")
    page.get_by_role("button", name="Predict").click()
    answer = server.post("/predict?explain=1&trial=true", {"amount": 420, "new_card": True}).json
    assert page.inner_text("#answer h3") == answer["prediction"]
    name, (log_odds, _) = next(iter(cells(page, ".reasons").items()))
    assert name.startswith(answer["reasons"][0]["feature"] + " = ")
    assert float(log_odds.replace("\N{MINUS SIGN}", "-")) == round(answer["reasons"][0]["log_odds"], 2)
    assert server.get("/status").json["predictions"] == 500
    assert fits(page, 1280) and fits(page, 360)
    assert page.errors == []
    assert {url.split("/")[2] for url in page.urls} == {f"127.0.0.1:{server.port}"}

    page.get_by_label("amount").fill("lots")
    page.keyboard.press("Enter")
    page.get_by_text("'lots' in column 'amount' is not a number").wait_for()
    server.command.end(signal.SIGTERM)
    page.get_by_text("no answer from the server").wait_for()


def test_names_from_the_data_stay_text(serve, page):
    names, model = [*AWKWARD_NAMES, "<img src=x onerror=alert(1)>", "w" * 150], sb.KDBClassifier()
    for name in names * 5:
        model.learn_one(dict.fromkeys(names, name), name)
    model.save("<b>.sbnc")
    server, row = serve("<b>.sbnc"), dict.fromkeys(names, names[0])
    server.post("/predict", row)
    page.goto(server.url)
    page.get_by_label(names[0]).fill(names[0])
    page.keyboard.press("Enter")
    assert set(cells(page, "#classes")) == set(cells(page, "#features")) == set(names)
    assert next(iter(cells(page, ".reasons"))) == f"{names[0]} = {names[0]}"
    assert (page.inner_text("h1"), page.inner_text("#answer h3")) == ("<b>.sbnc", names[0])
    assert page.locator("body script, body b, body img:not([id])").count() == 0
    page.wait_for_function("() => document.getElementById('network').naturalWidth > 100")
    assert fits(page, 360)
    assert page.errors == []


def test_a_page_from_another_site_cannot_post_labels(serve, page):
    victim, other = serve("m.sbnc --learn --model nb"), serve("other.sbnc --learn --model nb")
    page.goto(f"http://localhost:{other.port}/health")
    script = """async url => {
        const body = JSON.stringify({key: "e1", label: "fraud"}), json = {"content-type": "application/json"};
        const tries = [{headers: json}, {mode: "no-cors"}, {mode: "no-cors", headers: json}];
        const sent = tries.map(how => fetch(url, {method: "POST", body, ...how}));
        return (await Promise.allSettled(sent)).map(result => result.status);
    }"""
    assert page.evaluate(script, f"{victim.url}/label") == ["rejected", "fulfilled", "fulfilled"]
    assert victim.get("/status").json["join"]["labels"] == 0
    page.evaluate(script, "/label")
    assert other.get("/status").json["join"]["labels"] == 1


def tile(page, name):
    return page.locator("#tiles div", has=page.get_by_text(name, exact=True))


@pytest.mark.slow
def test_the_page_belongs_to_the_model_that_is_served_now(serve, page):
    rows = payments(300)
    taught(sb.NaiveBayesClassifier(), rows).save("m.sbnc")
    server = serve("m.sbnc")
    first = server.post("/predict", [features(row) for row in rows]).json[0]["model_version"]
    page.goto(server.url)
    tile(page, "Version").get_by_text(first).wait_for()
    assert re.search(r"saved [\d.]+ (s|min) ago", tile(page, "Version").inner_text())
    assert "channel" in cells(page, "#features")
    assert "channel" in server.get("/network.svg").body.decode()

    Path("next").write_bytes(b"no model")
    os.replace("next", "m.sbnc")
    page.get_by_text(f"m.sbnc is not a streambnc model file. Version {first} still answers").wait_for()

    others = [
        {"amount": 1000 * row["amount"], "floor": i % 3, "state": ["fraud", "honest"][i % 4 == 0]}
        for i, row in enumerate(rows)
    ]
    taught(sb.NaiveBayesClassifier(), others).save("m.sbnc")
    page.get_by_label("floor").wait_for()
    page.get_by_text("No rows have been predicted since").wait_for()
    assert page.get_by_label("channel").count() == page.locator("#warnings li").count() == 0
    assert cells(page, "#classes")["fraud"][:2] == ["75.0%", "\N{EN DASH}"]
    second = server.post("/predict", [features(row) for row in others]).json[0]["model_version"]
    assert first != second and second in tile(page, "Version").inner_text()
    assert {name: shift for name, (_, _, shift, _) in cells(page, "#features").items()} == {
        "amount": "0.000",
        "floor": "0.000",
    }
    picture = server.get("/network.svg").body.decode()
    assert "floor" in picture and "channel" not in picture


@pytest.mark.slow
def test_figures_say_since_when_and_whose_scores_they_are(serve, page):
    rows, command = payments(2400), "m.sbnc --learn --model nb --checkpoint-seconds 0 --window 300"
    server = serve(command)
    for start in range(0, 2400, 400):
        part = [row | {"state": "fraud"} if start >= 1200 else row for row in rows[start : start + 400]]
        offer(server, part, start)
        label(server, part, start)
        rows_saved = start + 400
        server.command.wait_for(
            lambda n=rows_saved: Path("m.sbnc").exists() and read_history("m.sbnc").latest().rows == n
        )
    label(server, [{"state": "honest"}], 2399)
    offer(server, rows[:7], 5000)
    assert server.command.end(signal.SIGTERM) == 0
    page.goto(serve(command).url)
    page.get_by_text("The scores below are on the labels that the guard distrusts").wait_for()
    assert "distrusted labels" in tile(page, "Log loss").inner_text()
    assert (
        tile(page, "Version")
        .locator("dd")
        .first.inner_text()
        .startswith(f"{read_history('m.sbnc').served.number}-")
    )
    assert re.match(r"Predictions\n0\nsince \d+ \w+ 20\d\d", tile(page, "Predictions").inner_text())
    assert tile(page, "Corrections").inner_text() == "Corrections\n1\nsince the first event"
    assert re.match(r"Waiting events\n7\n\d+ are open", tile(page, "Waiting events").inner_text())
    assert "before this server started" in page.inner_text("#source")


@pytest.mark.slow
def test_the_last_of_150_features_is_watched_and_twelve_rows_get_twelve_answers(serve, page):
    draw = random.Random(0)
    rows = [{f"{i}": draw.choice("ab") for i in range(149)} | {"149": "ab"[n // 2 % 2]} for n in range(200)]
    taught(sb.NaiveBayesClassifier(), [row | {"state": n % 2} for n, row in enumerate(rows)]).save("m.sbnc")
    server = serve("m.sbnc")
    server.post("/predict", [row | {"149": "a"} for row in rows])
    page.goto(server.url)
    page.get_by_text("listed first: 1 of 150").wait_for()
    assert next(iter(cells(page, "#features"))) == "149"
    assert server.metrics()["streambnc_feature_shift", "149"] > 0.25
    page.get_by_text("Or paste JSON").click()
    page.fill("#json", json.dumps(rows[:12]))
    page.get_by_role("button", name="Predict").click()
    page.get_by_text("Row 12:").wait_for()
    expected = [str(each["prediction"]) for each in server.post("/predict", rows[:12]).json]
    assert page.locator("#answer h3").all_inner_texts() == expected


@pytest.mark.slow
def test_each_model_has_a_page_that_a_phone_can_read(serve, page):
    names = {
        "amount": "過去十二か月間の平均取引金額（税込み、日本円）",  # noqa: RUF001
        "channel": "customer_preferred_payment_channel_at_the_time_of_the_most_recent_order",
    }
    rows = [{names.get(name, name): value for name, value in row.items()} for row in payments(300)]
    rows = [row | {"state": {"fraud": "不正利用の疑いがある取引"}.get(row["state"], "正常")} for row in rows]
    for path in ("東京 支店.sbnc", "other.sbnc"):
        taught(sb.KDBClassifier(), rows).save(path)
    server = serve("'東京 支店.sbnc' other.sbnc")
    server.post(quote("/models/東京 支店/predict"), [features(row) for row in rows])
    page.goto(server.url)
    assert fits(page, 360)
    page.get_by_role("link", name="東京 支店").click()
    assert set(names.values()) < set(cells(page, "#features"))
    page.wait_for_function("() => [...document.images].every(image => image.src.includes('narrow'))")
    assert fits(page, 360)
    cut = "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth).map(cell => cell.textContent)"
    assert page.eval_on_selector_all("th, td, dd, label, .scroll", cut) == []
    assert page.locator("#features tbody th").first.bounding_box()["width"] > 250
    assert min(page.eval_on_selector_all("img", "all => all.map(i => i.width / i.naturalWidth)")) >= 0.79
    page.get_by_role("link", name="All models").click()
    assert list(cells(page, "#models")) == ["東京 支店", "other"]
    assert page.errors == []
