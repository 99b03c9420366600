"""Throughput from generated stubs in four languages, compared with two of NATS's own clients.

Each program of languages/ takes `CLIENT WARM_UP_SECONDS SECONDS`, and has one workload. On one
connection it publishes numbered 128-byte messages, 256 at a time and at most 64 such batches ahead.
On another it receives them, and fails on a gap. It prints the rate in messages per second.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import servers
from driver_runner import run_client
from model import SUBGATE, Measurement, Metrics, MetricSpec, Row, RunContext

SOURCE_DIR = Path(__file__).resolve().parent / "languages"
EXAMPLES = SOURCE_DIR.parents[2] / "client/examples"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subgate"
CLASSES = EXAMPLES / "java/target"

PYTHON = [CACHE / "examples/bin/python", SOURCE_DIR / "throughput.py"]
GO = [SOURCE_DIR / "go/bin/throughput"]
JAVA: list[str | Path] = [
    "java",
    "-cp",
    f"{CLASSES}/classes:{CLASSES}/lib/*",
    SOURCE_DIR / "Throughput.java",
]
NODE: list[str | Path] = ["node", SOURCE_DIR / "throughput.mjs"]


def make_language_measurement(
    command: Sequence[str | Path], client: str, warm_up: float = 1 / 8
) -> Measurement:
    """`warm_up` is a multiple of the measurement's duration."""

    def measure(context: RunContext) -> Metrics:
        with (servers.start_nats if client == "nats" else servers.start_subgate)(context) as server:
            environment = {
                "PATH": os.environ["PATH"],
                "PYTHONPATH": str(EXAMPLES / "python"),
                "SUBGATE_SERVER": f"{servers.HOST}:{server.ports[0]}",
            }
            arguments = [client, f"{warm_up * context.seconds:f}", f"{context.seconds:f}"]
            return {"rate": float(run_client(context, [*command, *arguments], environment))}

    return measure


def build_measurements_with_nats(
    command: Sequence[str | Path], client: str = SUBGATE
) -> dict[str, Measurement]:
    return {
        SUBGATE: make_language_measurement(command, client),
        "nats": make_language_measurement(command, "nats"),
    }


ROWS = [
    Row(
        "lang-python", build_measurements_with_nats(PYTHON), [MetricSpec("1 to 1, Python", ratio=2)]
    ),
    Row("lang-go", build_measurements_with_nats(GO), [MetricSpec("1 to 1, Go", ratio=2)]),
    Row(
        "lang-go-vt",
        build_measurements_with_nats(GO, "vtprotobuf"),
        [MetricSpec("1 to 1, Go, vtprotobuf", ratio=2)],
    ),
    # These two runtimes compile just in time, and need a longer warm-up.
    Row(
        "lang-java",
        {SUBGATE: make_language_measurement(JAVA, SUBGATE, warm_up=4)},
        [MetricSpec("1 to 1, Java")],
    ),
    Row(
        "lang-node",
        {SUBGATE: make_language_measurement(NODE, SUBGATE, warm_up=1)},
        [MetricSpec("1 to 1, Node.js")],
    ),
]
