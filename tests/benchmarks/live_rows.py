"""Messages that are not stored, compared with core NATS and Redis pub/sub."""

from dataclasses import replace

import servers
from driver_runner import FlagValue, make_driver_measurement
from model import SUBGATE, Measurement, Metrics, MetricSpec, Row, RunContext

KIB = 1024
MIB = 1024 * KIB
NATS_WINDOW = 32768


def build_measurements(
    subgate_client: str = "library", **flags: FlagValue
) -> dict[str, Measurement]:
    return {
        SUBGATE: make_driver_measurement(servers.start_subgate, client=subgate_client, **flags),
        "nats": make_driver_measurement(servers.start_nats, client="nats", **flags),
        "redis": make_driver_measurement(servers.start_redis, client="redis", **flags),
    }


def build_latency_measurements(
    subgate_client: str = "library", **flags: FlagValue
) -> dict[str, Measurement]:
    """subgate's library busy-polls, so each peer is measured with and without busy polling."""
    sleeping = build_measurements(subgate_client, **flags)
    polling = build_measurements(subgate_client, busy_poll=True, **flags)
    return sleeping | {
        peer: make_lowest_latency_measurement(sleeping[peer], polling[peer])
        for peer in ("nats", "redis")
    }


def make_lowest_latency_measurement(*measurements: Measurement) -> Measurement:
    def measure(context: RunContext) -> Metrics:
        partial_context = replace(context, seconds=context.seconds / len(measurements))
        return min(
            (measurement(partial_context) for measurement in measurements),
            key=lambda metrics: metrics["p50_us"],
        )

    return measure


def build_throughput_measurements(
    nats: int, redis: int | None, **flags: FlagValue
) -> dict[str, Measurement]:
    """`nats` and `redis` are the windows: the most undelivered messages for that peer.

    subgate applies backpressure. Without it, NATS stalls or disconnects subscribers and Redis
    buffers without limit, so each peer gets a window at which it runs at full speed.
    """
    systems = {
        SUBGATE: make_driver_measurement(servers.start_subgate, client="library", **flags),
        "nats": make_driver_measurement(servers.start_nats, client="nats", window=nats, **flags),
    }
    if redis is not None:
        systems["redis"] = make_driver_measurement(
            servers.start_redis, client="redis", window=redis, **flags
        )
    return systems


def build_percentile_specs(title: str, p50_ratio: float | None = None) -> list[MetricSpec]:
    return [
        MetricSpec(f"{title}, p50", "p50_us", ratio=p50_ratio),
        MetricSpec(f"{title}, p99", "p99_us"),
    ]


ROWS = [
    Row(
        "1to1",
        build_throughput_measurements(NATS_WINDOW, 8192),
        [
            MetricSpec("1 publisher to 1 subscriber", ratio=3),
            MetricSpec("Server CPU a delivery, 1 to 1", "server_cpu_ns", ratio=0.25),
        ],
    ),
    Row(
        "1to1-16b",
        build_throughput_measurements(65536, 32768, size=16),
        [MetricSpec("1 to 1, 16 B", ratio=3)],
    ),
    Row(
        "1to1-16k",
        build_throughput_measurements(256, 256, size=16 * KIB),
        [MetricSpec("1 to 1, 16 KiB", ratio=1.2)],
    ),
    Row(
        "1to10",
        build_throughput_measurements(8192, 8192, subscribers=10),
        [MetricSpec("1 to 10, deliveries", ratio=2)],
    ),
    Row(
        "1to100",
        build_throughput_measurements(2048, 2048, subscribers=100),
        [
            MetricSpec("1 to 100, deliveries", ratio=2),
            MetricSpec("Server CPU a delivery, 1 to 100", "server_cpu_ns", ratio=0.5),
        ],
    ),
    Row(
        "wildcards",
        build_throughput_measurements(NATS_WINDOW, 8192, subjects=100_000),
        [MetricSpec("100,000 rotating subjects under 10 wildcards", ratio=2)],
    ),
    Row(
        "4to1",
        build_throughput_measurements(NATS_WINDOW, 8192, publishers=4),
        [MetricSpec("4 publishers to 1", ratio=2)],
    ),
    Row(
        "queue",
        build_throughput_measurements(NATS_WINDOW, None, subscribers=10, queue=True),
        [MetricSpec("Queue group of 10", ratio=2)],
    ),
    Row(
        "churn",
        build_throughput_measurements(NATS_WINDOW, 8192, churn=1000),
        [
            MetricSpec("1 to 1 while subscriptions come and go", ratio=2),
            MetricSpec("Subscriptions made and ended meanwhile, of 1,000/s asked", "churn_rate"),
        ],
    ),
    # The bounds are 0.9 of what a bare gRPC relay reached on the machine in docs/benchmarks.md.
    Row(
        "stub-stream",
        {SUBGATE: make_driver_measurement(servers.start_subgate, client="stream-stubs")},
        [MetricSpec("1 to 1, plain stubs, one message a write", bound=243e3)],
    ),
    Row(
        "stub-unary",
        {
            SUBGATE: make_driver_measurement(
                servers.start_subgate, client="unary-stubs", unordered=True
            )
        },
        [MetricSpec("1 to 1, plain stubs, 64 unary calls in flight", bound=72e3)],
    ),
    Row(
        "requests",
        build_measurements(workload="requests", in_flight=1024),
        [MetricSpec("Requests, 1,024 in flight", ratio=2)],
    ),
    Row(
        "request-one",
        build_latency_measurements(workload="requests"),
        build_percentile_specs("One request at a time", 1),
    ),
    Row(
        "request-unary",
        build_latency_measurements("unary-stubs", workload="requests"),
        build_percentile_specs("One unary request at a time", 1.5),
    ),
    Row(
        "latency-1k",
        build_latency_measurements(workload="latency", rate=1000),
        build_percentile_specs("Latency at 1,000/s"),
    ),
    Row(
        "latency-100k",
        build_latency_measurements(workload="latency", rate=100_000),
        build_percentile_specs("Latency at 100,000/s"),
    ),
    Row(
        "latency-idle",
        build_measurements(workload="latency", rate=0.5, seconds=4),
        build_percentile_specs("Latency after 2 idle seconds"),
    ),
    Row(
        "memory",
        build_measurements("stream-stubs", workload="memory", subscribers=10_000),
        [
            MetricSpec("Memory, idle", "idle_bytes", bound=40 * MIB),
            MetricSpec("Memory for each of 10,000 subscribers", "subscriber_bytes", bound=40 * KIB),
        ],
    ),
]
