"""The broker of the Kafka and Spark tests: Apache Kafka once `make jars` has fetched it, or else a mock."""

import shutil
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.connectors.processes import need
from tests.skips import is_ci


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """One certificate, which stands for the broker, a client and their authority alike."""
    need(shutil.which("openssl"), "openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    files = SimpleNamespace(
        certificate=folder / "test.pem", key=folder / "test.key", both=folder / "both.pem"
    )
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    rest = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files.certificate, "-keyout", files.key]
    subprocess.run([*request.split(), *rest], check=True, capture_output=True)
    files.both.write_text(files.key.read_text() + files.certificate.read_text())
    return files


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    """Its plain listener may do anything. LOGIN and MUTUAL take TLS, and their users need ACLs."""
    from docker import apache_kafka
    from docker.embedded_broker import EmbeddedBroker
    from tests.connectors.kafka.brokers import QUICK, need_apache_kafka

    if not apache_kafka.is_fetched() and not is_ci():
        with closing(EmbeddedBroker()) as mock:
            yield mock
        return
    need_apache_kafka()
    tls, modules = request.getfixturevalue("tls"), "org.apache.kafka.common.security"
    scram = f"{modules}.scram.ScramLoginModule required;"
    security = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tls.both,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tls.certificate,
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.login.plain.sasl.jaas.config": (
            f'{modules}.plain.PlainLoginModule required user_me="hunter2-s3cret";'
        ),
    }
    listeners = {"LOGIN": "SASL_SSL", "MUTUAL": "SSL"}
    with apache_kafka.ApacheKafka(tmp_path_factory.mktemp("kafka"), 1, QUICK | security, listeners) as kafka:
        yield kafka
