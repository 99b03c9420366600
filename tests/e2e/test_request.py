"""Request and RequestStream, through plain stubs."""

import time

import grpc
import pytest
from calls import (
    Stream,
    Subscription,
    expect_rpc_error,
    publish,
    publish_messages,
    send_reply,
    start_request,
)
from programs import TIMEOUT, wait_until
from stubs import pb


def make_tagged_request(tag, subject, body=b"", seconds=TIMEOUT, **fields):
    request = pb.TaggedRequest(tag=tag, message=pb.Message(subject=subject, data=body), **fields)
    request.timeout.FromMilliseconds(round(seconds * 1000))
    return request


@pytest.fixture
def stream(server):
    return Stream(server.pubsub.RequestStream, "replies")


def test_request_receives_reply(server):
    responder = Subscription(server.pubsub, "help.*")
    call = start_request(
        server.pubsub, "help.me", b"ping", headers={"Lang": "zh"}, reply_to="replaced"
    )
    request = next(responder)
    assert (request.subject, request.data, request.headers) == ("help.me", b"ping", {"Lang": "zh"})
    assert request.reply_to.startswith("_INBOX.")
    assert send_reply(server.pubsub, request, "我已收到".encode(), headers={"By": "me"})
    reply = call.result().message
    assert (reply.data.decode(), reply.headers) == ("我已收到", {"By": "me"})
    assert server.get_metric("subgate_requests_total", outcome="answered") == 1
    assert server.get_metric("subgate_request_duration_seconds_count") == 1


@pytest.mark.parametrize(("deadline", "timeout"), [(None, 5), (40, 40)])
def test_request_carries_expire_time(server, deadline, timeout):
    responder = Subscription(server.pubsub, "help")
    before = time.time()
    call = start_request(server.pubsub, "help", timeout=deadline)
    sent = next(responder).expire_time.ToMilliseconds() / 1000 - timeout
    assert before - 1 < sent < time.time() + 1
    call.cancel()


def test_only_first_reply_is_returned(server):
    responders = [Subscription(server.pubsub, "help") for _ in range(2)]
    call = start_request(server.pubsub, "help")
    assert send_reply(server.pubsub, next(responders[1]), b"first")
    assert not send_reply(server.pubsub, next(responders[0]), b"second")
    assert call.result().message.data == b"first"


def test_responder_error_becomes_call_status(server):
    responder = Subscription(server.pubsub, "help")
    for code, name in [(7, "PERMISSION_DENIED"), (0, "UNKNOWN"), (99, "UNKNOWN")]:
        call = start_request(server.pubsub, "help")
        send_reply(
            server.pubsub, next(responder), error=pb.ResponderError(code=code, message="non é")
        )
        with expect_rpc_error(name, "RESPONDER_ERROR", "non é"):
            call.result()


def test_drop_oldest_subscribers_and_durables_are_not_responders(server):
    lossy = Subscription(server.pubsub, "help", overflow=pb.OVERFLOW_DROP_OLDEST)
    durable = Subscription(server.pubsub, "help", durable="audit")
    with expect_rpc_error("NOT_FOUND", "NO_RESPONDERS", '"help"'):
        start_request(server.pubsub, "help", b"request").result()
    publish(server.pubsub, "help", b"end")
    assert durable.read_payloads_until(b"end") == []
    lossy.cancel()


def test_request_times_out_and_late_reply_is_dropped(server):
    responder = Subscription(server.pubsub, "help")
    call = start_request(server.pubsub, "help", timeout=1)
    request = next(responder)
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    wait_until(lambda: server.get_metric("subgate_requests_total") == 1)
    assert not send_reply(server.pubsub, request)


def test_requests_are_not_deduplicated(server):
    responder = Subscription(server.pubsub, "help")
    for body in (b"one", b"two"):
        call = start_request(server.pubsub, "help", id="same")
        send_reply(server.pubsub, next(responder), body)
        assert call.result().message.data == body


def test_reply_is_delivered_only_to_requester(server):
    everything = Subscription(server.pubsub, ">", "*.*", "*.>")
    call = start_request(server.pubsub, "help", b"request")
    request = next(everything)
    for pattern in (request.reply_to, "_INBOX.>"):
        with expect_rpc_error("INVALID_ARGUMENT", "RESERVED_SUBJECT"):
            Subscription(server.pubsub, pattern)
    [guess] = publish_messages(server.pubsub, pb.Message(subject="_INBOX.guess", data=b"guess"))
    assert guess.receiver_count == 0
    assert send_reply(server.pubsub, request, b"secret")
    publish(server.pubsub, "help", b"end")
    assert everything.read_payloads_until(b"end") == []
    assert call.result().message.data == b"secret"


def test_requests_skip_stalled_queue_member(server, stream):
    fast = Subscription(server.pubsub, "help", "end", queue_group="helpers")
    stalled = Subscription(server.pubsub, "help", queue_group="helpers")
    reply_count = 0
    for tag in range(50):
        # Only the fast member receives "end", which marks the end of this round's requests.
        requests = [make_tagged_request(tag, "help"), make_tagged_request(-1, "end")]
        stream.send(pb.RequestStreamRequest(requests=requests))
        while (request := next(fast)).subject == "help":
            reply_count += send_reply(server.pubsub, request)
        send_reply(server.pubsub, request)
    assert reply_count >= 48
    stalled.cancel()


