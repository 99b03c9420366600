"""A gateway's startup, its NATS credentials, and its behavior during NATS outages."""

import base64
import contextlib
import json
import re
import signal
import socketserver
import threading

import pytest
import yaml
from calls import Subscription, expect_rpc_error, publish, start_request
from certificates import Authority
from external_programs import check_output, reserve_port
from gateways import publish_with_retry, read_notice, wait_for_peers
from nats_cluster import TcpProxy
from programs import BIN_DIR, Server, run_program, wait_until
from stubs import ROOT, pb

external = pytest.mark.external


def make_flags(directory, *flags):
    listeners = [f"--{name}-listen=127.0.0.1:0" for name in Server.LISTENERS]
    return [f"--data-dir={directory}", *listeners, *flags]


def run_failing_server(directory, *flags):
    result = run_program("subgate-server", *make_flags(directory, *flags))
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("flag", "expected_text"),
    [
        ("--nats-url=user:secret@host", "write nats://HOST:PORT"),
        ("--nats-url=nats://user:secret@host:port", "write nats://HOST:PORT"),
        ("--nats-url=nats://user:secret%22@host", "a quote"),
        ("--nats-credentials=user.creds", "need --nats-url"),
    ],
)
def test_invalid_settings_are_reported_without_secrets(flag, expected_text):
    result = run_program("subgate-server", "--check-config", flag)
    assert (result.returncode, expected_text in result.stderr) == (2, True), result.stderr
    assert "secret" not in result.stderr


def test_check_config_prints_each_server_without_secrets():
    result = run_program(
        "subgate-server", "--check-config", "--nats-url=nats://a:secret@x,tls://[::1]:80"
    )
    assert yaml.safe_load(result.stdout)["nats_url"] == ["nats://x:4222", "tls://[::1]:80"]


class OldNatsHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b'INFO {"version":"2.10.29","headers":true,"max_payload":1048576}\r\n')
        for line in self.rfile:
            if line.startswith(b"PING"):
                self.wfile.write(b"PONG\r\n")


def test_old_server_is_rejected(tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), OldNatsHandler) as old_server:
        threading.Thread(target=old_server.serve_forever, args=[0.01]).start()
        try:
            log = run_failing_server(
                tmp_path, f"--nats-url=nats://127.0.0.1:{old_server.server_address[1]}"
            )
        finally:
            old_server.shutdown()
    assert "older than NATS 2.11" in log.splitlines()[-1]


def test_startup_waits_for_nats_and_can_be_interrupted(spawn, tmp_path):
    with reserve_port() as port:
        flags = make_flags(tmp_path, f"--nats-url=nats://127.0.0.1:{port}")
        gateway = spawn([BIN_DIR / "subgate-server", *flags])
        gateway.stderr.wait_for(f"cannot use NATS at nats://127.0.0.1:{port}")
        assert gateway.stop() == 1
    assert "stopped while waiting for NATS" in gateway.stderr.text


def test_data_directory_with_a_backlog_is_rejected(server):
    Subscription(server.pubsub, "orders", durable="billing").cancel()
    publish(server.pubsub, "orders", b"")
    server.stop()
    with reserve_port() as port:
        log = run_failing_server(server.data_dir, f"--nats-url=nats://127.0.0.1:{port}")
    assert re.search('1 messages .* durable "billing".* start without --nats-url', log)


@external
def test_data_directory_without_a_backlog_is_accepted(server, nats):
    Subscription(server.pubsub, "orders", durable="billing").cancel()
    server.flags += nats.flags
    assert not publish(server.restart().pubsub, "orders", b"")[0].stored


