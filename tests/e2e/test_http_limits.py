"""One client of a port cannot exhaust the memory or the descriptors that other clients need."""

import contextlib
import resource
import socket

import pytest
from calls import publish
from durables import create_durable, get_durable
from identities import create_identity_stubs, get_token, make_identity_settings
from programs import TIMEOUT, wait_until
from web import get_base_url, send_request

MIB = 1 << 20
BODY_SIZE = 1_000_000


@pytest.fixture
def connect():
    """connect(address) returns a TCP socket that is closed after the test."""
    with contextlib.ExitStack() as cleanup:
        yield lambda address: cleanup.enter_context(
            socket.create_connection(address.split(":"), TIMEOUT)
        )


@pytest.fixture
def start_authenticated_server(start_server, tmp_path):
    config = make_identity_settings(tmp_path, writer={"publish": [">"]})
    return lambda *flags: start_server(*flags, config=config)


def format_post_headers(path, *header_lines):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {BODY_SIZE}"]
    return "\r\n".join([*lines, *header_lines, "", ""]).encode()


def read_status(connection):
    with connection.makefile("rb") as response:
        return int(response.readline().split()[1])


def test_unauthorized_post_is_rejected_before_its_body(start_authenticated_server, connect):
    server = start_authenticated_server()
    [http_address], [admin_address] = server.listeners["http"], server.listeners["admin"]
    expect = "Expect: 100-continue"
    for address, headers, expected_status in [
        (http_address, format_post_headers("/topics/news", expect), 401),
        (http_address, format_post_headers("/hub", expect, "Authorization: Bearer unknown"), 401),
        (http_address, format_post_headers("/hub?hub.mode=publish&hub.topic=news", expect), 401),
        (admin_address, format_post_headers("/api/status", expect), 405),
    ]:
        connection = connect(address)
        connection.sendall(headers)
        assert read_status(connection) == expected_status


@pytest.mark.parametrize("path", ["/topics/public", "/hub", "/callbacks/unknown"])
def test_unfinished_bodies_stay_within_the_memory_budget(start_authenticated_server, connect, path):
    server = start_authenticated_server("--memory-budget=16MiB", "--public-publish=public")
    [address] = server.listeners["http"]
    authorization = f"Bearer {get_token('writer')}"
    slow_client = connect(address)
    slow_client.sendall(format_post_headers("/topics/news", f"Authorization: {authorization}"))
    slow_client.sendall(bytes(BODY_SIZE - 1))
    wait_until(lambda: server.get_metric("subgate_buffered_bytes") >= BODY_SIZE - 1, timeout=20)

    anonymous_clients = [connect(address) for _ in range(40)]
    for client in anonymous_clients:
        client.sendall(format_post_headers(path) + bytes(BODY_SIZE - 1))
        assert server.get_metric("subgate_buffered_bytes") < 10 * MIB

    assert len(publish(create_identity_stubs(server, "writer"), "news", bytes(BODY_SIZE))) == 1
    assert send_request(get_base_url(server) + "/topics/public", bytes(BODY_SIZE)).status == 200
    slow_client.sendall(b"x")
    assert read_status(slow_client) == 200
    anonymous_clients[0].sendall(b"x")
    assert read_status(anonymous_clients[0]) == 429

    for client in anonymous_clients:
        client.close()
    wait_until(lambda: server.get_metric("subgate_buffered_bytes") < MIB)


@pytest.mark.parametrize(
    "ports", [["grpc"], ["http"], ["admin"], ["grpc", "http", "admin"]], ids=str
)
def test_idle_connections_leave_descriptors_for_other_clients(start_server, connect, ports):
    server = start_server()
    server.stop()
    server.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    for port in ports:
        for _ in range(400 if len(ports) == 1 else 250):
            connect(server.listeners[port][0])

    # Each port accepts in order, so these clients connect after all the idle ones.
    assert server.get("/healthz")[0] == 200
    create_durable(server, "jobs", "jobs")
    for _ in range(20):
        publish(server.pubsub, "jobs", bytes(100_000))
    assert send_request(get_base_url(server) + "/topics/jobs", b"job").status == 200
    assert get_durable(server, "jobs").backlog_count == 21
    assert server.get_metric("process_open_fds") < 224
    assert "Too many open files" not in server.log.text
