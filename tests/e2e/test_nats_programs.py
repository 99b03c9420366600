"""Interoperability of gateways with the real `nats` CLI and raw NATS clients."""

import socket

import pytest
from calls import (
    Subscription,
    expect_rpc_error,
    publish,
    publish_messages,
    send_reply,
    start_request,
)
from external_programs import check_output
from gateways import read_notice
from programs import wait_until
from stubs import pb

pytestmark = pytest.mark.external


@pytest.fixture
def gateway(nats, start_server):
    return start_server(*nats.flags)


class NatsCli:
    def __init__(self, nats, spawn, home):
        self._node, self._spawn = nats.nodes[0], spawn
        self._command = ["nats", "--no-context", "--timeout=1m", "--server", nats.url]
        self._env = {"HOME": str(home), "XDG_CONFIG_HOME": str(home)}

    def __call__(self, *args):
        return check_output(*self._command, *args, env=self._env)

    def start(self, *args):
        return self._spawn([*self._command, *args], self._env)

    def start_subscriber(self, verb, subject, *args):
        """Runs `nats VERB SUBJECT`, and returns once the server has the subscription."""
        process = self.start(verb, subject, *args)
        wait_until(lambda: subject in str(self._node.fetch_monitoring_page("connz?subs=1")))
        return process


@pytest.fixture
def nats_cli(nats, spawn, tmp_path):
    return NatsCli(nats, spawn, tmp_path)


def test_nats_pub_reaches_a_subscriber_and_a_durable(gateway, nats_cli):
    live = Subscription(gateway.pubsub, "orders.*")
    durable = Subscription(gateway.pubsub, "orders.>", durable="billing")
    headers = ["Tag:a", "Tag:b", "Nats-Msg-Id:7", "Content-Type:text/plain"]
    nats_cli("pub", "orders.eu", "paid", *(f"--header={header}" for header in headers))
    for message in next(live), next(durable):
        assert (message.subject, message.data) == ("orders.eu", b"paid")
        assert (message.id, message.content_type) == ("7", "text/plain")
        assert dict(message.headers) == {"Tag": "a, b"}


def test_nats_sub_receives_the_body_and_the_headers(gateway, nats_cli):
    subscriber = nats_cli.start_subscriber("sub", "orders.eu", "--count=1")
    message = pb.Message(subject="orders.eu", data=b"paid", id="7", headers={"Tag": "a"})
    publish_messages(gateway.pubsub, message)
    assert subscriber.wait() == 0
    assert {"paid", "Tag: a", "Nats-Msg-Id: 7"} <= set(subscriber.stdout.text.splitlines())


def test_nats_request_receives_a_reply(gateway, nats_cli):
    responder = Subscription(gateway.pubsub, "time")
    requester = nats_cli.start("request", "time", "now?", "--header=Zone:UTC")
    request = next(responder)
    assert (request.data, dict(request.headers)) == (b"now?", {"Zone": "UTC"})
    send_reply(gateway.pubsub, request, b"noon", headers={"Clock": "atomic"})
    assert requester.wait() == 0
    assert "noon" in requester.stdout.text
    assert "Clock: atomic" in requester.stdout.text + requester.stderr.text


def test_nats_reply_responds_to_a_request(gateway, nats_cli):
    with expect_rpc_error("NOT_FOUND", "NO_RESPONDERS"):
        start_request(gateway.pubsub, "echo.me").result()
    nats_cli.start_subscriber("reply", "echo.me", "--echo")
    reply = (
        start_request(gateway.pubsub, "echo.me", b"hello", headers={"Zone": "UTC"}).result().message
    )
    assert (reply.data, reply.headers["Zone"]) == (b"hello", "UTC")
    assert not reply.HasField("expire_time")