def test_stream_matches_replies_by_tag_in_any_order(server, stream):
    responder = Subscription(server.pubsub, "double")
    requests = [make_tagged_request(tag, "double", b"%d" % tag) for tag in range(1000)]
    stream.send(pb.RequestStreamRequest(requests=requests))
    stream.close()
    replies = [
        pb.Message(subject=request.reply_to, data=request.data * 2)
        for request in responder.read_messages(1000)
    ]
    publish_messages(server.pubsub, *reversed(replies))
    actual = [(reply.tag, reply.message.data, reply.more) for reply in stream]
    assert actual == [(tag, b"%d" % tag * 2, False) for tag in reversed(range(1000))]


def test_stream_requests_fail_independently(server, stream):
    responder = Subscription(server.pubsub, "help")
    requests = [
        make_tagged_request(1, "help", b"good"),
        make_tagged_request(2, "bad subject"),
        make_tagged_request(3, "nobody"),
        make_tagged_request(4, "help", bytes(2 << 20)),
        make_tagged_request(5, "help", b"refused"),
        make_tagged_request(6, "help", seconds=-1),
        make_tagged_request(7, "help", b"ignored", seconds=0.2),
        pb.TaggedRequest(tag=8),
    ]
    stream.send(pb.RequestStreamRequest(requests=requests))
    stream.close()
    good, failing = responder.read_messages(2)
    send_reply(server.pubsub, good)
    send_reply(server.pubsub, failing, error=pb.ResponderError(code=9, message="no"))
    assert {reply.tag: reply.error.reason for reply in stream} == {
        1: "",
        2: "INVALID_SUBJECT",
        3: "NO_RESPONDERS",
        4: "MESSAGE_TOO_LARGE",
        5: "RESPONDER_ERROR",
        6: "INVALID_ARGUMENT",
        7: "REQUEST_TIMEOUT",
        8: "INVALID_SUBJECT",
    }


def test_max_replies_collects_several_replies(server, stream):
    responder = Subscription(server.pubsub, "poll")
    stream.send(pb.RequestStreamRequest(requests=[make_tagged_request(1, "poll", max_replies=2)]))
    stream.close()
    request = next(responder)
    delivered = [send_reply(server.pubsub, request, body) for body in (b"a", b"b", b"c")]
    assert delivered == [True, True, False]
    assert [(reply.message.data, reply.more) for reply in stream] == [(b"a", True), (b"b", False)]


def test_timeout_ends_unlimited_replies_without_error(server, stream):
    responder = Subscription(server.pubsub, "poll")
    stream.send(
        pb.RequestStreamRequest(
            requests=[make_tagged_request(1, "poll", seconds=2, max_replies=-1)]
        )
    )
    stream.close()
    publish(server.pubsub, next(responder).reply_to, b"a", b"b")
    *replies, end = stream
    assert [(reply.message.data, reply.more) for reply in replies] == [(b"a", True), (b"b", True)]
    assert end == pb.TaggedReply(tag=1)


def test_max_pending_requests_rejects_excess_and_keeps_stream_open(start_server):
    server = start_server("--max-pending-requests=1")
    responder = Subscription(server.pubsub, "help")
    stream = Stream(server.pubsub.RequestStream, "replies")
    for tag in (1, 2):
        stream.send(pb.RequestStreamRequest(requests=[make_tagged_request(tag, "help")]))
    rejection = next(stream)
    assert (rejection.tag, rejection.error.reason) == (2, "LIMIT_REACHED")
    send_reply(server.pubsub, next(responder), b"done")
    assert next(stream).message.data == b"done"


def start_requests(server, count):
    """Starts `count` Request calls. Returns them and a valid reply to each."""
    responder = Subscription(server.pubsub, "help")
    calls, replies = [], []
    for _ in range(count):
        calls.append(start_request(server.pubsub, "help"))
        replies.append(pb.Message(subject=next(responder).reply_to, data=b"valid"))
    return calls, replies


@pytest.mark.parametrize(
    ("subject", "size", "code", "reason"),
    [
        ("", 0, "INVALID_ARGUMENT", "INVALID_SUBJECT"),
        ("_INBOX.other", 2 << 20, "RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE"),
        ("_INBOX.other", 5 << 20, "RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE"),
    ],
)
def test_invalid_reply_fails_alone(server, subject, size, code, reason):
    calls, replies = start_requests(server, 2)
    invalid_reply = pb.Message(subject=subject, data=bytes(size))
    with expect_rpc_error(code, reason, "message 1", "2 valid replies were published"):
        publish_messages(server.pubsub, replies[0], invalid_reply, replies[1])
    assert [call.result().message.data for call in calls] == [b"valid"] * 2


@pytest.mark.parametrize("tag", [0, 7])
def test_publish_stream_reports_the_indexes_of_invalid_replies(server, tag):
    calls, replies = start_requests(server, 2)
    stream = Stream(server.pubsub.PublishStream, "results")
    messages = [pb.Message(), replies[0], pb.Message(), replies[1]]
    stream.send(pb.PublishStreamRequest(messages=messages, tag=tag))
    result = next(stream)
    assert (result.tag, result.error.reason) == (tag, "INVALID_SUBJECT")
    assert result.rejected_indexes == [0, 2]
    assert [call.result().message.data for call in calls] == [b"valid"] * 2


def test_batch_of_replies_and_other_messages_stays_atomic(server):
    [call], [reply] = start_requests(server, 1)
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
        publish_messages(server.pubsub, reply, pb.Message(subject="bad subject"))
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
        publish_messages(server.pubsub, reply, pb.Message(subject="good"), pb.Message())
    publish(server.pubsub, reply.subject, b"second attempt")
    assert call.result().message.data == b"second attempt"
