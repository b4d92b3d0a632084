"""`streambnc serve --learn`."""

import asyncio
import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace

import pytest

import streambnc as sb
from streambnc.encoding.hidden import hidden
from streambnc.values.options import ReadOptions
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.pipeline.rollback import read_history
from streambnc_connectors.serving import request_queue
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.request_rows import request_options
from tests.cli.running import json_lines, write_csv
from tests.connectors.serving.servers import Server, features, payments, taught
from tests.connectors.serving.shell import Shell, commands_of

TOKEN = "0123456789abcdef-for-tests"


def offer(server, rows, first=0, **headers):
    keys = "&".join(f"key={first + i}" for i in range(len(rows)))
    return server.post(f"/predict?{keys}", [features(row) for row in rows], **headers)


def label(server, rows, first=0, **headers):
    labels = [{"key": first + i, "label": row["state"]} for i, row in enumerate(rows)]
    return server.post("/label", labels, **headers)


def outcomes(reply):
    return [each["outcome"] for each in reply.json]


@pytest.mark.slow
def test_from_nothing_to_the_model_of_its_labelled_events(serve):
    server, rows = (
        serve("m.sbnc --learn --model kdb --threshold 0.2 --positive fraud --checkpoint-seconds 1000"),
        payments(400),
    )
    nothing = {"prediction": None, "probabilities": {}, "model_rows": 0}
    nothing |= {"model": "m", "model_version": None, "model_time": None}
    assert server.post("/predict?explain=2", {}).json == nothing | {"against": None, "reasons": []}
    assert [server.get(path).status for path in ("/health", "/model", "/metrics", "/network.svg")] == [
        200
    ] * 4
    assert offer(server, rows[:300]).json == [nothing] * 300
    assert outcomes(label(server, rows[:301])) == ["joined"] * 300 + ["early"]

    expected = taught(sb.KDBClassifier(), rows[:301])
    assert offer(server, rows[300:301], 300).json[0]["model_rows"] == 301
    said = offer(server, rows[301:], 301).json
    for answer, row in zip(said, rows[301:], strict=True):
        assert answer["probabilities"] == pytest.approx(expected.predict_proba_one(features(row)))
        assert (answer["prediction"] == "fraud") == (answer["probabilities"]["fraud"] >= 0.2)
    assert server.post("/predict", features(rows[-1])).json == said[-1]
    assert outcomes(label(server, rows[300:390], 300)) == ["repeated"] + ["joined"] * 89
    assert rows[0]["state"] == "honest"
    assert server.post("/label", {"key": "0", "label": "fraud"}).json == {
        "key": "0",
        "outcome": "conflicting",
    }

    status = server.status_when(
        lambda status: status["rolling"]["rows"] + status["rolling"]["unpredicted"] == 390
    )
    assert (
        status["classes"]["fraud"]["true_share"] == sum(row["state"] == "fraud" for row in rows[300:390]) / 90
    )
    metrics = server.metrics()
    assert (metrics["streambnc_join_waiting",], metrics["streambnc_join_joined_total",]) == (10, 390)
    assert metrics["streambnc_join_lateness_median_seconds",] > 0
    assert "/label" in server.get("/openapi.json").json["paths"]
    assert server.command.end(signal.SIGTERM) == 0
    probe = features(rows[0])
    taught(expected, rows[301:390]).unlearn_one(probe, "honest", at=0)
    expected.learn_one(probe, "fraud")
    assert sb.load("m.sbnc").predict_proba_one(probe) == expected.predict_proba_one(probe)