@external
def test_tls_with_password_authentication(start_nats, start_server, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("server", "DNS:localhost")
    nats = start_nats(
        config=f"""
            authorization {{ user: gateway, password: "se@cret" }}
            tls {{ cert_file: "{certificate}", key_file: "{key}" }}
        """
    )
    port, ca_flag = nats.nodes[0].port, f"--nats-tls-ca={authority.path}"
    url_flag = f"--nats-url=tls://gateway:se%40cret@localhost:{port}"
    for flags, expected_text in [
        ([url_flag], "SSL handshake"),
        ([url_flag.replace("localhost", "127.0.0.1"), ca_flag], "SSL handshake"),
        ([url_flag.replace("gateway", "other"), ca_flag], "user or token in --nats-url"),
    ]:
        log = run_failing_server(tmp_path / "data", *flags)
        assert expected_text in log
        assert "cret" not in log
    gateway = start_server(url_flag, ca_flag)
    subscriber = Subscription(gateway.pubsub, "a")
    for _ in range(20):
        publish(gateway.pubsub, "a", *[b"x" * 10_000] * 100)
    assert len(subscriber.read_messages(2000)) == 2000
    assert "cret" not in gateway.log.text


@external
def test_tls_url_never_falls_back_to_plain_text(nats, tmp_path):
    assert "ecure" in run_failing_server(
        tmp_path, f"--nats-url={nats.url.replace('nats://', 'tls://')}"
    )


@external
def test_credentials_file_authentication(start_nats, start_server, tmp_path):
    def run_nats_auth(*args):
        home = {name: str(tmp_path) for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")}
        return check_output("nats", "--no-context", "auth", *args, env=home)

    run_nats_auth("operator", "add", "test")
    run_nats_auth(
        "account", "add", "gateways", "--defaults", "--jetstream", "--js-disk=-1", "--js-memory=-1"
    )
    run_nats_auth(
        "user", "add", "gateway", "gateways", "--defaults", f"--credential={tmp_path}/user.creds"
    )
    tokens = {path.stem: path for path in tmp_path.rglob("*.jwt")}
    system, account = (tokens[name].read_text().strip() for name in ("SYSTEM", "gateways"))

    def get_public_key(token):
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["sub"]

    preloaded_accounts = {get_public_key(token): token for token in (system, account)}
    nats = start_nats(
        config=f"""
            operator: "{tokens["test"]}"
            system_account: {get_public_key(system)}
            resolver: MEMORY
            resolver_preload: {json.dumps(preloaded_accounts)}
        """
    )
    assert "Authorization Violation" in run_failing_server(tmp_path / "data", *nats.flags)
    assert "absent.creds" in run_failing_server(
        tmp_path / "data", *nats.flags, "--nats-credentials=absent.creds"
    )
    gateway = start_server(*nats.flags, f"--nats-credentials={tmp_path}/user.creds")
    consumer = Subscription(gateway.pubsub, "a", durable="a")
    publish(gateway.pubsub, "a", b"signed in")
    assert next(consumer).data == b"signed in"


@external
@pytest.mark.parametrize("fault", ["killed", "paused"])
def test_outage_rejects_calls_reports_gaps_and_recovers(nats, start_server, fault):
    [node] = nats.nodes
    gateway = start_server(*nats.flags)
    subscriber = Subscription(gateway.pubsub, "a")
    node.kill() if fault == "killed" else node.send_signal(signal.SIGSTOP)
    with expect_rpc_error("UNAVAILABLE", "NATS_UNAVAILABLE"):
        publish(gateway.pubsub, "other", b"")
    assert read_notice(subscriber) == "KIND_GAP"
    assert (gateway.get("/readyz")[0], gateway.get("/healthz")[0]) == (503, 200)
    assert gateway.get_metric("subgate_nats_connected") == 0
    for attempt in (
        lambda: publish(gateway.pubsub, "a", b"refused"),
        lambda: start_request(gateway.pubsub, "a").result(),
        lambda: Subscription(gateway.pubsub, "a"),
    ):
        with expect_rpc_error("UNAVAILABLE", "NATS_UNAVAILABLE"):
            attempt()

    node.start() if fault == "killed" else node.send_signal(signal.SIGCONT)
    wait_until(lambda: gateway.get("/readyz")[0] == 200)
    assert read_notice(subscriber) == "KIND_GAP"
    publish_with_retry(gateway, "a", b"back")
    assert next(subscriber).data == b"back"


@external
def test_gateway_leaves_a_lame_duck_for_a_discovered_server(start_nats, start_server):
    nats = start_nats(3, config='lame_duck_grace_period: "100s"\nlame_duck_duration: "120s"')
    gateway = start_server(nats.flags[0])
    subscriber = Subscription(gateway.pubsub, "a")
    nats.nodes[0].send_signal(signal.SIGUSR2)
    gateway.log.wait_for("subgate leaves .* about to stop")
    assert read_notice(subscriber) == "KIND_GAP"
    publish_with_retry(gateway, "a", b"moved")
    assert next(subscriber).data == b"moved"
    assert "subgate: lost NATS" not in gateway.log.text


@external
def test_gap_is_reported_after_a_peer_was_partitioned(start_nats, start_server):
    nats = start_nats()
    with contextlib.closing(TcpProxy(nats.nodes[0].port)) as proxy:
        local = start_server(f"--nats-url=nats://127.0.0.1:{proxy.port}")
        local, remote = wait_for_peers(local, start_server(*nats.flags))
        subscriber = Subscription(remote.pubsub, "a")
        proxy.forwarding.clear()
        with expect_rpc_error("UNAVAILABLE", "NATS_UNAVAILABLE"):
            publish(local.pubsub, "other", b"")
        proxy.forwarding.set()
        assert read_notice(subscriber) == "KIND_GAP"
        local.stop()


@external
def test_docs_and_alerts_match_the_nats_metrics(nats, start_server):
    metrics = start_server(*nats.flags).get("/metrics")[1]
    exported = set(re.findall(r"^# TYPE (subgate_nats_\w+)", metrics, re.MULTILINE))
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert exported == set(re.findall(r"^\| `(subgate_nats_\w+)", docs, re.MULTILINE))
    assert exported >= set(
        re.findall(r"subgate_nats_\w+", (ROOT / "helm/files/alerts.yaml").read_text())
    )


@external
def test_compose_file_forms_one_cluster(spawn, start_server, tmp_path):
    """Runs the Compose file's programs with its settings, except for addresses and paths."""
    directory = ROOT / "docs/cluster"
    services = yaml.safe_load((directory / "compose.yaml").read_text())["services"]
    names = [name for name in services if name.startswith("nats")]
    with contextlib.ExitStack() as stack:
        ports = {
            f"{n}:{p}": stack.enter_context(reserve_port()) for n in names for p in (4222, 6222)
        }

        def replace_addresses(text):
            return re.sub("|".join(ports), lambda match: f"127.0.0.1:{ports[match[0]]}", text)

        for name in names:
            config = (directory / "nats.conf").read_text().replace("/data", f"{tmp_path}/{name}")
            config = config.replace("0.0.0.0", name) + f"listen: {name}:4222\n"
            (tmp_path / f"{name}.conf").write_text(replace_addresses(config))
            flags = [
                flag.replace("/etc/nats/subgate", f"{tmp_path}/{name}")
                for flag in services[name]["command"]
            ]
            spawn(["nats-server", *map(replace_addresses, flags)])
        local, remote = (
            start_server(
                env={
                    key: replace_addresses(value)
                    for key, value in services[name]["environment"].items()
                }
            )
            for name in ("gateway1", "gateway2")
        )
        consumer = Subscription(remote.pubsub, "orders", durable="billing")
        largest = b"x" * (1 << 20)
        publish(local.pubsub, "orders", largest, require=pb.REQUIREMENT_STORAGE)
        assert next(consumer).data == largest
        local.stop()
        remote.stop()
