"""`streambnc serve` without learning."""

import json
import math
import os
import random
import re
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

import streambnc as sb
from streambnc_connectors.serving.messages import MAX_BODY_BYTES, MAX_ROWS
from tests.cli.running import json_lines
from tests.connectors.serving.servers import Server, features, payments, taught
from tests.values.ways import raw_table

ROWS = [features(row) for row in payments(40, seed=1)]


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "pay.sbnc"
    taught(sb.AdaptiveKDBClassifier(seed=0), payments(2000)).save(path)
    return path


@pytest.fixture(scope="module")
def server(model_path):
    server = Server.of(model_path)
    yield server
    assert server.command.end(signal.SIGTERM) == 0
    assert server.command.output == f"serving pay.sbnc at {server.url}\n"


def assert_same_answers(answers, expected):
    own = ("unknown_keys", "model", "model_version", "model_time")
    assert [[key for key in answer if key not in own] for answer in answers] == [
        list(answer) for answer in expected
    ]
    for answer, other in zip(answers, expected, strict=True):
        assert answer["prediction"] == other["prediction"]
        assert answer["model_rows"] == other["model_rows"]
        assert answer["probabilities"] == pytest.approx(other["probabilities"], abs=1e-6)


def test_it_answers_as_predict_does_for_one_row_or_many(server, model_path, cli):
    awkward = [
        {},
        {"AMOUNT": "1200.50", " Country": " BR ", "new_card": "true", "other": [1, {"a": 2}]},
        {"amount": None, "country": "NA", "channel": "pigeon", "new_card": 1},
    ]
    for rows in (ROWS, *([row] for row in awkward)):
        with open("rows.jsonl", "w") as file:
            file.writelines(json.dumps({"id": 1} | row) + "\n" for row in rows)
        assert cli("predict", model_path, "rows.jsonl", "--out", "said.jsonl").status == 0
        expected = json_lines("said.jsonl")
        assert_same_answers(server.post("/predict", rows).json, expected)
        assert_same_answers([server.post("/predict", row).json for row in rows], expected)
    assert server.post("/predict", []).json == []


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/predict", b"", 400, "the body is empty"),
        ("/predict", b'{"amount": 1', 400, "cannot be read"),
        ("/predict", b'{"country": "\xff"}', 400, "not UTF-8"),
        ("/predict", b"[" * 100_000, 400, "cannot be read"),
        ("/predict", b"7", 422, "object"),
        ("/predict", b'{"amount": "lots"}', 422, "'lots' in column 'amount' is not a number"),
        ("/predict", b'[{}, {"amount": "lots"}]', 422, "row 1: 'lots'"),
        ("/predict", b"[" + b"{}," * MAX_ROWS + b"{}]", 413, "the limit is 10,000"),
        ("/predict?explain=-1", b"{}", 400, "explain takes a number"),
        ("/predict?explian=1", b"{}", 400, "no parameter 'explian'"),
        ("/predict?key=1", b"{}", 400, "--learn"),
        ("/label", b"{}", 404, "--learn"),
        ("/predicts", b"{}", 404, "/openapi.json"),
        ("/model", b"{}", 405, "GET"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_its_cause(server, path, body, status, cause):
    refusal = server.post(path, body).refusal
    assert refusal[0] == status
    assert cause in refusal[1]


def test_a_long_body_is_refused_whether_or_not_it_says_so(server):
    assert server.post("/predict", b"{}".ljust(MAX_BODY_BYTES)).status == 200
    assert "4 MiB" in server.ask("POST", "/predict", content_length=str(MAX_BODY_BYTES + 1)).refusal[1]
    assert server.ask("POST", "/predict", iter([b" " * MAX_BODY_BYTES, b"{}"])).status == 413


def test_a_client_that_leaves_in_mid_body_harms_nobody(server):
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    assert server.get("/health").json == {"status": "ok", "model_rows": 2000}


def test_other_sites_are_refused(server):
    assert server.post("/predict", {}, origin=server.url).status == 200
    for origin in ("https://example.com", "null", f"http://127.0.0.1:{server.port + 1}"):
        assert server.post("/predict", {}, origin=origin).status == 403
    assert server.get("/model", host=f"localhost:{server.port}").status == 200
    assert "--allow-host" in server.get("/model", host=f"example.com:{server.port}").refusal[1]


def test_it_describes_the_model_and_its_routes(server):
    model = server.get("/model").json
    assert (model["classes"], model["model_rows"]) == (["fraud", "honest"], 2000)
    kinds = {"amount": "number", "country": "text", "channel": "text", "new_card": "boolean"}
    assert {column["name"]: column["type"] for column in model["columns"]} == kinds
    text = server.get("/openapi.json").body.decode()
    description = json.loads(text)
    schemas = description["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", text)) <= set(schemas)
    assert set(schemas["Row"]["properties"]) == set(kinds)
    assert schemas["Prediction"]["required"] == list(server.post("/predict", {}).json)
    assert {"/predict", "/model", "/health", "/metrics"} <= set(description["paths"])
    for path, methods in description["paths"].items():
        assert server.ask(next(iter(methods)).upper(), path, "{}").status == 200


