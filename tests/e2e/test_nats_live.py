"""Live messages, queue groups, requests and permissions, across gateways."""

import collections
import concurrent.futures

import pytest
from calls import (
    Stream,
    Subscription,
    create_small_window_stub,
    expect_rpc_error,
    publish,
    publish_messages,
    send_reply,
    start_request,
)
from gateways import wait_for_peers
from identities import create_identity_stubs, make_identity_settings
from programs import wait_until
from stubs import pb

pytestmark = pytest.mark.external


@pytest.fixture
def gateway_pair(nats, start_server):
    """Two gateways on one NATS server, that have received each other's heartbeat."""
    return wait_for_peers(start_server(*nats.flags), start_server(*nats.flags))


def test_overlapping_patterns_deliver_once_in_order_and_share_nats_subscriptions(gateway_pair):
    local, remote = gateway_pair
    overlapping = Subscription(remote.pubsub, "a.*", "*.b", "a.>")
    others = [Subscription(remote.pubsub, "a.*") for _ in range(5)]
    assert remote.get_metric("subgate_nats_subscriptions") == 3
    subjects = ["a.b", "x.b", "a.x.y", "x.y"] * 50
    messages = [pb.Message(subject=subject, data=b"%d" % i) for i, subject in enumerate(subjects)]
    results = publish_messages(local.pubsub, *messages, pb.Message(subject="a.x", data=b"end"))
    assert not any(result.HasField("receiver_count") for result in results)
    assert overlapping.read_payloads_until(b"end") == [
        message.data for message in messages if message.subject != "x.y"
    ]
    for other in others:
        assert other.read_payloads_until(b"end") == [
            message.data for message in messages if message.subject == "a.b"
        ]
    wait_until(lambda: remote.get_metric("subgate_nats_received_messages_total") == 50 * 5 + 2)

    overlapping.cancel()
    wait_until(lambda: remote.get_metric("subgate_nats_subscriptions") == 1)
    publish(local.pubsub, "a.b", b"still")
    assert next(others[0]).data == b"still"


def test_publisher_order_is_preserved_across_stored_and_unstored_batches(gateway_pair):
    local, remote = gateway_pair
    Subscription(remote.pubsub, "kept", durable="kept").cancel()
    subscriber = Subscription(remote.pubsub, "*")
    stream = Stream(local.pubsub.PublishStream, "results")
    for i in range(200):
        message = pb.Message(subject="kept" if i % 3 == 0 else "live", data=b"%d" % i)
        stream.send(pb.PublishStreamRequest(messages=[message], tag=i + 1))
    assert [int(message.data) for message in subscriber.read_messages(200)] == list(range(200))
    assert sum(next(stream).stored_count for _ in range(200)) == 67


def collect_messages(members, count):
    """Returns the messages of each member, once they have received `count` in total."""
    received = [[] for _ in members]
    with concurrent.futures.ThreadPoolExecutor(len(members)) as pool:
        for member, member_messages in zip(members, received, strict=True):
            pool.submit(
                lambda member=member, member_messages=member_messages: [
                    member_messages.append(message) for message in member
                ]
            )
        try:
            wait_until(lambda: sum(map(len, received)) >= count)
        finally:
            for member in members:
                member.cancel()
    return received


def test_queue_group_delivers_once_and_balances_by_member(gateway_pair):
    local, remote = gateway_pair
    members = [
        Subscription(gateway.pubsub, "jobs", queue_group="g")
        for gateway in (local, remote, remote, remote)
    ]
    publish(local.pubsub, "jobs", *(b"%d" % i for i in range(4000)))
    received = collect_messages(members, 4000)
    assert sorted(
        int(message.data) for member_messages in received for message in member_messages
    ) == list(range(4000))
    # Balancing by gateway would give the first member 2,000. The standard deviation is 27.
    assert 800 < len(received[0]) < 1200


def test_undelivered_messages_of_a_cancelled_member_are_forwarded(gateway_pair):
    local, remote = gateway_pair
    stalled_member = Subscription(create_small_window_stub(local), "jobs", queue_group="g")
    for start in range(0, 1000, 100):
        publish(remote.pubsub, "jobs", *(b"%10000d" % i for i in range(start, start + 100)))
    wait_until(lambda: local.get_metric("subgate_nats_received_messages_total") == 1000)
    remaining_member = Subscription(remote.pubsub, "jobs", queue_group="g")
    stalled_member.cancel()
    numbers = [int(payload) for payload in remaining_member.read_payloads_until(b"%10000d" % 999)]
    assert numbers == list(range(numbers[0], 999))
    wait_until(
        lambda: local.get_metric("subgate_nats_handed_over_messages_total") == len(numbers) + 1
    )
    assert local.get_metric("subgate_sent_messages_total") == numbers[0]


