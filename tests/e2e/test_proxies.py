"""The gateway behind real Envoy and nginx. The gRPC tests configure them as helm/examples does."""

import contextlib
import resource
import subprocess
from urllib.parse import urlencode

import grpc
import pytest
from calls import Stream, Subscription, publish
from external_programs import reserve_port, wait_for_port
from programs import BIN_DIR, TIMEOUT
from stubs import ROOT, pb, pb_grpc
from web import FORM_HEADERS, get_base_url, send_request

pytestmark = pytest.mark.external


def read_example_with_changes(name, changes):
    text = (ROOT / "helm/examples" / name).read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def configure_envoy(directory, port, upstream, idle_timeout):
    changes = {
        "0.0.0.0, port_value: 8080": f"127.0.0.1, port_value: {port}",
        "subgate, port_value: 50051": upstream.replace(":", ", port_value: "),
        "300s": idle_timeout,
    }
    (directory / "envoy.yaml").write_text(read_example_with_changes("envoy.yaml", changes))
    return ["envoy", "-c", directory / "envoy.yaml", "--concurrency", 1, "--disable-hot-restart"]


def write_nginx_config(directory, site):
    """Writes a configuration around the server block `site`, and returns nginx's command line."""
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {directory};" for kind in kinds)
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; error_log stderr;"
        "events { worker_connections 4096; }"
        f"http {{ access_log off; {paths}\n{site} }}"
    )
    return ["nginx", "-e", "stderr", "-c", directory / "nginx.conf"]


def configure_nginx(directory, port, upstream, idle_timeout):
    changes = {"8080": f"127.0.0.1:{port}", "subgate:50051": upstream, "300s": idle_timeout}
    return write_nginx_config(directory, read_example_with_changes("nginx.conf", changes))


@pytest.fixture(params=[configure_envoy, configure_nginx], ids=["envoy", "nginx"])
def start_proxy(request, spawn, tmp_path_factory):
    """start_proxy(server, idle_timeout="300s") returns the address of a proxy in front of it."""
    with contextlib.ExitStack() as cleanup:

        def start(server, idle_timeout="300s"):
            port = cleanup.enter_context(reserve_port())
            directory = tmp_path_factory.mktemp("proxy")
            proxy = spawn(request.param(directory, port, server.address, idle_timeout))
            _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.prlimit(proxy.popen.pid, resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
            wait_for_port(proxy, port)
            return f"127.0.0.1:{port}"

        yield start


def create_stub(server, address):
    return pb_grpc.PubSubServiceStub(server.connect(address))


def build_cli_command(address, *args):
    return [BIN_DIR / "subgate", f"--server={address}", *args]


def write_lines(process, lines):
    process.popen.stdin.write(b"".join(line + b"\n" for line in lines))
    process.popen.stdin.flush()


def test_idle_clients_survive_the_idle_timeout(start_server, start_proxy, spawn):
    heartbeat_server, silent_server = (
        start_server("--heartbeat=100ms"),
        start_server("--heartbeat=1h"),
    )
    address = start_proxy(heartbeat_server, "3s")
    stub, silent_stub = (
        create_stub(heartbeat_server, address),
        create_stub(silent_server, start_proxy(silent_server, "3s")),
    )
    subscriptions = [
        Subscription(stub, "news"),
        Subscription(stub, "news", durable="news", max_in_flight=2),
    ]
    # Its PublishStream has no heartbeat, so the library must open another.
    publisher = spawn(
        build_cli_command(address, "pub", "--lines", "--retry", "news"), stdin=subprocess.PIPE
    )
    write_lines(publisher, [b"early"])
    assert [next(subscription).data for subscription in subscriptions] == [b"early", b"early"]

    # A later subscription without heartbeats shows when the timeout has passed.
    control = Subscription(silent_stub, "news")
    with pytest.raises(grpc.RpcError) as raised:
        next(control)
    assert raised.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED

    write_lines(publisher, [b"late"])
    assert [next(subscription).data for subscription in subscriptions] == [b"late", b"late"]


def test_streams_exceed_the_default_limits_of_the_proxies(server, start_proxy):
    stub = create_stub(server, start_proxy(server))
    # Envoy's default is 1,024 open calls, and nginx's 128.
    request = pb.SubscribeRequest(subjects=["news"])
    calls = []
    for _ in range(11):
        batch = [stub.Subscribe(request, timeout=2 * TIMEOUT) for _ in range(100)]
        assert all(next(stream).notice.kind == pb.Notice.KIND_SUBSCRIBED for stream in batch)
        calls += batch
    assert publish(stub, "news", b"")[0].receiver_count == 1100

    # nginx's default is 1 MiB for all that a call sends.
    stream = Stream(stub.PublishStream, "results")
    for tag in range(1, 5):
        message = pb.Message(subject="files", data=bytes(512 << 10))
        stream.send(pb.PublishStreamRequest(messages=[message], tag=tag))
        assert not next(stream).HasField("error")


@pytest.mark.parametrize("kill", [False, True], ids=["drain", "crash"])
def test_gateway_restart_loses_no_durable_message(start_server, start_proxy, spawn, kill):
    server = start_server("--drain-time=1s")
    address = start_proxy(server)
    # One consumer is the CLI, which reconnects. The other, a plain stub, acknowledges nothing.
    consumer = spawn(build_cli_command(address, "sub", "--durable=worker", "--raw", "jobs"))
    consumer.stderr.wait_for("Subscrib")
    non_acking_consumer = Subscription(
        create_stub(server, address), "jobs", durable="non-acking", max_in_flight=1000
    )
    publisher = spawn(
        build_cli_command(address, "pub", "--lines", "--retry", "jobs"), stdin=subprocess.PIPE
    )
    jobs = [f"job-{number:03}".encode() for number in range(300)]

    write_lines(publisher, jobs[:100])
    non_acking_consumer.read_messages(100)
    write_lines(publisher, jobs[100:200])
    if kill:
        server.kill()
    else:
        server.process.popen.terminate()
        server.wait_for_exit()
    write_lines(publisher, jobs[200:])
    server.start()
    publisher.popen.stdin.close()
    assert publisher.wait() == 0, publisher.stderr.text

    for job in jobs:
        consumer.stdout.wait_for(job.decode())
    non_acking_consumer = Subscription(
        create_stub(server, address), durable="non-acking", max_in_flight=1000
    )
    assert sorted(message.data for message in non_acking_consumer.read_messages(300)) == jobs


def test_anonymous_caller_behind_plain_proxy_pass_is_remote(server, spawn, tmp_path, web):
    with reserve_port() as port:
        site = f"""server {{
            listen 127.0.0.1:{port};
            location /admin/ {{ proxy_pass http://{server.listeners["admin"][0]}/; }}
            location / {{ proxy_pass {get_base_url(server)}; }}
        }}"""
        wait_for_port(spawn(write_nginx_config(tmp_path, site)), port)
        proxy_url = f"http://127.0.0.1:{port}"
        form = urlencode({"hub.mode": "subscribe", "hub.topic": ">", "hub.callback": web.url})

        assert send_request(proxy_url + "/hub", form, FORM_HEADERS).status == 401
        assert send_request(proxy_url + "/topics/news", b"").status == 401
        assert send_request(proxy_url + "/topics/news").status == 401
        assert (
            send_request(proxy_url + "/admin/api/status", headers={"Subgate-Page": "1"}).status
            == 401
        )
        assert send_request(proxy_url + "/admin/healthz").status == 200
        assert send_request(get_base_url(server) + "/hub", form, FORM_HEADERS).status == 202
