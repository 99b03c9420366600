"""Three NATS nodes and three gateways behind Envoy, under load and a sequence of faults."""

import collections
import contextlib
import os
import signal
import time

import grpc
import pytest
import yaml
from durables import create_durable, get_durable, make_duration, wait_for_store_leader
from external_programs import reserve_port, wait_for_port
from history import DURABLES, History, LoadGenerator
from programs import wait_until
from stubs import ROOT, pb_grpc

# Only the long run has the machine to itself, so only it enforces the strict stall limit.
ROUNDS = int(os.environ.get("NATS_FAULT_ROUNDS", 0))
MAX_STALL_SECONDS = 10 if ROUNDS else 45


def make_envoy_config(port, gateways):
    """Returns the shipped example, with `gateways` as its health-checked upstreams."""
    config = yaml.safe_load((ROOT / "helm/examples/envoy.yaml").read_text())
    [listener], [cluster] = config["static_resources"].values()

    def make_address(text):
        return {"socket_address": {"address": "127.0.0.1", "port_value": int(text.split(":")[1])}}

    listener["address"] = make_address(f":{port}")
    cluster["load_assignment"]["endpoints"][0]["lb_endpoints"] = [
        {"endpoint": {"address": make_address(gateway.address)}} for gateway in gateways
    ]
    intervals = dict.fromkeys(["timeout", "interval", "no_traffic_interval"], "1s")
    thresholds = {"healthy_threshold": 1, "unhealthy_threshold": 1}
    cluster["health_checks"] = [intervals | thresholds | {"grpc_health_check": {}}]
    return yaml.safe_dump(config)


class FaultInjector:
    """Each fault is a context manager, and lasts until the context exits."""

    def __init__(self, nats, gateways):
        self.nats, self.gateways = nats, gateways

    def wait_for_stream_leader(self):
        def find_leader():
            for node in self.nats.nodes:
                for account in (node.fetch_monitoring_page("jsz?streams=1") or {}).get(
                    "account_details", []
                ):
                    for stream in account.get("stream_detail", []):
                        is_leader = stream.get("cluster", {}).get("leader") == node.name
                        if is_leader and stream["name"] == "SUBGATE_STORE":
                            return node
            return None

        return wait_until(find_leader)

    @contextlib.contextmanager
    def kill_store_leader(self):
        store_leader = wait_for_store_leader(self.gateways)
        store_leader.kill()
        yield
        store_leader.start()

    @contextlib.contextmanager
    def kill_follower_gateway(self):
        store_leader = wait_for_store_leader(self.gateways)
        follower = next(gateway for gateway in self.gateways if gateway is not store_leader)
        follower.kill()
        yield
        follower.start()

    @contextlib.contextmanager
    def kill_stream_leader(self):
        leader = self.wait_for_stream_leader()
        leader.kill()
        yield
        leader.start()

    @contextlib.contextmanager
    def pause_stream_leader(self):
        leader = self.wait_for_stream_leader()
        leader.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            leader.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def partition_stream_leader(self):
        self.nats.partition_node(self.wait_for_stream_leader())
        try:
            yield
        finally:
            self.nats.heal_partitions()

    @contextlib.contextmanager
    def perform_rolling_restart(self):
        for gateway in self.gateways:
            gateway.restart()
            time.sleep(1.5)  # For Envoy's next health check.
        for node in self.nats.nodes:
            node.stop()
            node.start()
            self.wait_until_recovered()
        yield

    def wait_until_recovered(self):
        self.nats.restart_unhealthy_nodes(timeout=20)
        self.nats.wait_until_healthy()
        wait_until(lambda: all(gateway.get("/readyz")[0] == 200 for gateway in self.gateways))


FAULTS = [
    FaultInjector.kill_store_leader,
    FaultInjector.kill_stream_leader,
    FaultInjector.pause_stream_leader,
    FaultInjector.partition_stream_leader,
    FaultInjector.perform_rolling_restart,
]


@pytest.mark.external
def test_no_confirmed_message_is_lost(start_nats, start_server, spawn, tmp_path):
    nats = start_nats(3, config="jetstream { sync_interval: always }", partitionable=True)
    gateways = [start_server(*nats.flags) for _ in range(3)]
    for name, pattern in DURABLES.items():
        create_durable(gateways[0], name, pattern, ack_wait=make_duration(5), max_attempts=1000)
    injector, stalls = FaultInjector(nats, gateways), collections.defaultdict(list)

    with contextlib.ExitStack() as cleanup:
        port = cleanup.enter_context(reserve_port())
        config = tmp_path / "envoy.yaml"
        config.write_text(make_envoy_config(port, gateways))
        command = ["envoy", "-c", config, "--concurrency", 1, "--disable-hot-restart"]
        wait_for_port(spawn(command), port)
        channel_options = [("grpc.enable_http_proxy", 0)]
        channel = cleanup.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}", channel_options))
        load = cleanup.enter_context(
            contextlib.closing(LoadGenerator(pb_grpc.PubSubServiceStub(channel)))
        )
        history = load.history

        def wait_for_steady_traffic():
            """Waits until all clients have progressed for 1.5 s without a stall."""
            since = time.monotonic()
            wait_until(
                lambda: (
                    history.has_progressed_since(time.monotonic() - 0.5)
                    and history.get_longest_stall(time.monotonic() - 1.5, time.monotonic()) < 1
                    and time.monotonic() > since + 1.5
                )
            )

        wait_for_steady_traffic()
        for fault in [*FAULTS, FaultInjector.kill_follower_gateway] * ROUNDS or FAULTS:
            start = time.monotonic()
            with fault(injector):
                wait_for_steady_traffic()
            injector.wait_until_recovered()
            wait_for_steady_traffic()
            stalls[fault.__name__].append(
                round(history.get_longest_stall(start, time.monotonic()), 1)
            )
            print(fault.__name__, stalls[fault.__name__][-1], flush=True)

        load.stop_publishing()
        wait_until(
            lambda: all(get_durable(gateways[0], name).backlog_count == 0 for name in DURABLES)
        )

    print(f"{len(history.confirmed)} confirmed, {history.count_redeliveries()} redelivered")
    print(dict(load.error_counts), dict(stalls))
    assert history.find_violations() == []
    assert [get_durable(gateways[0], name).dead_letter_count for name in DURABLES] == [0, 0]
    assert max(map(max, stalls.values())) < MAX_STALL_SECONDS


@pytest.mark.parametrize(
    ("deliveries", "violation"),
    [
        ([((1, 0), 1)], "all lost (1, 20)"),
        ([((1, 0), 1), ((1, 20), 2), ((1, 5), 3)], "all delivered unsent (1, 5)"),
        ([((1, 20), 2), ((1, 0), 1)], "all delivered (1, 0) after (1, 20)"),
        ([((1, 0), 1), ((1, 20), 2), ((1, 20), 3)], "all stored (1, 20) twice"),
    ],
)
def test_history_detects_each_kind_of_violation(deliveries, violation):
    history = History()
    history.sent = history.confirmed = {(1, 0), (1, 20)}
    history.deliveries["all"] = deliveries
    assert history.find_violations() == [violation]
