"""Just below each limit, a call must cost about as much as ten calls of a tenth its size."""

import pytest
from calls import Stream, Subscription, publish_messages
from capped_server import MIB, CappedServer
from stubs import pb
from traffic import drain_call, run_in_background


def message_size(stub, size):
    publish_messages(stub, pb.Message(subject="tap", data=bytes(size)))


def headers(stub, count):
    # A field that only the gateway may set sends it the slow way.
    publish_messages(
        stub, pb.Message(subject="tap", headers={str(i): "" for i in range(count)}, sequence=1)
    )


def batch_messages(stub, count):
    publish_messages(stub, *(pb.Message(subject=f"tap.{i}") for i in range(count)))


def subject_tokens(stub, count):
    publish_messages(stub, *(pb.Message(subject=f"tap.{i}" + ".a" * count) for i in range(1000)))


def patterns(stub, count):
    Subscription(stub, *(f"tap.{i}.*.>" for i in range(count))).cancel()


def pending_requests(stub, count):
    stream = Stream(stub.RequestStream, "replies")
    request = {"message": {"subject": "tap"}, "timeout": {"seconds": 60}}
    batch = pb.RequestStreamRequest(requests=[request] * 9999)
    for _ in range(count // 9999):
        stream.send(batch)
    stream.send(pb.RequestStreamRequest(requests=[{"message": {"subject": "nobody"}}]))
    assert next(stream).error.reason == "NO_RESPONDERS"
    stream.call.cancel()


@pytest.mark.parametrize(
    ("call", "size"),
    [
        (message_size, MIB),
        (headers, 90_000),
        (batch_messages, 10_000),
        (subject_tokens, 508),
        (patterns, 1000),
        (pending_requests, 99_990),
    ],
)
def test_cost_is_linear_in_size(tmp_path, call, size):
    def cost(times, size):
        before = server.get_metric("process_cpu_seconds_total")
        for _ in range(times):
            call(server.pubsub, size)
        return server.get_metric("process_cpu_seconds_total") - before

    server = CappedServer(tmp_path).start()
    try:
        run_in_background(drain_call, Subscription(server.pubsub, "tap", "tap.>").call)
        idle = server.get_resident_bytes()
        small, large = cost(50, size // 10) / 5, cost(5, size) / 5
        grown = (server.get_peak_resident_bytes() - idle) / MIB
        print(f"\n{call.__name__} {size}: {large * 1000:.1f} ms of CPU, {grown:.0f} MiB;", end=" ")
        print(f"ten tenths {small * 1000:.1f} ms")
        # Quadratic growth would make it ten times.
        assert large < 4 * small
        assert grown < 64
    finally:
        server.stop()