def test_newer_models_are_taken_up_with_no_failed_request(serve):
    model, row, answers = sb.KDBClassifier(), ROWS[0], []
    expected = {}

    def save_after(rows):
        taught(model, rows).save("m.sbnc")
        expected[model.n_rows] = model.predict_proba_one(row)

    def ask_until_done():
        while not done.wait(0.01):
            answers.append(server.post("/predict", row))

    save_after(payments(300))
    server, done = serve("m.sbnc"), threading.Event()
    answers.append(server.post("/predict", row))
    (client := threading.Thread(target=ask_until_done)).start()
    try:
        with open("damaged", "wb") as file:
            file.write(b"no model")
        os.replace("damaged", "m.sbnc")
        assert server.status_when(lambda status: status["reload_failures"] == 1)["model_rows"] == 300
        save_after([each | {"state": "refunded"} for each in payments(50)])
        server.command.wait_for(lambda: answers[-1].json["model_rows"] == 350)
    finally:
        done.set()
        client.join()
    for answer in answers:
        assert answer.json["probabilities"] == pytest.approx(expected[answer.json["model_rows"]])
    assert "keeping the previous model" in server.command.output


def test_a_threshold_and_the_figures_that_need_no_labels(serve, model_path):
    server = serve(f"{model_path} --threshold 0.1 --window 200 --metrics m.jsonl")
    rows = [features(row) | {"country": "XX", "channel": None} for row in payments(200, seed=2)]
    answers = [*server.post("/predict", rows[1:]).json, server.post("/predict", rows[0]).json]
    server.post("/predict?trial=true", ROWS)
    server.post("/predict", {"amount": "lots"})
    flagged = [answer["probabilities"]["fraud"] >= 0.1 for answer in answers]
    assert [answer["prediction"] == "fraud" for answer in answers] == flagged
    server.status_when(lambda status: status["classes"]["fraud"]["predicted_share"] == sum(flagged) / 200)
    metrics = server.metrics()
    assert metrics["streambnc_predictions_total",] == 200
    assert metrics["streambnc_rejected_total",] == metrics["streambnc_requests_total", "/predict", "422"] == 1
    assert metrics["streambnc_predict_seconds_count",] == 4
    assert metrics["streambnc_feature_unseen_share", "country"] == 1
    assert metrics["streambnc_feature_missing_share", "channel"] == 1
    assert metrics["streambnc_feature_shift", "amount"] < 0.1
    assert server.command.end(signal.SIGINT) == 0
    assert json_lines("m.jsonl")[-1]["predictions"] == 200


def test_what_stops_it_from_starting(cli, server, model_path):
    assert "already in use" in cli("serve", model_path, "--port", server.port).error
    assert "absent.sbnc" in cli("serve absent.sbnc --port 0").error
    sb.KDBClassifier().save("empty.sbnc")
    assert "has learned no rows" in cli("serve empty.sbnc --port 0").error


