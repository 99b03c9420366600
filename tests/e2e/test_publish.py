"""Publish, PublishStream and Subscribe on live subjects, through plain stubs."""

import concurrent.futures

import pytest
from calls import Stream, Subscription, expect_rpc_error, publish, publish_messages
from programs import wait_until
from stubs import pb, pb_grpc


def make_numbered_payloads(count):
    return [b"%d" % number for number in range(count)]


def make_batch(subject, *bodies, **request_fields):
    messages = [pb.Message(subject=subject, data=body) for body in bodies]
    return pb.PublishStreamRequest(messages=messages, **request_fields)


def test_every_subscriber_receives_message_unchanged(server):
    subscribers = [Subscription(server.pubsub, "météo.東京") for _ in range(3)]
    message = pb.Message(
        subject="météo.東京",
        data=bytes(range(256)),
        headers={"Trace-Id": "a", "trace-id": "b", "Empty": "", "说明": "我已收到\r\n"},
        id="id-1",
        key="key-1",
        content_type="application/octet-stream",
        reply_to="météo.answers",
    )
    [result] = publish_messages(server.pubsub, message)
    assert result == pb.PublishResult(receiver_count=3)
    assert [next(subscriber) for subscriber in subscribers] == [message] * 3


def test_live_message_is_not_retained(server):
    assert publish(server.pubsub, "news", b"early")[0].receiver_count == 0
    subscriber = Subscription(server.pubsub, "news")
    publish(server.pubsub, "news", b"", b"end")
    assert subscriber.read_payloads_until(b"end") == [b""]


def test_message_published_after_subscribed_notice_is_delivered(server):
    publisher = pb_grpc.PubSubServiceStub(server.connect())
    for body in make_numbered_payloads(100):
        subscriber = Subscription(server.pubsub, f"round.{body.decode()}")
        assert publish(publisher, f"round.{body.decode()}", body)[0].receiver_count == 1
        assert next(subscriber).data == body
        subscriber.cancel()


def test_patterns_match_whole_tokens(server):
    subjects = ["time", "time.us", "time.us.east", "time.eu.east", "time.us.east.atlanta"]
    subjects += ["Time.us.east", "time.u*", "time.u>"]
    expected = {
        "time.*.east": ["time.us.east", "time.eu.east"],
        "time.us.>": ["time.us.east", "time.us.east.atlanta"],
        "time.*": ["time.us", "time.u*", "time.u>"],
        "time.u*": ["time.u*"],
        "time.u>": ["time.u>"],
        "*.us.east": ["time.us.east", "Time.us.east"],
        "*": ["time"],
        ">": subjects,
    }
    subscribers = {pattern: Subscription(server.pubsub, pattern, "end") for pattern in expected}
    publish_messages(
        server.pubsub, *(pb.Message(subject=subject) for subject in [*subjects, "end"])
    )
    received = {
        pattern: list(iter(lambda messages=messages: next(messages).subject, "end"))
        for pattern, messages in subscribers.items()
    }
    assert received == expected


def test_overlapping_patterns_deliver_one_copy(server):
    subscriber = Subscription(server.pubsub, "a.b", "a.b", "a.*", "*.b", ">")
    results = publish(server.pubsub, "a.b", b"once", b"end")
    assert [result.receiver_count for result in results] == [1, 1]
    assert subscriber.read_payloads_until(b"end") == [b"once"]


def test_each_queue_group_receives_one_copy_across_its_patterns(server):
    def join_group(pattern, group):
        return Subscription(server.pubsub, pattern, f"end.{pattern[-1]}x", queue_group=group)

    members = [
        join_group("jobs.a", "workers"),
        join_group("jobs.*", "workers"),
        join_group("jobs.>", "workers"),
    ]
    auditor = join_group("jobs.a", "audit")
    plain = Subscription(server.pubsub, "jobs.a")
    for body in make_numbered_payloads(90):
        assert publish(server.pubsub, "jobs.a", body)[0].receiver_count == 3
    for subject in ["end.ax", "end.*x", "end.>x"]:
        publish(server.pubsub, subject, b"end")

    payloads_by_member = [member.read_payloads_until(b"end") for member in members]
    assert sorted(
        (body for payloads in payloads_by_member for body in payloads), key=int
    ) == make_numbered_payloads(90)
    assert all(
        payloads and payloads == sorted(payloads, key=int) for payloads in payloads_by_member
    )
    assert auditor.read_payloads_until(b"end") == make_numbered_payloads(90)
    assert [message.data for message in plain.read_messages(90)] == make_numbered_payloads(90)


def test_cancelled_subscription_is_not_a_receiver(server):
    Subscription(server.pubsub, "news").cancel()
    wait_until(lambda: server.get_metric("subgate_subscriptions") == 0)
    assert publish(server.pubsub, "news", b"x")[0].receiver_count == 0
    assert server.get_metric("subgate_subscription_closes_total", reason="CLIENT_LEFT") == 1


