"""Invalid input fails only its own call, with a status code, a reason and a message."""

import grpc
import pytest
from calls import Stream, Subscription, expect_rpc_error, publish, publish_messages, start_request
from google.protobuf import any_pb2, empty_pb2, unknown_fields
from programs import TIMEOUT
from stubs import pb

MIB = 1 << 20
INVALID_SUBJECTS_AND_PATTERNS = [
    "",
    "a b",
    "a\tb",
    "a\r\nb",
    "a\0b",
    "a\u00a0b",
    ".a",
    "a.",
    "a..b",
    "a" * 1025,
]
MALFORMED_REQUESTS = [
    b"\x0a\x05abc",  # Shorter than its length prefix.
    b"\x0a\x02\x0a\x05",  # The same, inside the message.
    b"\x0a\x03\x0a\x01\xff",  # A subject that is not UTF-8.
    b"\x0a\x0b\x0a\x01a\x1a\x06\x0a\x01k\x12\x01\xff",  # A header that is not UTF-8.
    b"\x00",  # Field number 0 is invalid.
    b"\xff" * 11,
]


@pytest.fixture(autouse=True)
def _assert_nothing_is_published(server):
    """Checks that a subscriber on the same connection receives none of the rejected messages."""
    subscriber = Subscription(server.pubsub, "*")
    yield
    publish(server.pubsub, "end", b"end")
    assert subscriber.read_payloads_until(b"end") == []


def parse_fields(encoded):
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(encoded))
    return {field.field_number: field.data for field in fields}


def test_error_reason_is_in_trailer_and_error_info(server):
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT") as caught:
        publish(server.pubsub, "天气 alerts", b"")
    status = parse_fields(dict(caught.value.trailing_metadata())["grpc-status-details-bin"])
    assert (status[1], status[2].decode()) == (3, caught.value.details())
    detail = any_pb2.Any.FromString(status[3])
    assert detail.type_url == "type.googleapis.com/google.rpc.ErrorInfo"
    assert parse_fields(detail.value)[1] == b"INVALID_SUBJECT"


def test_invalid_subject_rejects_batch_and_names_message_index(server):
    for subject in [*INVALID_SUBJECTS_AND_PATTERNS, "a.*", ">"]:
        with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT", "message 1") as caught:
            publish_messages(server.pubsub, pb.Message(subject="good"), pb.Message(subject=subject))
        assert caught.value.details().isprintable()
        with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
            start_request(server.pubsub, subject).result()
    assert publish(server.pubsub, "a." + "a" * 1022, b"")[0].receiver_count == 0


def test_invalid_pattern_rejects_subscription(server):
    for pattern in [*INVALID_SUBJECTS_AND_PATTERNS, "a.>.b"]:
        with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
            Subscription(server.pubsub, "good", pattern)


def test_system_subjects_are_reserved(server):
    for subject in ["$SYS", "$SUBGATE.durable"]:
        with expect_rpc_error("INVALID_ARGUMENT", "RESERVED_SUBJECT"):
            publish(server.pubsub, subject, b"")
    with expect_rpc_error("INVALID_ARGUMENT", "RESERVED_SUBJECT"):
        Subscription(server.pubsub, "$SYS.>")
    Subscription(server.pubsub, "$SUBGATE.>").cancel()


def test_invalid_options_are_rejected(server):
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "subject"):
        Subscription(server.pubsub)
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "queue group"):
        Subscription(server.pubsub, "a", queue_group="two words")
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "overflow"):
        Subscription(server.pubsub, "a", overflow=99)
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_ARGUMENT", "require"):
        publish(server.pubsub, "a", b"", require=99)
    with expect_rpc_error("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "1000"):
        Subscription(server.pubsub, *map(str, range(1001)))


def test_message_and_batch_size_limits(server):
    assert len(publish(server.pubsub, "a.b", bytes(MIB - 16))) == 1
    for size in (MIB + 1, 5 * MIB):
        with expect_rpc_error("RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE", "--max-message-size"):
            publish(server.pubsub, "a", bytes(size))
    with expect_rpc_error("RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE", "headers included"):
        publish_messages(server.pubsub, pb.Message(subject="a", headers={"big": "x" * MIB}))
    with expect_rpc_error("RESOURCE_EXHAUSTED", "MESSAGE_TOO_LARGE", "id"):
        publish_messages(server.pubsub, pb.Message(subject="a", id="x" * 1025))

    assert len(publish(server.pubsub, "a.b", *[b""] * 10_000)) == 10_000
    with expect_rpc_error("RESOURCE_EXHAUSTED", "BATCH_TOO_LARGE", "10000"):
        publish(server.pubsub, "a", *[b""] * 10_001)
    with expect_rpc_error("RESOURCE_EXHAUSTED", "BATCH_TOO_LARGE", str(4 * MIB)):
        publish(server.pubsub, "a", *[bytes(MIB // 2)] * 9)


def test_transport_rejects_request_far_over_size_limit(server):
    with pytest.raises(grpc.RpcError) as caught:
        publish(server.pubsub, "a", bytes(40 * MIB))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("method", ["Publish", "Request"])
def test_malformed_request_fails_unary_call(server, method):
    call = server.channel.unary_unary(f"/subgate.v1.PubSubService/{method}")
    for request in MALFORMED_REQUESTS:
        with pytest.raises(grpc.RpcError) as caught:
            call(request, timeout=TIMEOUT)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, request


def test_malformed_request_fails_subscribe_call(server):
    call = server.channel.unary_stream("/subgate.v1.PubSubService/Subscribe")
    with expect_rpc_error("INVALID_ARGUMENT", "MALFORMED_REQUEST"):
        next(call(MALFORMED_REQUESTS[0], timeout=TIMEOUT))


def test_malformed_message_leaves_publish_stream_open(server):
    method = server.channel.stream_stream(
        "/subgate.v1.PubSubService/PublishStream",
        response_deserializer=pb.PublishStreamResponse.FromString,
    )
    stream = Stream(method, "results")
    stream.send(MALFORMED_REQUESTS[1] + pb.PublishStreamRequest(tag=1).SerializeToString())
    good = pb.PublishStreamRequest(messages=[pb.Message(subject="a.b")], tag=2)
    stream.send(good.SerializeToString())
    stream.close()
    results = [(result.tag, result.error.reason) for result in stream]
    assert results == [(1, "MALFORMED_REQUEST"), (2, "")]


def test_unknown_method_is_unimplemented(server):
    with pytest.raises(grpc.RpcError) as caught:
        server.channel.unary_unary("/subgate.v1.PubSubService/Nothing")(b"", timeout=TIMEOUT)
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
