"""Durable subscriptions on the real server, through plain stubs, on each backend."""

import collections
import concurrent.futures
import contextlib
import time

import grpc
import pytest
from calls import Subscription, expect_rpc_error, publish, publish_messages
from durables import (
    ack_messages,
    attach_consumer,
    change_ack,
    create_durable,
    get_durable,
    get_payloads,
    make_duration,
)
from programs import TIMEOUT, wait_until
from stubs import admin_pb, pb

# On NATS, `server` forwards to another gateway, the store leader. In a test that restarts `server`,
# it is the leader itself, so the durables must be recovered from JetStream.
NATS_FOLLOWER, NATS_LEADER = [
    pytest.param(f"nats-{role}", marks=pytest.mark.external) for role in ["follower", "leader"]
]
restarts_server = pytest.mark.parametrize("gateways", ["embedded", NATS_LEADER], indirect=True)


@pytest.fixture(params=["embedded", NATS_FOLLOWER])
def gateways(request, start_nats, start_server):
    flags = [] if request.param == "embedded" else start_nats().flags
    return [start_server(*flags) for _ in range(2 if request.param == "nats-follower" else 1)]


@pytest.fixture
def server(gateways):
    return gateways[-1]


@pytest.fixture
def store_leader(gateways):
    """The gateway that exports the durables' metrics."""
    return gateways[0]


@restarts_server
def test_named_subscription_stores_messages_without_a_consumer(server):
    first = Subscription(server.pubsub, "orders.>", durable="billing")
    assert first.confirmation.ack_wait == make_duration(30)
    first.cancel()
    wait_until(lambda: get_durable(server, "billing").consumer_count == 0)
    sent = pb.Message(subject="orders.eu", data=b"1", headers={"K": "v"}, id="i", key="k")
    [result] = publish_messages(server.pubsub, sent, require=pb.REQUIREMENT_STORAGE)
    assert (result.stored, result.receiver_count) == (True, 0 if server.flags else 1)

    server.restart()
    received = next(attach_consumer(server, "billing"))
    assert (received.delivery_attempt, received.sequence) == (1, 1)
    assert abs(received.publish_time.ToSeconds() - time.time()) < 10 * TIMEOUT
    ack_messages(server, received, received)
    assert get_durable(server, "billing").backlog_count == 0
    for field in ["ack_id", "sequence", "delivery_attempt", "publish_time"]:
        received.ClearField(field)
    assert received == sent


