"""Runs each server for the duration of a `with` block, on free ports of the loopback interface."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from model import BenchError, RunContext

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 20
LISTENERS = ("grpc", "http", "admin")


@dataclass(frozen=True)
class Server:
    pid: int
    ports: Sequence[int]  # Clients use the first.


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def start_server(
    context: RunContext, command: Sequence[str], ports: Sequence[int]
) -> Iterator[Server]:
    """Starts `command` and waits until it listens. Appends its log's tail to a BenchError."""
    log = context.directory / f"{ports[0]}.log"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SUBGATE_")}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=context.directory, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not all(map(is_listening, ports)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not start")
            time.sleep(0.005)
        yield Server(process.pid, ports)
    except BenchError as error:
        tail = log.read_text(errors="replace").splitlines()[-8:]
        raise BenchError("\n  ".join([str(error), "The server's last output:", *tail])) from None
    finally:
        # Its data is discarded, so a graceful shutdown is unnecessary.
        process.kill()
        process.wait()


def start_subgate(context: RunContext, *flags: str) -> AbstractContextManager[Server]:
    """Uses the default settings. The ports are those of LISTENERS."""
    ports = find_free_ports(len(LISTENERS))
    listeners = zip(LISTENERS, ports, strict=True)
    command = [str(context.bin_dir / "subgate-server"), f"--data-dir={context.directory / 'data'}"]
    command += [f"--{name}-listen={HOST}:{port}" for name, port in listeners]
    return start_server(context, [*command, *flags], ports)


def start_bare_grpc(context: RunContext) -> AbstractContextManager[Server]:
    ports = find_free_ports(1)
    return start_server(context, [str(context.bin_dir / "bench-echo"), f"{HOST}:{ports[0]}"], ports)


def start_nats(context: RunContext, *settings: str) -> AbstractContextManager[Server]:
    ports = find_free_ports(1)
    config = context.directory / "nats.conf"
    config.write_text("\n".join([f"listen: {HOST}:{ports[0]}", *settings, ""]))
    return start_server(context, ["nats-server", "--config", str(config)], ports)


def start_jetstream(context: RunContext) -> AbstractContextManager[Server]:
    """Uses JetStream's default, which confirms a publish before it is on disk."""
    return start_nats(context, "jetstream { store_dir: data }")


def start_jetstream_with_fsync(context: RunContext) -> AbstractContextManager[Server]:
    return start_nats(context, "jetstream { store_dir: data, sync_interval: always }")


def start_redis(context: RunContext, *flags: str) -> AbstractContextManager[Server]:
    """Disables snapshots and the disconnection of slow subscribers."""
    ports = find_free_ports(1)
    command = ["redis-server", "--bind", HOST, "--port", str(ports[0]), "--save", ""]
    command += ["--maxclients", "11000", "--client-output-buffer-limit", "pubsub", "0", "0", "0"]
    return start_server(context, [*command, *flags], ports)


def start_redis_with_fsync(context: RunContext) -> AbstractContextManager[Server]:
    """Disables log rewriting, which would slow Redis down."""
    flags = "--appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0"
    return start_redis(context, *flags.split())