@pytest.mark.slow
def test_what_was_acknowledged_survives_kills(serve):
    rows, n_clients = payments(240), 4
    events, labels = set(), set()

    def work(server, first):
        """Each client sends again whatever it got no answer to."""
        try:
            for key in range(first, len(rows), n_clients):
                if key not in events and offer(server, rows[key : key + 1], key).json:
                    events.add(key)
                if key not in labels and label(server, rows[key : key + 1], key).json:
                    labels.add(key)
        except (OSError, HTTPException):
            pass

    for goal, period in ((40, 1000), (120, 0), (180, 1000), (len(rows), 1000)):
        server = serve(f"m.sbnc --learn --model nb --checkpoint-seconds {period}")
        counts = server.get("/status").json["join"]
        assert counts["joined"] >= len(labels)
        assert counts["joined"] + counts["waiting"] >= len(events)
        with ThreadPoolExecutor(n_clients) as clients:
            work_done = clients.map(work, [server] * n_clients, range(n_clients))
            server.command.wait_for(lambda goal=goal: len(labels) >= goal)
            server.command.end(signal.SIGKILL)
            list(work_done)
    assert serve("m.sbnc --learn").command.end(signal.SIGTERM) == 0
    model, expected = sb.load("m.sbnc"), taught(sb.NaiveBayesClassifier(), rows)
    assert model.n_rows == len(rows)
    probe = {"country": "BR", "channel": "web", "new_card": True}  # bins depend on the order, these do not
    assert model.predict_proba_one(probe) == pytest.approx(expected.predict_proba_one(probe), abs=1e-12)


def test_a_full_disk_is_not_acknowledged_and_predictions_go_on(serve):
    server, rows, n_kept = serve("m.sbnc --learn --model nb", file_size_limit=300_000), payments(100), 0
    while (reply := offer(server, rows, n_kept)).status == 200:
        n_kept += len(rows)
    assert (reply.refusal[0], reply.headers["retry-after"]) == (503, "1")
    server.command.wait_for(lambda: server.get("/health").status == 503)
    assert "m.sbnc.join.sqlite" in server.get("/health").refusal[1]
    assert server.post("/predict", {}).status == 200
    assert server.command.end(signal.SIGTERM) == 1
    assert serve("m.sbnc --learn").get("/status").json["join"]["waiting"] == n_kept > 0


def test_events_take_the_default_label_with_no_further_request(serve):
    server = serve("m.sbnc --learn --model nb --label-timeout 0.2s --default-label 0")
    offer(server, payments(5))
    assert server.status_when(lambda status: status["model_rows"] == 5)["join"]["defaulted"] == 5
    assert server.post("/predict", {}).json["prediction"] == 0


def test_the_label_time_of_an_earlier_run_is_no_column(cli):
    write_csv("t.csv", [row | {"at": n, "known": n + 5} for n, row in enumerate(payments(50))])
    assert cli("learn t.csv --target state --time at --label-time known --model nb --out m.sbnc").status == 0
    assert {"at", "known"} <= set(request_options(sb.load("m.sbnc"), ReadOptions()).ignore)


def test_columns_keep_their_first_type_over_a_kill_and_for_predictors(serve, cli):
    flags = "m.sbnc --learn --model nb --ignore id --calendar at"
    server = serve(flags)
    first = {"id": 1, "zip": "SW1A", "at": "2024-03-04T10:00", "due": "2024-05-01", "card": {"age": "12"}}
    assert server.post("/predict?key=a", first).status == 200
    server.command.end(signal.SIGKILL)
    server = serve(flags)
    second = {"id": 2, "ZIP": 10115, "at": "2024-03-05 23:00", "due": "2024-06-01", "card": {"age": 13}}
    assert server.post("/predict?key=b", second).status == 200
    assert "'old' in column 'card.age'" in server.post("/predict?key=c", {"card": {"age": "old"}}).refusal[1]
    assert outcomes(server.post("/label", [{"key": "a", "label": "0"}, {"key": "b", "label": 1}]))
    assert server.post("/label", {"key": "b", "label": " 1.0"}).json["outcome"] == "repeated"
    said = server.post("/predict", second).json
    assert said["prediction"] == 1
    assert server.command.end(signal.SIGTERM) == 0
    known = {each["name"]: each["states"] for each in cli("inspect m.sbnc --json").json["features"]}
    assert set(known) == {"zip", "at.hour", "at.weekday", "at.month", "due", "card.age"}
    assert known["zip"] == [hidden("zip", "SW1A"), hidden("zip", "10115")]
    assert (known["card.age"], known["at.hour"]) == ([12, 13], [10, 23])
    Path("row.jsonl").write_text(json.dumps(second))
    assert cli("predict m.sbnc row.jsonl --out said.jsonl").status == 0
    assert json_lines("said.jsonl") == [
        {"prediction": 1, "probabilities": pytest.approx(said["probabilities"]), "model_rows": 2}
    ]


