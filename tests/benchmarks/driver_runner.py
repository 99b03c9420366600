"""Measures a server with the C++ driver. driver/main.cc describes the flags."""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from model import BenchError, Measurement, Metrics, RunContext
from servers import Server

FlagValue = str | float
ServerFactory = Callable[[RunContext], AbstractContextManager[Server]]

TIMEOUT_MARGIN_SECONDS = 120


def run_client(
    context: RunContext, command: Sequence[str | Path], env: Mapping[str, str] | None = None
) -> str:
    """Runs `command` and returns its standard output."""
    try:
        result = subprocess.run(
            command,
            cwd=context.directory,
            env=env,
            capture_output=True,
            text=True,
            timeout=10 * context.seconds + TIMEOUT_MARGIN_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{Path(command[0]).name} timed out") from None
    if result.returncode != 0:
        raise BenchError(f"{result.stderr.strip()} (status {result.returncode})")
    return result.stdout


def run_program(context: RunContext, name: str, flags: dict[str, FlagValue]) -> Metrics:
    """Runs one of the benchmark's programs, which prints its metrics as JSON."""
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    metrics: Metrics = json.loads(run_client(context, [context.bin_dir / name, *arguments]))
    return metrics


def make_driver_measurement(start_server: ServerFactory, **flags: FlagValue) -> Measurement:
    """Returns a measurement that starts a server and runs bench-driver with `flags`."""

    def measure(context: RunContext) -> Metrics:
        with start_server(context) as server:
            driver_flags = {
                "seconds": context.seconds,
                "port": server.ports[0],
                "server_pid": server.pid,
            }
            return run_program(context, "bench-driver", {**driver_flags, **flags})

    return measure