def test_queue_group_mixes_nats_and_subgate_members(gateway, nats_cli):
    nats_member = nats_cli.start_subscriber("sub", "jobs.all", "--queue=g", "--raw")
    subgate_member = Subscription(gateway.pubsub, "jobs.all", queue_group="g")
    publish(gateway.pubsub, "jobs.all", *(b"%d" % i for i in range(200)))

    def count_gateway_messages():
        return int(gateway.get_metric("subgate_nats_received_messages_total"))

    wait_until(lambda: count_gateway_messages() + len(nats_member.stdout.text.split()) == 200)
    count, lines = count_gateway_messages(), nats_member.stdout.text.split()
    assert 0 < count < 200
    assert sorted(
        map(int, [*lines, *(message.data for message in subgate_member.read_messages(count))])
    ) == list(range(200))


def test_invalid_nats_messages_are_sanitized_or_dropped(nats, gateway):
    def encode_hpub(subject, header, body):
        block = b"NATS/1.0\r\n%b\r\n\r\n" % header
        return b"HPUB %b %d %d\r\n%b%b\r\n" % (subject, len(block), len(block + body), block, body)

    subscriber = Subscription(gateway.pubsub, ">")
    with socket.create_connection(("127.0.0.1", nats.nodes[0].port)) as connection:
        connection.sendall(
            b'CONNECT {"verbose":false,"headers":true}\r\n'
            + encode_hpub(b"not.\xff", b"A: b", b"bad subject")
            + encode_hpub(b"a", b"Subgate-Fields: UgFh", b"sets ack_id")
            + encode_hpub(b"a", b"Raw: \xff\xfe", b"binary")
            + encode_hpub(
                b"a", b"Nats-Service-Error: gone\r\nNats-Service-Error-Code: 410", b"error"
            )
            + encode_hpub(b"a", b"Status: 200", b"")
        )
        binary, error, empty = subscriber.read_messages(3)
    assert dict(empty.headers) == {"Status": "200"}
    assert (binary.data, dict(binary.headers)) == (b"binary", {"Raw-bin": "//4="})
    assert (error.error.code, error.error.message) == (2, "gone")
    assert dict(error.headers) == {"Nats-Service-Error-Code": "410"}
    assert gateway.get_metric("subgate_nats_dropped_messages_total", reason="invalid") == 2


def test_republished_message_is_stored_despite_gateway_headers(gateway, nats_cli):
    consumer = Subscription(gateway.pubsub, "copies", durable="copies")
    subscriber = nats_cli.start_subscriber("sub", "orders.eu", "--count=1")
    publish_messages(gateway.pubsub, pb.Message(subject="orders.eu", key="k"))
    subject_hash = subscriber.stdout.wait_for(r"^Subgate: (\w+)")[1]
    nats_cli("pub", "copies", "copy", f"--header=Subgate:{subject_hash}")
    assert next(consumer).data == b"copy"


def test_overload_drops_only_the_flooded_pattern_and_reports_a_gap(nats, gateway):
    # Many subscribers and alternating subjects make delivery much slower than reading.
    flood_subscribers = [
        Subscription(gateway.pubsub, "flood.*", overflow=pb.OVERFLOW_DROP_OLDEST)
        for _ in range(200)
    ]
    affected, other = Subscription(gateway.pubsub, "flood.c"), Subscription(gateway.pubsub, "other")

    def get_counter(name, **labels):
        return gateway.get_metric(f"subgate_nats_{name}_total", **labels)

    with socket.create_connection(("127.0.0.1", nats.nodes[0].port)) as connection:
        flood = b"PUB flood.a 0\r\n\r\nPUB flood.b 0\r\n\r\n" * 400_000
        connection.sendall(b'CONNECT {"verbose":false}\r\n' + flood + b"PUB other 1\r\n!\r\n")
        assert read_notice(affected) == "KIND_GAP"
        assert next(other).data == b"!"
    wait_until(
        lambda: (
            get_counter("received_messages") + get_counter("dropped_messages", reason="overload")
            == 800_001
        )
    )
    assert get_counter("disconnects") == 0
    for subscriber in flood_subscribers:
        subscriber.cancel()