def test_publisher_cannot_set_gateway_only_fields(server):
    subscriber = Subscription(server.pubsub, "news")
    forged = pb.Message(subject="news", data=b"x", ack_id="a", sequence=7, delivery_attempt=2)
    forged.expire_time.FromSeconds(1)
    forged.publish_time.FromSeconds(1)
    publish_messages(server.pubsub, forged)
    assert next(subscriber) == pb.Message(subject="news", data=b"x")


def test_duplicate_subject_and_id_is_delivered_once(server):
    subscriber = Subscription(server.pubsub, "orders.*")
    first = pb.Message(subject="orders.eu", id="1", data=b"first")
    other_subject = pb.Message(subject="orders.us", id="1", data=b"elsewhere")
    results = [
        *publish_messages(server.pubsub, first, first),
        *publish_messages(server.pubsub, other_subject, first),
    ]
    assert [result.duplicate for result in results] == [False, True, False, True]
    publish(server.pubsub, "orders.eu", b"end")
    assert subscriber.read_payloads_until(b"end") == [b"first", b"elsewhere"]


@pytest.mark.parametrize(
    ("require", "reason"),
    [(pb.REQUIREMENT_RECEIVER, "NO_RECEIVER"), (pb.REQUIREMENT_STORAGE, "NOT_STORED")],
)
def test_unmet_requirement_rejects_whole_batch(server, require, reason):
    subscriber = Subscription(server.pubsub, "heard")
    messages = [pb.Message(subject="heard", data=b"x"), pb.Message(subject="unheard")]
    with expect_rpc_error("FAILED_PRECONDITION", reason):
        publish_messages(server.pubsub, *messages, require=require)
    publish(server.pubsub, "heard", b"end", require=pb.REQUIREMENT_RECEIVER)
    assert subscriber.read_payloads_until(b"end") == []


def test_stream_reports_results_by_tag_and_survives_invalid_batch(server):
    subscriber = Subscription(server.pubsub, "news")
    stream = Stream(server.pubsub.PublishStream, "results")
    duplicate = pb.Message(subject="news", id="1", data=b"d")
    stream.send(make_batch("news", b"a", b"b", tag=7))
    stream.send(make_batch("news", b"untagged"))
    stream.send(make_batch("bad subject", b"x", tag=-8))
    stream.send(make_batch("unheard", b"x", require=pb.REQUIREMENT_RECEIVER))
    stream.send(pb.PublishStreamRequest(messages=[duplicate, duplicate], tag=9))
    stream.send(make_batch("news", b"end"))
    stream.close()

    good, bad, unrouted, repeated = stream
    assert good == pb.BatchResult(tag=7, message_count=2, receiver_count=2)
    assert (bad.tag, bad.error.code, bad.error.reason) == (-8, 3, "INVALID_SUBJECT")
    assert (unrouted.tag, unrouted.error.reason) == (0, "NO_RECEIVER")
    assert (repeated.tag, repeated.duplicate_indexes) == (9, [1])
    assert subscriber.read_payloads_until(b"end") == [b"a", b"b", b"untagged", b"d"]


def test_order_is_preserved_per_publisher(server):
    subscriber = Subscription(server.pubsub, "feed.*")
    bodies = make_numbered_payloads(2000)

    def publish_feed(subject):
        stub = pb_grpc.PubSubServiceStub(server.connect())
        batches = (
            make_batch(subject, *bodies[offset : offset + 10])
            for offset in range(0, len(bodies), 10)
        )
        return list(stub.PublishStream(batches))

    received = {f"feed.{name}": [] for name in "abcd"}
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(publish_feed, received)) == [[]] * 4
    for message in subscriber.read_messages(4 * len(bodies)):
        received[message.subject].append(message.data)
    assert all(actual == bodies for actual in received.values())


def test_responses_fit_receive_limit_of_default_stubs(server):
    subscriber = Subscription(server.pubsub, "bulk")
    sizes = [1000] * 3000 + [1_040_000] * 3 + [300_000] * 10
    for part in (sizes[:3000], sizes[3000:3003], sizes[3003:]):
        publish(server.pubsub, "bulk", *map(bytes, part))
    received = []
    while len(received) < len(sizes):
        response = next(subscriber.call)
        assert response.ByteSize() < 1 << 20 or len(response.messages) == 1
        received += [len(message.data) for message in response.messages]
    assert received == sizes


def test_idle_subscription_receives_heartbeats(start_server):
    server = start_server("--heartbeat=50ms")
    subscriber = Subscription(server.pubsub, "news")
    for _ in range(3):
        assert next(subscriber.call).notice.kind == pb.Notice.KIND_HEARTBEAT
    publish(server.pubsub, "news", b"x")
    assert next(subscriber).data == b"x"
