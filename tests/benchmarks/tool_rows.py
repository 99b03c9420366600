"""Operator tools: the CLI in a pipe, HTTP publishes, lists and scrapes."""

import re
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path

import servers
from driver_runner import TIMEOUT_MARGIN_SECONDS, run_client, run_program
from model import SUBGATE, BenchError, Measurement, Metrics, MetricSpec, Row, RunContext

LINE_COUNT = 500_000
LINE = "x" * 128 + "\n"


def build_cli_command(
    context: RunContext, server: servers.Server, *arguments: str
) -> list[str | Path]:
    return [context.bin_dir / "subgate", "-s", f"{servers.HOST}:{server.ports[0]}", *arguments]


def measure_pipe(
    context: RunContext, publisher: Sequence[str | Path], subscriber: Sequence[str | Path]
) -> Metrics:
    """The subscriber prints a line on standard error when subscribed, and exits by itself."""
    input_path, output_path = context.directory / "sent", context.directory / "received"
    input_path.write_text(LINE * LINE_COUNT)
    with (
        input_path.open() as source,
        output_path.open("w") as sink,
        subprocess.Popen(subscriber, stdout=sink, stderr=subprocess.PIPE) as subscriber_process,
    ):
        try:
            assert subscriber_process.stderr
            subscriber_process.stderr.readline()
            start = time.monotonic()
            subprocess.run(
                publisher,
                stdin=source,
                capture_output=True,
                timeout=TIMEOUT_MARGIN_SECONDS,
                check=True,
            )
            subscriber_process.wait(TIMEOUT_MARGIN_SECONDS)
            seconds = time.monotonic() - start
        except subprocess.SubprocessError as error:
            raise BenchError(str(error)) from None
        finally:
            subscriber_process.kill()
    if output_path.read_text().count(LINE) != LINE_COUNT:
        raise BenchError(f"the subscriber did not print all {LINE_COUNT} lines")
    return {"rate": LINE_COUNT / seconds}


def measure_cli_pipe(context: RunContext) -> Metrics:
    with servers.start_subgate(context) as server:
        subscriber = build_cli_command(
            context, server, "sub", "bench", "--raw", f"--count={LINE_COUNT}"
        )
        return measure_pipe(
            context, build_cli_command(context, server, "pub", "bench", "--lines"), subscriber
        )


def measure_http_publishes(context: RunContext) -> Metrics:
    script = context.directory / "post.lua"
    script.write_text('wrk.method = "POST"\nwrk.body = string.rep("x", 128)\n')
    with servers.start_subgate(context) as server:
        url = f"http://{servers.HOST}:{server.ports[1]}/topics/bench"
        seconds = max(1, round(context.seconds))
        output = run_client(context, ["wrk", "-t1", "-c64", f"-d{seconds}", "-s", script, url])
    if "Non-2xx" in output:
        raise BenchError(output)
    return {"rate": float(re.findall(r"Requests/sec:\s*([\d.]+)", output)[0])}


def measure_microseconds(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return (time.monotonic() - start) * 1e6


def make_listing_measurement(durable_count: int) -> Measurement:
    def measure(context: RunContext) -> Metrics:
        with servers.start_subgate(context) as server:
            run_program(
                context,
                "bench-storage",
                {"port": server.ports[0], "step": "create", "durables": durable_count},
            )
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            url = f"http://{servers.HOST}:{server.ports[2]}/metrics"
            return {
                "list_us": measure_microseconds(
                    lambda: run_client(
                        context, build_cli_command(context, server, "durable", "list")
                    )
                ),
                "status_us": measure_microseconds(
                    lambda: run_client(context, build_cli_command(context, server, "status"))
                ),
                "scrape_us": measure_microseconds(lambda: opener.open(url).read()),
            }

    return measure


ROWS = [
    Row(
        "cli-pipe",
        {SUBGATE: measure_cli_pipe},
        [MetricSpec("Lines from `pub --lines` to `sub --raw`")],
    ),
    Row(
        "http-publish",
        {SUBGATE: measure_http_publishes},
        [MetricSpec("POSTs to /topics, 64 connections")],
    ),
    Row(
        "lists",
        {SUBGATE: make_listing_measurement(10_000), "a tenth": make_listing_measurement(1000)},
        [
            MetricSpec("`durable list` with 10,000 durables", "list_us", ratio=10),
            MetricSpec("`status`", "status_us", ratio=10),
            MetricSpec("A scrape of /metrics", "scrape_us", ratio=10),
        ],
    ),
]