def test_reply_can_be_published_on_any_gateway(gateway_pair):
    local, remote = gateway_pair
    with expect_rpc_error("NOT_FOUND", "NO_RESPONDERS"):
        start_request(local.pubsub, "time").result()
    responder = Subscription(remote.pubsub, "time")
    for replier in local, remote:
        future = start_request(local.pubsub, "time", b"?", headers={"Zone": "UTC"})
        request = next(responder)
        assert (request.data, dict(request.headers)) == (b"?", {"Zone": "UTC"})
        assert request.HasField("expire_time")
        send_reply(replier.pubsub, request, b"noon")
        assert future.result().message.data == b"noon"

    future = start_request(local.pubsub, "time")
    send_reply(remote.pubsub, next(responder), error=pb.ResponderError(code=5, message="no clock"))
    with expect_rpc_error("NOT_FOUND", "RESPONDER_ERROR", "no clock"):
        future.result()
    assert local.get_metric("subgate_requests_total", outcome="no_responders") == 1


def test_required_receiver_can_be_on_another_gateway(gateway_pair):
    local, remote = gateway_pair
    required = {"require": pb.REQUIREMENT_RECEIVER}
    subscriber = Subscription(remote.pubsub, "a.*")
    with expect_rpc_error("FAILED_PRECONDITION", "NO_RECEIVER", "message 1"):
        publish_messages(
            local.pubsub, pb.Message(subject="a.1"), pb.Message(subject="b"), **required
        )
    publish(local.pubsub, "a.1", b"first", **required)
    assert next(subscriber).data == b"first"


def test_message_over_max_payload_is_rejected_without_disconnecting(start_nats, start_server):
    gateway = start_server(*start_nats(config="max_payload: 256KB").flags)
    subscriber = Subscription(gateway.pubsub, "a")
    max_size_payload = b"x" * (256 << 10)
    with expect_rpc_error("RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE", "message 1", "max_payload"):
        publish(gateway.pubsub, "a", b"small", max_size_payload + b"x")
    with expect_rpc_error("RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE", "headers included"):
        publish_messages(
            gateway.pubsub, pb.Message(subject="a", data=max_size_payload[10:], headers={"a": "b"})
        )
    with expect_rpc_error("RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE"):
        start_request(gateway.pubsub, "a", max_size_payload).result()
    longest_subject = "b" * 1024
    publish_messages(gateway.pubsub, pb.Message(subject=longest_subject, reply_to=longest_subject))
    publish(gateway.pubsub, "a", max_size_payload)
    assert next(subscriber).data == max_size_payload
    assert gateway.get_metric("subgate_nats_disconnects_total") == 0


@pytest.fixture
def authenticated_pair(nats, start_server, tmp_path):
    config = make_identity_settings(
        tmp_path,
        root={"publish": [">"], "subscribe": [">"]},
        limited={"publish": ["open"], "subscribe": [">"], "subscribe_deny": ["jobs.secret"]},
    )
    return wait_for_peers(*(start_server(*nats.flags, config=config) for _ in range(2)))


def test_member_without_permission_neither_receives_nor_drops_messages(authenticated_pair):
    local, remote = authenticated_pair
    members = [
        Subscription(create_identity_stubs(local, "limited"), "jobs.*", queue_group="g")
        for _ in range(9)
    ]
    members.append(Subscription(create_identity_stubs(remote, "root"), "jobs.*", queue_group="g"))
    subjects = ["jobs.secret", "jobs.open"] * 200
    publish_messages(
        create_identity_stubs(local, "root"), *(pb.Message(subject=subject) for subject in subjects)
    )
    *limited, allowed = (
        collections.Counter(message.subject for message in member_messages)
        for member_messages in collect_messages(members, 400)
    )
    assert allowed["jobs.secret"] == 200
    assert not any(member_messages["jobs.secret"] for member_messages in limited)


def test_wildcard_excludes_denied_subjects_replies_and_internal_traffic(authenticated_pair):
    local, remote = authenticated_pair
    root = create_identity_stubs(local, "root")
    wildcard_subscriber = Subscription(create_identity_stubs(remote, "limited"), ">", "*.*.*")
    responder = Subscription(create_identity_stubs(remote, "root"), "jobs.secret")
    with expect_rpc_error("FAILED_PRECONDITION", "NO_RECEIVER"):
        publish(root, "_INBOX.a.b", b"", require=pb.REQUIREMENT_RECEIVER)
    requests = Stream(root.RequestStream, "replies")
    request = pb.TaggedRequest(message=pb.Message(subject="jobs.secret"), timeout={"seconds": 60})
    requests.send(pb.RequestStreamRequest(requests=[request]))
    send_reply(create_identity_stubs(remote, "root"), next(responder), b"private")
    assert next(requests).message.data == b"private"
    publish_messages(root, pb.Message(subject="jobs.secret", id="stored"))
    publish(root, "open", b"end")
    assert wildcard_subscriber.read_payloads_until(b"end") == []
    assert remote.get_metric("subgate_nats_dropped_messages_total") == 0


def test_header_cannot_make_nats_publish_to_another_subject(authenticated_pair):
    local, remote = authenticated_pair
    subscriber = Subscription(create_identity_stubs(remote, "root"), "*")
    headers = {"Nats-Trace-Dest": "closed", "Nats-Trace-Only": "true"}
    for body in b"first", b"end":
        publish_messages(
            create_identity_stubs(local, "limited"),
            pb.Message(subject="open", data=body, headers=headers),
        )
    assert [
        (message.subject, dict(message.headers)) for message in subscriber.read_messages(2)
    ] == [("open", headers)] * 2
