"""Two gateways on NATS, compared with nats.c clients on a NATS server with the same settings."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

import servers
from driver_runner import FlagValue, make_driver_measurement, run_program
from model import SUBGATE, Measurement, Metrics, MetricSpec, Row, RunContext
from servers import Server
from untuned_rows import NACK_FIRST_FLAGS

# The NATS servers of the publishers' gateway and of the subscribers'.
ClusterFactory = Callable[[RunContext], AbstractContextManager[tuple[Server, Server]]]


@contextmanager
def start_single_node(context: RunContext) -> Iterator[tuple[Server, Server]]:
    with servers.start_jetstream(context) as server:
        yield server, server


@contextmanager
def start_three_nodes(context: RunContext) -> Iterator[tuple[Server, Server]]:
    routes = [f"{servers.HOST}:{port}" for port in servers.find_free_ports(3)]
    with ExitStack() as stack:
        nodes = []
        for index, route in enumerate(routes):
            directory = context.directory / f"node{index}"
            directory.mkdir()
            urls = json.dumps([f"nats://{other}" for other in routes])
            settings = [f"server_name: {directory.name}", "jetstream { store_dir: data }"]
            settings.append(f"cluster {{ name: bench, listen: {route}, routes: {urls} }}")
            node = servers.start_nats(replace(context, directory=directory), *settings)
            nodes.append(stack.enter_context(node))
        yield nodes[0], nodes[1]


def get_cpu_seconds(server: Server) -> float:
    # The clock that Linux's clock_getcpuclockid() gives.
    return time.clock_gettime(~server.pid << 3 | 2)


def make_cluster_measurement(
    start_cluster: ClusterFactory = start_single_node,
    timed_role: str = "publishing",
    **flags: FlagValue,
) -> Measurement:
    """The server's CPU is that of both gateways and NATS. Each process's part is a metric too."""

    def measure(context: RunContext) -> Metrics:
        with ExitStack() as stack:
            nodes = stack.enter_context(start_cluster(context))
            # The first gateway to start owns the durables, so stored publishes pass through both.
            subscriber_gateway, publisher_gateway = (
                stack.enter_context(
                    servers.start_subgate(
                        context, f"--nats-url=nats://{servers.HOST}:{node.ports[0]}"
                    )
                )
                for node in reversed(nodes)
            )
            servers_by_role = {
                "publishing": publisher_gateway,
                "subscribing": subscriber_gateway,
                "nats": nodes[0],
            }
            start_cpu_seconds = {
                name: get_cpu_seconds(server) for name, server in servers_by_role.items()
            }
            driver_flags: dict[str, FlagValue] = {"seconds": context.seconds, "client": "library"}
            driver_flags |= {
                "port": publisher_gateway.ports[0],
                "subscriber_port": subscriber_gateway.ports[0],
            }
            metrics = run_program(
                context,
                "bench-driver",
                driver_flags | {"server_pid": servers_by_role[timed_role].pid} | flags,
            )
            used_cpu_seconds = {
                name: get_cpu_seconds(server) - start_cpu_seconds[name]
                for name, server in servers_by_role.items()
            }
        # The driver timed one process. Scale its result by each process's CPU time.
        if "server_cpu_ns" in metrics:
            scale = metrics["server_cpu_ns"] / used_cpu_seconds[timed_role]
            metrics |= {f"{name}_cpu_ns": cpu * scale for name, cpu in used_cpu_seconds.items()}
            metrics["server_cpu_ns"] = sum(used_cpu_seconds.values()) * scale
        return metrics

    return measure


def build_cluster_measurements(
    peer: str = "nats.c", /, **flags: FlagValue
) -> dict[str, Measurement]:
    """Neither system applies backpressure here, so both get the same window."""
    return {
        SUBGATE: make_cluster_measurement(start_single_node, "publishing", **flags),
        "nats": make_driver_measurement(servers.start_jetstream, client=peer, **flags),
    }


ROWS = [
    Row(
        "cluster-1to1",
        build_cluster_measurements(window=32768),
        [
            MetricSpec("Through two gateways: 1 to 1", ratio=0.5),
            MetricSpec("CPU a message, publisher's gateway", "publishing_cpu_ns"),
            MetricSpec("CPU a message, subscriber's gateway", "subscribing_cpu_ns"),
            MetricSpec("CPU a message, NATS between them", "nats_cpu_ns"),
        ],
    ),
    Row(
        "cluster-1to100",
        build_cluster_measurements(window=2048, subscribers=100),
        [
            MetricSpec("Through two gateways: 1 to 100, deliveries", ratio=1.5),
            MetricSpec("CPU a delivery, subscribers' gateway", "subscribing_cpu_ns"),
        ],
    ),
    Row(
        "cluster-store",
        build_cluster_measurements(workload="store", in_flight=4000),
        [MetricSpec("Stored publishes, 4,000 in flight; JetStream without fsync", ratio=0.8)],
    ),
    Row(
        "cluster-mixed",
        build_cluster_measurements(window=128, size=0),
        [MetricSpec("Through two gateways: a mix from empty to 1 MB")],
    ),
    Row(
        "cluster-deep",
        build_cluster_measurements("nats", window=32768, subjects=100_000, depth=30),
        [MetricSpec("Through two gateways: rotating subjects of 33 tokens")],
    ),
    Row(
        "cluster-headers",
        build_cluster_measurements("nats", window=8192, headers=20),
        [MetricSpec("Through two gateways: 20 headers")],
    ),
    Row(
        "cluster-storm",
        build_cluster_measurements("nats", **NACK_FIRST_FLAGS),
        [MetricSpec("Consume, with a nack for each message first")],
    ),
    Row(
        "cluster-sparse",
        {
            SUBGATE: make_cluster_measurement(
                timed_role="subscribing", workload="latency", subscribers=1000, rate=10
            )
        },
        [MetricSpec("CPU a delivery, 10 lone messages a second to 1,000", "subscribing_cpu_ns")],
    ),
    Row(
        "cluster-latency",
        {SUBGATE: make_cluster_measurement(workload="latency", rate=1000)},
        [MetricSpec("Through two gateways: latency at 1,000/s, p50", "p50_us")],
    ),
    Row(
        "cluster-requests",
        {SUBGATE: make_cluster_measurement(workload="requests", in_flight=1024)},
        [MetricSpec("Through one gateway and NATS: requests, 1,024 in flight")],
    ),
    Row(
        "cluster-window",
        {SUBGATE: make_cluster_measurement(start_three_nodes, workload="window")},
        [
            MetricSpec("Subscriptions tried, across two of three NATS nodes", "trial_rate"),
            MetricSpec("Those that missed the first publish after their confirmation", "miss_rate"),
            MetricSpec("How long publishes missed them, p99", "p99_us"),
            MetricSpec("How long publishes missed them, most", "max_us"),
        ],
    ),
]
