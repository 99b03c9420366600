"""The limits that bound the server's memory. tests/stress measures the memory itself."""

import grpc
import pytest
from calls import (
    Stream,
    Subscription,
    create_small_window_stub,
    expect_rpc_error,
    publish,
    publish_messages,
)
from programs import TIMEOUT, wait_until
from stubs import admin_pb, pb, pb_grpc

TABLE_FULL_ERROR = ("RESOURCE_EXHAUSTED", "LIMIT_REACHED", "--table-memory")


def make_deep_patterns(name):
    """Returns patterns that use two thirds of --table-memory=1MiB."""
    return [f"{name}{i}" + ".a" * 500 for i in range(5)]


@pytest.fixture
def server(start_server):
    return start_server("--table-memory=1MiB")


def test_metadata_size_limit(server):
    def publish_with_metadata(size):
        # gRPC may close the connection too.
        stub = pb_grpc.PubSubServiceStub(server.connect())
        stub.Publish(pb.PublishRequest(), metadata=[("a", "x" * size)], timeout=TIMEOUT)

    publish_with_metadata(15 << 10)
    with pytest.raises(grpc.RpcError) as caught:
        publish_with_metadata(40 << 10)
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    publish_with_metadata(1)


def test_subject_length_limit(server):
    assert len(publish(server.pubsub, "a" * 1024, b"")) == 1
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT", "the limit is 1024"):
        publish(server.pubsub, "a" * 1025, b"")


def test_subscriptions_count_against_table_memory(server):
    first = Subscription(server.pubsub, *make_deep_patterns("a"))
    with expect_rpc_error(*TABLE_FULL_ERROR):
        Subscription(server.pubsub, *make_deep_patterns("b"))
    first.cancel()
    wait_until(lambda: server.get_metric("subgate_subscriptions") == 0)
    Subscription(server.pubsub, *make_deep_patterns("b"))


def test_durables_count_against_table_memory_across_restarts(server):
    def create_durable(name, subjects):
        config = {"name": name, "subjects": subjects}
        server.admin.CreateDurable(admin_pb.CreateDurableRequest(config=config))

    create_durable("first", make_deep_patterns("a"))
    create_durable("small", ["b"])
    server.restart()
    with expect_rpc_error(*TABLE_FULL_ERROR):
        create_durable("second", make_deep_patterns("b"))
    update_request = admin_pb.UpdateDurableRequest(
        config={"name": "small", "subjects": make_deep_patterns("b")}
    )
    with expect_rpc_error(*TABLE_FULL_ERROR):
        server.admin.UpdateDurable(update_request)
    server.admin.DeleteDurable(admin_pb.DeleteDurableRequest(name="first"))
    server.admin.UpdateDurable(update_request)


def test_pending_requests_count_against_table_memory(server):
    def send_many_requests(subject):
        """Returns the stream, and the reason of its first error."""
        request = {"message": {"subject": subject}, "timeout": {"seconds": 600}}
        stream = Stream(server.pubsub.RequestStream, "replies")
        requests = [request] * 5000 + [{"message": {"subject": "nobody"}}]
        stream.send(pb.RequestStreamRequest(requests=requests))
        return stream, next(stream).error.reason

    silent = Subscription(server.pubsub, "silent")
    first, reason = send_many_requests("silent")
    assert reason == "NO_RESPONDERS"
    assert send_many_requests("silent")[1] == "LIMIT_REACHED"
    first.call.cancel()
    wait_until(lambda: send_many_requests("nobody")[1] == "NO_RESPONDERS")
    silent.cancel()


def test_broadcast_in_mixed_batch_is_not_copied_per_subscriber(server):
    stub = create_small_window_stub(server)
    subscribers = [Subscription(stub, "all", f"user.{i}") for i in range(40)]
    broadcast = pb.Message(subject="all", data=bytes(1 << 20))
    individual = [pb.Message(subject=f"user.{i}", data=b"%d" % i) for i in range(40)]
    publish_messages(server.pubsub, *individual[:20], broadcast, *individual[20:])
    assert server.get_metric("subgate_buffered_bytes") < 8 << 20
    for i, subscriber in enumerate(subscribers):
        assert subscriber.read_messages(2) == (
            [individual[i], broadcast] if i < 20 else [broadcast, individual[i]]
        )
