"""Overload of a server that has 512 MiB. After each test, it must be running, a healthy subscriber
on another subject must have lost nothing, and its memory must have been released.

STRESS_FULL=1 runs the long version. STRESS_CGROUP=1 puts the server in a real cgroup, where this
process may make one.
"""

import collections
import contextlib
import gc
import itertools
import os
import resource
import subprocess
import time

import grpc
import pytest
from calls import Stream, Subscription, create_small_window_stub, get_error_reason
from capped_server import CAP, MIB, CappedServer, memory_cgroup
from programs import BIN_DIR, Process, build_environment, wait_until
from raw_call import RawCall, encode_message_prefix
from stubs import admin_pb, pb, pb_grpc
from traffic import (
    CanaryClient,
    connect_and_reset,
    create_stub,
    drain_call,
    encode_batch,
    flood,
    run_in_background,
    start_and_cancel,
    start_stopped_subscribers,
)

FULL = os.environ.get("STRESS_FULL") == "1"
CGROUP = os.environ.get("STRESS_CGROUP") == "1"
# What may stay resident above the idle server: the store's caches and tcmalloc's.
RETAINED_BYTES = 64 * MIB
TCP, UNIX = range(2)  # The server's gRPC listeners.


def choose_size(short, full):
    return full if FULL else short


@pytest.fixture(scope="module")
def cgroup():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with memory_cgroup() if CGROUP else contextlib.nullcontext() as directory:
        if directory:
            command = [BIN_DIR / "subgate-server", "--check-config"]
            join = CappedServer("", directory).join_cgroup
            shown = subprocess.check_output(
                command, env=build_environment(), preexec_fn=join, text=True
            )
            assert "max_memory: 512MiB" in shown.splitlines()
        print(
            "\nin a real cgroup" if directory else "\nno cgroup: its settings, and peak RSS checked"
        )
        yield directory


@pytest.fixture
def window():
    """A test may give it other values."""
    return "auto"


@pytest.fixture
def server(tmp_path, cgroup, window):
    flags = ["--duplicate-window=" + choose_size("2s", "30s"), f"--grpc-window={window}"]
    server = CappedServer(tmp_path, cgroup, *flags)
    server.listeners["grpc"].append(f"unix:{tmp_path}/s")
    server.start()
    try:
        with expect_recovery(server):
            yield server
    finally:
        server.stop()


@contextlib.contextmanager
def expect_recovery(server):
    """Closes the load's connections, and checks liveness, delivery and memory."""
    idle, descriptors, started = (
        server.get_resident_bytes(),
        server.count_descriptors(),
        time.monotonic(),
    )
    canary = CanaryClient(server)
    yield
    delays = canary.finish()
    ended = time.monotonic()
    server.disconnect()
    gc.collect()  # A call keeps its connection open.
    assert server.get_peak_resident_bytes() < CAP
    for gauge in ("connections", "subscriptions", "buffered_bytes", "duplicate_ids"):
        wait_until(lambda gauge=gauge: server.get_metric(f"subgate_{gauge}") == 0)
    wait_until(lambda: server.get_resident_bytes() < idle + RETAINED_BYTES)
    returned = time.monotonic() - ended
    # The store has a few more files open once it has been written to.
    wait_until(lambda: server.count_descriptors() < descriptors + 16)
    peak, current = server.get_peak_resident_bytes(), server.get_resident_bytes()
    print(
        f"\n{ended - started:.0f} s; RSS in MiB: idle {idle // MIB}, peak {peak // MIB}, "
        f"{current // MIB} after {returned:.0f} s; the healthy subscriber got all "
        f"{len(delays)}, the slowest in {max(delays):.2f} s"
    )


def count_outcomes(results):
    """Counts batches by their error's reason, which is empty for accepted ones."""
    return collections.Counter(result.error.reason for result in results)


def count_flooding_closes(server):
    return server.get_metric("subgate_closed_connections_total", reason="flooding")


