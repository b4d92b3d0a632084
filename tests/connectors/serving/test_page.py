"""The server's page, in Chromium."""

import shutil
import signal

import pytest

import streambnc as sb
from tests.connectors.processes import PATIENCE, need
from tests.connectors.serving.servers import features, payments, taught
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
    page.get_by_text("No rows have been predicted yet.").wait_for()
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
    name, (log_odds, _) = next(iter(cells(page, "#reasons").items()))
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
    for label in names * 5:
        model.learn_one(dict.fromkeys(names, label), label)
    model.save("<b>.sbnc")
    server, row = serve("<b>.sbnc"), dict.fromkeys(names, names[0])
    server.post("/predict", row)
    page.goto(server.url)
    page.get_by_label(names[0]).fill(names[0])
    page.keyboard.press("Enter")
    assert set(cells(page, "#classes")) == set(cells(page, "#features")) == set(names)
    assert next(iter(cells(page, "#reasons"))) == f"{names[0]} = {names[0]}"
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
