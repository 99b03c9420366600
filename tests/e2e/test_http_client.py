"""Outbound HTTP: content encodings, TLS closure, the proxy and host name lookups."""

import contextlib
import gzip
import socket
import ssl
import threading

import pytest
from calls import Subscription
from certificates import Authority
from programs import TIMEOUT, run_program, wait_until
from web import Response, create_follow, list_follows, subscribe

CONTENT = b"the feed's content"


def wait_for_follow_error(server):
    return wait_until(lambda: list_follows(server)[0].last_error)


def create_tls_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    return context


def read_headers(connection):
    headers = b""
    while not headers.endswith(b"\r\n\r\n"):
        byte = connection.recv(1)
        assert byte, headers
        headers += byte
    return headers.decode()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        yield listener


def test_fetched_content_is_decoded(server, web):
    web.on_get = lambda _: Response(200, gzip.compress(CONTENT), {"Content-Encoding": "gzip"})
    subscription = Subscription(server.pubsub, "feed")
    create_follow(server, web.url, "feed", poll=True)
    assert next(subscription).data == CONTENT


@pytest.mark.parametrize("send_closure_alert", [True, False])
def test_body_without_length_needs_tls_closure_alert(
    start_server, listener, tmp_path, send_closure_alert
):
    authority = Authority(tmp_path)
    context = create_tls_context(authority.issue_for_server())
    server = start_server(f"--websub-ca-file={authority.path}")
    subscription = Subscription(server.pubsub, "feed")

    def serve():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            read_headers(connection)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + CONTENT)
            if send_closure_alert:
                # The client may close without an alert of its own.
                with contextlib.suppress(OSError):
                    connection.unwrap()

    threading.Thread(target=serve, daemon=True).start()
    create_follow(server, f"https://127.0.0.1:{listener.getsockname()[1]}/", "feed", poll=True)
    if send_closure_alert:
        assert next(subscription).data == CONTENT
    else:
        error = wait_for_follow_error(server)
        assert "closure alert" in error or "no complete response" in error


def test_proxy_variables_are_ignored(start_server, new_web):
    feed, proxy = new_web(), new_web()
    feed.on_get = lambda _: Response(200, CONTENT)
    proxy.on_get = lambda _: Response(200, b"from the proxy")
    server = start_server(env={"http_proxy": proxy.url, "ALL_PROXY": proxy.url})
    subscription = Subscription(server.pubsub, "feed")
    create_follow(server, feed.url, "feed", poll=True)
    assert next(subscription).data == CONTENT


def test_requests_go_through_the_proxy(start_server, web):
    # With --public-url, the guard rejects loopback addresses other than the proxy's.
    flags = "--public-url=http://gateway.test", f"--websub-proxy=http://a:b@127.0.0.1:{web.port}"
    server = start_server(*flags, env={"no_proxy": "*"})
    web.on_get = lambda _: Response(200, CONTENT)
    subscription = Subscription(server.pubsub, "feed")
    create_follow(server, "http://bücher.test/feed", "feed", poll=True)
    assert next(subscription).data == CONTENT
    request = web.wait_for_get()
    assert request.target == "http://xn--bcher-kva.test/feed"
    assert request.headers["Proxy-Authorization"] == "Basic YTpi"

    settings = run_program("subgate-server", *flags, "--check-config").stdout
    assert web.url in settings
    assert "a:b@" not in settings


def test_https_is_tunneled_through_the_proxy(start_server, listener, tmp_path):
    authority = Authority(tmp_path)
    context = create_tls_context(authority.issue("feed", "DNS:feed.test"))
    proxy_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = start_server(f"--websub-ca-file={authority.path}", f"--websub-proxy={proxy_url}")
    subscription = Subscription(server.pubsub, "feed")
    request_lines = []

    def serve():
        tunnel = listener.accept()[0]
        request_lines.append(read_headers(tunnel).splitlines()[0])
        tunnel.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
        with context.wrap_socket(tunnel, server_side=True) as connection:
            request_lines.append(read_headers(connection).splitlines()[0])
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    threading.Thread(target=serve, daemon=True).start()
    create_follow(server, "https://feed.test/a", "feed", poll=True)
    assert next(subscription).data == b"hi"
    assert request_lines == ["CONNECT feed.test:443 HTTP/1.1", "GET /a HTTP/1.1"]


@pytest.mark.parametrize("host", ["127.0.0.1", "0x7f.1", "a.localhost."])
def test_guard_checks_literal_hosts_before_the_proxy(start_server, web, host):
    server = start_server("--public-url=http://gateway.test", f"--websub-proxy={web.url}")
    web.on_get = lambda _: Response(302, headers={"Location": f"http://{host}:{web.port}/private"})
    create_follow(server, "http://feed.test/", "feed", poll=True)
    assert "is loopback" in wait_for_follow_error(server)
    assert web.wait_for_get().target == "http://feed.test/"


def test_anonymous_local_callback_does_not_use_the_proxy(start_server, new_web):
    callback, proxy = new_web(), new_web()
    server = start_server(f"--websub-proxy={proxy.url}")
    subscribe(server, "news", callback.url)
    assert callback.wait_for_get().query["hub.mode"] == "subscribe"
    assert proxy.gets.empty()