@pytest.mark.parametrize("flags", ["", "--threshold 0.05 --positive fraud"])
def test_reasons_are_for_the_class_that_was_chosen(serve, cli, flags):
    rows = payments(600)
    rows += [row | {"state": "refunded"} for row in rows if row["country"] == "BR"]
    (model := taught(sb.KDBClassifier(), rows)).save("m.sbnc")
    asked = [*ROWS, {"country": "BR"}]
    with open("rows.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in asked)
    assert cli(f"predict m.sbnc rows.jsonl --explain 9 --out said.jsonl {flags}").status == 0
    server, n_third = serve(f"m.sbnc {flags}"), 0
    learned = [model.predict_proba_one({name: row[name] for name in ROWS[0]}) for row in rows]
    for row, written in zip(asked, json_lines("said.jsonl"), strict=True):
        answer = server.post("/predict?explain=9", row).json
        said, chosen, against = answer["probabilities"], answer["prediction"], answer["against"]
        assert against == written["against"] == max(said.keys() - {chosen}, key=said.get)
        sizes = [reason["log_odds"] for reason in answer["reasons"]]
        assert sizes == sorted(sizes, key=abs, reverse=True)
        base = sum(math.log(each[chosen] / each[against]) for each in learned) / len(learned)
        assert sum(sizes) == pytest.approx(math.log(said[chosen] / said[against]) - base)
        assert {each["feature"]: each["value"] for each in answer["reasons"]} == dict.fromkeys(ROWS[0]) | row
        assert written["reasons"] == [pytest.approx(reason) for reason in answer["reasons"]]
        n_third += said[chosen] == min(said.values())
    assert bool(n_third) == bool(flags)
    assert server.post("/predict?explain=1", [row]).json[0]["reasons"] == answer["reasons"][:1]


def test_sparse_keys_and_words_reach_the_model(serve):
    model, draw = sb.AdaptiveKDBClassifier(seed=0, text_attributes=["note"]), random.Random(0)
    for _ in range(400):
        y, row = draw.random() < 0.5, {f"w{draw.randrange(300)}": 1 for _ in range(3)}
        row |= {"w999": 1} if y and draw.random() < 0.3 else {}
        model.learn_one(row | {"note": "call now" if y == (draw.random() < 0.7) else "see you"}, y)
    model.save("m.sbnc")
    server, rows = serve("m.sbnc"), [{}, {"w999": 1}, {"w999": "1", "é": 2}, {"note": "call now"}]
    said = [server.post("/predict?explain=2", row).json["probabilities"]["true"] for row in rows]
    expected = [model.predict_proba_one(row)[True] for row in (*rows[:2], *rows[1::2])]
    assert said == pytest.approx(expected)
    assert min(said[1:]) > said[0]
    assert "note" in [column["name"] for column in server.get("/model").json["columns"]]


def test_a_raw_table_is_read_as_everywhere(serve, cli):
    table = raw_table(0)
    cli(f"learn {table.write('csv')} --target y --model kdb --out m.sbnc")
    server = serve("m.sbnc")
    singly = [server.post("/predict", record).json for record in table.labelled(table.records)]
    assert singly == server.post("/predict", table.cells).json
    found = [list(answer["probabilities"].values()) for answer in singly]
    assert found == [pytest.approx(row, abs=1e-6) for row in table.expected().tolist()]


def test_a_row_with_none_of_the_models_columns_is_refused(server):
    status, error = server.post("/predict", {"instances": ROWS[:1]}).refusal
    assert (status, "'amount' for 'instances.0.amount'" in error) == (422, True)
    status, error = server.post("/predict", [ROWS[0], {"amont": 5, "contry": "DE"}]).refusal
    assert (status, error.startswith("row 1: "), "'country' for 'contry'" in error) == (422, True, True)


def test_an_answer_names_the_keys_that_it_could_not_use(server):
    assert server.post("/predict", {"amount": 5, "contry": "DE"}).json["unknown_keys"] == ["contry"]
    assert "unknown_keys" not in server.post("/predict", {"AMOUNT": 5}).json


def test_one_server_takes_several_models(serve, cli):
    models = {
        "a": taught(sb.KDBClassifier(), payments(300)),
        "b.v2": taught(sb.TANClassifier(), payments(99)),
    }
    for name, model in models.items():
        model.save(f"{name}.sbnc")
    os.utime("a.sbnc", (0, time.time() - 5000))
    server = serve("a.sbnc b.v2.sbnc")
    answers = {name: server.post(f"/models/{name}/predict", ROWS[0]).json for name in [*models, "a"]}
    metrics = server.metrics()
    for name, answer in answers.items():
        assert answer["probabilities"] == pytest.approx(models[name].predict_proba_one(ROWS[0]))
        checksum = Path(f"{name}.sbnc").read_bytes()[-4:]
        assert (answer["model"], answer["model_version"]) == (name, f"0-{checksum.hex()}")
        assert metrics["streambnc_model_checksum", name] == int.from_bytes(checksum)
    assert metrics["streambnc_model_age_seconds", "b.v2"] < 5000 < metrics["streambnc_model_age_seconds", "a"]
    assert [metrics["streambnc_predictions_total", name] for name in models] == [2, 1]
    assert [each["model_rows"] for each in server.get("/models").json] == [300, 99]
    assert server.get("/health").status == server.get("/models/a/health").status == 200
    assert server.get("/models/a").headers["location"] == "./a/"
    assert "/models/NAME" in server.post("/predict", {}).refusal[1]
    assert server.post("/models/b.v3/predict", {}).refusal == (
        404,
        "there is no model 'b.v3'; did you mean 'b.v2'?",
    )
    assert "two models would be at /models/a" in cli("serve a.sbnc old/a.sbnc").error


def test_a_lone_model_has_its_named_routes_too(server):
    assert server.post("/models/pay/predict", {}).json == server.post("/predict", {}).json
    assert [each["model"] for each in server.get("/models").json] == ["pay"]