def test_a_model_from_a_file_goes_on_without_learning_its_label_or_ignored_columns(serve, cli):
    write_csv("old.csv", [{"id": f"p{i}"} | row for i, row in enumerate(payments(100))])
    assert cli("learn old.csv --target state --ignore 1 --model nb --out m.sbnc").status == 0
    assert "was NaiveBayesClassifier" in cli("serve m.sbnc --port 0 --learn --model tan").error
    server = serve("m.sbnc --learn")
    assert "another learner" in cli("serve m.sbnc --port 0 --learn").error
    server.post("/predict?key=1", payments(1)[0] | {"id": "p", "device": "phone"})
    server.post("/label", {"key": 1, "label": "fraud"})
    assert server.command.end(signal.SIGTERM) == 0
    model = sb.load("m.sbnc")
    assert (model.n_rows, set(model.structure)) == (101, {*features(payments(1)[0]), "device"})


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "token").write_text(TOKEN + "\n")
    taught(sb.NaiveBayesClassifier(), payments(100)).save(folder / "m.sbnc")
    server = Server.of(folder / "m.sbnc", f"--learn --allow-host fraud.test --token-file {folder / 'token'}")
    server.n_taken = 0
    yield server
    counts = server.get("/status").json["join"]
    assert server.command.end(signal.SIGTERM) == 0
    assert counts["events"] == counts["labels"] == server.n_taken, "what was refused must leave nothing"


def test_learning_needs_the_token_and_json_from_no_other_site(guarded):
    rows, right = payments(1), {"authorization": f"Bearer {TOKEN}", "host": "fraud.test"}
    for send in (offer, label):
        assert send(guarded, rows).headers["www-authenticate"] == "Bearer"
        for wrong, status in (
            ({"authorization": f"Bearer {TOKEN[:-1]}"}, 401),
            ({"authorization": TOKEN}, 401),
            ({"content_type": "text/plain"}, 415),
            ({"origin": "https://example.com"}, 403),
            ({"host": "example.com", "origin": "http://example.com"}, 403),
        ):
            assert send(guarded, rows, **right | wrong).status == status
        assert send(guarded, rows, **right).status == 200
    guarded.n_taken += 1
    assert "access-control-allow-origin" not in guarded.ask("OPTIONS", "/label", origin="null").headers
    assert guarded.post("/predict", {}).status == 200
    assert TOKEN not in guarded.command.output


