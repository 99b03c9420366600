"""Durable subscriptions, compared with JetStream and Redis Streams. subgate always syncs."""

import servers
from driver_runner import FlagValue, ServerFactory, make_driver_measurement
from model import SUBGATE, Measurement, MetricSpec, Row

IN_FLIGHT = 4000
# Redis syncs after reading 16 KiB from each connection, so with one it is less than half as fast.
PEER_CONNECTIONS = 16


def build_store_measurements(
    start_nats: ServerFactory,
    start_redis: ServerFactory | None,
    peer_connections: int = 1,
    **flags: FlagValue,
) -> dict[str, Measurement]:
    systems = {
        SUBGATE: make_driver_measurement(servers.start_subgate, client="library", **flags),
        "nats": make_driver_measurement(
            start_nats, client="nats", publishers=peer_connections, **flags
        ),
    }
    if start_redis is not None:
        systems["redis"] = make_driver_measurement(
            start_redis, client="redis", publishers=peer_connections, **flags
        )
    return systems


FSYNC_SERVERS = (servers.start_jetstream_with_fsync, servers.start_redis_with_fsync)

ROWS = [
    Row(
        "store",
        build_store_measurements(
            *FSYNC_SERVERS, PEER_CONNECTIONS, workload="store", in_flight=IN_FLIGHT
        ),
        [MetricSpec("Stored publishes with fsync, 4,000 in flight", ratio=2)],
    ),
    Row(
        "store-ids",
        build_store_measurements(
            servers.start_jetstream,
            None,
            PEER_CONNECTIONS,
            workload="store",
            in_flight=IN_FLIGHT,
            ids=True,
        ),
        [MetricSpec("Stored publishes with ids; JetStream without fsync", ratio=5)],
    ),
    Row(
        "store-one",
        build_store_measurements(*FSYNC_SERVERS, workload="store"),
        [MetricSpec("One stored publish at a time, with fsync", ratio=1)],
    ),
    Row(
        "consume",
        build_store_measurements(
            servers.start_jetstream,
            servers.start_redis_with_fsync,
            workload="consume",
            in_flight=IN_FLIGHT,
        ),
        [
            MetricSpec(
                "Consume and acknowledge; JetStream without fsync", ratio=4, baseline="nats"
            ),
            MetricSpec("Consume and acknowledge; Redis with fsync", ratio=2, baseline="redis"),
        ],
    ),
]
