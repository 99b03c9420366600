"""Running the server: listeners, health, metrics, logs and shutdown."""

import json
import os
import re
import signal
import subprocess
import time

import grpc
import pytest
from calls import (
    Stream,
    Subscription,
    call_ignoring_status,
    create_small_window_stub,
    expect_rpc_error,
    publish,
    publish_messages,
    send_reply,
    start_request,
)
from google.protobuf import json_format
from programs import TIMEOUT, build_environment, wait_until
from stubs import ROOT, pb, pb_grpc

# grpc.health.v1.HealthCheckResponse, encoded.
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def check_health(server, service=b""):
    check = server.channel.unary_unary("/grpc.health.v1.Health/Check")
    return check(bytes([0x0A, len(service)]) + service, timeout=TIMEOUT)


def run_external_program(*command, stdin=None):
    result = subprocess.run(
        command,
        input=stdin,
        env=build_environment(),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    return result.returncode, result.stdout + result.stderr


def create_durable_metrics(server):
    """Creates the metric series that exist only with a durable subscription."""
    consumer = Subscription(server.pubsub, "orders", durable='odd"name\\')
    publish(server.pubsub, "orders", b"x")
    next(consumer)
    return consumer


def test_tcp_and_unix_sockets_serve_the_same_subjects(start_server, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "s"
    server = start_server("--grpc-listen=127.0.0.1:0", f"--grpc-listen=unix:{path}")
    # A crash leaves the socket's file behind.
    server.restart(kill=True)
    subscriber = Subscription(pb_grpc.PubSubServiceStub(server.connect(f"unix:{path}")), "news")
    publish(server.pubsub, "news", b"x")
    assert next(subscriber).data == b"x"
    server.stop()
    assert not path.exists()


def test_health_endpoints(server):
    assert [server.get(path)[0] for path in ("/healthz", "/readyz", "/nothing")] == [200, 200, 404]
    assert server.get("/readyz?verbose", method="HEAD") == (200, "")
    assert server.get("/healthz", method="POST")[0] == 405
    for service in (b"", b"liveness", b"readiness", b"subgate.v1.PubSubService"):
        assert check_health(server, service) == SERVING
    with expect_rpc_error("NOT_FOUND", None):
        check_health(server, b"nothing")


def test_metrics_count_traffic_without_subject_labels(server):
    assert server.get_metric("subgate_received_messages_total") == 0
    subscribers = [Subscription(server.pubsub, "private.subject") for _ in range(2)]
    publish(server.pubsub, "private.subject", *[bytes(1000)] * 3)
    publish(server.pubsub, "private.unheard", b"")
    with expect_rpc_error("INVALID_ARGUMENT", "INVALID_SUBJECT"):
        publish(server.pubsub, "private bad", b"")
    for subscriber in subscribers:
        subscriber.read_messages(3)

    assert server.get_metric("subgate_subscriptions") == 2
    assert server.get_metric("subgate_received_messages_total") == 4
    assert server.get_metric("subgate_unrouted_messages_total") == 1
    assert 3000 < server.get_metric("subgate_received_bytes_total") < 3200
    wait_until(lambda: server.get_metric("subgate_sent_messages_total") == 6)
    assert 6000 < server.get_metric("subgate_sent_bytes_total") < 6400
    call = {"grpc_method": "Publish", "grpc_type": "unary"}
    assert server.get_metric("grpc_server_started_total", **call) == 3
    wait_until(lambda: server.get_metric("grpc_server_handling_seconds_count", **call) == 3)
    assert server.get_metric("grpc_server_handled_total", **call, grpc_code="OK") == 2
    assert server.get_metric("grpc_server_handled_total", **call, grpc_code="InvalidArgument") == 1
    assert "private" not in server.get("/metrics")[1]


def test_process_metrics_match_procfs(server):
    pid = server.process.popen.pid
    with open(f"/proc/{pid}/status") as status:
        resident = int(re.search(r"VmRSS:\s*(\d+) kB", status.read())[1]) * 1024
    assert server.get_metric("process_resident_memory_bytes") == pytest.approx(resident, rel=0.5)
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    assert server.get_metric("process_open_fds") == pytest.approx(descriptors, abs=4)
    assert 0 < time.time() - server.get_metric("process_start_time_seconds") < TIMEOUT
    assert 0 < server.get_metric("process_cpu_seconds_total") < TIMEOUT


def test_docs_list_every_metric(server):
    consumer = create_durable_metrics(server)
    served = set(re.findall(r"^# TYPE (\S+)", server.get("/metrics")[1], re.MULTILINE))
    documentation = (ROOT / "docs/metrics.md").read_text()
    assert served == set(
        re.findall(r"^\| `((?:subgate|grpc|process)_\w+)", documentation, re.MULTILINE)
    )
    consumer.cancel()


@pytest.mark.external
def test_metrics_pass_promtool_check(server):
    consumer = create_durable_metrics(server)
    status, text = server.get("/metrics")
    assert (status, run_external_program("promtool", "check", "metrics", stdin=text)) == (
        200,
        (0, ""),
    )
    consumer.cancel()


@pytest.mark.external
def test_grpcurl_works_without_proto_files(server):
    def run_grpcurl(*args, data="{}"):
        return run_external_program("grpcurl", "-plaintext", "-d", data, server.address, *args)

    services = {"subgate.v1.PubSubService", "subgate.v1.AdminService", "grpc.health.v1.Health"}
    assert services <= set(run_grpcurl("list")[1].split())
    assert '"SERVING"' in run_grpcurl("grpc.health.v1.Health/Check")[1]
    subscriber = Subscription(server.pubsub, "news")
    request = '{"messages": [{"subject": "news", "data": "aGk="}]}'
    code, output = run_grpcurl("subgate.v1.PubSubService/Publish", data=request)
    assert code == 0, output
    assert json_format.Parse(output, pb.PublishResponse()).results[0].receiver_count == 1
    assert next(subscriber).data == b"hi"
    code, output = run_grpcurl(
        "subgate.v1.PubSubService/Request", data='{"message": {"subject": "x"}}'
    )
    assert code != 0
    assert "NotFound" in output


def test_json_log_has_one_object_per_line(start_server, tmp_path):
    directory = tmp_path / 'odd "é" \\ name\n'
    server = start_server("--log-format=json", "--log-level=debug", f"--data-dir={directory}")
    with pytest.raises(grpc.RpcError):
        server.channel.unary_unary("/subgate.v1.PubSubService/Subscribe")(b"\x0a\x01\xff")
    server.stop()
    events = [json.loads(line) for line in server.log.text.splitlines()]
    assert all(list(event) == ["time", "level", "message"] for event in events)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", events[0]["time"])
    assert any(r"odd \"é\" \\ name\n" in event["message"] for event in events)
    assert (events[-1]["level"], events[-1]["message"]) == ("info", "stopped")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_idle_server_exits_before_drain_time(start_server, signal_number):
    server = start_server("--drain-time=1h")
    subscriber = Subscription(server.pubsub, "news")
    server.process.popen.send_signal(signal_number)
    assert next(subscriber.call).notice.kind == pb.Notice.KIND_DRAINING
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        next(subscriber)
    server.wait_for_exit()


def begin_drain(server):
    """Sends SIGTERM while a request is pending, which keeps the drain in its first phase."""
    responder = Subscription(server.pubsub, "help")
    call = start_request(server.pubsub, "help")
    request = next(responder)
    server.process.popen.terminate()
    assert next(responder.call).notice.kind == pb.Notice.KIND_DRAINING
    return responder, request, call


def test_drain_fails_readiness_and_completes_pending_requests(start_server):
    server = start_server("--drain-time=1h")
    subscriber = Subscription(server.pubsub, "news")
    watch = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=TIMEOUT)
    assert next(watch) == SERVING
    _responder, request, call = begin_drain(server)

    assert (server.get("/readyz"), server.get("/healthz")[0]) == ((503, "draining\n"), 200)
    assert (check_health(server), check_health(server, b"liveness")) == (NOT_SERVING, SERVING)
    assert next(watch) == NOT_SERVING
    server.process.popen.terminate()
    publish(server.pubsub, "news", b"late")
    assert send_reply(server.pubsub, request, b"reply")

    assert call.result().message.data == b"reply"
    assert next(subscriber).data == b"late"
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        next(subscriber)
    server.wait_for_exit()


def test_drain_rejects_publishes_then_flushes_accepted_messages(start_server):
    server = start_server("--drain-time=1h")
    subscriber = Subscription(create_small_window_stub(server), "feed")
    messages = [pb.Message(subject="feed", data=b"%9999d" % number) for number in range(300)]
    publish_messages(server.pubsub, *messages)
    stream = Stream(server.pubsub.PublishStream, "results")
    stream.send(pb.PublishStreamRequest(messages=[pb.Message(subject="other")], tag=1))
    next(stream)

    server.process.popen.terminate()
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        next(stream)
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        publish(server.pubsub, "feed", b"refused")
    assert subscriber.read_messages(300) == messages
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        next(subscriber)
    server.wait_for_exit()


def test_steady_publisher_does_not_prolong_the_drain(start_server):
    server = start_server("--drain-time=1h")
    consumer = Subscription(server.pubsub, "jobs", durable="idle")
    server.process.popen.terminate()
    assert next(consumer.call).notice.kind == pb.Notice.KIND_DRAINING

    def is_publish_rejected():
        return not call_ignoring_status("UNAVAILABLE", lambda: publish(server.pubsub, "jobs", b""))

    # This publishes every 10 ms, so the traffic never pauses.
    wait_until(is_publish_rejected)
    with expect_rpc_error("UNAVAILABLE", "DRAINING"):
        next(consumer)
    server.wait_for_exit()


def test_stalled_clients_cannot_extend_drain_time(start_server):
    server = start_server("--drain-time=1s")
    stalled = Subscription(create_small_window_stub(server), "feed")
    publish(server.pubsub, "feed", *[bytes(10_000)] * 300)
    _responder, _request, call = begin_drain(server)
    server.wait_for_exit()
    assert call.code() == grpc.StatusCode.UNAVAILABLE
    stalled.cancel()


def test_sigint_during_drain_terminates_process(start_server):
    server = start_server("--drain-time=1h")
    _open_calls = begin_drain(server)
    assert server.process.stop(signal.SIGINT) == -signal.SIGINT
    server.kill()
