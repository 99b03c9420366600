"""Backpressure and eviction when subscribers are slower than their publishers."""

import concurrent.futures

import grpc
import pytest
from calls import (
    Stream,
    Subscription,
    create_small_window_stub,
    get_error_reason,
    publish,
    send_reply,
    start_request,
)
from programs import TIMEOUT, wait_until
from raw_call import RawCall
from stubs import pb

PAYLOAD_SIZE = 16 << 10


def make_payload(number):
    return (b"%d" % number).ljust(PAYLOAD_SIZE)


def start_publishing(server, subject, count):
    """Publishes `count` numbered messages in the background. Returns the stream of results."""
    stream = Stream(server.pubsub.PublishStream, "results")
    for number in range(count):
        message = pb.Message(subject=subject, data=make_payload(number))
        stream.send(pb.PublishStreamRequest(messages=[message], tag=number + 1))
    stream.close()
    return stream


def assert_all_accepted(stream, count):
    assert [result.message_count for result in stream] == [1] * count


def wait_for_backpressure(server):
    wait_until(lambda: server.get_metric("subgate_paused_publishes_total") > 0)


def read_numbers(subscriber):
    return [int(data) for data in subscriber.read_payloads_until(b"end")]


@pytest.fixture
def server(start_server):
    return start_server("--subscriber-buffer=256KiB")


def test_slow_subscriber_applies_backpressure_without_loss(server):
    slow = Subscription(create_small_window_stub(server), "feed")
    stream = start_publishing(server, "feed", 2000)
    wait_for_backpressure(server)
    for number in range(2000):
        assert int(next(slow).data) == number
        if number % 200 == 0:
            assert server.get_metric("subgate_buffered_bytes") < 4 << 20
            assert server.get_metric("subgate_received_messages_total") < number + 500
    assert_all_accepted(stream, 2000)
    assert server.get_metric("subgate_dropped_messages_total") == 0
    wait_until(lambda: server.get_metric("subgate_buffered_bytes") == 0)


def test_full_subscriber_delays_unary_publish_but_not_other_subjects_or_replies(server):
    slow = Subscription(create_small_window_stub(server), "feed")
    responder = Subscription(server.pubsub, "help")
    messages = [pb.Message(subject="feed", data=make_payload(number)) for number in range(200)]
    blocked_publish = server.pubsub.Publish.future(
        pb.PublishRequest(messages=messages), timeout=TIMEOUT
    )
    wait_for_backpressure(server)
    call = start_request(server.pubsub, "help")
    send_reply(server.pubsub, next(responder), b"reply")
    assert call.result().message.data == b"reply"
    assert not blocked_publish.done()
    assert slow.read_messages(200) == messages
    assert len(blocked_publish.result().results) == 200


def test_stalled_subscriber_is_evicted_without_loss_for_others(server):
    stalled = Subscription(create_small_window_stub(server), "feed")
    healthy = Subscription(server.pubsub, "feed")
    stream = start_publishing(server, "feed", 1000)
    assert [int(message.data) for message in healthy.read_messages(1000)] == list(range(1000))
    assert_all_accepted(stream, 1000)

    server.log.wait_for("warning.*read nothing for 5s")
    assert server.get_metric("subgate_subscription_closes_total", reason="SLOW_SUBSCRIBER") == 1
    assert server.get_metric("subgate_dropped_messages_total", reason="SLOW_SUBSCRIBER") > 0
    with pytest.raises(grpc.RpcError) as ended:
        stalled.read_messages(1000)
    # gRPC sends a status only after the stalled write. Otherwise the call is cancelled.
    assert (ended.value.code().name, get_error_reason(ended.value)) in [
        ("RESOURCE_EXHAUSTED", "SLOW_SUBSCRIBER"),
        ("CANCELLED", None),
    ]


def test_queue_group_skips_stalled_member(start_server):
    server = start_server()
    stalled = Subscription(create_small_window_stub(server), "jobs", queue_group="workers")
    fast = Subscription(server.pubsub, "jobs", "fast", queue_group="workers")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        numbers_future = pool.submit(read_numbers, fast)
        for number in range(1000):
            publish(server.pubsub, "jobs", make_payload(number))
        publish(server.pubsub, "fast", b"end")
        done = numbers_future.result()
    assert len(done) > 900
    assert done == sorted(set(done))
    assert server.get_metric("subgate_subscription_closes_total") == 0
    stalled.cancel()


