"""Each direction of each bridge, compared with two direct clients of the same server."""

import json
import sys
import time
import urllib.request
from contextlib import AbstractContextManager
from pathlib import Path

import servers
from driver_runner import FlagValue, ServerFactory, make_driver_measurement, run_program
from model import SUBGATE, BenchError, Measurement, Metrics, MetricSpec, Row, RunContext
from servers import HOST, Server

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import kafka_node

# Under the 100,000 records at which librdkafka's consumer stops fetching for a second.
WINDOW = 90_000
# The JVM needs some seconds of load to compile its hot paths.
KAFKA_WARM_UP_SECONDS = 6


def start_kafka(context: RunContext) -> AbstractContextManager[Server]:
    ports = servers.find_free_ports(2)
    listeners = dict(zip(("PLAINTEXT", "CONTROLLER"), ports, strict=True))
    return servers.start_server(
        context, kafka_node.prepare_node(context.directory, listeners, flags=()), ports
    )


def wait_for_bridge(gateway: Server) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 2 * servers.START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with opener.open(f"http://{HOST}:{gateway.ports[-1]}/metrics") as page:
            if b'subgate_bridge_up{bridge="bench"} 1' in page.read():
                return
        time.sleep(0.05)
    raise BenchError("the bridge did not connect before the timeout")


def build_bridge_config(client: str, port: int, direction: str) -> dict[str, object]:
    route = {"subject": "bench", "direction": direction}
    if client == "hiredis":
        return {"redis": f"redis://{HOST}:{port}", "routes": [route | {"channel": "bench"}]}
    route |= {"topic": "bench"} | ({"group": "gateway"} if direction == "in" else {})
    properties = ["allow.auto.create.topics=true"]
    return {"kafka": f"{HOST}:{port}", "properties": properties, "routes": [route]}


def make_bridge_measurement(
    start_server: ServerFactory, client: str, direction: str, **flags: FlagValue
) -> Measurement:
    """The gateway and its library replace the subscriber or the publisher."""

    def measure(context: RunContext) -> Metrics:
        with start_server(context) as peer_server:
            bridge = build_bridge_config(client, peer_server.ports[0], direction) | {
                "name": "bench"
            }
            config = context.directory / "bridge.yaml"
            config.write_text(json.dumps({"bridges": [bridge]}))
            with servers.start_subgate(context, f"--config={config}") as gateway:
                wait_for_bridge(gateway)
                endpoints = [(client, peer_server.ports[0]), ("library", gateway.ports[0])]
                publisher, subscriber = endpoints if direction == "in" else reversed(endpoints)
                driver_flags: dict[str, FlagValue] = {
                    "seconds": context.seconds,
                    "server_pid": gateway.pid,
                }
                driver_flags["client"], driver_flags["port"] = publisher
                driver_flags["subscriber_client"], driver_flags["subscriber_port"] = subscriber
                return run_program(context, "bench-driver", driver_flags | flags)

    return measure


def build_rows(
    name: str, start_server: ServerFactory, client: str, **flags: FlagValue
) -> list[Row]:
    return [
        Row(
            f"bridge-{name.lower()}-{direction}",
            {
                SUBGATE: make_bridge_measurement(start_server, client, direction, **flags),
                client: make_driver_measurement(start_server, client=client, **flags),
            },
            [MetricSpec(title, ratio=0.7)],
        )
        for direction, title in (("in", f"From {name} to gRPC"), ("out", f"From gRPC to {name}"))
    ]


ROWS = [
    *build_rows("Redis", servers.start_redis, "hiredis", window=WINDOW),
    *build_rows("Kafka", start_kafka, "librdkafka", window=WINDOW, warm_up=KAFKA_WARM_UP_SECONDS),
]
