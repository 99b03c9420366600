"""Many durables on one subject must not make small publishes costly or delay other subjects."""

import concurrent.futures
import threading
import time

import pytest
from calls import publish
from durables import create_durable, get_durable
from programs import Server
from stubs import pb

DURABLE_COUNT = 10_000
MESSAGE_COUNT = 500
ROUND_COUNT = 5
RPC_TIMEOUT = 120
MESSAGE = pb.Message(subject="wide", data=bytes(16))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("fanout")).start()
    try:

        def create_wide_durable(index):
            # The second pattern gives each durable different settings.
            create_durable(server, f"wide-{index}", "wide", f"own.{index}")

        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(create_wide_durable, range(DURABLE_COUNT)))
        create_durable(server, "narrow", "narrow")
        yield server
    finally:
        server.stop()


def get_cpu_seconds(server):
    """Reads the process's CPU clock. A scrape would add its own cost."""
    # This is the clock id that clock_getcpuclockid(3) returns on Linux.
    return time.clock_gettime((~server.process.popen.pid << 3) | 2)


def publish_one_batch(server):
    server.pubsub.Publish(
        pb.PublishRequest(messages=[MESSAGE] * MESSAGE_COUNT), timeout=RPC_TIMEOUT
    )


def publish_concurrently(server):
    request = pb.PublishRequest(messages=[MESSAGE])
    calls = [
        server.pubsub.Publish.future(request, timeout=RPC_TIMEOUT) for _ in range(MESSAGE_COUNT)
    ]
    assert all(call.result().results[0].stored for call in calls)


def scrape_metrics(server):
    assert server.get_metric("subgate_durables") == DURABLE_COUNT + 1


def measure_cpu_seconds(server, load):
    before = get_cpu_seconds(server)
    load(server)
    return get_cpu_seconds(server) - before


def test_concurrent_publishes_cost_at_most_three_batches(server):
    backlog_before = get_durable(server, "wide-0").backlog_count
    batch_seconds = concurrent_seconds = 0
    # Alternating rounds spread RocksDB's background flushes over both loads.
    for _ in range(ROUND_COUNT):
        batch_seconds += measure_cpu_seconds(server, publish_one_batch) / ROUND_COUNT
        concurrent_seconds += measure_cpu_seconds(server, publish_concurrently) / ROUND_COUNT
    print(f"\none batch: {batch_seconds:.2f} s of CPU; concurrent: {concurrent_seconds:.2f} s")
    published_count = 2 * ROUND_COUNT * MESSAGE_COUNT
    assert get_durable(server, "wide-0").backlog_count == backlog_before + published_count
    assert concurrent_seconds < 3 * batch_seconds


@pytest.mark.parametrize("load", [publish_concurrently, scrape_metrics])
def test_a_publish_on_another_subject_takes_under_250_ms(server, load):
    stop = threading.Event()

    def measure_max_latency():
        latencies = []
        while not stop.is_set():
            start = time.monotonic()
            assert publish(server.pubsub, "narrow", b"x")[0].stored
            latencies.append(time.monotonic() - start)
        return max(latencies)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        max_latency = pool.submit(measure_max_latency)
        try:
            load(server)
        finally:
            stop.set()
    print(f"\n{load.__name__}: another subject waited {max_latency.result() * 1000:.0f} ms at most")
    assert max_latency.result() < 0.25