def test_unsent_messages_of_cancelled_queue_member_are_reassigned(start_server):
    server = start_server()
    cancelled_member = Subscription(create_small_window_stub(server), "jobs", queue_group="workers")
    assert_all_accepted(start_publishing(server, "jobs", 1000), 1000)
    remaining_member = Subscription(server.pubsub, "jobs", queue_group="workers")
    cancelled_member.cancel()
    first = int(next(remaining_member).data)
    assert first < 200
    remaining_numbers = [
        int(message.data) for message in remaining_member.read_messages(999 - first)
    ]
    assert remaining_numbers == list(range(first + 1, 1000))


def test_drop_oldest_applies_no_backpressure_and_reports_each_gap(server):
    lossy = Subscription(create_small_window_stub(server), "feed", overflow=pb.OVERFLOW_DROP_OLDEST)
    assert_all_accepted(start_publishing(server, "feed", 1000), 1000)
    expected = dropped = 0
    while expected < 1000:
        response = next(lossy.call)
        dropped += response.notice.dropped_count
        expected += response.notice.dropped_count
        for message in response.messages:
            assert int(message.data) == expected
            expected += 1
    assert response.messages
    assert dropped > 800
    assert server.get_metric("subgate_dropped_messages_total") == dropped
    assert server.get_metric("subgate_paused_publishes_total") == 0


def test_memory_budget_evicts_subscriber_with_oldest_backlog(start_server):
    server = start_server("--memory-budget=8MiB")
    oldest = Subscription(create_small_window_stub(server), "first")
    newer = Subscription(create_small_window_stub(server), "second")
    assert_all_accepted(start_publishing(server, "first", 400), 400)
    assert_all_accepted(start_publishing(server, "second", 250), 250)
    wait_until(
        lambda: server.get_metric("subgate_subscription_closes_total", reason="MEMORY_BUDGET")
    )
    assert [int(message.data) for message in newer.read_messages(250)] == list(range(250))
    with pytest.raises(grpc.RpcError):
        oldest.read_messages(400)
    server.log.wait_for("warning.*oldest backlog")


def test_frozen_connections_that_hold_the_memory_budget_are_closed(start_server):
    server = start_server("--memory-budget=4MiB")
    healthy = Subscription(server.pubsub, "healthy")
    frozen = [RawCall(server.address, "Subscribe") for _ in range(8)]
    for number, call in enumerate(frozen):
        call.send_only_request(pb.SubscribeRequest(subjects=[f"frozen.{number}"]))
    # Each write stalls, and stays charged to the budget after its call is cancelled.
    stream = Stream(server.pubsub.PublishStream, "results")
    for subject in [*(f"frozen.{number}" for number in range(8)), "healthy"]:
        message = pb.Message(subject=subject, data=bytes(1_000_000))
        stream.send(pb.PublishStreamRequest(messages=[message], tag=1))
    stream.close()
    assert_all_accepted(stream, 9)
    assert len(healthy.read_messages(1)[0].data) == 1_000_000
    server.log.wait_for("warning.*connections whose writes were stuck")
    assert server.get_metric("subgate_closed_connections_total", reason="frozen") > 0
    for call in frozen:
        call.close()


def test_streams_that_hold_the_memory_budget_with_unread_replies_are_cancelled(start_server):
    server = start_server("--memory-budget=4MiB")
    healthy = Subscription(server.pubsub, "healthy")
    unread_streams = [
        Stream(create_small_window_stub(server).RequestStream, "replies") for _ in range(20)
    ]
    for stream in unread_streams:
        stream.send(pb.RequestStreamRequest(requests=[{"message": {"subject": "no"}}] * 10_000))
    server.log.wait_for("warning.*replies unread")
    assert_all_accepted(start_publishing(server, "healthy", 10), 10)
    assert len(healthy.read_messages(10)) == 10
