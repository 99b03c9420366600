"""The bridge to Kafka, on one real broker that all these tests share."""

import base64
import concurrent.futures
import contextlib
import itertools
import re
import signal
import subprocess
import sys
import threading

import grpc
import pytest
from bridging import (
    INBOUND_DURABLE,
    Kafka,
    consume_durable,
    format_kafka_settings,
    format_settings,
    get_bridge,
    get_durable,
    get_failed_count,
    list_dead_letters,
    make_sink_route,
    make_source_route,
    read_payloads,
    wait_for_bridge,
)
from calls import Subscription, publish, publish_messages
from programs import BIN_DIR, TIMEOUT, wait_until
from stubs import ROOT, pb

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with contextlib.closing(Kafka(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker.start()


@pytest.fixture
def start_bridge(start_server, kafka):
    """start_bridge(*routes, **other_settings) returns a gateway whose bridge to `kafka` is up."""
    return lambda *routes, **other_settings: wait_for_bridge(
        start_server(config=format_kafka_settings(kafka, *routes, **other_settings))
    )


def wait_for_empty_backlog(server, topic):
    wait_until(lambda: get_durable(server, f"kafka-{topic}").backlog_count == 0)


def test_sink_maps_fields_and_preserves_order_per_key(start_bridge, kafka):
    topic = kafka.create_topic(partitions=3)
    server = start_bridge(make_sink_route(topic), make_sink_route(topic, "*.b"))
    fields = {"id": "i", "key": "k", "content_type": "text/plain", "headers": {"Name": "ü"}}
    first = pb.Message(subject="out.b", data=b"", **fields)
    [result] = publish_messages(server.pubsub, first, wait_for={"timeout": {"seconds": TIMEOUT}})
    assert [it.outcome for it in result.confirmations] == [pb.Confirmation.OUTCOME_ACKNOWLEDGED]
    [record] = kafka.read_records(topic, 3)
    assert (record.key(), record.value()) == (b"k", b"")
    assert dict(record.headers()) == {
        "Name": "ü".encode(),
        "Subgate-Message-Id": b"i",
        "content-type": b"text/plain",
        "Subgate-Subject": b"out.b",
    }

    numbers = range(1000)
    publish_messages(
        server.pubsub,
        *(pb.Message(subject="out.a", key=str(n % 20), data=b"%d" % n) for n in numbers),
    )
    wait_for_empty_backlog(server, topic)
    records = kafka.read_records(topic, 3)
    for key in range(20):
        with_key = [record for record in records if record.key() == b"%d" % key]
        assert [int(record.value()) for record in with_key] == list(numbers[key::20])
        assert len({record.partition() for record in with_key}) == 1
    wait_until(lambda: get_bridge(server).out_count == 1001)


def test_source_assigns_position_ids_and_preserves_record_fields(start_bridge, kafka):
    topic, copy = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, b"history")
    server = start_bridge(make_source_route(topic), make_sink_route(copy, "in.all"))
    subscription = Subscription(server.pubsub, "in.all")
    headers = [("a", b"1"), ("raw", b"\xff"), ("Content-Type", b"text/plain"), ("a", b"2")]
    kafka.produce(topic, {"key": "k", "value": b"v", "headers": headers}, {"key": b"\xff\0"})
    plain, tombstone = subscription.read_messages(2)
    assert re.fullmatch(rf"kafka/{topic}/0/1/\d+-[0-9a-f]{{8}}", plain.id)
    assert (plain.key, plain.data) == ("k", b"v")
    assert plain.content_type == "text/plain"
    assert plain.headers.pop("Subgate-Bridge").endswith(f"/kafka/{topic}")
    assert plain.headers == {"a": "1, 2", "raw-bin": base64.b64encode(b"\xff").decode()}
    assert tombstone.headers["Subgate-Tombstone"] == "true"
    wait_for_empty_backlog(server, copy)
    assert [(r.key(), r.value()) for r in kafka.read_records(copy)] == [
        (b"k", b"v"),
        (b"\xff\0", None),
    ]


def test_bidirectional_route_does_not_echo(start_bridge, kafka):
    topic = kafka.create_topic()
    server = start_bridge({"topic": topic, "subject": "chat.*", "group": topic})
    subscription = Subscription(server.pubsub, "chat.*")
    publish(server.pubsub, "chat.a", b"local")
    wait_for_empty_backlog(server, topic)
    remote = {"key": "b", "value": b"remote"}
    kafka.produce(topic, b"nameless", {"key": "not a token", "value": b""}, remote)
    received = [(message.subject, message.data) for message in subscription.read_messages(2)]
    assert received == [("chat.a", b"local"), ("chat.b", b"remote")]
    wait_until(lambda: server.get_metric("subgate_bridge_echoes_total") == 2)
    wait_for_empty_backlog(server, topic)
    assert (len(kafka.read_records(topic)), get_failed_count(server, "unmapped")) == (4, 2)
    server.log.wait_for(
        f'cannot forward the message "kafka/{topic}/0/1/.*": the record needs .* a key'
    )


def test_new_source_replays_from_earliest_offset(start_bridge, kafka):
    topic = kafka.create_topic()
    server = start_bridge(make_sink_route(topic))
    publish(server.pubsub, "out.a", b"1", b"2")
    wait_for_empty_backlog(server, topic)
    replay = make_source_route(topic, "in.>", start="earliest")
    server.config = format_kafka_settings(
        kafka, make_sink_route(topic), replay, durables=[INBOUND_DURABLE]
    )
    first, second = itertools.islice(consume_durable(server.restart()), 2)
    assert (first.subject, first.data, second.data) == ("in.out.a", b"1", b"2")


def test_source_reads_records_produced_while_gateway_was_down(start_bridge, kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, b"history")
    server = start_bridge(make_source_route(topic), durables=[INBOUND_DURABLE])
    server.kill()
    kafka.produce(topic, b"meanwhile")
    assert next(consume_durable(server.start())).data == b"meanwhile"


def test_offset_is_committed_only_after_message_is_stored(start_bridge, kafka):
    topic = kafka.create_topic()
    server = start_bridge(
        make_source_route(topic), durables=[INBOUND_DURABLE | {"max_backlog": "1KiB"}]
    )
    kafka.produce(topic, bytes(600))
    wait_until(lambda: kafka.get_committed_offset(topic, topic) == 1)
    kafka.produce(topic, b"x" * 600)
    assert "inbound" in get_bridge(wait_for_bridge(server, "DOWN")).last_error
    server.stop()
    assert kafka.get_committed_offset(topic, topic) == 1
    assert read_payloads(consume_durable(server.start()), 2) == [bytes(600), b"x" * 600]
    wait_until(lambda: kafka.get_committed_offset(topic, topic) == 2)


def test_oversized_record_does_not_block_either_direction(start_bridge, kafka):
    small, large = (
        kafka.create_topic(max_message_bytes=2000),
        kafka.create_topic(max_message_bytes=10**7),
    )
    server = start_bridge(
        make_sink_route(small), make_source_route(large), durables=[INBOUND_DURABLE]
    )
    valid_payloads = [b"%100d" % n for n in range(100)]
    publish(server.pubsub, "out.a", *valid_payloads[:50], bytes(3000), *valid_payloads[50:])
    wait_for_empty_backlog(server, small)
    assert sorted(record.value() for record in kafka.read_records(small)) == valid_payloads
    [dead_letter] = list_dead_letters(server, f"kafka-{small}")
    assert (dead_letter.message.data, "too large" in dead_letter.reason) == (bytes(3000), True)

    kafka.produce(large, b"before", bytes(2 << 20), b"after")
    assert read_payloads(consume_durable(server), 2) == [b"before", b"after"]
    server.log.wait_for(f'cannot forward the message "kafka/{large}/0/1/.*" .*--max-message-size')
    assert get_failed_count(server, "too_large") == 2


def test_compacted_topic_rejects_only_messages_without_key(start_bridge, kafka):
    topic = kafka.create_topic(cleanup_policy="compact")
    server = start_bridge(make_sink_route(topic))
    publish_messages(
        server.pubsub, *(pb.Message(subject="out.a", key=key) for key in ["a", "", "b", "a"])
    )
    wait_for_empty_backlog(server, topic)
    assert sorted(record.key() for record in kafka.read_records(topic)) == [b"a", b"a", b"b"]
    assert get_durable(server, f"kafka-{topic}").dead_letter_count == 1


def test_identity_needs_durable_ownership_and_revocation_skips_no_record(start_server, kafka):
    topic = kafka.create_topic()

    def format_config(route, **permissions):
        bridge = {"kafka": kafka.address, "identity": "br", "routes": [route]}
        identity = {"name": "br", "token_env": "TOKEN", "subscribe": ">"} | permissions
        return format_settings(
            bridge, identities=[identity], durables=[INBOUND_DURABLE], allow_anonymous=True
        )

    env = {"TOKEN": "t" * 16}
    non_owner = start_server(
        config=format_config(make_sink_route(topic) | {"durable": "inbound"}), env=env
    )
    assert "does not belong" in get_bridge(wait_for_bridge(non_owner, "DOWN")).last_error
    assert get_durable(non_owner, "inbound").config.subjects == INBOUND_DURABLE["subjects"]

    allowed = format_config(make_source_route(topic), publish=">")
    server = wait_for_bridge(start_server(config=allowed, env=env))
    (server.directory / "settings.yaml").write_text(format_config(make_source_route(topic)))
    wait_for_bridge(server, "DOWN")
    kafka.produce(topic, b"waits")
    (server.directory / "settings.yaml").write_text(allowed)
    assert next(consume_durable(server)).data == b"waits"


def test_bridge_waits_for_topic_creation(start_server, kafka):
    topic = kafka.generate_topic_name()
    server = start_server(
        config=format_kafka_settings(
            kafka, make_sink_route(topic), make_source_route(topic), durables=[INBOUND_DURABLE]
        )
    )
    publish(server.pubsub, "out.a", b"early")
    assert topic in get_bridge(wait_for_bridge(server, "DOWN")).last_error
    kafka.create_topic(topic)
    assert next(consume_durable(server)).data == b"early"
    wait_for_bridge(server)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl(start_server, kafka, tmp_path, mechanism):
    topic = kafka.create_topic()
    (secret := tmp_path / "password").write_text("hush-wrong")
    bridge = {"kafka": kafka.secure_address, "tls_ca": str(kafka.authority.path)}
    bridge |= {"username": kafka.USER, "password_file": str(secret), "sasl_mechanism": mechanism}
    server = start_server(config=format_settings(bridge | {"routes": [make_sink_route(topic)]}))
    publish(server.pubsub, "out.a", b"x")
    assert "Authentication failed" in get_bridge(wait_for_bridge(server, "DOWN")).last_error
    if "or librdkafka 2.6.1" in get_bridge(server).last_error:
        # Older versions of librdkafka cannot use SCRAM with Kafka 4, so only the hint is checked.
        assert mechanism == "SCRAM-SHA-512"
        subprocess.run(["pkg-config", "--exists", "rdkafka < 2.6.1"], check=True)
        return
    secret.write_text(kafka.PASSWORD)
    wait_for_empty_backlog(server, topic)
    assert [record.value() for record in kafka.read_records(topic)] == [b"x"]
    assert "hush" not in server.log.text + str(get_bridge(server))


def test_broker_with_untrusted_certificate_is_rejected(start_server, kafka):
    bridge = {"kafka": kafka.secure_address, "tls": True, "routes": [make_sink_route("any")]}
    start_server(config=format_settings(bridge)).log.wait_for("is down.*certificate verify failed")


def test_replicas_share_partitions_and_forward_each_message_once(kafka, nats, start_server):
    topic = kafka.create_topic(partitions=2)
    route = {"topic": topic, "subject": "in.*", "group": topic}
    replicas = [
        start_server(
            *nats.flags, config=format_kafka_settings(kafka, route, durables=[INBOUND_DURABLE])
        )
        for _ in "ab"
    ]
    for number, server in enumerate(map(wait_for_bridge, replicas)):
        publish(server.pubsub, "in.local", *(b"local %d %d" % (number, n) for n in range(50)))
    wait_until(lambda: sum(get_bridge(server).out_count for server in replicas) == 100)
    remote = [{"key": "k", "value": b"%d" % n, "partition": n % 2} for n in range(100)]
    kafka.produce(topic, *remote)
    assert len(set(read_payloads(consume_durable(replicas[0]), 200))) == 200
    wait_for_empty_backlog(replicas[0], topic)
    wait_until(lambda: get_durable(replicas[0], "inbound").backlog_count == 0)
    assert len(kafka.read_records(topic, 2)) == 200


def test_weather_example_stores_and_replays_alerts(kafka, spawn):
    kafka.create_topic("weather-alerts")
    command = [sys.executable, ROOT / "client/examples/weather/run", f"--bin={BIN_DIR}"]
    command += ["--hub-port=0", "--receiver-port=0", f"--kafka={kafka.address}"]

    def run(pattern, *flags):
        example = spawn([*command, *flags])
        try:
            example.stdout.wait_for(pattern)
        finally:
            assert example.stop(signal.SIGINT) == 0, example.stderr.text

    run(r"(?s)Alert: [^\n]*Colombo.*Alert: [^\n]*Colombo", "--interval=0.1")
    assert {record.key() for record in kafka.read_records("weather-alerts")} == {b"Colombo"}
    # The producer makes one alert in this run, so the others are replayed.
    run(r"(?s)Alert: .*Alert: .*Alert: ", "--replay", "--interval=3600")


def test_confirmed_messages_survive_sigkill_of_gateway_and_kafka(start_bridge, kafka):
    topic = kafka.create_topic(partitions=2)
    # With one attempt and a short ack_wait, any attempt charged to the outage is a dead letter.
    strict = {"name": f"kafka-{topic}", "subjects": ["out.>"], "max_attempts": 1, "ack_wait": "5s"}
    server = start_bridge(
        make_sink_route(topic), make_source_route(topic), durables=[INBOUND_DURABLE, strict]
    )
    confirmed, stop = [], threading.Event()

    def publish_until_stopped(start):
        stub = server.pubsub
        for first in range(start, start + 100_000, 20):
            numbers = range(first, first + 20)
            batch = [pb.Message(subject="out.a", key=str(n % 200), data=b"%d" % n) for n in numbers]
            try:
                publish_messages(stub, *batch)
            except grpc.RpcError, ValueError:
                return
            confirmed.extend(numbers)
            if stop.wait(0.02):
                return

    def wait_for_inbound_messages():
        before = get_bridge(server).in_count
        wait_until(lambda: get_bridge(server).in_count > before + 200)

    with concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as cleanup:
        cleanup.callback(stop.set)
        pool.submit(publish_until_stopped, 0)
        wait_for_inbound_messages()
        server.restart(kill=True)
        pool.submit(publish_until_stopped, 100_000)
        wait_for_inbound_messages()
        kafka.process.kill()
        try:
            wait_for_bridge(server, "DOWN")
            assert server.get("/readyz")[0] == 200
        finally:
            stop.set()
            kafka.start()
    wait_for_empty_backlog(server, topic)
    assert get_durable(server, f"kafka-{topic}").dead_letter_count == 0

    records = kafka.read_records(topic, 2)
    received = list(itertools.islice(consume_durable(server), len(records)))
    # The source published each record once, and the first copies of a key are in order.
    assert len({message.id for message in received}) == len(records)
    numbers = list(dict.fromkeys(int(message.data) for message in received))
    assert set(confirmed) <= set(numbers)
    for key in range(200):
        with_key = [number for number in numbers if number % 200 == key]
        assert with_key == sorted(with_key)
