"""TLS, SASL and ACLs on the real broker."""

from pathlib import Path

import pytest
from confluent_kafka import admin

import streambnc as sb
from tests.cli.running import learned, weather
from tests.connectors.kafka.reading import assert_learned, learn
from tests.connectors.processes import eventually

ROWS = weather(300)
SECRET = "hunter2-s3cret"
HURRY = "--kafka-option=bootstrap_timeout_ms=5000"


def allow(topic, user, *operations, kind="topic"):
    acls = [
        admin.AclBinding(kind, topic.name, "literal", f"User:{user}", "*", op, "allow") for op in operations
    ]
    topic.cluster.admin("create_acls", acls)
    wanted = admin.AclBindingFilter(kind, topic.name, "literal", None, None, operations[-1], "allow")
    client = admin.AdminClient(topic.cluster.config)
    eventually(lambda: client.describe_acls(wanted).result())


def behind(listener, cluster):
    """A new topic, addressed through that listener."""
    topic = cluster.topic()
    topic.url = f"kafka://{cluster.broker.address(listener=listener)}/{topic.name}"
    return topic


def login(tls, folder, mechanism="PLAIN"):
    path = folder / "client.properties"
    path.write_text(
        f"security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n"
        f'sasl.jaas.config=LoginModule required username="me" password="{SECRET}";\n'
        "ssl.endpoint.identification.algorithm=https\n"
        f"ssl.truststore.type=PEM\nssl.truststore.location={tls.certificate}\n"
    )
    return f"--kafka-config={path}"


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_login_over_tls_keeps_its_secret(real_cluster, cli, tls, tmp_path_factory, mechanism):
    topic = behind("LOGIN", real_cluster)
    topic.send([*ROWS, b"oops"])
    if mechanism != "PLAIN":
        credential = admin.ScramCredentialInfo(admin.ScramMechanism[mechanism.replace("-", "_")], 4096)
        user = admin.UserScramCredentialUpsertion("me", credential, SECRET.encode())
        real_cluster.admin("alter_user_scram_credentials", [user])
    allow(topic, "me", "read")  # once the broker has this, it has the earlier password too
    config = login(tls, tmp_path_factory.mktemp("private"), mechanism)
    command = learn(topic, f"--until-end {config} --report r.html --metrics m.jsonl")
    mistyped = cli(command, HURRY, f"--kafka-option=sasl_plain_password={SECRET}x")
    accepted = cli(command)
    assert "Authentication failed" in mistyped.error
    assert_learned(ROWS)
    texts = [result.out + result.err for result in (mistyped, accepted)]
    texts += [path.read_text("utf-8", "replace") for path in Path().rglob("*") if path.is_file()]
    assert not any(SECRET in text for text in [*texts, repr(sb.load("m.sbnc").metadata)])


def test_certificates_are_checked_both_ways(real_cluster, cli, tls):
    topic = behind("MUTUAL", real_cluster)
    topic.send(ROWS)
    allow(topic, "CN=test", "read")
    command = learn(topic) + " --kafka-option=security.protocol=SSL"
    trust = f"--kafka-option=ssl.ca.location={tls.certificate}"
    assert "CERTIFICATE_VERIFY_FAILED" in cli(command, HURRY).error
    assert "cannot connect to Kafka" in cli(command, HURRY, trust).error
    store = ["--kafka-option=ssl.keystore.type=PEM", f"--kafka-option=ssl.keystore.location={tls.both}"]
    assert cli(command, trust, *store).json["rows"] == 300
    assert_learned(ROWS)


def test_each_missing_right_is_named(real_cluster, cli, tls, tmp_path):
    topic, out = behind("LOGIN", real_cluster), behind("LOGIN", real_cluster)
    topic.send(ROWS)
    flags = [login(tls, tmp_path), f"--kafka-option=group_id={topic.name}"]
    assert f"not authorized to read topic {topic.name}" in cli(learn(topic), *flags).error
    allow(topic, "me", "describe")
    assert f"not authorized to read topic {topic.name}" in cli(learn(topic), *flags).error
    allow(topic, "me", "read")
    assert f"not authorized to use group {topic.name}" in cli(learn(topic), *flags).err
    assert_learned(ROWS)

    learned(sb.KDBClassifier(), ROWS).save("p.sbnc")
    predict = " ".join(
        [f"predict p.sbnc {topic.url} --out {out.url} --until-end", *real_cluster.flags, *flags]
    )
    assert f"not authorized to write to topic {out.name}" in cli(predict).error
    allow(out, "me", "describe")
    assert f"not authorized to use group {topic.name}" in cli(predict).error
    allow(topic, "me", "read", kind="group")
    assert f"not authorized to write to topic {out.name}" in cli(predict).error
    assert topic.committed(topic.name) == [0]
    allow(out, "me", "write")
    assert cli(predict).status == 0
    assert (len(out.read()), topic.committed(topic.name)) == (300, [300])
