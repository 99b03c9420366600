"""Reverse proxies, content encodings and timeouts on the HTTP port and the admin port."""

import gzip
import socket
import zlib

import pytest
from calls import Subscription
from programs import TIMEOUT
from web import get_base_url, send_request


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "x-forwarded-proto", "Via"])
def test_forwarded_request_is_remote(start_server, header):
    server = start_server("--public-publish=public")
    status_page = f"http://{server.listeners['admin'][0]}/"
    assert send_request(get_base_url(server) + "/topics/private", b"").status == 200
    assert send_request(status_page).status == 200

    headers = {header: "1"}
    assert send_request(get_base_url(server) + "/topics/private", b"", headers).status == 401
    assert send_request(get_base_url(server) + "/topics/public", b"", headers).status == 200
    assert send_request(status_page, headers=headers).status == 401
    assert send_request(status_page + "healthz", headers=headers).status == 200


def test_request_body_is_decoded_within_the_message_limit(start_server):
    server = start_server("--max-message-size=4KiB")
    subscription = Subscription(server.pubsub, "news")

    def post(encoding, body):
        return send_request(
            get_base_url(server) + "/topics/news", body, {"Content-Encoding": encoding}
        )

    assert post("gzip", gzip.compress(bytes(100_000))).status == 413
    assert post("gzip", gzip.compress(b"truncated")[:-4]).status == 400
    unknown = post("compress", b"unknown")
    assert (unknown.status, unknown.headers["Accept-Encoding"]) == (415, "gzip, deflate")
    assert "compress" in unknown.text
    assert post("gzip", gzip.compress(b"first")).status == 200
    assert post("deflate", zlib.compress(b"second")).status == 200
    assert [message.data for message in subscription.read_messages(2)] == [b"first", b"second"]


def test_idle_connection_is_closed_after_the_idle_timeout(start_server):
    server = start_server("--http-idle-timeout=50ms")
    # Shorter than the timeout for a request's headers, which must not be what closes it.
    timeout = min(TIMEOUT, 25)
    with socket.create_connection(server.listeners["http"][0].split(":"), timeout) as connection:
        assert connection.recv(1) == b""