def test_four_slow_consumers_share_a_backlog_evenly(server, store_leader):
    create_durable(server, "jobs", "jobs")
    publish(server.pubsub, "jobs", *[b"%d" % i for i in range(10_000)])

    def run_consumer(subscription):
        done = []
        for _ in range(4):
            done.append(next(subscription))
            time.sleep(1)  # The processing time.
            ack_messages(server, done[-1])
        return done

    consumers = [Subscription(server.pubsub, durable="jobs") for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        done = [message for messages in pool.map(run_consumer, consumers) for message in messages]
    # Each consumer has only one message in flight, so they processed the start of the backlog.
    assert len(set(get_payloads(done))) == 16
    assert max(int(body) for body in get_payloads(done)) < 40
    assert get_durable(server, "jobs").in_flight_count <= 4
    assert store_leader.get_metric("subgate_durable_redeliveries_total", durable="jobs") == 0


def test_keys_stay_in_order_across_consumers_and_retries(server):
    create_durable(server, "d", "a", min_backoff=make_duration(0.001))
    sent = [pb.Message(subject="a", key=str(i % 5), data=b"%d" % i) for i in range(100)]
    publish_messages(server.pubsub, *sent)
    handled = collections.defaultdict(list)

    def run_consumer(subscription):
        with contextlib.suppress(grpc.RpcError):
            for message in subscription:
                if int(message.data) % 7 == 0 and message.delivery_attempt < 3:
                    change_ack(server, message, "NACK")
                else:
                    handled[message.key].append(int(message.data))
                    ack_messages(server, message)

    consumers = [Subscription(server.pubsub, durable="d") for _ in range(3)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for consumer in consumers:
            pool.submit(run_consumer, consumer)
        try:
            wait_until(lambda: get_durable(server, "d").backlog_count == 0)
        finally:
            for consumer in consumers:
                consumer.cancel()
    assert handled == {str(key): list(range(key, 100, 5)) for key in range(5)}


@restarts_server
def test_timed_out_message_is_redelivered_and_accepts_a_late_ack(server):
    create_durable(
        server,
        "d",
        "a",
        ack_wait=make_duration(0.05),
        min_backoff=make_duration(0),
        max_attempts=10_000,
    )
    publish(server.pubsub, "a", b"x")
    first, second = attach_consumer(server, "d").read_messages(2)
    assert (first.delivery_attempt, second.delivery_attempt) == (1, 2)
    assert change_ack(server, first, "NACK") == ["STALE_ACK_ID"]
    server.restart(kill=True)
    ack_messages(server, first)
    assert get_durable(server, "d").backlog_count == 0


@pytest.mark.parametrize("kill", [False, True])
@restarts_server
def test_duplicates_are_detected_after_a_restart(server, kill):
    create_durable(server, "d", "a")
    original = pb.Message(subject="a", id="1", data=b"once")
    assert not publish_messages(server.pubsub, original)[0].duplicate
    server.restart(kill=kill)
    repeated, other = publish_messages(
        server.pubsub, original, pb.Message(subject="a", id="2", data=b"other")
    )
    assert (repeated.duplicate, repeated.stored, other.duplicate) == (True, True, False)
    assert attach_consumer(server, "d").read_payloads_until(b"other") == [b"once"]


def test_full_backlog_rejects_a_publish_without_recording_its_id(server):
    create_durable(server, "d", "a", max_backlog_bytes=100)
    publish(server.pubsub, "a", b"x" * 90)
    message = pb.Message(subject="a", id="1", data=b"refused at first")
    with expect_rpc_error("RESOURCE_EXHAUSTED", "BACKLOG_FULL", "subgate durable seek d --end"):
        publish_messages(server.pubsub, message)
    server.admin.SeekDurable(admin_pb.SeekDurableRequest(name="d", end=True))
    [result] = publish_messages(server.pubsub, message)
    assert (result.stored, result.duplicate) == (True, False)


def test_wait_for_returns_each_outcome(server):
    billing, audit = attach_consumer(server, "billing", "a"), attach_consumer(server, "audit", "a")

    def start_publish(**wait_for):
        request = pb.PublishRequest(messages=[pb.Message(subject="a")], wait_for=wait_for)
        return server.pubsub.Publish.future(request, timeout=TIMEOUT)

    def get_outcomes(call):
        [result] = call.result().results
        assert all(entry.elapsed.ToNanoseconds() > 0 for entry in result.confirmations)
        name = pb.Confirmation.Outcome.Name
        return [
            (entry.durable, name(entry.outcome), entry.reason) for entry in result.confirmations
        ]

    call = start_publish(timeout=make_duration(TIMEOUT))
    ack_messages(server, next(billing))
    assert not call.done()
    change_ack(server, next(audit), "REJECT", reason="no")
    assert get_outcomes(call) == [
        ("audit", "OUTCOME_DEAD_LETTERED", "no"),
        ("billing", "OUTCOME_ACKNOWLEDGED", ""),
    ]
    call = start_publish(durables=["billing"], timeout=make_duration(0.05))
    assert get_outcomes(call) == [("billing", "OUTCOME_TIMED_OUT", "")]
    with expect_rpc_error("NOT_FOUND", "DURABLE_NOT_FOUND", "typo"):
        start_publish(durables=["typo"]).result()


@restarts_server
def test_dead_letters_are_announced_listed_requeued_and_purged(server):
    events = Subscription(server.pubsub, "$SUBGATE.dead_letter.*")
    consumer = attach_consumer(server, "eu.billing", "a")
    large = [bytes([i]) * 700_000 for i in range(3)]
    publish(server.pubsub, "a", *large)
    for message in consumer.read_messages(3):
        change_ack(server, message, "REJECT", reason="bad")
    event = next(events)
    assert (event.subject, event.data) == ("$SUBGATE.dead_letter.eu_billing", b"bad")
    assert event.headers["Subgate-Durable"] == "eu.billing"

    server.restart()
    dead_letters, request = [], admin_pb.ListDeadLettersRequest(durable="eu.billing")
    for _ in large:  # Large messages make short pages.
        page = server.admin.ListDeadLetters(request)
        dead_letters += page.dead_letters
        request.page_token = page.next_page_token
    assert request.page_token == ""
    assert [(entry.message.data, entry.reason) for entry in dead_letters] == [
        (data, "bad") for data in large
    ]

    selection = {"durable": "eu.billing", "sequences": [dead_letters[1].message.sequence]}
    assert (
        server.admin.RequeueDeadLetters(admin_pb.RequeueDeadLettersRequest(**selection)).count == 1
    )
    repeated = next(attach_consumer(server, "eu.billing"))
    assert (repeated.data, repeated.delivery_attempt) == (large[1], 1)
    purge = admin_pb.PurgeDeadLettersRequest(durable="eu.billing")
    assert server.admin.PurgeDeadLetters(purge).count == 2


def test_seek_replays_to_an_attached_consumer(server):
    create_durable(server, "d", "a", retention=make_duration(3600))
    consumer = attach_consumer(server, "d")
    for body in [b"1", b"2", b"3"]:
        publish(server.pubsub, "a", body)
    first = consumer.read_messages(3)
    ack_messages(server, *first)
    server.admin.SeekDurable(admin_pb.SeekDurableRequest(name="d", time=first[1].publish_time))
    assert get_payloads(consumer.read_messages(2)) == [b"2", b"3"]
    server.admin.SeekDurable(admin_pb.SeekDurableRequest(name="d", start=True))
    assert get_payloads(consumer.read_messages(3)) == [b"1", b"2", b"3"]


def test_only_a_broken_stream_with_one_message_charges_an_attempt(server):
    consumer = attach_consumer(server, "d", "a")
    publish(server.pubsub, "a", b"1", b"2")
    consumer.read_messages(2)
    consumer.cancel()
    wait_until(lambda: get_durable(server, "d").consumer_count == 0)
    consumer = attach_consumer(server, "d")
    first = next(consumer)
    assert (first.data, first.delivery_attempt) == (b"1", 1)
    assert get_durable(server, "d").in_flight_count == 1
    consumer.cancel()
    wait_until(lambda: get_durable(server, "d").consumer_count == 0)
    consumer = attach_consumer(server, "d")
    assert next(consumer).delivery_attempt == 2

    server.process.popen.terminate()
    assert next(consumer.call).notice.kind == pb.Notice.KIND_DRAINING
    consumer.cancel()
    server.wait_for_exit()
    server.start()
    consumer = attach_consumer(server, "d")
    for expected in [(b"1", 2), (b"2", 1)]:
        message = next(consumer)
        assert (message.data, message.delivery_attempt) == expected
        ack_messages(server, message)


def test_create_update_and_delete(server, store_leader):
    created = create_durable(server, "d", "a", max_attempts=3)
    assert created.config == admin_pb.DurableConfig(
        name="d",
        subjects=["a"],
        ack_wait=make_duration(30),
        max_attempts=3,
        min_backoff=make_duration(1),
        max_backoff=make_duration(300),
        max_backlog_bytes=4 << 30,
        when_full=admin_pb.WHEN_FULL_REFUSE,
        retention=make_duration(0),
        ordered=False,
        owner="",
    )
    assert create_durable(server, "d", "a", max_attempts=3) == created
    with expect_rpc_error("FAILED_PRECONDITION", "DURABLE_CONFLICT", "other settings"):
        create_durable(server, "d", "a")

    publish(server.pubsub, "a", b"1", b"2")
    change = admin_pb.DurableConfig(name="d", ordered=True, when_full="WHEN_FULL_DROP_OLDEST")
    updated = server.admin.UpdateDurable(admin_pb.UpdateDurableRequest(config=change)).durable
    created.config.MergeFrom(change)
    assert (updated.config, updated.backlog_count) == (created.config, 2)

    consumer = attach_consumer(server, "d")
    next(consumer)
    described = get_durable(server, "d")
    assert (described.in_flight_count, described.consumer_count) == (1, 1)
    assert described.oldest_age.ToNanoseconds() > 0
    assert (
        store_leader.get_metric("subgate_durable_backlog_bytes", durable="d")
        == described.backlog_bytes
        > 0
    )

    server.admin.DeleteDurable(admin_pb.DeleteDurableRequest(name="d"))
    with expect_rpc_error("NOT_FOUND", "DURABLE_NOT_FOUND", "deleted"):
        next(consumer)
    with expect_rpc_error("NOT_FOUND", "DURABLE_NOT_FOUND"):
        get_durable(server, "d")


def test_durables_are_listed_in_pages(server):
    for name in "dcba":
        create_durable(server, name, "a")
    pages, request = [], admin_pb.ListDurablesRequest(page_size=2)
    while not pages or request.page_token:
        page = server.admin.ListDurables(request)
        pages.append([durable.config.name for durable in page.durables])
        request.page_token = page.next_page_token
    assert pages == [["a", "b"], ["c", "d"]]


def test_invalid_admin_requests_name_the_invalid_field(server):
    create_durable(server, "d", "a")
    admin = server.admin
    for substring, call in {
        "subject": lambda: create_durable(server, "e"),
        "when_full": lambda: create_durable(server, "e", "a", when_full=9),
        "ack_wait": lambda: create_durable(server, "e", "a", ack_wait=make_duration(-1)),
        "target": lambda: admin.SeekDurable(admin_pb.SeekDurableRequest(name="d", end=False)),
        "page_size": lambda: admin.ListDurables(admin_pb.ListDurablesRequest(page_size=-1)),
        "token": lambda: admin.ListDeadLetters(
            admin_pb.ListDeadLettersRequest(durable="d", page_token="x")
        ),
    }.items():
        with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", substring):
            call()
