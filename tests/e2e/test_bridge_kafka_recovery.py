"""A Kafka source when topics, offsets and brokers disappear. These tests disrupt their cluster."""

import contextlib
import signal

import pytest
from bridging import (
    INBOUND_DURABLE,
    Kafka,
    consume_durable,
    format_kafka_settings,
    get_bridge,
    list_dead_letters,
    make_sink_route,
    make_source_route,
    read_payloads,
    wait_for_bridge,
)
from calls import publish
from programs import TIMEOUT, wait_until

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with contextlib.closing(Kafka(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker.start()


@pytest.fixture
def start_bridge(start_server, kafka):
    """start_bridge(*routes, flags=()) returns a gateway with INBOUND_DURABLE and a bridge up."""

    def start(*routes, flags=()):
        config = format_kafka_settings(kafka, *routes, durables=[INBOUND_DURABLE])
        return wait_for_bridge(start_server(*flags, config=config))

    return start


def wait_for_commit(kafka, topic, offset):
    wait_until(lambda: kafka.get_committed_offset(topic, topic) == offset)


def read_until_end_marker(kafka, topic, messages):
    """Produces a marker record, and returns the payloads that `messages` yields before it."""
    kafka.produce(topic, b"end")
    return list(iter(lambda: next(messages).data, b"end"))


@contextlib.contextmanager
def suspend_process(server):
    """`server` is a gateway or a Kafka."""
    server.process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.popen.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def stop_server(server):
    server.stop()
    yield
    server.start()


@pytest.mark.parametrize("interrupt", [stop_server, suspend_process])
def test_source_reads_all_records_of_recreated_topic(start_bridge, kafka, interrupt):
    topic = kafka.create_topic()
    server = start_bridge(make_source_route(topic))
    # Equal payloads at equal offsets are still different records.
    payloads = [b"%d" % number for number in range(8)]
    kafka.produce(topic, *payloads[:5])
    wait_for_commit(kafka, topic, 5)
    with interrupt(server):
        kafka.delete_topic(topic)
        kafka.produce(kafka.create_topic(topic), *payloads)
    assert sorted(read_payloads(consume_durable(server), 13)) == sorted(payloads[:5] + payloads)
    wait_for_commit(kafka, topic, 8)


def test_bridge_survives_topic_deletion_and_shuts_down(start_bridge, kafka):
    topic = kafka.create_topic(partitions=3)
    routes = make_source_route(topic), make_sink_route(topic)
    server = start_bridge(*routes, flags=["--drain-time=2s"])
    messages = consume_durable(server)
    publish(server.pubsub, "out.a", b"before")
    assert next(messages).data == b"before"
    kafka.delete_topic(topic)
    assert topic in get_bridge(wait_for_bridge(server, "DOWN")).last_error
    kafka.create_topic(topic)
    kafka.produce(topic, b"after")
    assert next(messages).data == b"after"
    wait_for_bridge(server)
    kafka.delete_topic(topic)
    server.stop()


def test_unresponsive_broker_does_not_delay_shutdown(start_bridge, kafka):
    topic = kafka.create_topic()
    routes = make_source_route(topic), make_sink_route(topic)
    server = start_bridge(*routes, flags=["--drain-time=1s"])
    with suspend_process(kafka):
        publish(server.pubsub, "out.a", b"unconfirmed")
        server.stop()
    # The consumer cannot leave its group, so the gateway exits only by abandoning it.
    assert f'stopped waiting for its client of "{topic}" to close' in server.log.text


def test_failed_commit_is_logged_and_does_not_delay_shutdown(start_bridge, kafka):
    server = start_bridge(make_source_route(kafka.create_topic()), flags=["--drain-time=1s"])
    with suspend_process(kafka):
        server.log.wait_for("warning.*cannot commit")
        # By now the consumer may have lost its connection, and then closes without waiting.
        server.stop()


def test_route_added_to_group_in_use_starts_at_latest_and_skips_nothing(start_bridge, kafka):
    first_topic, added_topic = kafka.create_topic(), kafka.create_topic()
    kafka.produce(added_topic, b"history")
    start_bridge(make_source_route(first_topic))
    server = start_bridge(make_source_route(added_topic, group=first_topic))
    server.kill()
    kafka.produce(added_topic, b"while stopped")
    messages = consume_durable(server.start())
    assert read_until_end_marker(kafka, added_topic, messages) == [b"while stopped"]


def test_blocked_source_rebalances_and_stops_with_prefetched_records(
    start_server, start_bridge, kafka
):
    blocked_topic, other_topic = kafka.create_topic(), kafka.create_topic()
    durables = [INBOUND_DURABLE | {"max_backlog": "1KiB"}]
    config = format_kafka_settings(kafka, make_source_route(blocked_topic), durables=durables)
    blocked = wait_for_bridge(start_server(config=config))
    # This fills the source's queue, so that it stops polling for records.
    kafka.produce(blocked_topic, *[bytes(500_000)] * 16)
    wait_for_bridge(blocked, "DOWN")
    server = start_bridge(make_source_route(other_topic, group=blocked_topic))
    assert read_until_end_marker(kafka, other_topic, consume_durable(server)) == []
    blocked.stop()


def test_source_resumes_at_its_position_after_offsets_expired(start_bridge, kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, b"history")
    server = start_bridge(make_source_route(topic))
    kafka.produce(topic, b"consumed")
    wait_for_commit(kafka, topic, 2)
    with stop_server(server):
        kafka.delete_group(topic)
        kafka.produce(topic, {"value": b"backdated", "timestamp": 1}, b"while stopped")
    actual = read_until_end_marker(kafka, topic, consume_durable(server))
    assert actual == [b"consumed", b"backdated", b"while stopped"]
    assert server.get_metric("subgate_duplicate_messages_total") == 0


@pytest.mark.parametrize("backend", ["embedded", "nats"])
def test_unpublishable_records_become_dead_letters(start_bridge, kafka, start_nats, backend):
    topic = kafka.create_topic(max_message_bytes=10**7)
    flags = start_nats().flags if backend == "nats" else []
    server = start_bridge(make_source_route(topic, "in.*"), flags=flags)
    oversized, valid = {"key": "a", "value": bytes(2 << 20)}, {"key": "a", "value": b"valid"}
    kafka.produce(topic, b"no subject", oversized, valid)
    wait_for_commit(kafka, topic, 3)
    server.restart(kill=backend == "embedded")
    wait_until(lambda: len(list_dead_letters(server, "kafka:dead-letters")) == 2)
    dead_letters = list_dead_letters(server, "kafka:dead-letters")
    for offset, cause in enumerate(["Subgate-Subject header", "--max-message-size"]):
        assert dead_letters[offset].message.id.startswith(f"kafka/{topic}/0/{offset}/")
        assert f"kafka/{topic}/0/{offset}/" in dead_letters[offset].reason
        assert cause in dead_letters[offset].reason
    assert next(consume_durable(server)).data == b"valid"


def test_source_commits_past_control_and_aborted_records(start_bridge, kafka):
    topic = kafka.create_topic()
    server = start_bridge(make_source_route(topic))
    producer = kafka.create_producer({"transactional.id": topic})
    producer.init_transactions(TIMEOUT)
    for payload, finish in [
        (b"committed", producer.commit_transaction),
        (b"aborted", producer.abort_transaction),
    ]:
        producer.begin_transaction()
        producer.produce(topic, payload)
        producer.flush(TIMEOUT)
        finish(TIMEOUT)
    # Each transaction has one record and one control record.
    wait_for_commit(kafka, topic, 4)
    assert read_until_end_marker(kafka, topic, consume_durable(server)) == [b"committed"]


def test_failed_commit_is_logged_and_retried(start_bridge, kafka):
    topic = kafka.create_topic()
    server = start_bridge(make_source_route(topic))
    kafka.set_topic_config("__consumer_offsets", "max.message.bytes", 1)
    try:
        wait_until(lambda: kafka.produce(topic, b"x") or "cannot commit" in server.log.text)
        server.log.wait_for("(?i)warn.*cannot commit")
        assert "cannot commit" in get_bridge(wait_for_bridge(server, "DOWN")).last_error
    finally:
        kafka.set_topic_config("__consumer_offsets", "max.message.bytes", 10**6)
    wait_for_commit(kafka, topic, len(kafka.read_records(topic)))
    wait_for_bridge(server)


def test_source_is_down_while_partition_leader_is_unreachable(start_bridge, kafka, tmp_path):
    # The first offset request creates the group coordinator, which must be on broker 1.
    kafka.get_committed_offset("any", kafka.create_topic())
    second_broker = kafka.start_second_broker(tmp_path)
    topic = kafka.create_topic(broker_id=2)
    server = start_bridge(make_source_route(topic))
    second_broker.kill()
    error = get_bridge(wait_for_bridge(server, "DOWN")).last_error
    assert f'the leader of partition 0 of "{topic}" is unreachable' in error