@pytest.mark.parametrize("subjects", [1, 1000])
def test_1000_stalled_subscribers_and_a_flood(server, subjects):
    names = [f"feed.{i % subjects}" for i in range(1000)]
    batch = encode_batch({"subject": name, "data": bytes(4000)} for name in names)
    with start_stopped_subscribers(server, names):
        count = choose_size(150, 2000)
        assert count_outcomes(flood(server.connect(), [batch] * count)) == {"": count}
        remaining_count = server.get_metric("subgate_subscriptions")
        print(f"{remaining_count:.0f} subscriptions are left;", end=" ")
        unsent = server.get_unsent_socket_bytes()
        print(f"{unsent // MIB} MiB in socket buffers;", end=" ")
        assert unsent < 128 * MIB
        # Those that are left fit in the budget.
        assert remaining_count < 500


def test_a_flood_into_a_durable_and_a_slow_tap(server):
    Subscription(server.pubsub, "feed", durable="hoard").cancel()
    tap = Subscription(create_small_window_stub(server), "feed", overflow=pb.OVERFLOW_DROP_OLDEST)
    batch = encode_batch([{"subject": "feed", "data": bytes(400)}] * 9000)
    count = choose_size(50, 500)
    results = list(flood(server.connect(), [batch] * count))
    assert sum(result.stored_count for result in results) == 9000 * count
    server.admin.DeleteDurable(admin_pb.DeleteDurableRequest(name="hoard"))
    tap.cancel()


def test_publishers_blocked_on_storage_stay_connected(server):
    Subscription(server.pubsub, "feed", durable="hoard").cancel()
    # Each has as many messages under way as the library allows.
    command = [BIN_DIR / "subgate", "pub", "feed", "x" * 50_000, f"--count={choose_size(100, 200)}"]
    publishers = [Process(command, {"SUBGATE_SERVER": server.address}) for _ in range(100)]
    assert [publisher.wait() for publisher in publishers] == [0] * 100
    server.admin.DeleteDurable(admin_pb.DeleteDurableRequest(name="hoard"))


@pytest.mark.parametrize(("listener", "window"), [(TCP, "auto"), (TCP, "growing"), (UNIX, "auto")])
def test_many_publishers_flood_one_stalled_subscriber(server, listener):
    stalled = Subscription(create_small_window_stub(server), "feed")
    batch = encode_batch([{"subject": "feed", "data": bytes(MIB - 100)}] * 4)

    def publish(channel):
        try:
            return count_outcomes(flood(channel, [batch] * 2))
        except grpc.RpcError as error:
            return {error.code(): 1}

    address = server.listeners["grpc"][listener]
    floods = [
        run_in_background(publish, server.connect(address)) for _ in range(choose_size(150, 300))
    ]
    counts = sum((collections.Counter(future.result()) for future in floods), collections.Counter())
    print(dict(counts))
    # A client has several codes for a connection that broke under it. gRPC's quota gives this one.
    broken_codes = set(grpc.StatusCode) - {grpc.StatusCode.RESOURCE_EXHAUSTED}
    assert set(counts) <= {"", "MEMORY_BUDGET", *broken_codes}
    stalled.cancel()


