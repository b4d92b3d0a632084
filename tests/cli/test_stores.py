"""Object stores, against moto's S3 server on loopback."""

import gzip
import io
import json
import logging
import random
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streambnc
from streambnc import protocol
from streambnc.storage.stores import Address, without_credentials
from tests.connectors.files.reading import read_paths, write
from tests.connectors.files.writers import WRITERS

SECRET = "dummy/Secret+Key"
LEARN = "--target play --model kdb --no-score --json"
DRAW = random.Random(0)
RECORDS = [
    {
        "sky": (sky := DRAW.choice(["sun", "light rain", "Föhn"])),
        "heat": (heat := round(DRAW.gauss(18, 8), 2)),
        "guests": DRAW.choice([None, 1, 2, 30]),
        "day": date(2024, 1, 1) + timedelta(DRAW.randrange(300)),
        "play": "yes" if (sky == "sun") != (heat > 20) else "no",
    }
    for _ in range(300)
]


class Bucket:
    def __init__(self, client, name, port):
        self.client, self.name = client, name
        self.options = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"

    def url(self, key):
        return f"s3://dummyUser:{SECRET}@{self.name}/{key}{self.options}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=self.name)["Contents"]]


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummyUser")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("NO_PROXY", "127.0.0.1")
        import boto3
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        port = server.get_host_and_port()[1]
        patch.setenv("AWS_ENDPOINT_URL_S3", endpoint := f"http://127.0.0.1:{port}")
        yield boto3.client("s3", "us-east-1", endpoint_url=endpoint), port
        server.stop()


@pytest.fixture
def bucket(server):
    client, port = server
    client.create_bucket(Bucket=(name := f"bucket{len(client.list_buckets()['Buckets'])}"))
    return Bucket(client, name, port)


