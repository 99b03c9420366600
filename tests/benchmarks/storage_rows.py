"""The cost of a large backlog and of a stalled durable. docs/storage.md has the results."""

import re
import time
from contextlib import suppress
from pathlib import Path

import servers
from driver_runner import FlagValue, run_program
from model import SUBGATE, Measurement, Metrics, MetricSpec, Row, RunContext

MIB = 1 << 20
BACKLOG_MESSAGE_COUNT = 20_000_000
SPREAD_MESSAGE_COUNT = 200_000
# A block is rewritten after 5 s, and compaction starts every 5 s.
COMPACTION_WAIT_SECONDS = 12


def run_step(context: RunContext, server: servers.Server, name: str, **flags: FlagValue) -> Metrics:
    return run_program(context, "bench-storage", {"port": server.ports[0], "step": name, **flags})


def get_peak_memory(server: servers.Server) -> int:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024


def get_disk_usage(directory: Path) -> int:
    total = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def make_backlog_measurement(*, ids: bool) -> Measurement:
    def measure(context: RunContext) -> Metrics:
        with servers.start_subgate(context) as server:
            metrics = run_step(context, server, "fill", messages=BACKLOG_MESSAGE_COUNT, ids=ids)
            peak = get_peak_memory(server)
        kill_time = time.monotonic()
        with servers.start_subgate(context) as server:
            run_step(context, server, "count", messages=BACKLOG_MESSAGE_COUNT)
            metrics["restart_us"] = (time.monotonic() - kill_time) * 1e6
            metrics |= run_step(context, server, "drain", messages=BACKLOG_MESSAGE_COUNT)
            metrics["memory_bytes"] = max(peak, get_peak_memory(server))
        return metrics

    return measure


def make_spread_measurement(*, stuck: bool) -> Measurement:
    def measure(context: RunContext) -> Metrics:
        with servers.start_subgate(context) as server:
            metrics = run_step(
                context, server, "spread", messages=SPREAD_MESSAGE_COUNT, stuck=stuck
            )
            if stuck:
                time.sleep(COMPACTION_WAIT_SECONDS)
                metrics["disk_bytes"] = get_disk_usage(context.directory / "data")
                metrics["each_mib_bytes"] = metrics["disk_bytes"] / metrics["backlog_bytes"] * MIB
        return metrics

    return measure


def build_backlog_specs(memory_bound: int | None) -> list[MetricSpec]:
    return [
        MetricSpec(
            "Peak memory, filling and draining 20 million", "memory_bytes", bound=memory_bound
        ),
        MetricSpec("From kill -9 to the first answer", "restart_us", bound=5e6),
        MetricSpec("Filling it", "fill_rate"),
        MetricSpec("Draining it", "drain_rate"),
    ]


ROWS = [
    Row("backlog", {SUBGATE: make_backlog_measurement(ids=False)}, build_backlog_specs(256 * MIB)),
    Row("backlog-ids", {SUBGATE: make_backlog_measurement(ids=True)}, build_backlog_specs(None)),
    Row(
        "stuck",
        {
            SUBGATE: make_spread_measurement(stuck=True),
            "none stuck": make_spread_measurement(stuck=False),
        },
        [
            MetricSpec("Deliveries of 9,999 durables beside a stuck one", ratio=0.9),
            MetricSpec("Disk for each unacknowledged MiB", "each_mib_bytes", bound=2 * MIB),
        ],
    ),
]
