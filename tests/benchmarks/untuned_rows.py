"""Traffic patterns that the other rows omit, some compared with a tenth of their size."""

import servers
from driver_runner import FlagValue, make_driver_measurement
from live_rows import NATS_WINDOW, build_throughput_measurements
from model import SUBGATE, Measurement, MetricSpec, Row

TENTH = "a tenth"
BARE = "bare gRPC"
TCP = "TCP"
SOCKET = "gateway.sock"


def make_library_measurement(**flags: FlagValue) -> Measurement:
    return make_driver_measurement(servers.start_subgate, client="library", **flags)


def build_unary_measurements(**flags: FlagValue) -> dict[str, Measurement]:
    """The bare server has no subscriber to deliver to, and is its own responder."""
    flags |= {"client": "unary-stubs", "unordered": True}
    return {
        SUBGATE: make_driver_measurement(servers.start_subgate, **flags),
        BARE: make_driver_measurement(servers.start_bare_grpc, subscribers=0, **flags),
    }


def build_call_specs(title: str) -> list[MetricSpec]:
    return [MetricSpec(title), MetricSpec("Server CPU a call", "server_cpu_ns", ratio=1.15)]


NACK_FIRST_FLAGS: dict[str, FlagValue] = {
    "workload": "consume",
    "in_flight": 4000,
    "refuse_first": True,
    "unordered": True,
}

ROWS = [
    Row(
        "mixed",
        build_throughput_measurements(128, 128, size=0),
        [MetricSpec("1 to 1, a mix from empty to 1 MB", ratio=1)],
    ),
    Row(
        "headers",
        build_throughput_measurements(8192, None, headers=20),
        [MetricSpec("1 to 1, 20 headers", ratio=2)],
    ),
    Row(
        "deep",
        build_throughput_measurements(NATS_WINDOW, 8192, subjects=100_000, depth=30),
        [MetricSpec("Rotating subjects of 33 tokens", ratio=2)],
    ),
    Row(
        "interleaved",
        build_throughput_measurements(
            NATS_WINDOW, 8192, subjects=1000, subscribers=10, partition=True
        ),
        [MetricSpec("Each message for another of 10 subscribers", ratio=2)],
    ),
    Row(
        "million",
        build_throughput_measurements(
            NATS_WINDOW, 8192, subjects=100_000, idle_subscriptions=1_000_000
        )
        | {TENTH: make_library_measurement(subjects=100_000, idle_subscriptions=100_000)},
        [
            MetricSpec(
                "Rotating subjects beside a million subscriptions", ratio=2, baseline="redis"
            ),
            MetricSpec("The same, beside 100,000", ratio=0.8, baseline=TENTH),
            MetricSpec("Making them", "subscribe_rate"),
            MetricSpec("Memory for each", "subscription_bytes"),
        ],
    ),
    Row(
        "live-durable",
        {
            SUBGATE: make_library_measurement(durable=True),
            "nats": make_driver_measurement(
                servers.start_jetstream, client="nats", durable=True, window=8192
            ),
        },
        [MetricSpec("A live and a durable subscriber; JetStream without fsync", ratio=2)],
    ),
    Row(
        "storm",
        {
            SUBGATE: make_library_measurement(**NACK_FIRST_FLAGS),
            "nats": make_driver_measurement(
                servers.start_jetstream, client="nats", **NACK_FIRST_FLAGS
            ),
        },
        [
            MetricSpec(
                "Consume, with a nack for each message first; JetStream without fsync", ratio=2
            )
        ],
    ),
    Row(
        "unix",
        {
            SUBGATE: make_driver_measurement(
                lambda context: servers.start_subgate(context, f"--grpc-listen=unix:{SOCKET}"),
                unix_socket=SOCKET,
            ),
            TCP: make_library_measurement(),
        },
        [MetricSpec("1 to 1 over a Unix socket", ratio=0.9)],
    ),
    Row(
        "unary-publish",
        build_unary_measurements(),
        build_call_specs("Unary publishes, 64 in flight"),
    ),
    Row(
        "unary-1000",
        build_unary_measurements(channels=1000),
        build_call_specs("Unary publishes from 1,000 connections"),
    ),
    Row(
        "unary-request",
        build_unary_measurements(workload="requests", in_flight=64),
        build_call_specs("Unary requests, 64 in flight"),
    ),
]