def answers(model):
    rows = pa.Table.from_pylist(read_paths(write(Path("probe.csv"), WRITERS["csv"](RECORDS))).rows)
    return (
        model.n_rows,
        model.structure,
        protocol.score(model, rows.drop_columns("play")).probabilities.tolist(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_one_table_gives_one_model_in_any_format_and_place(cli, bucket, name):
    write(Path("table.csv"), WRITERS["csv"](RECORDS))
    assert cli(f"learn table.csv --out expected.sbnc {LEARN}").json["rows"] == 300
    for number, part in enumerate([RECORDS[:200], RECORDS[200:]], 9):
        key = f"parts/part-{number}.{name}"
        bucket.put(key, write(Path(key), WRITERS[name](part)).read_bytes())
    for source in ("parts", bucket.url("parts")):
        assert cli(f"learn --out model.sbnc --overwrite {LEARN}", source).json["rejected"] == 0
        assert answers(streambnc.load("model.sbnc")) == answers(streambnc.load("expected.sbnc"))


@pytest.mark.parametrize(
    ("key", "numbers"),
    [
        ("logs/", [1, 2, 10]),
        ("", [1, 2, 10, 4]),
        ("logs/**/*.csv*", [1, 2, 10]),
        ("logs/*/part?.csv", [1]),
        ("logs/year=202[4-9]", [2, 10]),
        ("logs/year=*4", [2, 10]),
        ("odd [name] #%41.csv", [4]),
    ],
)
def test_folders_and_globs(bucket, key, numbers):
    bucket.put("logs/year=2023/part1.csv", b"x,y\n1,a\n")
    bucket.put("logs/year=2024/part2.csv.gz", gzip.compress(b"x,y\n2,a\n"))
    bucket.put("logs/year=2024/part10.csv", b"x,y\n10,a\n")
    bucket.put("logs/year=2024/.part11.csv", b"x,y\n11,a\n")
    bucket.put("logs/_SUCCESS", b"")
    bucket.put("odd [name] #%41.csv", b"x,y\n4,a\n")
    result = read_paths(bucket.url(key))
    assert result.column("x") == numbers
    assert key != "logs/" or result.column("year") == [2023, 2024, 2024]


def test_a_run_lives_in_the_store_and_resumes_without_a_trace_of_its_credentials(cli, bucket):
    def learn(*more):
        result = cli(f"learn {LEARN}", bucket.url("in/*.csv"), "--out", bucket.url("model.sbnc"), *more)
        assert "dummy" not in result.out + result.err
        return result

    bucket.put("in/1.csv", WRITERS["csv"](RECORDS[:200]) + b"bad\n")
    assert learn().json["out"] == f"s3://{bucket.name}/model.sbnc"
    assert "exists; pass --resume" in learn().error
    bucket.put("in/2.csv", WRITERS["csv"](RECORDS[200:]) + b"worse\n")
    assert learn("--resume").json["new_rows"] == 100
    rejects = map(json.loads, bucket.get("model.sbnc.rejects.jsonl").splitlines())
    assert [reject["where"] for reject in rejects] == [
        f"s3://{bucket.name}/in/1.csv line 202",
        f"s3://{bucket.name}/in/2.csv line 102",
    ]
    model = streambnc.load(bucket.url("model.sbnc"))
    assert model.metadata["run"]["source"]["paths"] == [f"s3://{bucket.name}/in/*.csv"]
    assert "dummy" not in json.dumps(model.metadata)
    assert cli("inspect --json", bucket.url("model.sbnc")).json["file_bytes"] == len(bucket.get("model.sbnc"))
    bucket.put("in/1.csv", WRITERS["csv"](RECORDS[1:200]))
    assert "in/1.csv has changed" in learn("--resume").error


def test_predictions_go_to_a_store_that_the_environment_names(cli, bucket):
    bucket.put("in.csv", WRITERS["csv"](RECORDS))
    model, source = (f"s3://{bucket.name}/{key}?region=us-east-1" for key in ("model.sbnc", "in.csv"))
    assert cli(f"learn {source} --out {model} {LEARN}").json["rows"] == 300
    expected = cli(f"predict {model} {source}")
    for key in ("out.csv.gz", "out.parquet"):
        done = cli(f"predict {model} {source} --out", bucket.url(key))
        assert done.err == f"wrote 300 predictions to s3://{bucket.name}/{key}\n"
    assert gzip.decompress(bucket.get("out.csv.gz")).decode() == expected.out
    written = pq.read_table(io.BytesIO(bucket.get("out.parquet")))
    assert written["prediction"].to_pylist() == [row["prediction"] for row in expected.rows]


def test_a_table_in_a_store_is_not_read_as_its_files(cli, bucket):
    bucket.put("sales/_delta_log/0.json", b"{}")
    bucket.put("sales/year=2024/part.csv", b"x,y\n1,a\n")
    assert "sales is a Delta table" in cli(f"learn {bucket.url('sales')} --target y --out m").error


def test_an_interrupted_save_leaves_the_old_object(bucket):
    def pieces():
        yield b"new"
        raise KeyboardInterrupt

    bucket.put("model.sbnc", b"old")
    with pytest.raises(KeyboardInterrupt):
        Address(bucket.url("model.sbnc")).upload(pieces())
    assert (bucket.names(), bucket.get("model.sbnc")) == (["model.sbnc"], b"old")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("learn {missing} --target y --out m", "no such file"),
        ("learn {data}&colour=red --target y --out m", "cannot use s3://"),
        ("learn {data} --target y --out {data}", "is also an input"),
        ("learn {data} --target y --out m --report {missing}", "--report"),
        ("learn {data} --target y --model nb --out {no_bucket}", "cannot write s3://absent/m"),
        ("inspect {missing}", "No such file"),
        ("inspect {data}", "data.csv"),
    ],
)
def test_errors_name_the_cause_and_no_credentials(cli, bucket, command, cause):
    bucket.put("data.csv", b"x,y\n1,a\n2,b\n")
    no_bucket = bucket.url("m").replace(bucket.name, "absent")
    result = cli(
        command.format(data=bucket.url("data.csv"), missing=bucket.url("a/none"), no_bucket=no_bucket)
    )
    assert cause in result.error
    assert "dummy" not in result.err


def test_a_signature_in_the_options_is_a_credential_too():
    url = "abfs://data@account.dfs.core.windows.net/in.csv"
    assert Address(f"{url}?sig=dummy") == without_credentials(f"{url}?sig=dummy") == url
