"""Configures KRaft nodes of Kafka on loopback, for the tests and the benchmarks."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subgate"
# JVM flags for a short-lived process, which favor start-up time over peak throughput.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
# The line that a node logs once it accepts clients.
STARTED = "Kafka Server started"


def build_java_command(flags: Sequence[str], *arguments: str) -> list[str]:
    logging = "-Dorg.slf4j.simpleLogger."
    options = [f"{logging}defaultLogLevel=warn", f"{logging}log.kafka.server.KafkaRaftServer=info"]
    return ["java", "-Xmx1g", *flags, *options, "-cp", f"{CACHE}/kafka/*", *arguments]


def prepare_node(
    directory: Path,
    listeners: dict[str, int],
    settings: Sequence[str] = (),
    flags: Sequence[str] = QUICK_START,
    format_flags: Sequence[str] = (),
    controller_port: int | None = None,
) -> list[str]:
    """Formats an empty log directory, and returns the command that starts the node.

    `listeners` maps PLAINTEXT, CONTROLLER and any other security protocol to a port. With
    `controller_port`, the node is a second broker of that controller's cluster, with id 2.
    """
    addresses = ",".join(f"{name}://127.0.0.1:{port}" for name, port in listeners.items())
    config = directory / "kafka.properties"
    lines = [
        "process.roles=broker" if controller_port else "process.roles=broker,controller",
        f"node.id={2 if controller_port else 1}",
        f"controller.quorum.voters=1@127.0.0.1:{controller_port or listeners['CONTROLLER']}",
        "controller.listener.names=CONTROLLER",
        f"listeners={addresses}",
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
        f"log.dirs={directory / 'kafka'}",
        "offsets.topic.replication.factor=1",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.replication.factor=1",
        "transaction.state.log.min.isr=1",
        "transaction.state.log.num.partitions=1",
        "group.initial.rebalance.delay.ms=0",
        *settings,
    ]
    config.write_text("\n".join(lines) + "\n")
    format_arguments = ["format", f"--config={config}", "--cluster-id=c3ViZ2F0ZS10ZXN0cy0wMQ"]
    subprocess.run(
        build_java_command(
            QUICK_START, "kafka.tools.StorageTool", *format_arguments, *format_flags
        ),
        check=True,
        stdout=subprocess.DEVNULL,
        timeout=120,
    )
    return build_java_command(flags, "kafka.Kafka", str(config))
