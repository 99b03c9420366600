"""Features for service meshes: trace context propagation and --max-stream-age."""

from calls import Subscription, expect_rpc_error, publish
from programs import TIMEOUT
from stubs import pb

TRACEPARENT = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
TRACE_HEADERS = {"traceparent": TRACEPARENT, "tracestate": "vendor=1"}


def test_trace_context_is_copied_to_message_headers(server):
    subscription = Subscription(server.pubsub, "a")
    existing_headers = {"Traceparent": "its own"}
    messages = [
        {"subject": "a", "headers": headers} for headers in ({"k": "v"}, existing_headers, {})
    ]
    server.pubsub.Publish(
        pb.PublishRequest(messages=messages), metadata=list(TRACE_HEADERS.items())
    )
    assert [dict(m.headers) for m in subscription.read_messages(3)] == [
        TRACE_HEADERS | {"k": "v"},
        existing_headers,
        TRACE_HEADERS,
    ]

    request = pb.RequestRequest(message={"subject": "a"})
    call = server.pubsub.Request.future(
        request, timeout=TIMEOUT, metadata=list(TRACE_HEADERS.items())
    )
    received_request = next(subscription)
    assert dict(received_request.headers) == TRACE_HEADERS
    publish(server.pubsub, received_request.reply_to, b"answer")
    assert call.result().message.data == b"answer"


def test_max_stream_age_sends_notice_then_ends_subscription(start_server):
    server = start_server("--max-stream-age=1s")
    live, consumer = Subscription(server.pubsub, "a"), Subscription(server.pubsub, "b", durable="d")
    assert next(consumer.call).notice.kind == pb.Notice.KIND_DRAINING
    publish(server.pubsub, "b", b"for the next")
    assert next(live.call).notice.kind == pb.Notice.KIND_DRAINING
    for subscription in (live, consumer):
        with expect_rpc_error("UNAVAILABLE", "STREAM_AGE"):
            next(subscription)
    assert next(Subscription(server.pubsub, durable="d")).delivery_attempt == 1
