"""A fake subscriber, publisher or hub, and helpers that call the gateway's HTTP port."""

import dataclasses
import hmac
import http.client
import http.server
import queue
import threading
from email.message import Message
from urllib.parse import parse_qsl, urlencode, urlsplit

from programs import TIMEOUT, wait_until
from stubs import admin_pb, modules

websub_pb = modules["websub_pb2"]

FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}
FAST_RETRY_FLAGS = ("--websub-min-backoff=5ms", "--websub-max-backoff=20ms")


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))


@dataclasses.dataclass
class Response:
    status: int = 200
    body: bytes = b""
    headers: object = dataclasses.field(default_factory=dict)

    @property
    def text(self):
        return self.body.decode()


def echo_challenge(request):
    return Response(body=request.query.get("hub.challenge", "").encode())


def compute_signature(secret, body, method="sha256"):
    return f"{method}={hmac.digest(secret.encode(), body, method).hex()}"


class FakeHttpServer:
    """A server on a free loopback port.

    The handlers `on_get` and `on_post` return a Response or a status. By default they confirm
    verifications and accept deliveries. After its handler has returned, a request is added to the
    queue `gets` or `posts`. A POST that got a 2xx status is also added to `accepted`.
    """

    def __init__(self, tls=None, port=0):
        self.on_get, self.on_post = echo_challenge, lambda request: 204
        self.gets, self.posts, self.accepted = (queue.SimpleQueue() for _ in range(3))
        self.released = threading.Event()
        web = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                response = web._handle_request(Request(self.command, self.path, self.headers, body))
                self.send_response(response.status)
                for name, value in {
                    "Content-Length": len(response.body),
                    **response.headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 1024

        self._server = Server(("127.0.0.1", port), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def _handle_request(self, request):
        is_post = request.method == "POST"
        response = (self.on_post if is_post else self.on_get)(request)
        response = Response(response) if isinstance(response, int) else response
        (self.posts if is_post else self.gets).put(request)
        if is_post and response.status // 100 == 2:
            self.accepted.put(request)
        return response

    def block_until_released(self, request):
        """A handler that responds with 500 once `released` is set."""
        self.released.wait(2 * TIMEOUT)
        return 500

    def wait_for_get(self):
        return self.gets.get(timeout=TIMEOUT)

    def wait_for_post(self):
        return self.posts.get(timeout=TIMEOUT)

    def read_payloads_until(self, last):
        """Returns the bodies of the accepted POSTs before the one whose body is `last`."""
        return list(iter(lambda: self.accepted.get(timeout=TIMEOUT).body, last))

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()


def send_request(url, body=None, headers=None, method=None, tls=None):
    """Sends one request and follows no redirect."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = http.client.HTTPSConnection(parts.netloc, timeout=TIMEOUT, context=tls)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT)
    try:
        target = parts.path + (f"?{parts.query}" if parts.query else "")
        connection.request(
            method or ("GET" if body is None else "POST"), target, body, headers or {}
        )
        response = connection.getresponse()
        return Response(response.status, response.read(), response.headers)
    finally:
        connection.close()


def get_base_url(server):
    return f"http://{server.listeners['http'][0]}"


def post_hub_form(server, mode, headers=None, **fields):
    """POSTs a form to /hub, in which each keyword NAME becomes the field `hub.NAME`."""
    form = {f"hub.{name}": value for name, value in {"mode": mode, **fields}.items()}
    return send_request(
        get_base_url(server) + "/hub", urlencode(form, doseq=True), FORM_HEADERS | (headers or {})
    )


def get_verification_count(server, result):
    return server.get_metric("subgate_websub_verifications_total", result=result)


def request_and_wait(server, mode, topic, callback, result="verified", **fields):
    """Sends a request to the hub, and waits until its verification is counted as `result`."""
    before = get_verification_count(server, result)
    response = post_hub_form(server, mode, topic=topic, callback=callback, **fields)
    assert response.status == 202, response.text
    wait_until(lambda: get_verification_count(server, result) > before)


def subscribe(server, topic, callback, **fields):
    request_and_wait(server, "subscribe", topic, callback, **fields)


def add_webhook(server, subject, url, **fields):
    request = websub_pb.AddWebhookRequest(subject=subject, url=url, **fields)
    return server.admin.AddWebhook(request, timeout=TIMEOUT)


def list_callbacks(server):
    return server.admin.ListCallbacks(websub_pb.ListCallbacksRequest(), timeout=TIMEOUT).callbacks


def list_dead_letters(server):
    """Returns the dead letters of the server's only callback."""
    [callback] = list_callbacks(server)
    request = admin_pb.ListDeadLettersRequest(durable=callback.id)
    return server.admin.ListDeadLetters(request, timeout=TIMEOUT).dead_letters


def wait_for_failed_deliveries(server, count):
    wait_until(
        lambda: server.get_metric("subgate_websub_deliveries_total", result="failed") >= count
    )


def create_follow(server, url, subject, **fields):
    config = websub_pb.FollowConfig(url=url, subject=subject, **fields)
    request = websub_pb.CreateFollowRequest(config=config)
    return server.admin.CreateFollow(request, timeout=TIMEOUT).follow


def list_follows(server):
    return server.admin.ListFollows(websub_pb.ListFollowsRequest(), timeout=TIMEOUT).follows


def wait_for_state(list_items, server, state):
    """Waits until the only item that `list_items` returns is in `state`, and returns that item."""

    def find_item_in_state():
        [item] = list_items(server)
        return item if item.State.Name(item.state) == f"STATE_{state}" else None

    return wait_until(find_item_in_state)
