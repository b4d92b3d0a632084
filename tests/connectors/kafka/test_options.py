import math

import pytest
from kafka import KafkaConsumer, KafkaProducer

from streambnc_connectors.kafka import KafkaError, KafkaSource
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.options import ClientOptions, parse_pairs, read_properties

SECRET = "hunter2-s3cret"


@pytest.mark.parametrize(
    ("url", "servers", "topic"),
    [
        ("kafka://broker:9093/a.b-c_d", ("broker:9093",), "a.b-c_d"),
        ("kafka://one,two:1/t/", ("one:9092", "two:1"), "t"),
        ("kafka://[::1]:9092/t", ("[::1]:9092",), "t"),
    ],
)
def test_addresses(url, servers, topic):
    assert Address.parse(url) == Address(servers, topic)


@pytest.mark.parametrize(
    "url",
    [
        "kafka://host:9092",
        "kafka:///topic",
        "kafka://host:99999/t",
        "kafka://host/a/b",
        "kafka://host/a,b",
        "host:9092/topic",
        f"kafka://me:{SECRET}@host/t",
        f"kafka://me:{SECRET}/t",
        f"kafka://host/t?sasl_plain_password={SECRET}",
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(url):
    with pytest.raises(KafkaError, match="a Kafka address") as raised:
        KafkaSource(url)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("given", "name", "value"),
    [
        ("api_version=2.3", "api_version", (2, 3)),
        ("api_version=0.10.2", "api_version", (0, 10, 2)),
        ("fetch.max.bytes=1000", "fetch_max_bytes", 1000),
        ("receive_buffer_bytes=4096", "receive_buffer_bytes", 4096),
        ("ssl_check_hostname=False", "ssl_check_hostname", False),
        ("security.protocol=sasl_ssl", "security_protocol", "SASL_SSL"),
        ("sasl.password=007=x", "sasl_plain_password", "007=x"),
        ("group_id=42", "group_id", "42"),
        ("acks=all", "acks", -1),
        ("retries=inf", "retries", math.inf),
        ("compression_type=none", "compression_type", None),
        ("enable.auto.commit=false", "enable_auto_commit", False),
        ("ssl.endpoint.identification.algorithm=HTTPS", "ssl_check_hostname", True),
        ("ssl.endpoint.identification.algorithm=", "ssl_check_hostname", False),
        ("ssl.endpoint.identification.algorithm=none", "ssl_check_hostname", False),
        ("schema.registry.basic.auth.user.info=a:b", "basic_auth_user_info", "a:b"),
    ],
)
def test_text_becomes_the_type_that_the_client_wants(given, name, value):
    converted = ClientOptions(parse_pairs([given])).get(name, "absent")
    assert converted == value
    assert type(converted) is type(value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (f"sasl_plain_pasword={SECRET}", "did you mean 'sasl_plain_password'"),
        (f"sasl_plain_password:{SECRET}", "takes KEY=VALUE"),
        (f"sasl_plain_password:{SECRET}==", "malformed name"),
        (f"fetch_max_bytes={SECRET}", "must be a number"),
        (f"check_crcs={SECRET}", "must be true or false"),
        ("api_version=2", "a version such as 2.3"),
        (f"security_protocol={SECRET}", "must be one of PLAINTEXT"),
        (f"ssl_context={SECRET}", "Python object"),
        (f"ssl_cafile={SECRET}", "does not exist"),
        (f"ssl.truststore.password={SECRET}", "PEM files"),
        (f"sasl.jaas.config=Module required token={SECRET};", "username and password"),
        (f"ssl.endpoint.identification.algorithm={SECRET}", "must be https, none or empty"),
        ("ssl.truststore.type=JKS", "PEM files"),
        ("enable_auto_commit=true", "committed after each checkpoint"),
    ],
)
def test_a_bad_option_is_named_but_its_value_is_not(given, message):
    with pytest.raises(KafkaError, match=message) as raised:
        ClientOptions(parse_pairs([given]))
    assert SECRET not in str(raised.value)


def test_each_client_gets_only_the_options_it_knows():
    options = ClientOptions({"group_id": "g", "linger_ms": "5", "client_id": "c"})
    assert options.for_client(KafkaConsumer) == {"group_id": "g", "client_id": "c"}
    assert options.for_client(KafkaProducer) == {"linger_ms": 5, "client_id": "c"}


def test_a_java_properties_file(tmp_path):
    path = tmp_path / "client.properties"
    path.write_text(
        "# a comment\n\nsecurity.protocol = SASL_SSL\nsasl.mechanism: PLAIN\n"
        "ssl.endpoint.identification.algorithm=https\nssl.enabled.protocols=TLSv1.2,TLSv1.3\n"
        "value.deserializer=io.confluent.kafka.serializers.KafkaAvroDeserializer\n"
        "schema.registry.url=https://127.0.0.1:8081\nbasic.auth.credentials.source=USER_INFO\n"
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n"
        f"    username='me' \\\n    password=\"{SECRET}\";\n"
    )
    assert ClientOptions(read_properties(path)).for_client(KafkaConsumer) == {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "PLAIN",
        "ssl_check_hostname": True,
        "sasl_plain_username": "me",
        "sasl_plain_password": SECRET,
    }


def test_escapes_are_read_as_java_reads_them(tmp_path):
    path = tmp_path / "client.properties"
    lines = [r"client.id a\:b\u00e9\\", r'sasl.jaas.config=M required username\="me" password\="a\\"b\\\\";']
    path.write_text("\n".join(lines))
    options = ClientOptions(read_properties(path))
    assert (options.get("client_id"), options.get("sasl_plain_password")) == ("a:bé\\", 'a"b\\')


def test_a_bad_line_of_a_properties_file_is_given_by_number(tmp_path):
    path = tmp_path / "client.properties"
    path.write_text(f"client.id=a\n{SECRET}\n")
    with pytest.raises(KafkaError, match="line 2: expected key=value") as raised:
        read_properties(path)
    assert SECRET not in str(raised.value)


def test_secrets_are_blanked_out_of_the_clients_messages():
    options = ClientOptions({"ssl_password": "a\\b", "proxy_url": f"socks5://me:{SECRET}@127.0.0.1:1080"})
    assert options.redact(f"{SECRET} a\\b " + repr("a\\b")) == "*** *** '***'"