@pytest.mark.parametrize(
    ("path", "document", "cause"),
    [
        ("/label", {"key": 1}, "there is no label"),
        ("/label", {"id": 1, "label": "fraud"}, "there is no key"),
        ("/label", {"key": 1.5, "label": "fraud"}, "text or a whole number"),
        ("/label", {"key": "\ud800", "label": "fraud"}, "text or a whole number"),
        ("/label", {"key": "k" * 257, "label": "fraud"}, "256 characters"),
        ("/label", {"key": 1, "label": ["fraud"]}, "text, a number or a boolean"),
        ("/label", [{"key": 1, "label": "fraud"}, {"key": 2, "label": ""}], "row 1: '' means missing"),
        ("/label", ["fraud"], "row 0: a label is an object"),
        ("/label", [{"key": i, "label": f"c{i}"} for i in range(9999)], "classes"),
        ("/label?key=1", {"label": "fraud"}, "the key goes in the body"),
        ("/predict?key=", {}, "text or a whole number"),
        ("/predict?key=1", [{}, {}], "one key for each row, not 1 for 2"),
        ("/predict?key=1&key=2", [{}, {"amount": "lots"}], "row 1: 'lots'"),
        ("/predict?key=1&trial=true", {}, "takes no key"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_its_cause_and_leaves_nothing(guarded, path, document, cause):
    status, error = guarded.post(path, document, authorization=f"Bearer {TOKEN}").refusal
    assert status in (400, 422)
    assert cause in error


def test_it_starts_from_a_saved_model_and_takes_only_its_classes(serve):
    rows, command = payments(320), "m.sbnc --learn --start-from old.sbnc --classes fraud,honest"
    model = taught(sb.KDBClassifier(), rows[:300])
    model.save("old.sbnc")
    original, server = Path("old.sbnc").read_bytes(), serve(command)
    assert sb.load("m.sbnc").n_rows == 300
    answer = offer(server, rows[300:]).json[0]
    assert answer["probabilities"] == pytest.approx(model.predict_proba_one(features(rows[300])))
    status, error = server.post("/label", {"key": 0, "label": "Fraud"}).refusal
    assert (status, "'Fraud' is not one of the classes" in error) == (422, True)
    assert outcomes(label(server, rows[300:310])) == ["joined"] * 10
    server.command.end(signal.SIGKILL)
    server = serve(command)
    assert outcomes(label(server, rows[310:], 10)) == ["joined"] * 10
    assert server.post("/predict", {}).json["model_rows"] == 320
    assert Path("old.sbnc").read_bytes() == original


def test_the_positive_class_is_remembered_whatever_classes_come(serve, cli):
    rows, command = payments(400), "m.sbnc --learn --threshold 0.2"
    taught(sb.NaiveBayesClassifier(), rows[:300]).save("m.sbnc")
    server = serve(command)
    offer(server, rows[300:])
    label(server, [row | {"state": "reversed"} for row in rows[300:]])
    assert server.command.end(signal.SIGTERM) == 0
    assert sb.load("m.sbnc").classes == ["fraud", "honest", "reversed"]
    assert serve(command).get("/model").json["threshold"] == {"class": "fraud", "level": 0.2}
    write_csv("rows.csv", rows[:5])
    assert {row["prediction"] for row in cli("predict m.sbnc rows.csv --threshold 0").rows} == {"fraud"}


def test_what_stops_it_from_learning(cli, monkeypatch):
    monkeypatch.delenv("STREAMBNC_TOKEN", raising=False)
    for flags in ("--host 0.0.0.0", "--allow-host fraud.test"):
        assert "needs a token" in cli(f"serve m.sbnc --learn {flags}").error
    assert "--default-label needs --learn" in cli("serve m.sbnc --default-label honest").error
    assert "absent" in cli("serve m.sbnc --learn --token-file absent").error
    monkeypatch.setenv("STREAMBNC_TOKEN", "")
    assert "at least 16" in cli("serve m.sbnc --learn").error
    assert list(Path().iterdir()) == []


def test_requests_that_come_during_a_write_share_the_next_and_the_queue_is_bounded():
    batches, may_finish = [], threading.Event()

    def work(jobs):
        batches.append(jobs)
        may_finish.wait()
        return [Refusal(422, job) if job == "bad" else job.upper() for job in jobs]

    async def ask():
        queue = request_queue.RequestQueue(work)
        tasks = [asyncio.create_task(queue.submit("first", 1))]
        while not batches:
            await asyncio.sleep(0.001)
        for job in ("bad", "good", "too many"):
            tasks.append(asyncio.create_task(queue.submit(job, request_queue.MOST_QUEUED // 2)))
        await asyncio.sleep(0)
        may_finish.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [getattr(each, "status", each) for each in asyncio.run(ask())] == ["FIRST", 422, "GOOD", 503]
    assert batches == [["first"], ["bad", "good"]]


def test_wrong_labels_show_on_every_server_and_the_good_model_answers(serve):
    rows, probe = payments(2400), {"amount": 20, "channel": "shop"}
    server = serve("m.sbnc --learn --model nb --checkpoint-seconds 0 --window 300")

    def teach(start, stop, part):
        offer(server, part[start:stop], start)
        label(server, part[start:stop], start)
        return server.status_when(lambda s: s["rows"] == stop and rows_saved() == stop)

    def rows_saved():
        return Path("m.sbnc").exists() and read_history("m.sbnc").latest().rows

    for start in range(0, 1200, 400):
        teach(start, start + 400, rows)
    follower, good = serve("m.sbnc --threshold 0.2"), server.post("/predict", probe).json
    learner = follower.get("/status").json["learner"]
    assert (learner["join"]["joined"], learner["rolling"]["threshold"]) == (1200, 0.2)
    assert learner["classes"]["fraud"]["true_share"] < 0.2
    assert learner["features"]["amount"]["shift"] < 0.25

    teach(1200, 2400, [row | {"state": "fraud"} for row in rows])
    server.status_when(lambda status: status["versions"]["holding"] and status["model_rows"] == 1200)
    assert server.metrics()["streambnc_versions_holding",] == 1
    held = server.post("/predict", probe).json
    assert held == server.post("/predict?key=x", probe).json
    assert held["probabilities"] == good["probabilities"]
    assert held["model_version"].startswith(f"{read_history('m.sbnc').served.number}-")
    learner = follower.status_when(lambda status: status["learner"]["versions"]["holding"])["learner"]
    assert learner["classes"]["fraud"]["true_share"] == 1
    assert "log loss" in learner["versions"]["reason"]
    follower.status_when(lambda status: status["model_version"] == held["model_version"])
    assert follower.post("/predict", probe).json == held


def test_the_manuals_commands(cli, launch):
    shell, (first, several, commands) = Shell(cli, launch), commands_of("serving.md")
    assert json.loads([*map(shell.run, first)][-1])["prediction"] == "yes"
    assert json.loads([*map(shell.run, several)][-1])["model"] == "south"
    server, *outputs = map(shell.run, commands)
    assert json.loads(outputs[-1]) == {"key": "p7", "outcome": "joined"}
    assert server.end(signal.SIGTERM) == 0
    assert sb.load("shop.sbnc").classes == ["fraud"]


@pytest.mark.slow
def test_each_model_learns_apart_and_its_followers_name_the_same_version(serve):
    server, rows = serve("a.sbnc b.sbnc --learn --model nb --checkpoint-seconds 0"), payments(60)

    def teach(key):
        server.post(f"/models/a/predict?key={key}", features(rows[key]))
        server.post("/models/a/label", {"key": key, "label": "honest"})
        server.command.wait_for(lambda: Path("a.sbnc").exists() and sb.load("a.sbnc").n_rows == key + 1)
        number = read_history("a.sbnc").served.number
        return server.command.wait_for(
            lambda: (
                (v := server.post("/models/a/predict", {}).json["model_version"] or "").startswith(
                    f"{number}-"
                )
                and v
            )
        )

    first, follower = teach(0), serve("a.sbnc")
    assert follower.post("/predict", {}).json["model_version"] == first
    since, second = follower.get("/status").json["watched_since"], teach(1)
    assert follower.status_when(lambda status: status["model_version"] == second)["watched_since"] == since
    assert server.post("/models/b/predict", {}).json["model_rows"] == 0


def test_busy_clients_share_one_write():
    sizes = []

    def work(jobs):
        sizes.append(len(jobs))
        return jobs

    async def ask():
        queue = request_queue.RequestQueue(work)

        async def client(n_turns_late):
            for _ in range(20):
                for _ in range(n_turns_late):
                    await asyncio.sleep(0)
                await queue.submit("job", 1)

        await asyncio.gather(*map(client, range(4)))

    with pytest.MonkeyPatch.context() as patch:  # as if each write took a second
        patch.setattr(request_queue, "time", SimpleNamespace(monotonic=itertools.count().__next__))
        patch.setattr(request_queue, "_LONGEST_WAIT", 0.2)
        asyncio.run(ask())
    assert sizes[1:-1] == [4] * (len(sizes) - 2)


def test_events_that_come_a_few_at_a_time_give_the_model_of_one_frame():
    rows, answers = payments(600), []
    for size in (8, 200):
        with LabelJoin(sb.AdaptiveKDBClassifier(seed=0)) as join:
            said = []
            for start in range(0, 600, 200):
                for first in range(start, start + 200, size):
                    part = [features(row) for row in rows[first : first + size]]
                    said += join.offer_events(
                        range(first, first + size), part, [start] * size
                    ).probabilities.tolist()
                labels = [row["state"] for row in rows[start : start + 200]]
                join.offer_labels(range(start, start + 200), labels, [start + 1] * 200)
            answers.append((said, join.model.predict_proba_one(features(rows[0]))))
    assert answers[0] == answers[1]