@contextlib.contextmanager
def unfinished_requests(address, number, chunk_size):
    """Sends 3.5 MB of each, in turns. Gives the number of those whose connection broke."""
    calls = [RawCall(address, "Publish") for _ in range(number)]
    alive = set(calls)
    for chunk in [
        encode_message_prefix(4_000_000),
        *[bytes(chunk_size)] * (3_500_000 // chunk_size),
    ]:
        for call in list(alive):
            try:
                call.send(chunk)
            except ConnectionError:
                alive.remove(call)
    yield number - len(alive)
    for call in calls:
        call.close()


@pytest.mark.parametrize("listener", [TCP, UNIX])
@pytest.mark.parametrize("chunk_size", [10_000, 100_000])
def test_requests_that_are_never_finished(server, listener, chunk_size):
    address = server.listeners["grpc"][listener]
    with unfinished_requests(address, choose_size(200, 1000), chunk_size) as broken_count:
        assert 0 < broken_count <= count_flooding_closes(server)
        server.log.wait_for("warning.*--max-memory")


def test_only_connections_that_hold_memory_are_closed(server):
    with unfinished_requests(server.address, 88, 100_000):
        time.sleep(2)  # So that they are no recent senders.
        before = count_flooding_closes(server)
        # Three full buffers take the heap past its limit.
        taps = [
            Subscription(create_small_window_stub(server), name, overflow=pb.OVERFLOW_DROP_OLDEST)
            for name in "abc"
        ]
        batches = [
            encode_batch([{"subject": name, "data": bytes(MIB // 2)}]) for name in "abc"
        ] * 200
        assert count_outcomes(flood(server.connect(), batches)) == {"": len(batches)}
        wait_until(lambda: count_flooding_closes(server) > before)
    for tap in taps:
        tap.cancel()


def test_a_broadcast_among_messages_for_each_subscriber(server):
    stub = create_small_window_stub(server)
    stalled = [Subscription(stub, "all", f"user.{i}") for i in range(1000)]
    messages = [{"subject": f"user.{i}"} for i in range(1000)]
    batch = encode_batch([{"subject": "all", "data": bytes(MIB)}, *messages])
    [result] = flood(server.connect(), [batch])
    assert result.receiver_count == 2 * len(stalled)


def test_a_million_subjects_with_ids(server):
    count = choose_size(1_000_000, 12_000_000)
    # Encoding each message in Python would take longer than the server needs for it.
    record = encode_batch([{"subject": "unique.########.x", "id": "1"}])[:-2].replace(
        b"#" * 8, b"%08d"
    )
    batches = (
        b"".join(record % i for i in range(first, first + 10_000)) + encode_batch([])
        for first in range(0, count, 10_000)
    )
    # It has no need to keep up, and a message that has a receiver has its id remembered.
    tap = Subscription(
        create_small_window_stub(server), "unique.*.x", overflow=pb.OVERFLOW_DROP_OLDEST
    )
    assert sum(result.receiver_count for result in flood(server.connect(), batches)) == count
    tap.cancel()


def test_storms_of_connects_and_cancels(server):
    def connects():
        for number in range(choose_size(2000, 25_000)):
            connect_and_reset(server, number)

    def cancels(stub):
        for number in range(choose_size(500, 10_000)):
            start_and_cancel(stub, number)

    def disconnects():
        for _ in range(choose_size(50, 1000)):
            with server.connect() as channel:
                Subscription(pb_grpc.PubSubServiceStub(channel), "churn.>")

    run_in_background(
        drain_call, create_stub(server).Subscribe(pb.SubscribeRequest(subjects=["silent"]))
    )
    storms = [run_in_background(storm) for storm in (connects, connects, disconnects)]
    storms += [run_in_background(cancels, create_stub(server)) for _ in range(3)]
    for storm in storms:
        storm.result()


def test_subscriptions_with_the_most_and_longest_patterns(server):
    def subscribe(number, depth):
        patterns = [f"{number}-{i}" + ".a" * depth for i in range(1000)]
        return Subscription(stub, *patterns)

    stub, subscriptions = create_stub(server), []
    for depth, tries in ((500, 8), (10, 200)):
        with pytest.raises(grpc.RpcError) as rejection:
            subscriptions.extend(subscribe(number, depth) for number in range(tries))
        assert get_error_reason(rejection.value) == "LIMIT_REACHED"
    assert len(subscriptions) >= 10
    subscriptions.pop().cancel()
    wait_until(lambda: server.get_metric("subgate_subscriptions") == len(subscriptions) + 1)
    subscribe(-1, 10)


def test_streams_at_the_pending_request_limit(server):
    tagged = {"message": {"subject": "silent"}, "timeout": {"seconds": 600}}
    batch = pb.RequestStreamRequest(requests=[tagged] * 10_000)
    last = pb.RequestStreamRequest(requests=[{"message": {"subject": "no"}}])
    silent = Subscription(create_stub(server), "silent")
    run_in_background(drain_call, silent.call)
    stub, streams, reasons = create_stub(server), [], set()
    for _ in range(choose_size(20, 100)):
        streams.append(Stream(stub.RequestStream, "replies"))
        for request in itertools.chain([batch] * 9, [last]):
            streams[-1].send(request)
        # Enough unread replies get a stream cancelled, or its connection closed.
        with contextlib.suppress(grpc.RpcError):
            reasons.add(next(streams[-1]).error.reason)
    assert reasons == {"NO_RESPONDERS", "LIMIT_REACHED"}
