"""Live messages with TLS, compared with NATS, and with permissions, compared with none."""

import json
import subprocess
from contextlib import AbstractContextManager

import servers
from driver_runner import FlagValue, make_driver_measurement
from live_rows import NATS_WINDOW
from model import SUBGATE, BenchError, MetricSpec, Row, RunContext
from servers import Server

# In the RunContext's directory, where the server and the driver run.
CERTIFICATE = "cert.pem"
KEY = "key.pem"
TOKEN = "token"


def make_certificate(context: RunContext) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-noenc", "-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{servers.HOST}"]
    command += ["-out", CERTIFICATE, "-keyout", KEY]
    result = subprocess.run(
        command, cwd=context.directory, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise BenchError(f"openssl could not create the certificate: {result.stderr}")


def start_subgate_with_tls(context: RunContext) -> AbstractContextManager[Server]:
    make_certificate(context)
    return servers.start_subgate(context, f"--tls-cert={CERTIFICATE}", f"--tls-key={KEY}")


def start_nats_with_tls(context: RunContext) -> AbstractContextManager[Server]:
    make_certificate(context)
    files = f'cert_file: "{CERTIFICATE}", key_file: "{KEY}"'
    return servers.start_nats(context, f"tls {{ {files}, handshake_first: true }}")


def start_subgate_with_permissions(context: RunContext) -> AbstractContextManager[Server]:
    """The wildcard subscriptions span a denied subject, so each delivery is checked too."""
    allowed = ["orders.*.created", "metrics.>", "bench", "bench.>"]
    denied = ["metrics.private.>", "bench.*.secret"]
    identity = {"name": "bench", "token_file": TOKEN, "publish": allowed, "subscribe": allowed}
    identity |= {"publish_deny": denied, "subscribe_deny": denied}
    (context.directory / TOKEN).write_text("only-for-this-benchmark\n")
    (context.directory / "subgate.yaml").write_text(json.dumps({"identities": [identity]}))
    return servers.start_subgate(context, "--config=subgate.yaml")


def build_tls_row(name: str, title: str, **flags: FlagValue) -> Row:
    systems = {
        SUBGATE: make_driver_measurement(
            start_subgate_with_tls, client="library", ca_file=CERTIFICATE, **flags
        ),
        "nats": make_driver_measurement(
            start_nats_with_tls, client="nats", ca_file=CERTIFICATE, window=NATS_WINDOW, **flags
        ),
    }
    return Row(f"tls-{name}", systems, [MetricSpec(f"With TLS: {title}", ratio=2)])


def build_permissions_row(name: str, title: str, **flags: FlagValue) -> Row:
    systems = {
        SUBGATE: make_driver_measurement(
            start_subgate_with_permissions, client="library", token_file=TOKEN, **flags
        ),
        "unchecked": make_driver_measurement(servers.start_subgate, client="library", **flags),
    }
    return Row(f"access-{name}", systems, [MetricSpec(f"With permissions: {title}", ratio=0.9)])


ROWS = [
    build_tls_row("1to1", "1 to 1"),
    build_tls_row("1to10", "1 to 10, deliveries", subscribers=10),
    build_tls_row("requests", "requests, 1,024 in flight", workload="requests", in_flight=1024),
    build_permissions_row("1to1", "1 to 1"),
    build_permissions_row("wildcards", "rotating subjects", subjects=100_000),
    build_permissions_row(
        "requests", "requests, 1,024 in flight", workload="requests", in_flight=1024
    ),
]
